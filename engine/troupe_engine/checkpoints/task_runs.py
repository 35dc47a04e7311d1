"""Identifies each run of a task so that a retry can recognise it, even if the playbook was edited in between.

The retry needs that to know at which task an earlier attempt notified a handler or registered a change.
"""

from collections import Counter
from typing import Any, TypedDict

from troupe_engine.playbook.tasks import digest, fingerprint_of, includes_of
from troupe_engine.versions.tasks import registered_names


class TaskRun(TypedDict):
    """One run of a task in a play. An include with a loop runs the same task several times. The keys are stored."""

    task: str
    """A digest that survives an edit of a named task's arguments. It is empty for an implicit flush of handlers."""
    step: str
    """The task's fingerprint, which changes with any edit of the task."""
    includes: list[str]
    """The fingerprints of the dynamic includes that brought the task in."""
    number: int
    """How often the task has run on the host, counting this time."""
    variables: str
    """A digest of the variables from its includes, and how often it has run with those."""
    block: int
    """The index of its top-level block in the play."""


class TaskRunCounter:
    """Counts the runs of each task on each host in one batch."""

    def __init__(self) -> None:
        self._descriptions: dict[str, tuple[str, str, list[str], str]] = {}
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def count(self, host: str, task: Any, block: int) -> TaskRun:
        """`host` is empty for a task that one host runs for its whole batch."""
        if task._uuid not in self._descriptions:
            self._descriptions[task._uuid] = _describe(task)
        key, step, includes, variables = self._descriptions[task._uuid]
        self._counts.update([(host, key, ""), (host, key, variables)])
        number, repeats = self._counts[host, key, ""], self._counts[host, key, variables]
        return TaskRun(
            task=key, step=step, includes=includes, number=number, variables=f"{variables} {repeats}", block=block
        )

    def matches(self, host: str, earlier: TaskRun, now: TaskRun) -> bool:
        """Whether a run from an earlier attempt corresponds to this one.

        An include's items may be task results that differ between attempts. Then the position in its loop decides.
        """
        if earlier["task"] != now["task"]:
            return False
        variables, repeats = earlier["variables"].split()
        has_come_up = self._counts[host, now["task"], variables] >= int(repeats)
        return earlier["variables"] == now["variables"] or (earlier["number"] == now["number"] and not has_come_up)


def _describe(task: Any) -> tuple[str, str, list[str], str]:
    fingerprint, includes = fingerprint_of(task), [fingerprint_of(include) for include in includes_of(task)]
    name = (task.get_ds() or {}).get("name")
    label = [task._role and task._role.get_name(), name, sorted(registered_names(task))] if name else fingerprint
    return digest([label, includes]), fingerprint, includes, digest(task.get_include_params())


def implicit_flush(block: int) -> TaskRun:
    """Stands for the flush of handlers that Ansible adds after `pre_tasks`, `tasks` and `post_tasks`."""
    return TaskRun(task="", step="", includes=[], number=0, variables="", block=block)
