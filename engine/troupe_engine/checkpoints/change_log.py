"""The change log says which tasks changed a host, and which of the handlers that they notified have run.

In a retry those tasks report `ok`, so without the log Ansible would skip their handlers and any `when: x is changed`.

The playbook's process sends each entry to the RTE, the service that runs it. A "stored" entry goes to the database at
once, so that it survives the RTE. A "held" entry stays in the RTE's memory, and is stored only if it has not been
released when the run ends. The keys of the entries are a stored format.
"""

import itertools
import os
import secrets
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Literal, TypedDict

from troupe_engine.channel import Channel, HeldRecord
from troupe_engine.checkpoints.pickling import RunValues, serialize
from troupe_engine.checkpoints.records import ChangeLogRecord, to_base64
from troupe_engine.checkpoints.state_changes import StateChange
from troupe_engine.checkpoints.task_runs import TaskRun
from troupe_engine.protocol import PlaybookOptions, PlaybookUpdate

# Both limits apply before compression, and leave most of a Job's 8 MiB of checkpoints to the hosts' variables.
MAX_STORED_BYTES, MAX_HELD_BYTES = 2**20, 4 * 2**20
LOOP_VAR = "ansible_loop_var"


class StartEntry(TypedDict):
    """The first entry of every run."""

    what: Literal["start"]
    hosts: set[str] | None
    """The hosts that the run may change, if it is one slice of a Job. None stands for all hosts."""
    unrecorded: dict[str, str]
    """Maps each host whose changes in earlier runs are unknown to the play in which it stopped."""
    is_first: bool
    """No earlier run has left a host in the middle of a play."""


class MarkerEntry(TypedDict):
    """A run without an `end` has lost its held entries. After `over_budget` (MAX_STORED_BYTES), all were held."""

    what: Literal["end", "over_budget"]


class NotifyEntry(TypedDict):
    """A task has notified a handler. A later entry with the same `notification_key` replaces this one."""

    what: Literal["notification"]
    host: str
    play: str
    origin: TaskRun
    name: str
    is_sure: bool
    """False if the task failed or was interrupted. It may have changed the host, but Ansible did not notify."""
    ran: set[str] | None
    """The fingerprints of the handlers that have run for this notification, or None once all have."""


class RegisterEntry(TypedDict):
    """A task has registered a changed result."""

    what: Literal["registered"]
    host: str
    play: str
    origin: TaskRun
    job: str
    values: dict[str, Any]
    state: Literal["whole", "failed", "too_large"]
    """Says whether `values` are complete, come from a failed task, or were reduced to their `changed` flags."""
    cut_at: int | None
    """If the task was interrupted, how many items of its loop had ended."""


class LoopItemEntry(TypedDict):
    """An item has ended in the loop of the host's latest `RegisterEntry`."""

    what: Literal["item"]
    host: str
    count: int
    changed: dict[str, Any] | None
    """The item's result, if it was a change."""


class HandlerStateEntry(TypedDict):
    """The variables, groups and outputs that a handler set. A later run needs them but does not run the handler."""

    what: Literal["effects"]
    host: str
    play: str
    origin: TaskRun
    """The flush that ran the handler."""
    handler: str
    changes: list[StateChange]


class HostFinishedEntry(TypedDict):
    """The host has finished the playbook, so its earlier entries need no further action."""

    what: Literal["finished"]
    host: str
    is_incomplete: bool
    """The Job has reported what the host lacks, so a rerun of the whole Job need not fail for that again."""


class PlayFinishedEntry(TypedDict):
    """The host has finished a play, whose tasks have therefore acted on its registered changes."""

    what: Literal["finished_play"]
    host: str
    play: str


HostEntry = NotifyEntry | RegisterEntry | LoopItemEntry | HandlerStateEntry | HostFinishedEntry | PlayFinishedEntry
Entry = StartEntry | MarkerEntry | HostEntry


def notification_key(entry: NotifyEntry) -> Hashable:
    return entry["play"], entry["origin"]["task"], entry["origin"]["variables"], entry["name"], entry["is_sure"]


def current_job_name() -> str:
    return os.environ.get("TROUPE_JOB", "")


def is_task_result(value: Any) -> bool:
    """From ansible-core 2.21 on, a task may register any expression instead of its result."""
    return isinstance(value, dict) and "changed" in value


def loop_items(result: dict[str, Any]) -> list[dict[str, Any]]:
    items = result.get("results")
    return [item for item in items if isinstance(item, dict) and LOOP_VAR in item] if isinstance(items, list) else []


def only_flags(value: Any) -> dict[str, Any]:
    """Reduces a result to its `changed` flags. It is marked as failed, so that it never replaces a newer result."""
    flags = [
        {"changed": item.get("changed"), "failed": True, LOOP_VAR: item[LOOP_VAR], item[LOOP_VAR]: item[item[LOOP_VAR]]}
        for item in loop_items(value if is_task_result(value) else {})
    ]
    return {"changed": True, "failed": True, "results": flags}


class ChangeLog:
    """Sends entries to the RTE. Each held entry belongs to a group, which is released as a whole."""

    def __init__(self, channel: Channel, options: PlaybookOptions, run_values: RunValues) -> None:
        from ansible import context

        self._channel, self._run_values = channel, run_values
        self.is_enabled = not (context.CLIARGS.get("check") or options["is_preview"])
        self._run_id, self._numbers = secrets.token_hex(6), itertools.count()
        self._stored_bytes = self._held_bytes = 0
        self._held: dict[Hashable, dict[Hashable, tuple[str, int]]] = defaultdict(dict)
        """The RTE's key and the size of each held entry, by group and then by the caller's key."""

    def begin(self, start: StartEntry) -> None:
        """The `end` entry is only held, so a log that has one has lost none of its held entries."""
        self.store(start)
        self.hold(MarkerEntry(what="end"))

    def _serialize(self, entry: Entry) -> bytes:
        record = ChangeLogRecord(kind="change", run=self._run_id, entry=entry, files={}, lost=None)
        return serialize(record, self._run_values)

    def has_room_for(self, entry: Entry) -> bool:
        return 0 < len(self._serialize(entry)) <= MAX_HELD_BYTES - self._held_bytes

    def store(self, entry: Entry, group: Hashable = None, key: Hashable = None) -> None:
        """Past MAX_STORED_BYTES this entry and all later ones are held instead, which keeps them in order."""
        if not self.is_enabled:
            return
        if self._stored_bytes > MAX_STORED_BYTES:
            return self.hold(entry, group, key)
        content = self._serialize(entry)
        self._stored_bytes += len(content)
        if self._stored_bytes > MAX_STORED_BYTES:
            content = self._serialize(MarkerEntry(what="over_budget"))
            self.hold(entry, group, key)
        self._channel.send(PlaybookUpdate(checkpoint=to_base64(content)))

    def hold(self, entry: Entry, group: Hashable = None, key: Hashable = None) -> None:
        """An entry with a key replaces the entry of its group that has the same key."""
        if not self.is_enabled:
            return
        content, new_name = self._serialize(entry), str(next(self._numbers))
        name, size = self._held[group].get(key, (new_name, 0))
        self._held[group][new_name if key is None else key] = name, len(content)
        self._held_bytes += len(content) - size
        self._channel.send(HeldRecord(held=name, content=to_base64(content)))

    def release(self, group: Hashable) -> None:
        for name, size in self._held.pop(group, {}).values():
            self._held_bytes -= size
            self._channel.send(HeldRecord(held=name, content=None))
