"""Keeps background tasks and loops going, whatever fails in them."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

from troupe_core.runtime.errors import UnavailableError

log = logging.getLogger("troupe")
_background: set[asyncio.Task[None]] = set()


def in_background(work: Coroutine[Any, Any, None]) -> None:
    """The loop holds a task only weakly, so something else must hold it until it is done."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)


async def all_of(*steps: Awaitable[object]) -> None:
    """One that fails or hangs keeps no other from its work. The first failure is raised when all have ended."""
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(step: Callable[[], Awaitable[object]], seconds: float, wake: asyncio.Event | None = None) -> NoReturn:
    """Run `step` every so often and whenever `wake` is set. After a failure, try again within a second."""
    wake = wake or asyncio.Event()
    complaint = None
    while True:
        wake.clear()
        try:
            await step()
            complaint = None
        except Exception as error:
            if repr(error) != complaint:
                report_failure("trying again", error)
            complaint = repr(error)
        await wait_for_event(wake, min(seconds, 1) if complaint else seconds)


def report_failure(what: str, error: Exception) -> None:
    """An outage takes one line; anything else is a fault of ours and gets its traceback."""
    log.warning("%s: %s", what, error, exc_info=not isinstance(error, UnavailableError))
