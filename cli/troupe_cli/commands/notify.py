"""`troupe notify test`, which has the operator send a test notification.

The operator sends it, so that the test uses the real Secret and the real network path. The command puts a random id in
an annotation of the Notifier, and waits until the status has the results for that id.
"""

from typing import TYPE_CHECKING

import click

from troupe_cli.errors import CommandError
from troupe_cli.options import complete_names, strip_kind, with_session
from troupe_cli.terminal import colourize, escape_controls, print_line

if TYPE_CHECKING:
    from troupe_core.client.session import Session

# This is longer than the 30 seconds that the operator gives a destination to answer.
TIMEOUT_SECONDS = 45
POLL_SECONDS = 0.2


@click.group("notify")
def command() -> None:
    """Test a Notifier."""


@command.command()
@click.argument("notifier", callback=strip_kind, shell_complete=complete_names("notifiers"))
@with_session
async def test(session: "Session", notifier: str) -> int:
    """Send a test notification to each of a Notifier's destinations, and print the results."""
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
    if not answer.results:
        raise CommandError(f"the Notifier '{notifier}' cannot send: {found.state[1]}")
    for one in answer.results:
        mark = colourize("FAIL", "red") if one.problem else colourize("ok  ", "green")
        print_line(f"{mark}  " + escape_controls(f"{one.destination}: {one.problem or 'delivered'}", colour=False))
    return int(any(one.problem for one in answer.results))
