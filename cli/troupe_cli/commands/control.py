"""`troupe abort`, `suspend` and `resume`."""

from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.options import chosen, completing, selector_option, split_name, targets_argument, with_session
from troupe_cli.terminal import say

if TYPE_CHECKING:
    from troupe_core.api.resource import AnyResource
    from troupe_core.client.session import Session


@click.command()
@targets_argument
@selector_option
@with_session
async def abort(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
    """End Jobs or Launches, and their processes."""
    from troupe_core.client import actions

    for one in await chosen(session, targets, selector):
        if one.is_final:
            say(f"{render.reference(one)} has already ended {one.status.phase}")
        else:
            await actions.abort(session, one)
            say(f"{render.reference(one)} is being aborted")


def _suspension(name: str, meaning: str, done: str, *, suspend: bool) -> click.Command:
    @click.command(name, help=f"{meaning}\n\nA TARGET is a Job's name, or runner/NAME or cronjob/NAME.")
    @click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=completing("jobs"))
    @selector_option
    @with_session
    async def command(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
        from troupe_core.api.job import Job
        from troupe_core.client import actions

        found: list[AnyResource] = [*await chosen(session, targets, selector)] if selector or not targets else []
        found += [await session.get(kind or Job, name) for kind, name in map(split_name, targets)]
        for item in found:
            if item.is_final and isinstance(item, Job):
                say(f"{item.name} has already ended {item.status.phase}")
                continue
            if "suspend" not in item.spec_model.model_fields:
                raise CommandError(
                    f"a {item.kind} cannot be {done}" + ("" if suspend else "; see troupe rerun --resume")
                )
            if isinstance(item, Job) and not suspend:
                await actions.resume(session, item)
            else:
                await actions.change_spec(session, item, {"suspend": suspend})
            say(f"{item.kind.lower()}/{item.name} {done}")

    return command


suspend = _suspension("suspend", "Start no further run of a Job, Runner or CronJob.", "suspended", suspend=True)
resume = _suspension("resume", "Undo suspend.", "resumed", suspend=False)
