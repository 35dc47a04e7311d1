"""Gives a registered variable the change that its task made in an earlier run, so that `is changed` still holds."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from troupe_rte.engine.following.change_log import ChangeLog, EarlierChanges, Registered
from troupe_rte.engine.following.changes import Changes
from troupe_rte.engine.following.reads import Reads
from troupe_rte.engine.following.survey import digest
from troupe_rte.engine.following.task_runs import Origin
from troupe_rte.engine.patches.patching import Wrapper, around

LOOP_VAR = "ansible_loop_var"
OF_SKIPPING = ("skipped", "skip_reason", "skipped_reason", "false_condition")
OF_FAILURE = ("failed", "failed_when_result", "unreachable", "exception")
# What `command` and `shell` say when `creates` or `removes` holds them back.
NOT_RUN = "Did not run command since"
Timed = tuple[int, Registered]


def _is_result(value: Any) -> bool:
    """From ansible-core 2.21 on, a task may register any expression."""
    return isinstance(value, dict) and "changed" in value


def _items(result: dict[str, Any]) -> list[dict[str, Any]]:
    items = result.get("results")
    return [item for item in items if isinstance(item, dict) and LOOP_VAR in item] if isinstance(items, list) else []


def _identity(item: Any) -> str:
    """A loop over another task's results goes by that task's items, since the results differ between attempts."""
    while isinstance(item, dict) and LOOP_VAR in item:
        item = item.get(item[LOOP_VAR])
    return digest(item)


def _has_failed(result: dict[str, Any]) -> bool:
    return bool(result.get("failed") or result.get("unreachable"))


def _flagged(result: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in OF_SKIPPING} | {"changed": True}


class Likeness(NamedTuple):
    """How closely the task that gave the earlier result resembles the one that has run now."""

    is_same_task: bool
    is_same_job: bool
    """Another Job may have other variables, and so give the same task other arguments."""


def this_job() -> str:
    return os.environ.get("TROUPE_JOB", "")


def _merged_one(old: dict[str, Any], new: dict[str, Any], likeness: Likeness) -> dict[str, Any]:
    """The whole earlier result is best: after `creates`, the new `stdout` only says that the command was skipped."""
    if new.get("changed"):
        return new
    if not likeness.is_same_task or _has_failed(old) or _has_failed(new):
        return _flagged(new)
    has_run = not (new.get("skipped") or str(new.get("msg")).startswith(NOT_RUN))
    return _flagged(old | new) if has_run and not likeness.is_same_job else old


def merged(old: dict[str, Any], new: dict[str, Any], cut_at: int | None, likeness: Likeness) -> dict[str, Any]:
    items = _items(new)
    if not (_items(old) or (items and cut_at is not None)):
        return _merged_one(old, new, likeness)
    places = defaultdict(list)
    for place, item in enumerate(items):
        places[_identity(item)].append(place)
    if cut_at is not None and cut_at < len(items):
        items[cut_at] = _flagged(items[cut_at])
    for item in _items(old):
        found = places[_identity(item)].pop(0) if places[_identity(item)] else None
        if item.get("changed") and found is not None:
            items[found] = _merged_one(item, items[found], likeness)
        elif item.get("changed"):  # The loop may leave out what is already done.
            items.append({key: value for key, value in item.items() if key not in OF_FAILURE})
    return _flagged(new) | {"results": items}


def only_flags(value: Any) -> dict[str, Any]:
    """A result without its data. It counts as failed, so that it never stands in for a new result."""
    result = value if _is_result(value) else {}
    flags = [
        {"changed": item.get("changed"), "failed": True, LOOP_VAR: item[LOOP_VAR], item[LOOP_VAR]: item[item[LOOP_VAR]]}
        for item in _items(result)
    ]
    return {"changed": True, "failed": True, "results": flags}


class RegisteredChanges:
    def __init__(self, log: ChangeLog, earlier: EarlierChanges, changes: Changes, reads: Reads) -> None:
        self._log, self._earlier, self._changes, self._reads = log, earlier, changes, reads
        self._for_others: dict[tuple[str, str], tuple[int, Any]] = {}
        """By host and name: a change that the host has finished with, but that other hosts may not have seen yet."""
        self._for_later_plays: dict[str, dict[str, tuple[int, Any]]] = defaultdict(dict)
        """By host and name: a change from a play that the host had finished, whose tasks have followed it already."""
        self.are_any = bool(earlier.registered)
        self.too_large: dict[str, set[str]] = defaultdict(set)
        """By host, the variables that have got their `changed` back, but not their data."""
        if earlier.registered and (earlier.finished_at or earlier.finished_plays):
            self._show_to_others()

    def _show_to_others(self) -> None:
        from ansible.vars.hostvars import HostVarsVars

        @around(HostVarsVars, "__getitem__")
        def _(read: Wrapper, variables: Any, name: str) -> Any:
            found = self._for_others.get((variables._host, name))
            if found and not self._earlier.has_finished_since(self._reads.reader, found[0]):
                return found[1]
            return read(variables, name)

    def record(self, host: str, play: str, origin: Origin, names: set[str], *, failed: bool, for_all: bool) -> None:
        if not self._log.is_on:
            return
        values = {name: value for name, value in self._changes.registered_on(host).items() if name in names}
        state: Literal["failed", "whole"] = "failed" if failed else "whole"
        entry = Registered(
            what="registered",
            host=host,
            play=play,
            origin=origin,
            job=this_job(),
            values=values,
            state=state,
            cut_at=None,
        )
        if not self._log.has_room_for(entry):
            entry |= {"values": {name: only_flags(value) for name, value in values.items()}, "state": "too_large"}
        if not self._log.has_room_for(entry):
            entry |= {"values": {name: only_flags(None) for name in values}}
        self.are_any = True
        # Other hosts need the results of these even after this host has finished.
        self._log.store(entry, None if for_all or host == "localhost" else host)

    def earlier(self, hosts: list[str], play: str, is_here: Callable[[Origin], bool]) -> list[Timed]:
        """The latest first."""
        entries = (timed for host in hosts for timed in self._earlier.registered.get((play, host), ()))
        return sorted((timed for timed in entries if is_here(timed[1]["origin"])), key=lambda timed: -timed[0])

    def forget(self, hosts: list[str], names: set[str]) -> None:
        """A task has registered these names anew."""
        for host in hosts:
            self.too_large.get(host, set()).difference_update(names)
            for name in names if self._for_others else ():
                self._for_others.pop((host, name), None)
                self._for_later_plays[host].pop(name, None)

    def begin_play(self, host: str, play: str) -> set[str]:
        """Restores the changes of finished plays once the host is in a play that had yet to follow them."""
        waiting = self._for_later_plays.get(host, {})
        due = [
            name for name, (time, _) in waiting.items() if not self._earlier.has_finished_play_since(host, play, time)
        ]
        if due:
            self._changes.repeat(("set_nonpersistent_facts", (host, {name: waiting.pop(name)[1] for name in due}), {}))
        return set(due)

    def restore(self, host: str, entries: list[Timed], now: Origin | None, *, changed: bool) -> set[str]:
        """Returns the names that it has set. `now` is None if the task did not come up, as in a skipped include."""
        needed = [timed for timed in entries if not self._earlier.has_finished_since(host, timed[0])]
        restored = {}
        for name in {name for _, entry in entries for name in entry["values"]}:
            new = self._changes.registered_on(host).get(name) if now else {"changed": False}
            if not needed:
                self._for_others[host, name] = entries[0][0], _folded(entries, name, new, now, changed=changed)
            elif self._earlier.has_finished_play_since(host, needed[0][1]["play"], needed[0][0]):
                later = needed[0][0], _folded(needed, name, new, now, changed=changed)
                self._for_others[host, name] = self._for_later_plays[host][name] = later
            elif (value := _folded(needed, name, new, now, changed=changed)) is not new:
                restored[name] = value
                if any(entry["state"] == "too_large" for _, entry in needed):
                    self.too_large[host].add(name)
        if restored:
            self._changes.repeat(("set_nonpersistent_facts", (host, restored), {}))
        return set(restored)


def _folded(entries: list[Timed], name: str, value: Any, now: Origin | None, *, changed: bool) -> Any:
    for _, entry in entries:
        if name not in entry["values"]:
            continue
        old, origin = entry["values"][name], entry["origin"]
        is_same_task = now is None or (origin["step"], origin["variables"]) == (now["step"], now["variables"])
        if _is_result(old) and _is_result(value):
            value = merged(old, value, entry["cut_at"], Likeness(is_same_task, entry["job"] == this_job()))
        elif entry["state"] == "whole" and not changed:
            value, changed = old, True
    return value
