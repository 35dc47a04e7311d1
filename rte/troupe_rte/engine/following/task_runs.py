"""Identifies each run of a task in a way that holds across attempts, and reads its result on any ansible-core."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, TypedDict

from troupe_rte.engine.following.survey import digest, includes_of, registered_names, step_of


class Origin(TypedDict):
    """One run of a task in a play. An include with a loop runs the same task several times."""

    task: str
    """It survives an edit of a named task's arguments. Empty for the flush of handlers at the end of a section."""
    step: str
    """It changes with any edit of the task."""
    includes: list[str]
    """The steps of the dynamic includes that brought the task in."""
    number: int
    """How often the task has run on the host, counting this time."""
    variables: str
    """A digest of the variables from its includes, and how often it has run with those."""
    block: int
    """The index of its top-level block in the play."""


class Origins:
    """Counts the runs of tasks in one batch."""

    def __init__(self) -> None:
        self._tasks: dict[str, tuple[str, str, list[str], str]] = {}
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def count(self, host: str, task: Any, block: int) -> Origin:
        """For a task that one host runs for all, `host` is empty."""
        if task._uuid not in self._tasks:
            self._tasks[task._uuid] = _describe(task)
        key, step, includes, variables = self._tasks[task._uuid]
        self._counts.update([(host, key, ""), (host, key, variables)])
        number, repeats = self._counts[host, key, ""], self._counts[host, key, variables]
        return Origin(
            task=key, step=step, includes=includes, number=number, variables=f"{variables} {repeats}", block=block
        )

    def matches(self, host: str, earlier: Origin, now: Origin) -> bool:
        """An include's items may be results that differ between attempts. Then the position in its loop decides."""
        if earlier["task"] != now["task"]:
            return False
        variables, repeats = earlier["variables"].split()
        has_come_up = self._counts[host, now["task"], variables] >= int(repeats)
        return earlier["variables"] == now["variables"] or (earlier["number"] == now["number"] and not has_come_up)


def _describe(task: Any) -> tuple[str, str, list[str], str]:
    step, includes = step_of(task), [step_of(include) for include in includes_of(task)]
    name = (task.get_ds() or {}).get("name")
    label = [task._role and task._role.get_name(), name, sorted(registered_names(task))] if name else step
    return digest([label, includes]), step, includes, digest(task.get_include_params())


def end_of_section(block: int) -> Origin:
    return Origin(task="", step="", includes=[], number=0, variables="", block=block)


def is_handler(task: Any) -> bool:
    from ansible.playbook.handler import Handler

    return isinstance(task, Handler)


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]


@dataclass(frozen=True)
class TaskResult:
    """The result of a task, or of one item of its loop. From 2.21 on, Ansible keeps it in `utr` and not in a dict."""

    raw: Any

    @property
    def changed(self) -> bool:
        return bool(self.raw.utr.changed if hasattr(self.raw, "utr") else self.raw.is_changed())

    @property
    def unreachable(self) -> bool:
        return bool(self.raw.utr.unreachable if hasattr(self.raw, "utr") else self.raw.is_unreachable())

    @property
    def notifications(self) -> list[str]:
        """What it notifies if it is a change. A skipped task has none."""
        if hasattr(self.raw, "utr"):
            lists = [one.notify for one in self.raw.utr.loop_results or [self.raw.utr]]
        else:
            results = self.raw._loop_results if self.raw.task.loop else [self.raw._return_data]
            lists = [one.get("_ansible_notify") for one in results]
        return [*dict.fromkeys(str(name) for names in lists for name in as_list(names))]

    @property
    def as_registered(self) -> dict[str, Any]:
        data = self.raw.utr.as_result_dict() if hasattr(self.raw, "utr") else self.raw._return_data
        return {key: value for key, value in data.items() if not key.startswith("_ansible_") and key != "invocation"}
