"""`troupe abort`, `suspend` and `resume`."""

from typing import TYPE_CHECKING

import click

from troupe_cli.options import chosen_jobs, completing, jobs_argument, selector_option, split_name, with_session
from troupe_cli.terminal import say

if TYPE_CHECKING:
    from troupe_cli.session import Session
    from troupe_core.api.resource import AnyResource


@click.command()
@jobs_argument
@selector_option
@with_session
async def abort(session: "Session", jobs: tuple[str, ...], selector: str | None) -> None:
    """End Jobs and their processes."""
    from troupe_cli.actions import change_spec

    for job in await chosen_jobs(session, jobs, selector):
        if job.is_final:
            say(f"{job.name} has already ended {job.status.phase}")
        else:
            await change_spec(session, job, {"abort": True})
            say(f"{job.name} is being aborted")


def _suspension(name: str, meaning: str, done: str, *, suspend: bool) -> click.Command:
    @click.command(name, help=f"{meaning}\n\nA TARGET is a Job's name, or runner/NAME or cronjob/NAME.")
    @click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=completing("jobs"))
    @selector_option
    @with_session
    async def command(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
        from troupe_cli.actions import change_spec
        from troupe_core.api.job import Job

        found: list[AnyResource] = [*await chosen_jobs(session, targets, selector)] if selector or not targets else []
        found += [await session.get(kind or Job, name) for kind, name in map(split_name, targets)]
        for item in found:
            if item.is_final:
                say(f"{item.name} has already ended {item.status.phase}")
                continue
            await change_spec(session, item, {"suspend": suspend})
            say(f"{item.kind.lower()}/{item.name} {done}")

    return command


suspend = _suspension("suspend", "Start no further run of a Job, Runner or CronJob.", "suspended", suspend=True)
resume = _suspension("resume", "Undo suspend.", "resumed", suspend=False)
