"""Gives a registered variable the change that its task made in an earlier run, so that `x is changed` still holds.

In a retry an idempotent task reports `ok`, although the tasks that should follow its change may never have run.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from troupe_engine.checkpoints.change_log import LOOP_VAR, current_job_name, is_task_result, loop_items
from troupe_engine.checkpoints.failed_host_reads import FailedHostReads
from troupe_engine.checkpoints.state_changes import StateRecorder
from troupe_engine.checkpoints.task_runs import TaskRun
from troupe_engine.partial_runs.earlier_changes import EarlierChanges, LoggedRegister
from troupe_engine.partial_runs.replay import apply_change
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.tasks import digest
from troupe_engine.versions.variables import host_of_variables

SKIP_KEYS = ("skipped", "skip_reason", "skipped_reason", "false_condition")
FAILURE_KEYS = ("failed", "failed_when_result", "unreachable", "exception")
# `command` and `shell` begin their message like this when `creates` or `removes` keeps them from running.
NOT_RUN = "Did not run command since"


class Similarity(NamedTuple):
    """How closely the task that gave the earlier result resembles the one that has run now."""

    is_same_task: bool
    is_same_job: bool
    """Another Job may have other variables, and so give the same task other arguments."""


class LoggedValue(NamedTuple):
    """A variable's earlier value, with the position in the change logs of the entry that it comes from."""

    position: int
    value: Any


def _item_key(item: Any) -> str:
    """A loop over another task's results is matched by that task's items, since the results differ between attempts."""
    while isinstance(item, dict) and LOOP_VAR in item:
        item = item.get(item[LOOP_VAR])
    return digest(item)


def _has_failed(result: dict[str, Any]) -> bool:
    return bool(result.get("failed") or result.get("unreachable"))


def _marked_changed(result: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in SKIP_KEYS} | {"changed": True}


def _merge_single(old: dict[str, Any], new: dict[str, Any], similarity: Similarity) -> dict[str, Any]:
    """Prefers the whole earlier result: after `creates`, the new `stdout` only says that the command was skipped."""
    if new.get("changed"):
        return new
    if not similarity.is_same_task or _has_failed(old) or _has_failed(new):
        return _marked_changed(new)
    has_run = not (new.get("skipped") or str(new.get("msg")).startswith(NOT_RUN))
    return _marked_changed(old | new) if has_run and not similarity.is_same_job else old


def merge_results(
    old: dict[str, Any], new: dict[str, Any], cut_at: int | None, similarity: Similarity
) -> dict[str, Any]:
    """Merges a loop's results item by item. `cut_at` is the item during which the earlier run was interrupted."""
    items = loop_items(new)
    if not (loop_items(old) or (items and cut_at is not None)):
        return _merge_single(old, new, similarity)
    indexes = defaultdict(list)
    for index, item in enumerate(items):
        indexes[_item_key(item)].append(index)
    if cut_at is not None and cut_at < len(items):
        items[cut_at] = _marked_changed(items[cut_at])
    for item in loop_items(old):
        found = indexes[_item_key(item)].pop(0) if indexes[_item_key(item)] else None
        if item.get("changed") and found is not None:
            items[found] = _merge_single(item, items[found], similarity)
        elif item.get("changed"):  # The new loop may leave out the items that are already done.
            items.append({key: value for key, value in item.items() if key not in FAILURE_KEYS})
    return _marked_changed(new) | {"results": items}


def _merge_all(entries: list[LoggedRegister], name: str, value: Any, now: TaskRun | None, *, changed: bool) -> Any:
    for _, entry in entries:
        if name not in entry["values"]:
            continue
        old, then = entry["values"][name], entry["origin"]
        is_same_task = now is None or (then["step"], then["variables"]) == (now["step"], now["variables"])
        if is_task_result(old) and is_task_result(value):
            similarity = Similarity(is_same_task, is_same_job=entry["job"] == current_job_name())
            value = merge_results(old, value, entry["cut_at"], similarity)
        elif entry["state"] == "whole" and not changed:  # A registered expression cannot be merged, only replaced.
            value, changed = old, True
    return value


