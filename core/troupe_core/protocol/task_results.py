"""Turns a Job's events, which are Ansible's callbacks with what they printed, into tasks and their results.

This module is the only Python version of these rules. The browser needs them too, for output that is still arriving
(`record.js`), and so does PostgreSQL, for a host's history (`troupe_store_chunk`). The cases in
`tests/unit/page/task_cases.json` test all three.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from troupe_core.protocol.log_pages import LoggedEvent

# The callbacks that end a task on one host, each with the word that Ansible prints for it.
RESULT_WORDS = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_skipped": "skipping",
    "runner_on_unreachable": "unreachable",
}
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def is_result(event: LoggedEvent) -> bool:
    """Whether the event ends a task on a host. The result of one item of a loop does not."""
    return event["kind"] in RESULT_WORDS


def format_result(event: LoggedEvent) -> str:
    """Returns the start of the line that Ansible prints for a result, such as `changed: [web1]`."""
    word = RESULT_WORDS[event["kind"]]
    return f"{'changed' if word == 'ok' and event['changed'] else word}: [{event['host']}]"


def strip_colours(text: str) -> str:
    return COLOUR_CODE.sub("", text)


class TaskKey(NamedTuple):
    """Identifies a task of the playbook. The key is the same in every `serial` batch, slice and attempt."""

    play: str
    name: str
    occurrence: int
    """1 for the first task of this name in the play, 2 for the second, and so on."""


@dataclass
class _Heading:
    """A `TASK [name]` line, and the hosts that have had a result under it."""

    task: TaskKey
    hosts: set[str] = field(default_factory=set)


@dataclass
class _RunPosition:
    """Tracks where one ansible-playbook process is. A Job has one for each attempt at each slice of its hosts."""

    play: str = ""
    headings: dict[str, _Heading] = field(default_factory=dict)
    latest: _Heading | None = None
    finished: set[tuple[TaskKey, str]] = field(default_factory=set)

    def start_play(self, stdout: str) -> None:
        banner = strip_colours(stdout).strip("\n").partition("\n")[0]
        self.play, self.headings, self.latest = re.sub(r"^PLAY \[(.*)\].*$", r"\1", banner), {}, None

    def start_task(self, name: str) -> TaskKey:
        occurrence = self.headings[name].task.occurrence + 1 if name in self.headings else 1
        self.latest = self.headings[name] = _Heading(TaskKey(self.play, name, occurrence))
        return self.latest.task

    def finish_task(self, name: str, host: str) -> TaskKey:
        # A name with a variable in it differs from host to host, so such a result belongs to the latest heading.
        heading = self.headings.get(name) or (self.latest if self.latest and host not in self.latest.hosts else None)
        task = heading.task if heading else TaskKey(self.play, name, 1)
        # Some callbacks print no headings. A host's second result under one name then belongs to a second task.
        while (task, host) in self.finished:
            task = task._replace(occurrence=task.occurrence + 1)
        self.finished.add((task, host))
        if heading:
            heading.hosts.add(host)
        return task


class TaskTracker:
    """Finds the task that each result belongs to. Events carry only a task's name, and names need not be unique."""

    def __init__(self) -> None:
        self._runs: defaultdict[tuple[int | None, int | None], _RunPosition] = defaultdict(_RunPosition)
        self._titles: dict[TaskKey, str] = {}
        self._tasks_per_name: Counter[str] = Counter()

    def add_event(self, event: LoggedEvent) -> str | None:
        """Takes the Job's next event. If that is a result, returns its task's unique title, such as `debug (2)`."""
        run, name = self._runs[event["slice"], event["attempt"]], event["task"]
        if event["kind"] == "playbook_on_play_start":
            run.start_play(event["stdout"])
        elif event["kind"] == "playbook_on_task_start" and name:
            self._assign_title(run.start_task(name))
        elif is_result(event) and name and event["host"]:
            return self._assign_title(run.finish_task(name, event["host"]))
        return None

    def _assign_title(self, task: TaskKey) -> str:
        if task not in self._titles:
            self._tasks_per_name[task.name] += 1
            number = self._tasks_per_name[task.name]
            self._titles[task] = f"{task.name} ({number})" if number > 1 else task.name
        return self._titles[task]
