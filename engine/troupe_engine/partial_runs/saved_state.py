"""Loads the checkpoints that earlier runs of a playbook saved, for a slice, a retry or a rerun to look up."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple, Self

from troupe_engine.checkpoints import records
from troupe_engine.checkpoints.change_log import only_flags
from troupe_engine.checkpoints.files import restore_file
from troupe_engine.checkpoints.pickling import RunValues, read_record
from troupe_engine.checkpoints.state_changes import STATS_METHODS, StateChange
from troupe_engine.protocol import CheckpointFile


class LoggedChange(NamedTuple):
    record: records.ChangeLogRecord
    is_from_other_job: bool
    """The record is from the Job that `spec.changesFrom` names."""


def _read_records(source: CheckpointFile, run: RunValues) -> Iterator[tuple[records.Record, str | None]]:
    with open(source["path"], "rb") as file:
        os.unlink(source["path"])  # The records may hold secrets, and no task needs the file.
        while file.peek(1):
            yield read_record(file, run)


def _without_variables(record: records.Record) -> records.Record | None:
    """Returns what any version of ansible-core can use of a record, or None if it is of no use without variables."""
    if record["kind"] != "change":
        return record if record["kind"] in ("files", "listing") else None
    entry = record["entry"]
    if entry["what"] == "registered":
        entry.update(values={name: only_flags(None) for name in entry["values"]}, state="too_large")
    elif entry["what"] == "item":
        entry["changed"] = None
    return None if entry["what"] == "effects" else record


def _without_outputs(changes: list[StateChange]) -> list[StateChange]:
    return [change for change in changes if change[0] not in STATS_METHODS]


class SavedState:
    """All checkpoints of earlier runs. Of two records for the same thing, the later one wins."""

    def __init__(self, *, is_partly_lost: bool = False) -> None:
        self.is_partly_lost = is_partly_lost
        """Some checkpoints have expired, were too large, or cannot be read."""
        self.other_version: str | None = None
        """The version of ansible-core that saved variables or `run_once` results, if it is not the installed one."""
        self.hosts: dict[tuple[str, str], records.HostCheckpoint] = {}
        """By play and host."""
        self.slicing: records.SlicingCheckpoint | None = None
        self.files: list[records.FilesCheckpoint] = []
        self.change_log: list[LoggedChange] = []
        self._run_once: dict[tuple[str, str], list[records.RunOnceCheckpoint]] = {}
        self._play_endings: dict[str, list[records.RunOnceCheckpoint]] = {}

    @classmethod
    def load(cls, sources: list[CheckpointFile], run: RunValues, *, is_partly_lost: bool) -> Self:
        saved = cls(is_partly_lost=is_partly_lost)
        for source in sources:
            unread = saved._usable_records(source, run)
            if source["only_changes"]:
                with contextlib.suppress(Exception):
                    saved.change_log.extend(LoggedChange(one, True) for one in unread if one["kind"] == "change")
                continue
            try:
                loaded = list(unread)
            except Exception:  # Unpickling can raise nearly anything.
                saved.is_partly_lost = True
                continue
            for record in loaded:
                saved.add(record, with_outputs=source["with_outputs"])
        return saved

    def _usable_records(self, source: CheckpointFile, run: RunValues) -> Iterator[records.Record]:
        for record, other_version in _read_records(source, run):
            if usable := _without_variables(record) if other_version else record:
                yield usable
            elif not source["only_changes"]:
                self.other_version = other_version

    def add(self, record: records.Record, *, with_outputs: bool = True) -> None:
        """Without `with_outputs` the record's `set_stats` data is dropped, because another slice has reported it."""
        if record["kind"] == "lesson":
            if not with_outputs:
                record["steps"] = [(task, _without_outputs(changes)) for task, changes in record["steps"]]
            self.hosts[record["play"], record["host"]] = record
        elif record["kind"] == "once":
            if not with_outputs:
                record["for_host"] = _without_outputs(record["for_host"])
            self._run_once.setdefault((record["play"], record["step"]), []).append(record)
            if record["ends"] == "end_play":
                self._play_endings.setdefault(record["play"], []).append(record)
        elif record["kind"] == "listing":
            self.slicing = record
        elif record["kind"] == "change":
            self.change_log.append(LoggedChange(record, False))
        else:
            self.files.append(record)

    def run_once_results(self, play: str, task: str, batch: set[str]) -> list[records.RunOnceCheckpoint]:
        """Returns the task's results for any batch that shares a host with this one, the latest first."""
        return _overlapping(self._run_once.get((play, task), []), batch)

    def has_play_ended(self, play: str, batch: set[str]) -> bool:
        """Whether `meta: end_play` took effect in this batch."""
        return bool(_overlapping(self._play_endings.get(play, []), batch))

    def missing_file(self) -> str | None:
        """Returns a file that could not be saved, unless every task runs again and so writes its files anew."""
        has_finished_work = self.hosts or self._run_once
        return next((one["lost"] for one in self.files if one["lost"]), None) if has_finished_work else None

    def restore_files(self, workspace: str) -> None:
        for name, (mode, content) in (item for one in self.files for item in one["files"].items()):
            restore_file(workspace, name, mode, content)


def _overlapping(results: list[records.RunOnceCheckpoint], batch: set[str]) -> list[records.RunOnceCheckpoint]:
    return [record for record in reversed(results) if record["batch"] is None or record["batch"] & batch]
