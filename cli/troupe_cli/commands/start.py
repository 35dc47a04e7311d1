"""The flags and the last step that `run`, `rerun`, `trigger` and `launch` share: create the resource and follow it."""

from typing import Any

import click

from troupe_cli import render
from troupe_cli.options import Command, Session, output_option
from troupe_cli.terminal import print_line

Body = dict[str, Any]


def start_flags(command: Command) -> Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Print the manifest and create nothing.")
    detach = click.option("--detach", is_flag=True, help="Print the name and exit without waiting.")
    abort = click.option("--abort-on-exit", is_flag=True, help="Abort the Job or Launch if this command is stopped.")
    return dry_run(detach(abort(output_option(command))))


def print_manifests(bodies: list[Body], output: str | None) -> None:
    form = output or "yaml"
    render.print_resource(bodies[0], form) if len(bodies) == 1 else render.print_resources(bodies, form)


async def start(session: Session, bodies: list[Body], flags: dict[str, Any]) -> int:
    """Act on the start flags among a command's `flags`, and return the exit code.

    `bodies` is a Launch, or a Job and perhaps its ConfigMap.
    """
    from troupe_cli.follow import create, create_and_follow

    output = flags["output"]
    if flags["detach"] and flags["abort_on_exit"]:
        raise click.UsageError("give --detach or --abort-on-exit, not both")
    if flags["dry_run"]:
        print_manifests(bodies, output)
        return 0
    if not flags["detach"]:
        return await create_and_follow(session, bodies, output, abort_on_exit=flags["abort_on_exit"])
    created = await create(session, bodies)
    render.print_resource(created.body, output) if output else print_line(render.format_target(created))
    return 0
