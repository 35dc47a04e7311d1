"""The flags and the last step that the commands which start a Job or a Launch share: create it and follow it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from troupe_cli import render
from troupe_cli.errors import exit_code_of
from troupe_cli.options import Command, Session, output_option
from troupe_cli.terminal import print_line

if TYPE_CHECKING:
    from troupe_core.client.session import Execution

Body = dict[str, Any]


def follow_flags(command: Command) -> Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Print the manifest and create nothing.")
    detach = click.option("--detach", is_flag=True, help="Print the name and exit without waiting.")
    abort = click.option("--abort-on-exit", is_flag=True, help="Abort the Job or Launch if this command is stopped.")
    return dry_run(detach(abort(command)))


def start_flags(command: Command) -> Command:
    return follow_flags(output_option(command))


def print_manifests(bodies: list[Body], output: str | None) -> None:
    form = output or "yaml"
    render.print_resource(bodies[0], form) if len(bodies) == 1 else render.print_resources(bodies, form)


async def start(
    session: Session, bodies: list[Body], flags: dict[str, Any], report: "Callable[[Execution], int]" = exit_code_of
) -> int:
    """Act on the start flags among a command's `flags`, and return the exit code.

    `bodies` is a Launch, or a Job and perhaps its ConfigMap. `report` returns the exit code once that has ended.
    """
    from troupe_cli.follow import create, create_and_follow

    output = flags["output"]
    if flags["detach"] and flags["abort_on_exit"]:
        raise click.UsageError("give --detach or --abort-on-exit, not both")
    if flags["dry_run"]:
        print_manifests(bodies, output)
        return 0
    if not flags["detach"]:
        return await create_and_follow(session, bodies, output, report, abort_on_exit=flags["abort_on_exit"])
    created = await create(session, bodies)
    render.print_resource(created.body, output) if output else print_line(render.format_target(created))
    return 0
