"""What hosts have learned, as one run hands it on to the next.

Records are plain dicts in Python's pickle, which alone keeps the tags that say whether a text may be a template.
Only a playbook's own process ever unpickles them.
"""

import contextlib
import io
import os
import pickle
from collections.abc import Iterable
from typing import Any, Literal, TypedDict

from troupe_rte.engine.following.changes import OF_STATS, Change
from troupe_rte.engine.following.survey import Outline
from troupe_rte.engine.protocol import HandedOn

MAX_RECORD_BYTES = 8 * 2**20


class Lesson(TypedDict):
    """One host's way through a play that it has finished."""

    kind: Literal["lesson"]
    play: str
    host: str
    steps: list[tuple[str, list[Change]]]
    without: set[str]
    """Hosts that had failed, and whose variables or presence it went by."""
    adds_hosts: bool
    acted_without: dict[str, str]
    """Failed hosts that one of its tasks went by in what it did, each with that task's name."""


class Once(TypedDict):
    """A task that one host ran for its whole batch."""

    kind: Literal["once"]
    play: str
    step: str
    occurrence: tuple[int, str]
    """An include may bring the same task in several times: which time this is, and with what variables."""
    skipped: bool
    host: str
    batch: set[str] | None
    """None if the play had only one."""
    for_all: list[Change]
    for_host: list[Change]
    without: set[str]
    ends: str | None
    """`end_play` or `end_batch`, if it was one and its condition held."""


class Listing(TypedDict):
    kind: Literal["listing"]
    patterns: dict[str, list[str] | None]
    outline: Outline


class Files(TypedDict):
    kind: Literal["files"]
    files: dict[str, tuple[int, bytes]]
    """Mode and content, by the path within the workspace."""
    lost: str | None
    """One that was past the limit."""


class ChangeRecord(TypedDict):
    """An entry of the change log. An RTE that does not know this kind reads it as `Files`, and finds none."""

    kind: Literal["change"]
    run: str
    entry: Any
    files: dict[str, tuple[int, bytes]]
    lost: None


Record = Lesson | Once | Listing | Files | ChangeRecord


def _format() -> list[str]:
    from ansible.release import __version__

    return ["1", *__version__.split(".")[:2]]


class _Relocating(pickle.Pickler):
    """A path in this run's workspace means the same path in the next one's."""

    root = ""

    def persistent_id(self, value: Any) -> Any:
        return value.split(self.root) if type(value) is str and self.root in value else None


def packed(record: Record, root: str) -> bytes:
    """Empty if it cannot be handed on."""
    try:
        if os.fsencode(root) in (content := pickle.dumps((_format(), record))):
            pickler = _Relocating(buffer := io.BytesIO())
            pickler.root = root
            pickler.dump((_format(), record))
            content = buffer.getvalue()
    except Exception:  # A plugin may put anything into a result.
        return b""
    return content if len(content) <= MAX_RECORD_BYTES else b""


class _Relocated(pickle.Unpickler):
    root = ""

    def persistent_load(self, parts: Any) -> str:
        return self.root.join(parts)


def _unpacked(path: str, root: str, *, only_changes: bool) -> Iterable[Record]:
    with open(path, "rb") as file:
        os.unlink(path)
        while file.peek(1):
            unpickler = _Relocated(file)
            unpickler.root = root
            version, record = unpickler.load()
            if version == _format():
                yield record
            elif not only_changes:  # Of a chain of Jobs, the later ones may be from this version.
                raise ValueError("it is from another version of Ansible")


def _without_stats(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change[0] not in OF_STATS]


class Handover:
    """All that earlier runs have handed on. Of two records for one thing, the later holds."""

    def __init__(self, sources: list[HandedOn], root: str, *, forgotten: bool) -> None:
        self.lessons: dict[tuple[str, str], Lesson] = {}
        """By play and host."""
        self._once: dict[tuple[str, str], list[Once]] = {}
        self._endings: dict[str, list[Once]] = {}
        self.listing: Listing | None = None
        self.files: list[Files] = []
        self.changes: list[tuple[ChangeRecord, bool]] = []
        """Each with whether it is from the Job that `changesFrom` names."""
        self.forgotten = forgotten
        for source in sources:
            unpacked = _unpacked(source["path"], root, only_changes=source["only_changes"])
            if source["only_changes"]:
                with contextlib.suppress(Exception):
                    self.changes.extend((record, True) for record in unpacked if record["kind"] == "change")
                continue
            try:
                records = list(unpacked)
            except Exception:
                self.forgotten = True
                continue
            for record in records:
                self._add(record, with_outputs=source["with_outputs"])

    def _add(self, record: Record, *, with_outputs: bool) -> None:
        if record["kind"] == "lesson":
            if not with_outputs:
                record["steps"] = [(step, _without_stats(changes)) for step, changes in record["steps"]]
            self.lessons[record["play"], record["host"]] = record
        elif record["kind"] == "once":
            if not with_outputs:
                record["for_host"] = _without_stats(record["for_host"])
            self._once.setdefault((record["play"], record["step"]), []).append(record)
            if record["ends"] == "end_play":
                self._endings.setdefault(record["play"], []).append(record)
        elif record["kind"] == "listing":
            self.listing = record
        elif record["kind"] == "change":
            self.changes.append((record, False))
        else:
            self.files.append(record)

    def once(self, play: str, step: str, hosts: set[str]) -> list[Once]:
        """The latest first."""
        return _covering(self._once.get((play, step), []), hosts)

    def has_ended(self, play: str, hosts: set[str]) -> bool:
        return bool(_covering(self._endings.get(play, []), hosts))

    @property
    def has_results(self) -> bool:
        return bool(self.lessons or self._once)


def _covering(records: list[Once], hosts: set[str]) -> list[Once]:
    return [once for once in reversed(records) if once["batch"] is None or once["batch"] & hosts]
