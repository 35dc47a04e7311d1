"""A set of dirty keys, each handled by one worker at a time and tried again after a failure."""

import asyncio
from collections.abc import Awaitable, Callable

from troupe_core.runtime.tasks import report_failure

MAX_RETRY_SECONDS = 5


class WorkQueue:
    def __init__(self) -> None:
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

    async def run(self, handle: Callable[[str], Awaitable[None]], workers: int) -> None:
        await asyncio.gather(*(self._work(handle) for _ in range(workers)))

    async def _work(self, handle: Callable[[str], Awaitable[None]]) -> None:
        while True:
            key = await self._ready.get()
            self._dirty.remove(key)
            self._active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                await handle(key)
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
