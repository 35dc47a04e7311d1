"""`troupe logs`."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from troupe_cli.narration import Narrator, is_silent_failure
from troupe_cli.options import job_argument, with_session
from troupe_cli.terminal import LogPrinter, note, write
from troupe_core.api.states import Phase
from troupe_core.protocol.pages import LoggedEvent

if TYPE_CHECKING:
    from troupe_cli.session import Session


@click.command("logs")
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the Job ends.")
@click.option("--tail", type=click.IntRange(min=0, max=10**9), metavar="N", help="Start with the last N lines.")
@click.option("--host", help="Only results on this host.")
@click.option("--failed", is_flag=True, help="Only failures.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--slice", type=click.IntRange(min=1), metavar="N", help="Only this slice.")
@click.option("-o", "--output", type=click.Choice(["json"]), help="Print events, one JSON object a line.")
@with_session
async def command(
    session: "Session", job: str, follow: bool, tail: int | None, output: str | None, **only: Any
) -> None:
    """Print a Job's output."""
    from troupe_cli import logs
    from troupe_core.api.job import Job

    found = await session.get(Job, job)
    if not found.status.log:
        found = await logs.once_seen(session, found, seconds=None if follow else 3)
    if found.status.phase in (Phase.PENDING, Phase.QUEUED):
        note(f"{job}: {found.status.message}")
    printer = LogPrinter(sys.stdout, sliced=bool(found.spec.slices) and not only["slice"])
    narrator = Narrator(one_host=bool(only["host"])) if (only["host"] or only["failed"]) and not output else None
    shown = 0

    async def show(events: list[LoggedEvent]) -> None:
        nonlocal shown
        shown += len(events)
        if narrator and any(map(is_silent_failure, events)):
            narrator.rows = {row["host"]: row for row in await logs.hosts(session, found)}
        if output:
            write("".join(json.dumps(event) + "\n" for event in events))
        else:
            printer.print([*narrator.tell(events)] if narrator else events)

    query = only | {"tail": tail}
    if tail is not None:
        recent, query = await logs.last_lines(session, found, query)
        await show(recent)
    async for page in logs.events(session, found, query, follow=follow, on_outage=note):
        await show(page)
    if not shown and any(only.values()):
        note("no output matches")
