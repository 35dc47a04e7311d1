"""Records which tasks have changed a host, and reads those records in a later run.

An entry is stored in the database at once, so that it survives the RTE. Entries that are soon obsolete, and all
that exceed a budget, stay in the RTE's memory instead, and are stored only if they still matter when the run ends.
"""

import base64
import itertools
import secrets
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, Literal, TypedDict

from troupe_rte.engine.channel import Channel, HeldRecord
from troupe_rte.engine.following import lessons
from troupe_rte.engine.following.changes import Change
from troupe_rte.engine.following.task_runs import Origin
from troupe_rte.engine.protocol import Note, PlaybookOptions

# Both are before compression, and leave most of a Job's 8 MiB to the hosts' facts and results.
MAX_STORED_BYTES, MAX_HELD_BYTES = 2**20, 4 * 2**20


class Start(TypedDict):
    what: Literal["start"]
    hosts: set[str] | None
    """The hosts of a slice. None stands for all."""
    unrecorded: dict[str, str]
    """Hosts whose changes in earlier runs are unknown, each with the play in which it stopped."""
    is_first: bool
    """No earlier run has left a host in the middle of a play."""


class Marker(TypedDict):
    what: Literal["end", "over_budget"]
    """Without an `end`, the run's last entries are lost. After `over_budget`, all further ones were in memory."""


class Notification(TypedDict):
    what: Literal["notification"]
    host: str
    play: str
    origin: Origin
    name: str
    is_sure: bool
    """False if the task failed or was cut off, so that Ansible itself did not notify."""
    ran: set[str] | None
    """The steps of the handlers that have run for it. None once all have."""


class Registered(TypedDict):
    what: Literal["registered"]
    host: str
    play: str
    origin: Origin
    job: str
    values: dict[str, Any]
    state: Literal["whole", "failed", "too_large"]
    cut_at: int | None
    """If the task was cut off, how many items of its loop had ended."""


class Item(TypedDict):
    """Progress in the loop of the host's last `Registered` entry."""

    what: Literal["item"]
    host: str
    count: int
    changed: dict[str, Any] | None


class HandlerEffects(TypedDict):
    """The variables, groups and outputs that a handler set. A later run needs them but does not run the handler."""

    what: Literal["effects"]
    host: str
    play: str
    origin: Origin
    """The flush that ran the handler."""
    handler: str
    changes: list[Change]


class Finished(TypedDict):
    what: Literal["finished"]
    host: str
    is_incomplete: bool
    """The Job has reported what the host lacks, so a whole rerun need not fail for that again."""


class FinishedPlay(TypedDict):
    what: Literal["finished_play"]
    host: str
    play: str


Entry = Start | Marker | Notification | Registered | Item | HandlerEffects | Finished | FinishedPlay


def key_of(notification: Notification) -> Hashable:
    origin = notification["origin"]
    where = notification["play"], origin["task"], origin["variables"]
    return *where, notification["name"], notification["is_sure"]


class ChangeLog:
    def __init__(self, channel: Channel, options: PlaybookOptions) -> None:
        from ansible import context

        self._channel, self._workspace = channel, options["workspace"]
        self.is_on = not (context.CLIARGS.get("check") or options["is_preview"])
        self._run, self._numbers = secrets.token_hex(6), itertools.count()
        self._stored_bytes = self._held_bytes = 0
        self._held: dict[Hashable, dict[Hashable, tuple[str, int]]] = defaultdict(dict)
        """The RTE's key and the size of each held entry, by group and then by the caller's key."""

    def _packed(self, entry: Entry) -> bytes:
        record = lessons.ChangeRecord(kind="change", run=self._run, entry=entry, files={}, lost=None)
        return lessons.packed(record, self._workspace)

    def has_room_for(self, entry: Entry) -> bool:
        return 0 < len(self._packed(entry)) <= MAX_HELD_BYTES - self._held_bytes

    def store(self, entry: Entry, group: Hashable = None, key: Hashable = None) -> None:
        """Past the budget it holds the entry, as all later ones, which keeps them in order."""
        if not self.is_on:
            return
        if self._stored_bytes > MAX_STORED_BYTES:
            return self.hold(entry, group, key)
        content = self._packed(entry)
        self._stored_bytes += len(content)
        if self._stored_bytes > MAX_STORED_BYTES:
            content = self._packed(Marker(what="over_budget"))
            self.hold(entry, group, key)
        self._channel.send(Note(learned=base64.b64encode(content).decode()))

    def hold(self, entry: Entry, group: Hashable = None, key: Hashable = None) -> None:
        """It replaces the entry of its group that has the same key, if it has a key."""
        if not self.is_on:
            return
        content, fresh = self._packed(entry), str(next(self._numbers))
        name, size = self._held[group].get(key, (fresh, 0))
        self._held[group][fresh if key is None else key] = name, len(content)
        self._held_bytes += len(content) - size
        self._channel.send(HeldRecord(held=name, content=base64.b64encode(content).decode()))

    def release(self, group: Hashable) -> None:
        for name, size in self._held.pop(group, {}).values():
            self._held_bytes -= size
            self._channel.send(HeldRecord(held=name, content=None))


