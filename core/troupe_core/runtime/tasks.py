"""Helpers for asyncio: background tasks, and loops that keep going after an error."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

from troupe_core.runtime.errors import UnavailableError

log = logging.getLogger("troupe")
_background: set[asyncio.Task[None]] = set()


def in_background(work: Coroutine[Any, Any, None]) -> None:
    """Starts a task and keeps a reference to it. The event loop holds only a weak one, so the task could vanish."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)


async def gather_all(*steps: Awaitable[object]) -> None:
    """Runs the steps concurrently, and raises the first error only after all have ended."""
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Returns when the event is set or the time is up, whichever comes first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(step: Callable[[], Awaitable[object]], seconds: float, wake: asyncio.Event | None = None) -> NoReturn:
    """Runs `step` for ever, with a pause of `seconds` that setting `wake` cuts short.

    After an error, the step runs again within a second. An error that keeps repeating is logged once.
    """
    wake = wake or asyncio.Event()
    last_error = None
    while True:
        wake.clear()
        try:
            await step()
            last_error = None
        except Exception as error:
            if repr(error) != last_error:
                report_failure("trying again", error)
            last_error = repr(error)
        await wait_for_event(wake, min(seconds, 1) if last_error else seconds)


def report_failure(what: str, error: Exception) -> None:
    """Logs an outage in one line. Any other error is probably a bug, so it gets its traceback."""
    log.warning("%s: %s", what, error, exc_info=not isinstance(error, UnavailableError))
