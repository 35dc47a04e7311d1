"""Where a Job's time went, from the seconds on each of its results."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from troupe_cli import render
from troupe_cli.terminal import note, say
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.client import logs
from troupe_core.client.session import Session
from troupe_core.protocol.pages import LoggedEvent

SHOWN = 10


class Span(NamedTuple):
    host: str
    task: str
    end: float
    seconds: float


class Profile:
    def __init__(self) -> None:
        self._tasks: defaultdict[tuple[str, int], list[Span]] = defaultdict(list)
        self._hosts: defaultdict[str, list[Span]] = defaultdict(list)
        self._turns: Counter[tuple[object, ...]] = Counter()

    def add(self, event: LoggedEvent) -> None:
        if event["seconds"] is None or not (event["host"] and event["task"]):
            return
        span = Span(event["host"], event["task"], datetime.fromisoformat(event["at"]).timestamp(), event["seconds"])
        # Tasks of one name are told apart by their turn on each host.
        self._turns[turn := (span.host, span.task, event["attempt"])] += 1
        self._tasks[span.task, self._turns[turn]].append(span)
        self._hosts[span.host].append(span)

    def summary(self) -> dict[str, list[Body]]:
        tasks = [
            {
                "task": name + f" ({turn})" * (turn > 1),
                "seconds": _elapsed(spans),
                "hosts": len({one.host for one in spans}),
            }
            | _slowest(spans, "host")
            for (name, turn), spans in self._tasks.items()
        ]
        hosts = [
            {"host": name, "seconds": _elapsed(spans), "tasks": len(spans)} | _slowest(spans, "task")
            for name, spans in self._hosts.items()
        ]
        return {"tasks": sorted(tasks, key=_longest_first), "hosts": sorted(hosts, key=_longest_first)}


def _longest_first(row: Body) -> float:
    return -float(row["seconds"])


def _slowest(spans: list[Span], what: str) -> Body:
    slowest = max(spans, key=lambda one: one.seconds)
    return {"slowest": getattr(slowest, what), "slowestSeconds": round(slowest.seconds, 3)}


def _elapsed(spans: list[Span]) -> float:
    """The time during which at least one was under way."""
    total = reached = 0.0
    for start, end in sorted((one.end - one.seconds, one.end) for one in spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return round(total, 3)


async def show(session: Session, job: Job, output: str | None) -> None:
    profile = Profile()
    async for page in logs.events(session, job, {}, follow=False, on_outage=note):
        for event in page:
            profile.add(event)
    summary = profile.summary()
    if output:
        render.resource(summary, output)
    elif not summary["tasks"]:
        note(f"no task of the Job '{job.name}' has ended")
    else:
        _list(summary["tasks"], "task", "host")
        say()
        _list(summary["hosts"], "host", "task")


def _list(rows: list[Body], name: str, other: str) -> None:
    header = "SECONDS", name.upper(), f"{other}s".upper(), f"SLOWEST {other.upper()}"
    cells = (
        (f"{row['seconds']:.2f}", row[name], row[f"{other}s"], f"{row['slowest']} ({row['slowestSeconds']:.2f})")
        for row in rows[:SHOWN]
    )
    render.table(header, cells)
    if len(rows) > SHOWN:
        say(f"and {len(rows) - SHOWN} quicker; -o json lists all")
