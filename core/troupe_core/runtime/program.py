"""Start-up code that Troupe's servers share: it reads their settings, sets up logging, and opens HTTP ports."""

import asyncio
import logging
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import ValidationError

from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.settings import Settings
from troupe_core.runtime.tasks import log

SettingsT = TypeVar("SettingsT", bound=Settings)


def run(name: str, settings_class: type[SettingsT], serve: Callable[[SettingsT], Coroutine[Any, Any, None]]) -> None:
    """Runs `serve` with settings from the environment. A wrong setting exits with one line, not a traceback."""
    try:
        settings = settings_class()
    except ValidationError as invalid:
        sys.exit(f"{name}: {'; '.join(_describe_invalid_setting(error) for error in invalid.errors())}")
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        asyncio.run(serve(settings))
    except SettingError as error:
        sys.exit(f"{name}: {error}")


def _describe_invalid_setting(error: Any) -> str:
    """Words one of Pydantic's errors, with the name of the environment variable in place of the field's."""
    problem = "is required" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
    return f"{str(error['loc'][0]).upper()}: {problem}" if error["loc"] else problem


async def listen(app: web.Application, host: str | None, port: int, setting: str, **site: Any) -> web.AppRunner:
    """Serves `app` on the port. `setting` is the environment variable to name if the port cannot be opened."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, **site).start()
    except OSError as error:
        raise SettingError(f"{setting}, LISTEN_HOST: cannot listen on {host or '*'}:{port}: {error}") from None
    return runner


def metrics_response(registry: CollectorRegistry) -> web.Response:
    return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
