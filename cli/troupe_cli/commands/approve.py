"""`troupe approve` and `troupe reject`, which decide an approval step of a Launch.

`approve` also admits a remote RTE (the program that runs Ansible) that has connected without a join token.
"""

import sys

import click

from troupe_cli.errors import CommandError
from troupe_cli.options import Command, Session, complete_names, complete_target, split_name, strip_kind, with_session
from troupe_cli.prompts import confirm
from troupe_cli.terminal import print_line


def _decision_flags(command: Command) -> Command:
    step = click.option("--step", help="The step to decide, if several wait for approval.")
    comment = click.option("-m", "--comment", help="A comment, which is stored on the Launch.")
    return step(comment(click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")(command)))


def _complete_launch_or_runner(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    return (complete_target if typed.startswith("launch/") else complete_names("runners"))(context, argument, typed)


@click.command()
@click.argument("target", metavar="launch/NAME|RUNNER", shell_complete=_complete_launch_or_runner)
@_decision_flags
@click.option("--fingerprint", help="The fingerprint that the RTE printed at its start.")
@with_session
async def approve(
    session: Session, target: str, step: str | None, comment: str | None, yes: bool, fingerprint: str | None
) -> None:
    """Review and approve a step of a Launch, or let a Runner's remote RTE take Jobs."""
    from troupe_cli.launches.approvals import decide
    from troupe_core.api.launch import Launch
    from troupe_core.api.runner import Runner

    kind, name = split_name(target)
    if kind is Launch and not fingerprint:
        await decide(session, name, step, comment, approve=True, ask=not yes)
    elif kind is None and (step or comment or yes) and not fingerprint:
        raise CommandError(f"for a Launch, write launch/{name}")
    elif kind in (None, Runner) and not (step or comment or yes):
        await _approve_runner(session, name, fingerprint)
    else:
        raise CommandError("give launch/NAME, with --step, --comment or --yes; or a runner, with --fingerprint")


async def _approve_runner(session: Session, runner: str, fingerprint: str | None) -> None:
    """Approve a remote RTE once the user has confirmed its key's fingerprint, which rules out an impostor."""
    from troupe_core.api.runner import Runner
    from troupe_core.client import actions

    found = await session.get_unless_launch(Runner, runner)
    shown = found.status.fingerprint
    if not shown:
        raise CommandError(f"the Runner '{runner}' has no fingerprint yet; try again in a moment")
    if not fingerprint and not sys.stdin.isatty():
        raise CommandError(f"give --fingerprint, as the RTE printed it; this Runner has {shown}")
    if not fingerprint:
        confirm(f"Did the RTE print the fingerprint {shown}?")
    await actions.approve(session, found, fingerprint or shown)
    print_line(f"runner/{runner} approved, with the fingerprint {shown}")


@click.command()
@click.argument("launch", metavar="launch/NAME", callback=strip_kind, shell_complete=complete_names("launches"))
@_decision_flags
@with_session
async def reject(session: Session, launch: str, step: str | None, comment: str | None, yes: bool) -> None:
    """Review and reject a step of a Launch."""
    from troupe_cli.launches.approvals import decide

    await decide(session, launch, step, comment, approve=False, ask=not yes)
