"""`troupe logs`."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from troupe_cli.options import job_argument, with_session
from troupe_cli.terminal import LogPrinter, note, write

if TYPE_CHECKING:
    from troupe_cli.session import Session

RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_skipped", "runner_on_unreachable")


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

    found = await session.get("jobs", job)
    if "log" not in found["status"]:
        found = await logs.once_seen(session, found, seconds=None if follow else 3)
    if found["status"].get("phase") in ("Pending", "Queued"):
        note(f"{job}: {found['status']['message']}")
    printer = LogPrinter(sys.stdout, sliced="slices" in found["spec"] and not only["slice"])
    heading = None

    def with_task_names(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """A task's own banner belongs to no host, so a filter leaves it out."""
        nonlocal heading
        for event in events:
            if (
                event["task"]
                and event["stdout"]
                and heading != (task := (event["slice"], event["attempt"], event["task"]))
            ):
                heading = task
                yield event | {"stdout": f"TASK [{event['task']}]\n"}
            yield event
            if only["host"] and event["kind"] in RESULTS:
                heading = None

    shown = 0

    def show(events: list[dict[str, Any]]) -> None:
        nonlocal shown
        shown += len(events)
        if output:
            write("".join(json.dumps(event) + "\n" for event in events))
        else:
            printer.print([*with_task_names(events)] if only["host"] or only["failed"] else events)

    query = only | {"tail": tail}
    if tail is not None:
        recent, query = await logs.last_lines(session, found, query)
        show(recent)
    async for page in logs.events(session, found, query, follow=follow, on_outage=note):
        show(page)
    if not shown and any(only.values()):
        note("no output matches")
