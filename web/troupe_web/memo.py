"""Lets many viewers, and one who asks again and again, share an answer."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """An answer is kept for so long after it was asked for, and a failure not at all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._answers: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (answer := self._answers.get(key)) is None:
            answer = self._answers[key] = asyncio.create_task(ask())
            answer.add_done_callback(partial(self._expire, key, answer.get_loop().time() + self._seconds))
        return await asyncio.shield(answer)  # Others may still want it when this caller has gone.

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)

    def _expire(self, key: Hashable, deadline: float, answer: asyncio.Task[T]) -> None:
        def drop() -> None:
            if self._answers.get(key) is answer:
                del self._answers[key]

        if answer.cancelled() or answer.exception():
            drop()
        else:
            answer.get_loop().call_at(deadline, drop)
