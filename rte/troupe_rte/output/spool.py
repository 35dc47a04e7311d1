"""The spool: an on-disk queue that keeps each run's output and result until the database has acknowledged them.

The spool lets a playbook continue while the database is unreachable, and lets a restarted RTE (the program that runs
Ansible) deliver what its predecessor could not. Events are numbered, so sending one twice does no harm.

Format 1: each run has a folder `<run>_<incarnation>`, where the incarnation identifies one start of the RTE. The folder
holds files `<number of first event>.events`, each a JSON list, and the result in `finish`. The empty file `boot-<id>`
records during which boot of the machine they were written, and that the events include per-host results.
"""

import asyncio
import contextlib
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

from troupe_core.api.states import Reason
from troupe_core.protocol.link import EVENTS, MAX_BATCH_EVENTS, Batch, Event, Finish, Link, Outcome
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import log, report_failure, wait_for_event
from troupe_rte.output.events import troupe_line_event
from troupe_rte.output.outcome import failed

BATCH_BYTES = 2**20
# Delivery waits this long after the first new event, so that several go in one batch.
GATHER_SECONDS = 0.1
RETRY_SECONDS = 0.5
T = TypeVar("T")


@dataclass
class Segment:
    """One `.events` file: the number of its first event, how many events it has, and its size in bytes."""

    first: int
    count: int
    size: int


