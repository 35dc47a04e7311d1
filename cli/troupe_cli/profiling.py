"""Where a Job's time went, from the seconds on each of its results."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from troupe_cli import render
from troupe_cli.narration import RESULTS
from troupe_cli.terminal import harmless, note, say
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


class Task(NamedTuple):
    play: str
    name: str
    turn: int
    """Tells tasks of one name in a play apart."""


@dataclass
class Heading:
    task: Task
    hosts: set[str] = field(default_factory=set)


@dataclass
class Run:
    """Finds the task of each result in one slice's attempt, by the same rules as the console's Tasks tab."""

    play: str = ""
    headings: dict[str, Heading] = field(default_factory=dict)
    latest: Heading | None = None
    concluded: set[tuple[Task, str]] = field(default_factory=set)

    def begin_play(self, stdout: str) -> None:
        banner = harmless(stdout, colour=False).strip("\n").partition("\n")[0]
        self.play, self.headings, self.latest = re.sub(r"^PLAY \[(.*)\].*$", r"\1", banner), {}, None

    def begin_task(self, name: str) -> Task:
        turn = self.headings[name].task.turn + 1 if name in self.headings else 1
        self.latest = self.headings[name] = Heading(Task(self.play, name, turn))
        return self.latest.task

    def conclude(self, name: str, host: str) -> Task:
        # A name with a variable in it may differ from the heading's, and some callbacks print no headings.
        heading = self.headings.get(name) or (self.latest if self.latest and host not in self.latest.hosts else None)
        task = heading.task if heading else Task(self.play, name, 1)
        while (task, host) in self.concluded:
            task = task._replace(turn=task.turn + 1)
        self.concluded.add((task, host))
        if heading:
            heading.hosts.add(host)
        return task


class Profile:
    def __init__(self) -> None:
        self._tasks: defaultdict[str, list[Span]] = defaultdict(list)
        self._hosts: defaultdict[str, list[Span]] = defaultdict(list)
        self._runs: defaultdict[tuple[int | None, int | None], Run] = defaultdict(Run)
        self._titles: dict[Task, str] = {}
        self._namesakes: Counter[str] = Counter()

    def add(self, event: LoggedEvent) -> None:
        run, kind, name, host = (
            self._runs[event["slice"], event["attempt"]],
            event["kind"],
            event["task"],
            event["host"],
        )
        if kind == "playbook_on_play_start":
            run.begin_play(event["stdout"])
        elif kind == "playbook_on_task_start" and name:
            self._title(run.begin_task(name))
        elif kind in RESULTS and name and host:
            title = self._title(run.conclude(name, host))
            if event["seconds"] is not None:
                span = Span(host, title, datetime.fromisoformat(event["at"]).timestamp(), event["seconds"])
                self._tasks[title].append(span)
                self._hosts[host].append(span)

    def _title(self, task: Task) -> str:
        if task not in self._titles:
            self._namesakes[task.name] += 1
            number = self._namesakes[task.name]
            self._titles[task] = task.name + f" ({number})" * (number > 1)
        return self._titles[task]

    def summary(self) -> dict[str, list[Body]]:
        tasks = [
            {"task": title, "seconds": _elapsed(spans), "hosts": len({one.host for one in spans})}
            | _slowest(spans, "host")
            for title, spans in self._tasks.items()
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
