"""Keeps a run's output and result on disk until the ledger has acknowledged them.

Format 1: a folder `<run>_<incarnation>` holds `<number of first event>.events`, each a JSON list, and `finish`.
The empty file `boot-<id>` says that the events include progress, and during which boot they were written.
"""

import asyncio
import contextlib
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import UUID

from troupe_core.api.states import Phase, Reason
from troupe_core.protocol.link import EVENTS, MAX_BATCH_EVENTS, Batch, Event, Finish, Link, Outcome
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import log, report_failure, wait_for_event
from troupe_rte.output.events import own_line
from troupe_rte.output.outcome import ended

BATCH_BYTES = 2**20
GATHER_SECONDS = 0.1
RETRY_SECONDS = 0.5
T = TypeVar("T")


@dataclass
class Segment:
    first: int
    count: int
    size: int


class Spool:
    """The room that all runs share."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self.used = 0
        self.stalled = 0
        self.boot = "boot-" + Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    @property
    def full(self) -> bool:
        return self.used >= self.limit or self.stalled > 0

    def leftovers(self) -> list["RunSpool"]:
        return [RunSpool(self, *map(UUID, path.name.split("_"))).reopened() for path in self.folder.glob("*_*")]


class RunSpool:
    def __init__(self, spool: Spool, run: UUID, incarnation: UUID) -> None:
        self._spool, self._run, self._incarnation = spool, run, incarnation
        self._folder = spool.folder / f"{run}_{incarnation}"
        self._segments: deque[Segment] = deque()
        self._count = 0
        self._has_complained = self._lacks_progress = False
        self._writing = asyncio.Lock()
        self._finish: Finish | None = None
        self._news = asyncio.Event()
        self._closed = asyncio.Event()

    def reopened(self) -> "RunSpool":
        for path in sorted(self._folder.glob("*.events")):
            with contextlib.suppress(ValueError):  # Torn by a power cut; the ledger marks the gap.
                count = len(EVENTS.validate_json(path.read_bytes()))
                self._count = int(path.stem) - 1
                self._keep(count, path.stat().st_size)
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._finish = Finish.model_validate_json((self._folder / "finish").read_bytes())
            self._closed.set()
        return self

    @property
    def is_whole(self) -> bool:
        """Nothing is synced to the disk, so a machine that has gone down may have lost the latest events."""
        return (self._folder / self._spool.boot).exists()

    def _path(self, first: int) -> Path:
        return self._folder / f"{first:012}.events"

    def _keep(self, count: int, size: int) -> None:
        self._segments.append(Segment(self._count + 1, count, size))
        self._count += count
        self._spool.used += size
        self._news.set()

    def _store(self, path: Path, content: bytes) -> bool:
        draft = self._folder / "draft"
        try:
            if not self._folder.exists():
                self._folder.mkdir()
                (self._folder / self._spool.boot).touch()
            draft.write_bytes(content)
            draft.rename(path)
        except OSError as error:
            if not self._has_complained:
                log.warning("cannot write to the spool: %s", error.strerror)
            self._has_complained = True
            return False
        return True

    async def write(self, events: list[Event], link: Link) -> None:
        """Waits while there is no room, which slows the playbook."""
        async with self._writing:
            for part in _parts(events):
                content = EVENTS.dump_json(part, exclude_defaults=True)
                # A run with nothing spooled may always write, so that a noisy one cannot hold up the others.
                while self._segments and self._spool.used >= self._spool.limit:
                    await asyncio.sleep(GATHER_SECONDS / 10)
                if self._store(self._path(self._count + 1), content):
                    self._keep(len(part), len(content))
                else:
                    await self._write_through(part, link)

    async def _write_through(self, events: list[Event], link: Link) -> None:
        """With the disk full, the playbook goes at the ledger's pace."""
        self._spool.stalled += 1
        try:
            while self._segments:
                await asyncio.sleep(GATHER_SECONDS / 10)
            await self._deliver(link, self._count + 1, events)
            self._count += len(events)
        finally:
            self._spool.stalled -= 1

    async def record_revision(self, revision: str, link: Link) -> None:
        """Returns once the ledger has it, so that a retry is sure to get the same commit."""
        await self._append(link, 1, [], revision)

    def close(self, outcome: Outcome) -> None:
        if self._finish is None:
            self._finish = Finish(run=self._run, incarnation=self._incarnation, events=self._count, outcome=outcome)
            self._store(self._folder / "finish", self._finish.model_dump_json().encode())
        self._closed.set()
        self._news.set()

    async def _append(self, link: Link, first: int, events: list[Event], revision: str | None = None) -> None:
        batch = Batch(run=self._run, incarnation=self._incarnation, first=first, events=events, revision=revision)
        await persist(lambda: link.append(batch))

    async def _deliver(self, link: Link, first: int, events: list[Event]) -> None:
        """An event that the ledger refuses gives way to a line that says so."""
        try:
            await self._append(link, first, events)
        except RefusedError as refusal:
            if half := len(events) // 2:
                await self._deliver(link, first, events[:half])
                await self._deliver(link, first + half, events[half:])
                return
            self._lacks_progress |= any(event.progress for event in events)
            with contextlib.suppress(RefusedError):  # Then the ledger marks the gap itself.
                await self._append(link, first, [own_line(f"[an event is missing: the ledger refused it: {refusal}]")])

    async def _deliver_result(self, link: Link, finish: Finish) -> None:
        finish.outcome.hosts_known &= not self._lacks_progress
        try:
            await persist(lambda: link.finish(finish))
        except RefusedError as refusal:
            cause = f"the run ended {finish.outcome.ending}, and the ledger refused its result: {refusal}"
            failure = ended(Phase.FAILED, Reason.RTE_ERROR, cause).model_copy(
                update={"hosts_known": finish.outcome.hosts_known}
            )
            with contextlib.suppress(RefusedError):  # Then the next heartbeat shows that the run is over.
                await persist(lambda: link.finish(finish.model_copy(update={"outcome": failure})))

    async def _read(self, segments: list[Segment]) -> list[Event]:
        try:
            return [event for part in segments for event in EVENTS.validate_json(self._path(part.first).read_bytes())]
        except (FileNotFoundError, ValueError):
            return []  # The ledger marks the gap.

    async def ship(self, link: Link) -> None:
        """Returns when the ledger has all events and the result."""
        while self._segments or self._finish is None:
            if not self._segments:
                self._news.clear()
                await self._news.wait()
                await wait_for_event(self._closed, GATHER_SECONDS)
                continue
            taken = self._next_batch()
            await self._deliver(link, taken[0].first, await persist(partial(self._read, taken)))
            for part in taken:
                self._path(part.first).unlink(missing_ok=True)
                self._spool.used -= self._segments.popleft().size
        await self._deliver_result(link, self._finish)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _next_batch(self) -> list[Segment]:
        taken: list[Segment] = []
        count = size = 0
        for segment in self._segments:
            fits = count + segment.count <= MAX_BATCH_EVENTS and size + segment.size <= BATCH_BYTES
            if taken and not (fits and segment.first == taken[0].first + count):
                break
            taken.append(segment)
            count, size = count + segment.count, size + segment.size
        return taken


def _parts(events: list[Event]) -> Iterator[list[Event]]:
    """Each fits into one message."""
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


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    """Tries until it works, unless it never can."""
    complained = False
    while True:
        try:
            return await call()
        except RefusedError:
            raise
        except Exception as error:
            if not complained:
                report_failure("output waits in the spool", error)
            complained = True
        await asyncio.sleep(RETRY_SECONDS)
