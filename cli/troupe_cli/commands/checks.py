"""`troupe doctor` and `troupe notify test`, which check that the installation and a Notifier work.

The operator sends the test notification, so that it uses the real Secret and the real network path. The command puts a
random id in an annotation of the Notifier, and waits until the status has the results for that id.
"""

import textwrap

import click

from troupe_cli.errors import CommandError
from troupe_cli.options import Session, name_argument, with_session
from troupe_cli.terminal import colourize, escape_controls, print_line

# The operator gives a destination 30 seconds to answer, after it has rendered the templates for up to nine events.
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.2
LEVEL_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@with_session
async def doctor(session: Session) -> int:
    """Check the CRDs, operator, database, runners, Notifiers and your rights."""
    from troupe_cli.doctor_checks import run_checks

    failed = False
    async for level, subject, text in run_checks(session):
        print_line(f"{colourize(level.ljust(4), LEVEL_COLOURS[level])}  {subject:<8}  {text}")
        failed |= level == "FAIL"
    return int(failed)


@click.group()
def notify() -> None:
    """Test a Notifier."""


@notify.command()
@name_argument("notifier")
@with_session
async def test(session: Session, notifier: str) -> int:
    """Send a test notification to each of a Notifier's destinations, and print the results.

    If the Notifier has a title or a body, this also prints what they make of sample values.
    """
    import asyncio
    import secrets
    import time

    from troupe_core.api.notifier import TEST_ANNOTATION, Notifier
    from troupe_core.kube.client import path_of

    found, test_id = await session.get(Notifier, notifier), secrets.token_hex(8)
    await session.kube.call("PATCH", path_of(found.body), {"metadata": {"annotations": {TEST_ANNOTATION: test_id}}})
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not ((answer := found.status.test) and answer.id == test_id):
        if time.monotonic() > deadline:
            raise CommandError("the operator did not answer, or another test replaced this one; try troupe doctor")
        await asyncio.sleep(POLL_SECONDS)
        found = await session.get(Notifier, notifier)
    for sample in answer.samples or []:
        if sample.problem:
            _print_result(f"the templates for {sample.event}", sample.problem)
        else:
            print_line(colourize(f"{sample.event}, with sample values:", "dim"))
            print_line(textwrap.indent(escape_controls(f"{sample.title}\n{sample.body}", colour=False), "    ") + "\n")
    if not answer.results:
        raise CommandError(f"the Notifier '{notifier}' cannot send: {found.state[1]}")
    for one in answer.results:
        _print_result(one.destination, one.problem)
    return int(any(one.problem for one in answer.results) or any(one.problem for one in answer.samples or []))


def _print_result(subject: str, problem: str | None) -> None:
    mark = colourize("FAIL", "red") if problem else colourize("ok  ", "green")
    print_line(f"{mark}  " + escape_controls(f"{subject}: {problem or 'delivered'}", colour=False))
