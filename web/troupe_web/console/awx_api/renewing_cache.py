"""A cache that renews the results in use before they expire, so that a client that polls never waits for a review."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from troupe_core.runtime.tasks import in_background
from troupe_web.ttl_cache import T, TtlCache


class RenewingCache(TtlCache[T]):
    """No result is older than `seconds`, as in a `TtlCache`. One that has been in use for half of that is renewed."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self._renew_at: WeakKeyDictionary[asyncio.Task[T], float] = WeakKeyDictionary()

    async def get(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        now, task = asyncio.get_running_loop().time(), self._tasks.get(key)
        if task and task.done() and self._renew_at.setdefault(task, now + self._seconds / 2) < now:
            self._renew_at[task] = math.inf
            in_background(self._renew(key, load, now + self._seconds))
        return await super().get(key, load)

    async def _renew(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]], deadline: float) -> None:
        # After a failure the old result expires as usual, and the next caller then gets the error.
        with contextlib.suppress(Exception):
            await (renewal := asyncio.create_task(load()))
            if asyncio.get_running_loop().time() < deadline:
                self._tasks[key] = renewal
                self._expire(key, deadline, renewal)
