"""The `troupe-rte` command."""

import asyncio
import signal
from typing import Protocol

from aiohttp import web

from troupe_core.protocol.relay import RelayLink
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import fingerprint
from troupe_rte.engine.client import Engine, EngineError
from troupe_rte.engine.process import linux
from troupe_rte.link.sockets import InboundMode, OutboundMode
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.host import Host
from troupe_rte.replica import metrics, server
from troupe_rte.replica.run import Facilities
from troupe_rte.replica.worker import Worker
from troupe_rte.settings import RteSettings


class Mode(Protocol):
    @property
    def link(self) -> RelayLink: ...

    def routes(self, worker: Worker, /) -> list[web.RouteDef]: ...

    async def serve(self, worker: Worker) -> None: ...


def _mode(settings: RteSettings) -> Mode:
    if settings.rte_mode != "database":
        return OutboundMode(settings) if settings.rte_mode == "outbound" else InboundMode(settings)
    from troupe_rte.link.database import DatabaseMode  # A socket RTE has no use for 30 MiB of SQL libraries.

    return DatabaseMode(settings)


async def serve(settings: RteSettings) -> None:
    # Keeps this process's memory and environment from playbooks, which share its uid.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    mode = _mode(settings)
    host = Host(settings)
    engine = Engine(host.env, host.engine_home, host.lock, speedups=settings.rte_speedups)
    cache = Cache(host.cache, settings.rte_cache_size, settings.rte_source_size)
    worker = Worker(Facilities(host, engine, cache, mode.link))

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, worker.stop_asked.set)
    loop.add_signal_handler(signal.SIGINT, lambda: worker.cut_short() if worker.draining else worker.stop_asked.set())
    # In a container this is process 1, and inherits orphans. An init program would hold the RTE's settings in the open.
    loop.add_signal_handler(signal.SIGCHLD, linux.reap)

    app = server.application(worker, settings.rte_token, metrics.registry(worker, cache))
    app.add_routes(mode.routes(worker))
    listener = await program.listen(app, settings.listen_host, settings.port, "PORT")
    try:
        await engine.warm_up()
    except EngineError as error:
        raise SettingError(str(error)) from None
    identity = worker.identity
    log.info(
        "%s: %s mode, sandbox %s, token fingerprint %s",
        identity.id,
        settings.rte_mode,
        identity.sandbox,
        fingerprint(settings.rte_token),
    )

    working, linking = asyncio.create_task(worker.serve()), asyncio.create_task(mode.serve(worker))
    for ended in (await asyncio.wait([working, linking], return_when=asyncio.FIRST_COMPLETED))[0]:
        ended.result()
    await listener.cleanup()
    if worker.superseded:
        raise SettingError(f"another process has started as {identity.id}; give each its own hostname or PORT")


def main() -> None:
    program.run("troupe-rte", RteSettings, serve)
