"""A set of dirty keys, each handled by one worker at a time and tried again after a failure."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Set

from troupe_core.runtime.tasks import report_failure, wait_for_event

MAX_RETRY_SECONDS = 5
Pass = Callable[[str], Awaitable[float | None]]
"""Does what one key needs, and returns the seconds after which to look again, if it is to."""


class WorkQueue:
    def __init__(self, handle: Pass, workers: int) -> None:
        self._handle, self._workers = handle, workers
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        self._active: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def add(self, key: str) -> None:
        if key not in self._dirty and key not in self._active:
            self._ready.put_nowait(key)
        self._dirty.add(key)

    def add_unless_known(self, key: str) -> None:
        if key not in self._active and key not in self._failures:
            self.add(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Handling the key sooner takes the place of this."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            seconds = min(seconds, timer.when() - loop.time())
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self.add, key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(self._workers)))

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._dirty.remove(key)
            self._active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                if (seconds := await self._handle(key)) is not None:
                    self.add_after(key, seconds)
                self._failures.pop(key, None)
            except Exception as error:
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                if failures == 1:
                    report_failure(key, error)
                self.add_after(key, min(0.1 * 2 ** min(failures, 10), MAX_RETRY_SECONDS))
            finally:
                self._active.remove(key)
            if key in self._dirty:
                self._ready.put_nowait(key)


class Waiters:
    """Keys that wait for something, by its name."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._waiting: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, awaited: str, key: str) -> None:
        """To be called before looking for it, so that it is not missed if it comes meanwhile."""
        self._waiting[awaited].add(key)

    def discard(self, awaited: str, key: str) -> None:
        self._waiting[awaited].discard(key)

    def wake(self, awaited: str) -> None:
        for key in self._waiting.pop(awaited, ()):
            self._wake(key)

    def keep_only(self, keys: Set[str]) -> None:
        for awaited in [awaited for awaited, waiting in self._waiting.items() if not waiting & keys]:
            del self._waiting[awaited]


class Turns:
    """Lets workers through in the order of their coming. One that hangs holds up the next for only a second."""

    def __init__(self) -> None:
        self._latest = asyncio.Event()
        self._latest.set()

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        earlier, own = self._latest, asyncio.Event()
        self._latest = own
        try:
            await wait_for_event(earlier, 1)
            yield
        finally:
            own.set()
