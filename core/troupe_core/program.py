"""How the operator and the RTE read their settings, start, and keep their loops going."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, NoReturn, TypeVar

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from troupe_core.link import UnavailableError
from troupe_core.plan import memory_bytes

log = logging.getLogger("troupe")
_background: set[asyncio.Task[None]] = set()


def _postgres_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://")
    return url


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _size(value: Any) -> Any:
    return memory_bytes(value) if isinstance(value, str) and not value.isdigit() else value


Size = Annotated[int, BeforeValidator(_size), Field(gt=0)]
DatabaseUrl = Annotated[str, AfterValidator(_postgres_url)]
Key = Annotated[str, Field(min_length=16)]
Port = Annotated[int, Field(ge=1, le=65535)]
Period = Annotated[float, Field(gt=0, le=86400)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_words)]


class Settings(BaseSettings):
    # A Secret made from a file usually ends in a newline that nobody meant.
    model_config = SettingsConfigDict(env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True)

    port: Port = 8000
    """The port for probes and metrics, and on an RTE for offers."""
    listen_host: str | None = None
    """The address to listen on. Omitted: all."""


SettingsT = TypeVar("SettingsT", bound=Settings)


class ReasonedError(Exception):
    """For a status: `reason` is one word, and the message a sentence."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class SettingError(Exception):
    """A setting cannot work. The message names it."""


def run(name: str, settings_class: type[SettingsT], serve: Callable[[SettingsT], Awaitable[None]]) -> None:
    async def start() -> None:
        await serve(settings)

    try:
        settings = settings_class()
    except ValidationError as invalid:
        sys.exit(f"{name}: {'; '.join(_describe(error) for error in invalid.errors())}")
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        asyncio.run(start())
    except SettingError as wrong:
        sys.exit(f"{name}: {wrong}")


def _describe(error: Any) -> str:
    problem = "is required" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
    return f"{str(error['loc'][0]).upper()}: {problem}" if error["loc"] else problem


async def listen(app: web.Application, host: str | None, port: int, setting: str, **site: Any) -> web.AppRunner:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, **site).start()
    except OSError as error:
        raise SettingError(f"{setting}, LISTEN_HOST: cannot listen on {host or '*'}:{port}: {error}") from None
    return runner


def metrics_response(registry: CollectorRegistry) -> web.Response:
    return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})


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
