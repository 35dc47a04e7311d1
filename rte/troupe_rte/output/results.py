"""Turns what a playbook's process says of its hosts into progress for the ledger: masked, sealed and gathered."""

import asyncio
import base64
import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime

from troupe_core import MAX_NAME_CHARS
from troupe_core.api.states import Result
from troupe_core.protocol.link import (
    MAX_CHECKPOINT_BYTES,
    Assignment,
    Event,
    HostResult,
    Position,
    Progress,
    RunOutputs,
)
from troupe_core.runtime.tasks import wait_for_event
from troupe_core.security.encryption import RunCipher
from troupe_rte.engine import protocol
from troupe_rte.engine.masking import Masker, storable
from troupe_rte.engine.protocol import FactNote, HostNote, Note, OutputsNote
from troupe_rte.output import outputs
from troupe_rte.output.facts import FactUpdates
from troupe_rte.prepare.handover import Aliases

HOST_MESSAGE_CHARS = 1000
ROWS_IN_AN_EVENT = 250
FACTS_IN_AN_EVENT = 50
GATHER_SECONDS = 0.05
GATHERED_BYTES = 2**20
STOPPED = (Result.FAILED, Result.UNREACHABLE, Result.INTERRUPTED)


def shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 6] + " [cut]"


class Results:
    def __init__(self, assignment: Assignment, masker: Masker, aliases: Aliases, project: str) -> None:
        self.rows: dict[str, HostResult] = {}
        self._earlier = {row.host: row for row in assignment.standing}
        self._masker, self._aliases, self._project = masker, aliases, f"{project}/"
        self._cipher = RunCipher(assignment.key)
        self._busy: set[str] = set()
        self._touched: set[str] = set()
        self._changed: dict[str, None] = {}
        self._unmatched: list[str] = []
        self._learned: list[bytes] = []
        self._learned_bytes = 0
        self._systems: dict[str, str | None] = {}
        self._facts = FactUpdates(masker, self._cipher)
        self._is_listed = self._listing_is_news = False
        self.outputs = RunOutputs()
        """The latest that `events` has given."""
        self._new_outputs: OutputsNote | None = None
        self._position: protocol.Position | None = None

    @contextlib.asynccontextmanager
    async def written_with(
        self, write: Callable[[list[Event]], Awaitable[None]]
    ) -> AsyncIterator[Callable[[Note], Awaitable[None]]]:
        """Gives what takes the notes. Each task changes its host's row twice, so they are gathered for a moment."""
        news, over = asyncio.Event(), asyncio.Event()

        async def on_note(note: Note) -> None:
            self._take_in(note)
            news.set()
            if (
                note.get("settle")
                or sum(map(len, self._learned)) > GATHERED_BYTES
                or len(self._facts) >= FACTS_IN_AN_EVENT
            ):
                await flush()

        async def flush() -> None:
            async with flushing:
                await write(list(self.events()))

        async def gather() -> None:
            while await news.wait():
                await wait_for_event(over, GATHER_SECONDS)
                if over.is_set():
                    return
                news.clear()
                await flush()

        flushing, gathering = asyncio.Lock(), asyncio.create_task(gather())
        try:
            yield on_note
        finally:
            over.set()
            news.set()
            await gathering

    def _take_in(self, note: Note) -> None:
        if added := note.get("added"):
            self._aliases.add(added, self._masker)
        if "learned" in note:
            self._learned.append(base64.b64decode(note["learned"]))
        if "facts" in note:
            self._take_facts(note["facts"])
        if unmatched := note.get("unmatched"):
            self.rows.pop(name := self._aliases.shown(unmatched), None)
            self._changed.pop(name, None)
            self._unmatched.append(name)
        self._new_outputs = note.get("outputs") or self._new_outputs
        self._position = note.get("position") or self._position
        if note.get("listed"):
            self._is_listed = self._listing_is_news = True
        for host in note.get("hosts", []):
            row = self._row(host)
            if host["task"] or row.result == Result.RUNNING:
                self._touched.add(row.host)
            (self._busy.add if host["busy"] else self._busy.discard)(row.host)
            if row != self.rows.get(row.host):
                self.rows[row.host], self._changed[row.host] = row, None

    def _take_facts(self, note: FactNote) -> None:
        name = storable(self._aliases.shown(note["host"]))[:MAX_NAME_CHARS]
        if note["system"]:
            self._systems[name] = self._shown(note["system"], MAX_NAME_CHARS)
        if "facts" in note:
            self._facts.add(name, note)

    def _shown(self, text: str | None, most: int) -> str | None:
        return shortened(self._masker.text(text).replace(self._project, ""), most) if text else None

    def _row(self, note: HostNote) -> HostResult:
        name, place = self._aliases.shown(note["host"]), note["place"]
        file, _, line = (note["path"] or "").rpartition(":")
        row = HostResult.model_validate(
            note["counts"]
            | {
                "host": name,
                "result": note["result"],
                "task": self._shown(note["task"], MAX_NAME_CHARS),
                "message": self._shown(note["message"], HOST_MESSAGE_CHARS),
                "file": self._shown(file, MAX_NAME_CHARS),
                "line": int(line) if line else None,
                "play": place and storable(place["play"]),
                "step": place and place["step"],
                "system": self._systems.get(name),
            }
        )
        if earlier := self._earlier.get(name):
            # A host that starts over is counted anew, except that what has changed stays changed.
            for count in note["counts"] if earlier.play is None else ["changed"]:
                setattr(row, count, getattr(row, count) + getattr(earlier, count))
            row.task = row.task or earlier.task
        return row

    def _shown_position(self) -> Position | None:
        if not (at := self._position):
            return None
        play, task = (self._shown(name, MAX_NAME_CHARS) or "" for name in (at["play"], at["task"]))
        return Position(play=play, task=task, done=at["done"], total=at["total"])

    def _is_as_before(self, row: HostResult) -> bool:
        """Until this run gets to a host, an earlier failure is the truth about it."""
        earlier = self._earlier.get(row.host)
        return bool(
            earlier and earlier.result in STOPPED and row.result == Result.PENDING and row.host not in self._touched
        )

    def events(self) -> Iterator[Event]:
        """What is new. What a host has learned is never stored later than its result."""
        learned, self._learned = self._learned, []
        if learned or self._aliases.news:
            yield _event(Progress(learned=self._sealed(learned)))
        if new_outputs := self._new_outputs:
            self.outputs, self._new_outputs = outputs.prepared(new_outputs, self._masker, self._cipher), None
            yield _event(Progress(outputs=self.outputs))
        if gathered := self._facts.take():
            yield _event(Progress(facts=gathered))
        changed, self._changed = [self.rows[host] for host in self._changed], {}
        rows = (row for row in changed if not self._is_as_before(row))
        while part := list(itertools.islice(rows, ROWS_IN_AN_EVENT)):
            yield _event(Progress(hosts=part, position=self._shown_position()))
        while self._unmatched:
            yield _event(Progress(unmatched=self._unmatched[:ROWS_IN_AN_EVENT]))
            del self._unmatched[:ROWS_IN_AN_EVENT]
        if self._listing_is_news:
            self._listing_is_news = False
            yield _event(Progress(listed=True))

    def _sealed(self, records: list[bytes]) -> str:
        aliases, self._aliases.news = self._aliases.news, {}
        if all(records) and self._learned_bytes <= MAX_CHECKPOINT_BYTES:
            # A Secret may have changed by the time of a rerun, and its old value must stay masked.
            text = (content := b"".join(records)).decode(errors="replace")
            heading = {"aliases": aliases, "masks": [*{text[start:end] for start, end in self._masker.spans(text)}]}
            sealed = self._cipher.encrypt(json.dumps(heading).encode() + b"\n" + content)
            self._learned_bytes += len(sealed) * 3 // 4
            if self._learned_bytes <= MAX_CHECKPOINT_BYTES:
                return sealed
        return ""

    def close(self, *, is_last_run: bool) -> None:
        """The playbook's processes are dead. Every row goes once more, in case a restore has lost some."""
        for row in self.rows.values():
            if row.result == Result.RUNNING:
                row.result = Result.INTERRUPTED if row.host in self._busy else Result.PENDING
        self._changed = dict.fromkeys(self.rows)
        self._listing_is_news = self._is_listed
        if is_last_run:
            self._learned, self._aliases.news = [], {}


def _event(progress: Progress) -> Event:
    return Event(kind="progress", at=datetime.now(UTC), progress=progress)
