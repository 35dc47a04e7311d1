"""A cache for the results of async calls, so that many browsers that poll cause few calls to the cluster."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class TtlCache(Generic[T]):
    """Keeps each result for `seconds`, counted from the start of its call. A failure is not kept.

    Callers that ask for a key while its call is in progress share that call, even if `seconds` is 0.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (task := self._tasks.get(key)) is None:
            task = self._tasks[key] = asyncio.create_task(load())
            task.add_done_callback(partial(self._expire, key, task.get_loop().time() + self._seconds))
        # The shield keeps the call running for the other callers if this one is cancelled.
        return await asyncio.shield(task)

    def invalidate(self, key: Hashable) -> None:
        self._tasks.pop(key, None)

    def _expire(self, key: Hashable, deadline: float, task: asyncio.Task[T]) -> None:
        """Schedules the removal of a finished call, unless a newer call has taken its key by then."""

        def drop() -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]

        if task.cancelled() or task.exception():
            drop()
        else:
            task.get_loop().call_at(deadline, drop)
