"""`troupe abort`, `suspend` and `resume`."""

from typing import TYPE_CHECKING

import click

from troupe_cli.options import chosen_jobs, completing, jobs_argument, selector_option, split_name, with_session
from troupe_cli.terminal import say

if TYPE_CHECKING:
    from troupe_cli.session import Session


@click.command()
@jobs_argument
@selector_option
@with_session
async def abort(session: "Session", jobs: tuple[str, ...], selector: str | None) -> None:
    """End Jobs and their processes."""
    from troupe_cli.actions import steer
    from troupe_core.kube.client import is_final

    for job in await chosen_jobs(session, jobs, selector):
        if is_final(job):
            say(f"{job['metadata']['name']} has already ended {job['status']['phase']}")
        else:
            await steer(session, job, {"abort": True})
            say(f"{job['metadata']['name']} is being aborted")


def _suspension(name: str, meaning: str, done: str, *, suspend: bool) -> click.Command:
    @click.command(name, help=f"{meaning}\n\nA TARGET is a Job's name, or runner/NAME or cronjob/NAME.")
    @click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=completing("jobs"))
    @selector_option
    @with_session
    async def command(session: "Session", targets: tuple[str, ...], selector: str | None) -> None:
        from troupe_cli.actions import steer
        from troupe_core.kube.client import is_final

        found = await chosen_jobs(session, targets, selector) if selector or not targets else []
        found += [await session.get(plural or "jobs", name) for plural, name in map(split_name, targets)]
        for item in found:
            if is_final(item):
                say(f"{item['metadata']['name']} has already ended {item['status']['phase']}")
                continue
            await steer(session, item, {"suspend": suspend})
            say(f"{item['kind'].lower()}/{item['metadata']['name']} {done}")

    return command


suspend = _suspension("suspend", "Start no further run of a Job, Runner or CronJob.", "suspended", suspend=True)
resume = _suspension("resume", "Undo suspend.", "resumed", suspend=False)
