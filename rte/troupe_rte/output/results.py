"""Turns the updates from a playbook's process into progress events for the database.

The updates carry host results, checkpoints, facts and outputs. Here secrets are masked in whatever users will see, the
rest is encrypted, and updates that arrive close together are merged into few events.
"""

import asyncio
import base64
import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime

from troupe_core import MAX_NAME_CHARS
from troupe_core.api.states import Result
from troupe_core.protocol import link
from troupe_core.runtime.tasks import wait_for_event
from troupe_core.security.encryption import RunCipher
from troupe_engine.masking import Masker, make_storable
from troupe_engine.protocol import HostUpdate, NewFacts, OutputsUpdate, PlaybookUpdate, TaskProgress
from troupe_rte.output import outputs
from troupe_rte.output.facts import FactUpdates
from troupe_rte.prepare.stored_state import HostAliases

HOST_MESSAGE_CHARS = 1000
ROWS_PER_EVENT = 250
FACTS_PER_EVENT = 50
# Updates are collected for this long, or until this many bytes of checkpoints wait.
FLUSH_SECONDS, FLUSH_BYTES = 0.05, 2**20
STOPPED = (Result.FAILED, Result.UNREACHABLE, Result.INTERRUPTED)


def shorten(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 6] + " [cut]"


class ProgressEvents:
    """Holds the latest row of each host in one run, and whatever has not yet been written as an event."""

    def __init__(self, assignment: link.Assignment, masker: Masker, aliases: HostAliases, project: str) -> None:
        self.rows: dict[str, link.HostResult] = {}
        self._earlier = {row.host: row for row in assignment.earlier_results}
        self._masker, self._aliases, self._project = masker, aliases, f"{project}/"
        self._cipher = RunCipher(assignment.key)
        self._in_task: set[str] = set()
        self._touched: set[str] = set()
        self._changed: dict[str, None] = {}
        self._unmatched: list[str] = []
        self._checkpoints: list[bytes] = []
        self._checkpoint_bytes = 0
        self._systems: dict[str, str | None] = {}
        self._facts = FactUpdates(masker, self._cipher)
        self._is_listed = self._must_send_listed = False
        self.outputs = link.RunOutputs()
        """The outputs in the latest event that had any."""
        self._new_outputs: OutputsUpdate | None = None
        self._position: TaskProgress | None = None

    @contextlib.asynccontextmanager
    async def writing_to(
        self, write: Callable[[list[link.Event]], Awaitable[None]]
    ) -> AsyncIterator[Callable[[PlaybookUpdate], Awaitable[None]]]:
        """Yields the callback for updates. It writes after a short delay, as each task changes a row twice."""
        has_updates, is_over = asyncio.Event(), asyncio.Event()

        async def on_update(update: PlaybookUpdate) -> None:
            self._add_update(update)
            has_updates.set()
            is_full = sum(map(len, self._checkpoints)) > FLUSH_BYTES or len(self._facts) >= FACTS_PER_EVENT
            if is_full or update.get("wants_ack"):
                await flush()

        async def flush() -> None:
            async with flushing:
                await write(list(self.events()))

        async def flush_periodically() -> None:
            while await has_updates.wait():
                await wait_for_event(is_over, FLUSH_SECONDS)
                if is_over.is_set():
                    return
                has_updates.clear()
                await flush()

        flushing, flusher = asyncio.Lock(), asyncio.create_task(flush_periodically())
        try:
            yield on_update
        finally:
            is_over.set()
            has_updates.set()
            await flusher

    def _add_update(self, update: PlaybookUpdate) -> None:
        if added := update.get("added"):
            self._aliases.add_if_secret(added, self._masker)
        if "checkpoint" in update:
            self._checkpoints.append(base64.b64decode(update["checkpoint"]))
        if "facts" in update:
            self._add_facts(update["facts"])
        if unmatched := update.get("unmatched"):
            self.rows.pop(name := self._aliases.masked(unmatched), None)
            self._changed.pop(name, None)
            self._unmatched.append(name)
        self._new_outputs = update.get("outputs") or self._new_outputs
        self._position = update.get("progress") or self._position
        if update.get("listed"):
            self._is_listed = self._must_send_listed = True
        for host in update.get("hosts", []):
            row = self._to_row(host)
            if host["task"] or row.result == Result.RUNNING:
                self._touched.add(row.host)
            (self._in_task.add if host["is_in_task"] else self._in_task.discard)(row.host)
            if row != self.rows.get(row.host):
                self.rows[row.host], self._changed[row.host] = row, None

    def _add_facts(self, update: NewFacts) -> None:
        name = make_storable(self._aliases.masked(update["host"]))[:MAX_NAME_CHARS]
        if update["system"]:
            self._systems[name] = self._mask_and_shorten(update["system"], MAX_NAME_CHARS)
        if "facts" in update:
            self._facts.add(name, update)

    def _mask_and_shorten(self, text: str | None, limit: int) -> str | None:
        return shorten(self._masker.text(text).replace(self._project, ""), limit) if text else None

    def _to_row(self, update: HostUpdate) -> link.HostResult:
        name, point = self._aliases.masked(update["host"]), update["resume_point"]
        file, _, line = (update["path"] or "").rpartition(":")
        row = link.HostResult.model_validate(
            update["counts"]
            | {
                "host": name,
                "result": update["result"],
                "task": self._mask_and_shorten(update["task"], MAX_NAME_CHARS),
                "message": self._mask_and_shorten(update["message"], HOST_MESSAGE_CHARS),
                "file": self._mask_and_shorten(file, MAX_NAME_CHARS),
                "line": int(line) if line else None,
                "play": point and make_storable(point["play"]),
                "step": point and point["step"],
                "system": self._systems.get(name),
            }
        )
        if earlier := self._earlier.get(name):
            # A host that starts over is counted anew, except that what has changed stays changed.
            for count in update["counts"] if earlier.play is None else ["changed"]:
                setattr(row, count, getattr(row, count) + getattr(earlier, count))
            row.task = row.task or earlier.task
        return row

    def _masked_position(self) -> link.Position | None:
        if not (at := self._position):
            return None
        play, task = (self._mask_and_shorten(name, MAX_NAME_CHARS) or "" for name in (at["play"], at["task"]))
        return link.Position(play=play, task=task, done=at["done"], total=at["total"])

    def _keeps_earlier_failure(self, row: link.HostResult) -> bool:
        """A host keeps its failure from an earlier attempt until this run gets to it, and is not shown as pending."""
        earlier = self._earlier.get(row.host)
        return bool(
            earlier and earlier.result in STOPPED and row.result == Result.PENDING and row.host not in self._touched
        )

    def events(self) -> Iterator[link.Event]:
        """Yields all that is new. Checkpoints come first, so that no host is stored as `ok` without its checkpoint."""
        records, self._checkpoints = self._checkpoints, []
        if records or self._aliases.unsaved:
            yield _event(link.Progress(checkpoint=self._encrypt_checkpoints(records)))
        if new_outputs := self._new_outputs:
            self.outputs, self._new_outputs = outputs.prepare_outputs(new_outputs, self._masker, self._cipher), None
            yield _event(link.Progress(outputs=self.outputs))
        if facts := self._facts.take():
            yield _event(link.Progress(facts=facts))
        changed, self._changed = [self.rows[host] for host in self._changed], {}
        rows = (row for row in changed if not self._keeps_earlier_failure(row))
        while part := list(itertools.islice(rows, ROWS_PER_EVENT)):
            yield _event(link.Progress(hosts=part, position=self._masked_position()))
        while self._unmatched:
            yield _event(link.Progress(unmatched=self._unmatched[:ROWS_PER_EVENT]))
            del self._unmatched[:ROWS_PER_EVENT]
        if self._must_send_listed:
            self._must_send_listed = False
            yield _event(link.Progress(listed=True))

    def _encrypt_checkpoints(self, records: list[bytes]) -> str:
        """Returns an empty string if a record is missing or the Job's limit is passed. That marks them all as lost."""
        aliases, self._aliases.unsaved = self._aliases.unsaved, {}
        if all(records) and self._checkpoint_bytes <= link.MAX_CHECKPOINT_BYTES:
            # A Secret may have changed by the time of a rerun, and its old value must stay masked.
            text = (content := b"".join(records)).decode(errors="replace")
            header = {"aliases": aliases, "masks": [*{text[start:end] for start, end in self._masker.spans(text)}]}
            encrypted = self._cipher.encrypt(json.dumps(header).encode() + b"\n" + content)
            self._checkpoint_bytes += len(encrypted) * 3 // 4
            if self._checkpoint_bytes <= link.MAX_CHECKPOINT_BYTES:
                return encrypted
        return ""

    def close(self, *, is_last_run: bool) -> None:
        """Is called when Ansible has exited. Every row is sent again, in case of a restore (`database.recovery`)."""
        for row in self.rows.values():
            if row.result == Result.RUNNING:
                row.result = Result.INTERRUPTED if row.host in self._in_task else Result.PENDING
        self._changed = dict.fromkeys(self.rows)
        self._must_send_listed = self._is_listed
        if is_last_run:  # No later run will need the remaining checkpoints.
            self._checkpoints, self._aliases.unsaved = [], {}


def _event(progress: link.Progress) -> link.Event:
    return link.Event(kind="progress", at=datetime.now(UTC), progress=progress)