class RegisteredResults:
    """Shows an earlier change only to the hosts and plays that have not yet acted on it."""

    def __init__(self, earlier: EarlierChanges, state: StateRecorder, reads: FailedHostReads) -> None:
        self._earlier, self._state, self._reads = earlier, state, reads
        self._for_other_hosts: dict[tuple[str, str], LoggedValue] = {}
        """By host and variable: a change that the host has acted on, but that others may yet read from `hostvars`."""
        self._for_later_plays: dict[str, dict[str, LoggedValue]] = defaultdict(dict)
        """By host and variable: a change from a play that the host had finished, so only later plays still need it."""
        self.too_large: dict[str, set[str]] = defaultdict(set)
        """By host, the variables that have got their `changed` back, but not their data."""
        if earlier.registered and (earlier.finished_at or earlier.finished_plays):
            self._wrap_hostvars()

    def _wrap_hostvars(self) -> None:
        from ansible.vars.hostvars import HostVarsVars

        @around(HostVarsVars, "__getitem__")
        def _(read: Wrapper, variables: Any, name: str) -> Any:
            found = self._for_other_hosts.get((host_of_variables(variables), name))
            if found and not self._earlier.has_finished_since(self._reads.current_host, found.position):
                return found.value
            return read(variables, name)

    def _set_variables(self, host: str, values: dict[str, Any]) -> set[str]:
        if values:
            apply_change(self._state, ("set_nonpersistent_facts", (host, values), {}))
        return set(values)

    def find(self, hosts: list[str], play: str, is_this_task: Callable[[TaskRun], bool]) -> list[LoggedRegister]:
        """Returns what the task registered on these hosts in earlier runs, the latest first."""
        entries = (one for host in hosts for one in self._earlier.registered.get((host, play), ()))
        return sorted((one for one in entries if is_this_task(one.entry["origin"])), key=lambda one: -one.position)

    def forget(self, hosts: list[str], names: set[str]) -> None:
        """Drops the earlier values of variables that a task has just registered anew."""
        for host in hosts:
            self.too_large.get(host, set()).difference_update(names)
            for name in names if self._for_other_hosts else ():
                self._for_other_hosts.pop((host, name), None)
                self._for_later_plays[host].pop(name, None)

    def begin_play(self, host: str, play: str) -> set[str]:
        """Restores the changes from finished plays if this play has yet to act on them. Returns their names."""
        waiting = self._for_later_plays.get(host, {})
        due = [
            name for name, one in waiting.items() if not self._earlier.has_finished_play_since(host, play, one.position)
        ]
        return self._set_variables(host, {name: waiting.pop(name).value for name in due})

    def restore(self, host: str, entries: list[LoggedRegister], now: TaskRun | None, *, changed: bool) -> set[str]:
        """Returns the names of the variables that it has set. `now` is None for a task in a skipped include."""
        needed = [one for one in entries if not self._earlier.has_finished_since(host, one.position)]
        restored = {}
        for name in {name for _, entry in entries for name in entry["values"]}:
            new = self._state.registered_on(host).get(name) if now else {"changed": False}
            value = _merge_all(needed or entries, name, new, now, changed=changed)
            if not needed:
                self._for_other_hosts[host, name] = LoggedValue(entries[0].position, value)
            elif self._earlier.has_finished_play_since(host, needed[0].entry["play"], needed[0].position):
                self._for_later_plays[host][name] = LoggedValue(needed[0].position, value)
                self._for_other_hosts[host, name] = self._for_later_plays[host][name]
            elif value is not new:
                restored[name] = value
                if any(entry["state"] == "too_large" for _, entry in needed):
                    self.too_large[host].add(name)
        return self._set_variables(host, restored)
