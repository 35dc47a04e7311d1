"""`troupe abort`, `suspend` and `resume`. Each only sets a field of the spec, and the operator does the rest."""

from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.options import complete_names, get_targets, selector_option, split_name, targets_argument, with_session
from troupe_cli.terminal import print_line

if TYPE_CHECKING:
    from troupe_core.api.resource import AnyResource
    from troupe_core.client.session import Session


@click.command()
@targets_argument
@selector_option
@with_session
async def abort(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
    """Abort Jobs or Launches, and kill their processes."""
    from troupe_core.client import actions

    for one in await get_targets(session, targets, selector):
        if one.is_final:
            print_line(f"{render.format_target(one)} has already ended {one.status.phase}")
        else:
            await actions.abort(session, one)
            print_line(f"{render.format_target(one)} is being aborted")


def _build_command(name: str, summary: str, past_tense: str, *, suspend: bool) -> click.Command:
    """Build `suspend` or `resume`, which differ only in their words and in the value that they set."""

    @click.command(name, help=f"{summary}\n\nA TARGET is a Job's name, or runner/NAME or cronjob/NAME.")
    @click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=complete_names("jobs"))
    @selector_option
    @with_session
    async def command(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
        from troupe_core.api.job import Job
        from troupe_core.client import actions

        found: list[AnyResource] = [*await get_targets(session, targets, selector)] if selector or not targets else []
        found += [await session.get(kind or Job, name) for kind, name in map(split_name, targets)]
        for item in found:
            if item.is_final and isinstance(item, Job):
                print_line(f"{item.name} has already ended {item.status.phase}")
                continue
            if "suspend" not in item.spec_model.model_fields:
                raise CommandError(
                    f"a {item.kind} cannot be {past_tense}" + ("" if suspend else "; see troupe rerun --resume")
                )
            if isinstance(item, Job) and not suspend:
                # Resuming a Job also records who did it.
                await actions.resume(session, item)
            else:
                await actions.change_spec(session, item, {"suspend": suspend})
            print_line(f"{item.kind.lower()}/{item.name} {past_tense}")

    return command


suspend = _build_command("suspend", "Keep a Job, Runner or CronJob from starting new runs.", "suspended", suspend=True)
resume = _build_command("resume", "Let a suspended Job, Runner or CronJob start runs again.", "resumed", suspend=False)
