"""Implements `troupe get --profile`, which lists the tasks and the hosts on which a Job spent the most time."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from troupe_cli import render
from troupe_cli.terminal import print_line, print_stderr
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.client import logs
from troupe_core.client.session import Session
from troupe_core.protocol.log_pages import LoggedEvent
from troupe_core.protocol.task_results import TaskTracker

MAX_TABLE_ROWS = 10


class TaskTiming(NamedTuple):
    """The time that one host spent in one task. `end` is a Unix timestamp."""

    host: str
    task: str
    end: float
    seconds: float


class Profile:
    """Collects the duration of every result in a Job's events, by task and by host."""

    def __init__(self) -> None:
        self._tracker = TaskTracker()
        self._by_task: defaultdict[str, list[TaskTiming]] = defaultdict(list)
        self._by_host: defaultdict[str, list[TaskTiming]] = defaultdict(list)

    def add_event(self, event: LoggedEvent) -> None:
        if (title := self._tracker.add_event(event)) and event["host"] and event["seconds"] is not None:
            timing = TaskTiming(event["host"], title, datetime.fromisoformat(event["at"]).timestamp(), event["seconds"])
            self._by_task[title].append(timing)
            self._by_host[timing.host].append(timing)

    def summarize(self) -> dict[str, list[Body]]:
        """Returns the data that `-o json` prints: all tasks and all hosts, the slowest first."""
        tasks = [
            {"task": title, "seconds": _elapsed_seconds(timings), "hosts": len({one.host for one in timings})}
            | _find_slowest(timings, "host")
            for title, timings in self._by_task.items()
        ]
        hosts = [
            {"host": name, "seconds": _elapsed_seconds(timings), "tasks": len(timings)} | _find_slowest(timings, "task")
            for name, timings in self._by_host.items()
        ]
        return {"tasks": sorted(tasks, key=_slowest_first), "hosts": sorted(hosts, key=_slowest_first)}


def _slowest_first(row: Body) -> float:
    return -float(row["seconds"])


def _find_slowest(timings: list[TaskTiming], field: str) -> Body:
    slowest = max(timings, key=lambda one: one.seconds)
    return {"slowest": getattr(slowest, field), "slowestSeconds": round(slowest.seconds, 3)}


def _elapsed_seconds(timings: list[TaskTiming]) -> float:
    """Returns the wall-clock time that the timings cover. Hosts run in parallel, so overlaps count only once."""
    total = covered_until = 0.0
    for start, end in sorted((one.end - one.seconds, one.end) for one in timings):
        total += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    return round(total, 3)


async def print_profile(session: Session, job: Job, output: str | None) -> None:
    """Reads all of the Job's events, and prints the profile as two tables or in the format that `output` names."""
    profile = Profile()
    async for page in logs.events(session, job, {}, follow=False, on_outage=print_stderr):
        for event in page:
            profile.add_event(event)
    summary = profile.summarize()
    if output:
        render.print_resource(summary, output)
    elif not summary["tasks"]:
        print_stderr(f"no task of the Job '{job.name}' has ended")
    else:
        _print_table(summary["tasks"], "task", "host")
        print_line()
        _print_table(summary["hosts"], "host", "task")


def _print_table(rows: list[Body], subject: str, counted: str) -> None:
    """Prints a row for each task with the number of its hosts, or a row for each host with the number of its tasks."""
    header = "SECONDS", subject.upper(), f"{counted}s".upper(), f"SLOWEST {counted.upper()}"
    cells = (
        (f"{row['seconds']:.2f}", row[subject], row[f"{counted}s"], f"{row['slowest']} ({row['slowestSeconds']:.2f})")
        for row in rows[:MAX_TABLE_ROWS]
    )
    render.print_table(header, cells)
    if len(rows) > MAX_TABLE_ROWS:
        print_line(f"and {len(rows) - MAX_TABLE_ROWS} quicker; -o json lists all")
