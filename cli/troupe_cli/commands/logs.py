"""`troupe logs`, which reads the output of a Job or a Launch from the operator's log port, and can filter it."""

import json
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from troupe_cli import render
from troupe_cli.filtered_log import FilteredLogAnnotator, is_silent_failure
from troupe_cli.options import Session, get_target_or_archived, target_argument, with_session
from troupe_cli.terminal import LogPrinter, print_stderr, write
from troupe_core.api.states import Phase
from troupe_core.protocol.log_pages import LoggedEvent

if TYPE_CHECKING:
    from troupe_core.api.launch import Launch
    from troupe_core.api.launch_steps import StepStatus
    from troupe_core.client.logs import LogSource


@click.command("logs")
@target_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the Job or Launch ends.")
@click.option("--tail", type=click.IntRange(min=0, max=10**9), metavar="N", help="Start with the last N lines.")
@click.option("--host", help="Only results on this host.")
@click.option("--failed", is_flag=True, help="Only failures.")
@click.option("--step", help="Only this step of a Launch, or the steps of this nested workflow.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--slice", type=click.IntRange(min=1), metavar="N", help="Only this slice.")
@click.option("-o", "--output", type=click.Choice(["json"]), help="Print events, one JSON object per line.")
@with_session
async def command(
    session: Session, target: str, follow: bool, step: str | None, output: str | None, **filters: Any
) -> None:
    """Print the output of a Job, or of each step of a Launch."""
    from troupe_cli.launches import steps
    from troupe_core.api.job import Job
    from troupe_core.client.logs import step_logs

    tail = filters.pop("tail")
    reader = _OutputReader(session, filters, tail, follow, as_json=bool(output))

    # A new Job or Launch has no status yet. Without --follow, wait for one only briefly.
    found, timeout = await get_target_or_archived(session, target), None if follow else 3
    if isinstance(found, Job):
        if step:
            raise click.UsageError("--step is for a Launch")
        found = await session.wait_until(found, lambda seen: seen.log, timeout)
        if found.status.phase in (Phase.PENDING, Phase.QUEUED):
            print_stderr(f"{found.name}: {found.status.message}")
        await reader.read(found)
    elif follow:
        found = await session.wait_until(found, lambda seen: seen.steps or not step, None)
        names = {one.name for one in reader.select_steps(found, step)}
        await steps.follow(session, found, reader.read, lambda one: not step or one.name in names)
    else:
        found = await session.wait_until(found, lambda seen: seen.status.phase, timeout)
        wanted = reader.select_steps(found, step)
        sources = [source for one in wanted for source in step_logs(found, one)]
        for source in sources:
            await steps.read_if_kept(reader.read, source)
        if not sources and step:
            print_stderr(f"the step '{step}' has no output: it is {wanted[0].phase}")
        elif not sources:
            print_stderr(f"launch/{found.name}: {found.status.message or render.NO_STATUS_YET}")
    if not reader.has_printed and any(filters.values()):
        print_stderr("no output matches")


@dataclass
class _OutputReader:
    """Prints output as the command's flags say. `labelled` puts the step's name before each line of a Launch."""

    session: Session
    filters: dict[str, Any]
    tail: int | None
    follow: bool
    as_json: bool
    labelled: bool = True
    has_printed: bool = False

    def select_steps(self, launch: "Launch", name: str | None) -> "list[StepStatus]":
        """Return the steps that `--step` names. Their lines need labels only if they can come from several steps."""
        from troupe_cli.launches.steps import get_step
        from troupe_core.client.step_tree import is_part_of

        self.labelled = not name or bool(get_step(launch, name).workflow)
        return [one for one in launch.steps if is_part_of(launch, one, name)]

    async def read(self, source: "LogSource") -> None:
        """Print the output of one Job, or of one step's Job or preview."""
        from troupe_core.client import logs

        if isinstance(source, logs.StepLog):
            sliced, step_fields = source.sliced, {"step": source.step, "preview": source.is_preview}
            label = source.label if self.labelled else "preview" if source.is_preview else None
        else:
            sliced, step_fields, label = bool(source.spec.slices), {}, None
        printer = LogPrinter(sys.stdout, sliced=sliced and not self.filters["slice"], label=label)
        # Filtering by host or by failure drops the task banners, so they are put back.
        is_filtered = self.filters["host"] or self.filters["failed"]
        annotator = FilteredLogAnnotator(one_host=bool(self.filters["host"]))

        async def show(events: list[LoggedEvent]) -> None:
            self.has_printed |= bool(events)
            if self.as_json:
                write("".join(json.dumps({**event, **step_fields}) + "\n" for event in events))
                return
            if is_filtered and any(map(is_silent_failure, events)):
                annotator.host_rows = {row["host"]: row for row in await logs.hosts(self.session, source)}
            printer.print([*annotator.annotate(events)] if is_filtered else events)

        query = self.filters | {"tail": self.tail}
        if self.tail is not None:
            recent, query = await logs.last_lines(self.session, source, query)
            await show(recent)
        async for page in logs.events(self.session, source, query, follow=self.follow, on_outage=print_stderr):
            await show(page)