class EarlierChanges:
    """What the entries of all earlier runs add up to."""

    def __init__(self, records: list[tuple[lessons.ChangeRecord, bool]]) -> None:
        """Each record comes with whether it is from the Job that `changesFrom` names."""
        self.notifications: dict[str, dict[Hashable, Notification]] = defaultdict(dict)
        """Those whose handlers have not all run, by host."""
        self.registered: dict[tuple[str, str], list[tuple[int, Registered]]] = defaultdict(list)
        """By play and host, each with its place in time."""
        self.effects: dict[str, list[HandlerEffects]] = defaultdict(list)
        self.finished_at: dict[str, int] = {}
        """When each host last got through the whole playbook."""
        self.finished_plays: dict[tuple[str, str], int] = {}
        """By host and play, when the host last got through that play."""
        self.starts: dict[str, Start] = {}
        """By run. The losses of a `changesFrom` Job do not count, so its runs are not here."""
        self.ended: set[str] = set()
        self.is_over_budget = False
        self._latest: dict[str, Registered] = {}
        # A Job that has both `resumes` and `changesFrom` gets the runs of the first Job twice.
        repeated = {record["run"] for record, only_changes in records if only_changes}
        for time, (record, only_changes) in enumerate(records):
            if not only_changes:
                self._add_marker(record["run"], record["entry"])
            if only_changes or record["run"] not in repeated:
                self._add(time, record["entry"], only_changes=only_changes)

    def _add_marker(self, run: str, entry: Entry) -> None:
        if entry["what"] == "start":
            self.starts[run] = entry
        elif entry["what"] == "end":
            self.ended.add(run)
        elif entry["what"] == "over_budget":
            self.is_over_budget = True

    def _add(self, time: int, entry: Entry, *, only_changes: bool) -> None:
        if entry["what"] == "notification":
            self.notifications[entry["host"]][key_of(entry)] = entry
            if entry["ran"] is None:
                del self.notifications[entry["host"]][key_of(entry)]
        elif entry["what"] == "registered":
            self.registered[entry["play"], entry["host"]].append((time, entry))
            self._latest[entry["host"]] = entry
        elif entry["what"] == "item":
            looping = self._latest[entry["host"]]
            looping["cut_at"] = max(looping["cut_at"] or 0, entry["count"])
            for value in looping["values"].values() if entry["changed"] else ():
                value["results"].append(entry["changed"])
        elif entry["what"] == "effects":
            self.effects[entry["host"]].append(entry)
        elif entry["what"] == "finished_play":
            self.finished_plays[entry["host"], entry["play"]] = time
        elif entry["what"] == "finished" and (only_changes or not entry["is_incomplete"]):
            self.finished_at[entry["host"]] = time
            self.notifications.pop(entry["host"], None)
            self.effects.pop(entry["host"], None)

    def has_finished_since(self, host: str, time: int) -> bool:
        return self.finished_at.get(host, -1) > time

    def has_finished_play_since(self, host: str, play: str, time: int) -> bool:
        return self.finished_plays.get((host, play), -1) > time
