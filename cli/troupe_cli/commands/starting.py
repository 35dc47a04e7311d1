"""What the commands that create a Job or a Launch share."""

from typing import TYPE_CHECKING, Any

import click

from troupe_cli import render
from troupe_cli.options import Command, output_option
from troupe_cli.terminal import say

if TYPE_CHECKING:
    from troupe_core.client.session import Session

Body = dict[str, Any]


def start_flags(command: Command) -> Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Print the manifest and create nothing.")
    detach = click.option("--detach", is_flag=True, help="Print its name and do not wait.")
    abort = click.option("--abort-on-exit", is_flag=True, help="Abort it if this command is stopped.")
    return dry_run(detach(abort(output_option(command))))


def print_manifests(bodies: list[Body], output: str | None) -> None:
    render.resource(bodies[0], output or "yaml") if len(bodies) == 1 else render.resources(bodies, output or "yaml")


async def start(
    session: "Session", bodies: list[Body], dry_run: bool, detach: bool, abort_on_exit: bool, output: str | None
) -> int:
    from troupe_cli.follow import create, create_and_follow

    if detach and abort_on_exit:
        raise click.UsageError("give --detach or --abort-on-exit, not both")
    if dry_run:
        print_manifests(bodies, output)
        return 0
    if not detach:
        return await create_and_follow(session, bodies, output, abort_on_exit=abort_on_exit)
    made = await create(session, bodies)
    render.resource(made.body, output) if output else say(render.reference(made))
    return 0