class Spool:
    """The spool's folder and size limit, which all runs of this RTE share."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self.used = 0
        # This counts the runs that are bypassing the spool because the disk refuses writes.
        self.stalled = 0
        self.boot = "boot-" + Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    @property
    def full(self) -> bool:
        return self.used >= self.limit or self.stalled > 0

    def reopen_undelivered(self) -> list["RunSpool"]:
        """Returns the undelivered runs that an earlier RTE process left on disk."""
        return [RunSpool(self, *map(UUID, path.name.split("_"))).reopen() for path in self.folder.glob("*_*")]


class RunSpool:
    """One run's part of the spool. `write` and `close` fill it, while `deliver` empties it in a task of its own."""

    def __init__(self, spool: Spool, run: UUID, incarnation: UUID) -> None:
        self._spool, self._run, self._incarnation = spool, run, incarnation
        self._folder = spool.folder / f"{run}_{incarnation}"
        self._segments: deque[Segment] = deque()
        self._count = 0
        self._has_warned = self._has_lost_host_results = False
        self._writing = asyncio.Lock()
        self._finish: Finish | None = None
        self._has_changed = asyncio.Event()
        self._closed = asyncio.Event()

    def reopen(self) -> "RunSpool":
        for path in sorted(self._folder.glob("*.events")):
            # A power cut can truncate a file. The database then marks the gap in the output.
            with contextlib.suppress(ValueError):
                count = len(EVENTS.validate_json(path.read_bytes()))
                self._count = int(path.stem) - 1
                self._add_segment(count, path.stat().st_size)
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._finish = Finish.model_validate_json((self._folder / "finish").read_bytes())
            self._closed.set()
        return self

    @property
    def is_from_this_boot(self) -> bool:
        """Whether the files were written since the machine last booted.

        Nothing is synced to disk, so a reboot may have lost the latest events.
        """
        return (self._folder / self._spool.boot).exists()

    def _path(self, first: int) -> Path:
        return self._folder / f"{first:012}.events"

    def _add_segment(self, count: int, size: int) -> None:
        self._segments.append(Segment(self._count + 1, count, size))
        self._count += count
        self._spool.used += size
        self._has_changed.set()

    def _write_file(self, path: Path, content: bytes) -> bool:
        """Writes a file atomically. Returns False if that fails, as on a full disk."""
        draft = self._folder / "draft"
        try:
            if not self._folder.exists():
                self._folder.mkdir()
                (self._folder / self._spool.boot).touch()
            draft.write_bytes(content)
            draft.rename(path)
        except OSError as error:
            if not self._has_warned:
                log.warning("cannot write to the spool: %s", error.strerror)
            self._has_warned = True
            return False
        return True

    async def write(self, events: list[Event], link: Link) -> None:
        """Spools the events. While the spool is full this waits, which pauses the playbook."""
        async with self._writing:
            for part in _split_into_batches(events):
                content = EVENTS.dump_json(part, exclude_defaults=True)
                # A run with nothing spooled may always write, so that a noisy run cannot block the others.
                while self._segments and self._spool.used >= self._spool.limit:
                    await asyncio.sleep(GATHER_SECONDS / 10)
                if self._write_file(self._path(self._count + 1), content):
                    self._add_segment(len(part), len(content))
                else:
                    await self._write_through(part, link)

    async def _write_through(self, events: list[Event], link: Link) -> None:
        """Sends events straight to the database, after those already spooled, because the disk refuses them."""
        self._spool.stalled += 1
        try:
            while self._segments:
                await asyncio.sleep(GATHER_SECONDS / 10)
            await self._send_events(link, self._count + 1, events)
            self._count += len(events)
        finally:
            self._spool.stalled -= 1

    async def record_revision(
        self, revision: str | None, link: Link, inventories: dict[str, str] | None = None
    ) -> None:
        """Stores the run's git commits in the database and waits for that, so that a retry gets the same commits."""
        await self._append(link, 1, [], revision=revision, inventory_revisions=inventories or {})

    def close(self, outcome: Outcome) -> None:
        """Spools the run's result, unless it already has one."""
        if self._finish is None:
            self._finish = Finish(run=self._run, incarnation=self._incarnation, events=self._count, outcome=outcome)
            self._write_file(self._folder / "finish", self._finish.model_dump_json().encode())
        self._closed.set()
        self._has_changed.set()

    async def _append(self, link: Link, first: int, events: list[Event], **revisions: Any) -> None:
        batch = Batch(run=self._run, incarnation=self._incarnation, first=first, events=events, **revisions)
        await _retry(lambda: link.append(batch))

    async def _send_events(self, link: Link, first: int, events: list[Event]) -> None:
        """Sends events. A refused batch is halved until the bad event is found, and a note is sent in its place."""
        try:
            await self._append(link, first, events)
        except RefusedError as refusal:
            if half := len(events) // 2:
                await self._send_events(link, first, events[:half])
                await self._send_events(link, first + half, events[half:])
                return
            self._has_lost_host_results |= any(event.progress for event in events)
            with contextlib.suppress(RefusedError):  # If the note is refused too, the database marks the gap itself.
                note = troupe_line_event(f"[an event is missing: the database refused it: {refusal}]")
                await self._append(link, first, [note])

    async def _send_result(self, link: Link, finish: Finish) -> None:
        """Sends the result. If the database refuses it, the run is reported as failed instead."""
        finish.outcome.hosts_known &= not self._has_lost_host_results
        try:
            await _retry(lambda: link.finish(finish))
        except RefusedError as refusal:
            cause = f"the run ended {finish.outcome.ending}, and the database refused its result: {refusal}"
            failure = failed(Reason.RTE_ERROR, cause).model_copy(update={"hosts_known": finish.outcome.hosts_known})
            # If that is refused too, the next heartbeat tells the database that the run is over.
            with contextlib.suppress(RefusedError):
                await _retry(lambda: link.finish(finish.model_copy(update={"outcome": failure})))

    async def _read_segments(self, segments: list[Segment]) -> list[Event]:
        try:
            return [event for part in segments for event in EVENTS.validate_json(self._path(part.first).read_bytes())]
        except (FileNotFoundError, ValueError):
            return []  # The database marks the gap in the output.

    async def deliver(self, link: Link) -> None:
        """Sends events as they are spooled, and then the result. Returns once the database has everything."""
        while self._segments or self._finish is None:
            if not self._segments:
                self._has_changed.clear()
                await self._has_changed.wait()
                await wait_for_event(self._closed, GATHER_SECONDS)
                continue
            taken = self._next_batch()
            await self._send_events(link, taken[0].first, await _retry(partial(self._read_segments, taken)))
            for part in taken:
                self._path(part.first).unlink(missing_ok=True)
                self._spool.used -= self._segments.popleft().size
        await self._send_result(link, self._finish)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _next_batch(self) -> list[Segment]:
        """Returns the oldest segments that fit into one batch and have no gap between them."""
        taken: list[Segment] = []
        count = size = 0
        for segment in self._segments:
            fits = count + segment.count <= MAX_BATCH_EVENTS and size + segment.size <= BATCH_BYTES
            if taken and not (fits and segment.first == taken[0].first + count):
                break
            taken.append(segment)
            count, size = count + segment.count, size + segment.size
        return taken


def _split_into_batches(events: list[Event]) -> Iterator[list[Event]]:
    """Splits events into lists that each fit into one batch, counting both events and per-host results."""
    part: list[Event] = []
    hosts = 0
    for event in events:
        part.append(event)
        hosts += len(event.progress.hosts) if event.progress else 0
        if max(len(part), hosts) >= MAX_BATCH_EVENTS:
            yield part
            part, hosts = [], 0
    if part:
        yield part


async def _retry(call: Callable[[], Awaitable[T]]) -> T:
    """Repeats a call until it succeeds. Only a refusal, which is permanent, is raised."""
    has_warned = False
    while True:
        try:
            return await call()
        except RefusedError:
            raise
        except Exception as error:
            if not has_warned:
                report_failure("output waits in the spool", error)
            has_warned = True
        await asyncio.sleep(RETRY_SECONDS)
