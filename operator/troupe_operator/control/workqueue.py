"""The controllers' work queue, modelled on client-go's, and two helpers that decide when a key is handled.

A key is usually a resource's `namespace/name`. A controller adds it when the resource may need reconciling.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Set

from troupe_core.runtime.tasks import report_failure, wait_for_event

MAX_RETRY_SECONDS = 5
MAX_TURN_SECONDS = 1
Reconcile = Callable[[str], Awaitable[float | None]]
"""Reconciles one key. Returns the seconds after which to do so again, or None to wait until the key is added."""


class WorkQueue:
    """Reconciles keys with a fixed number of workers, and retries a failure with exponential backoff.

    No two workers have the same key at once. A key that is added while a worker has it is reconciled once more
    afterwards, however often it was added.
    """

    def __init__(self, handle: Reconcile, workers: int) -> None:
        self._handle, self._workers = handle, workers
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        """The keys that have been added since a worker last started on them."""
        self._active: set[str] = set()
        """The keys that workers have now."""
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def add(self, key: str) -> None:
        if key not in self._dirty and key not in self._active:
            self._ready.put_nowait(key)
        self._dirty.add(key)

    def add_unless_known(self, key: str) -> None:
        """Adds a key unless it is being reconciled or awaits a retry, so that polling does not defeat the backoff."""
        if key not in self._active and key not in self._failures:
            self.add(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Adds the key after a delay. The earliest timer wins, and reconciling the key meanwhile cancels it."""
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
    """Remembers which keys wait for something, such as another Job, and calls `wake` with them when it happens."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._waiting: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, awaited: str, key: str) -> None:
        """Call this before checking for the awaited thing. Otherwise it could arrive in between and wake nobody."""
        self._waiting[awaited].add(key)

    def discard(self, awaited: str, key: str) -> None:
        self._waiting[awaited].discard(key)

    def wake(self, awaited: str) -> None:
        for key in self._waiting.pop(awaited, ()):
            self._wake(key)

    def keep_only(self, keys: Set[str]) -> None:
        """Frees memory by dropping each entry for which none of these keys waits."""
        for awaited in [awaited for awaited, waiting in self._waiting.items() if not waiting & keys]:
            del self._waiting[awaited]


class ArrivalOrder:
    """Lets workers through a block of code in the order of arrival. One that hangs delays the next by only a second."""

    def __init__(self) -> None:
        self._latest = asyncio.Event()
        self._latest.set()

    @contextlib.asynccontextmanager
    async def wait_for_turn(self) -> AsyncIterator[None]:
        earlier, own = self._latest, asyncio.Event()
        self._latest = own
        try:
            await wait_for_event(earlier, MAX_TURN_SECONDS)
            yield
        finally:
            own.set()
