"""The `troupe-rte` command, which starts one replica of the RTE (the program that runs Ansible for Troupe's Jobs).

This module builds the parts, connects them, and runs until the worker has drained after a signal.
"""

import asyncio
import signal
from typing import TYPE_CHECKING

from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import fingerprint
from troupe_engine.process import linux
from troupe_rte.engine_client import Engine
from troupe_rte.link.sockets import InboundMode, OutboundMode
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.machine import Machine
from troupe_rte.replica import metrics, server
from troupe_rte.replica.run import SharedResources
from troupe_rte.replica.worker import Worker
from troupe_rte.settings import RteSettings

if TYPE_CHECKING:
    from troupe_rte.link.database import DatabaseMode


def _create_mode(settings: RteSettings) -> "DatabaseMode | OutboundMode | InboundMode":
    """Returns how this replica reaches the database, as RTE_MODE selects: directly, or through an operator."""
    if settings.rte_mode != "database":
        return OutboundMode(settings) if settings.rte_mode == "outbound" else InboundMode(settings)
    # The import is late because the WebSocket modes have no use for 30 MiB of SQL libraries.
    from troupe_rte.link.database import DatabaseMode

    return DatabaseMode(settings)


def _create_engine(settings: RteSettings, machine: Machine) -> Engine:
    common = machine.env, machine.engine_home, machine.lock
    if settings.rte_engine_dir:
        return Engine.in_sidecar(*common, settings.rte_engine_dir)
    return Engine.as_child(*common, python=settings.ansible_python, speedups=settings.rte_speedups)


async def serve(settings: RteSettings) -> None:
    # Playbooks run under this process's uid. Without this call, they could read its memory and environment in /proc.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    mode = _create_mode(settings)
    machine = Machine(settings)
    engine = _create_engine(settings, machine)
    cache = Cache(machine.cache, settings.rte_cache_size, settings.rte_source_size)
    worker = Worker(SharedResources(machine, engine, cache, mode.link))

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, worker.stop_requested.set)
    # The first Ctrl-C starts a drain, like SIGTERM. The second one stops the running playbooks.
    loop.add_signal_handler(
        signal.SIGINT, lambda: worker.abandon_runs() if worker.draining else worker.stop_requested.set()
    )
    # In a container the RTE is process 1, so it must reap orphans. A separate init program is not used, because
    # playbooks could read the RTE's secret settings from that program's environment.
    loop.add_signal_handler(signal.SIGCHLD, linux.reap)

    app = server.create_application(worker, settings.rte_token, metrics.create_registry(worker, cache))
    if not isinstance(mode, OutboundMode | InboundMode):
        app.add_routes(mode.routes(worker))
    listener = await program.listen(app, settings.listen_host, settings.port, "PORT")
    identity, token = worker.identity, fingerprint(settings.rte_token)
    log.info("%s: %s mode, token fingerprint %s", identity.id, settings.rte_mode, token)

    tasks: list[asyncio.Task[None]] = [asyncio.create_task(engine.watch(worker.on_engine_change))]
    # The first heartbeat waits for the engine, so that a normal start is not reported as a problem.
    waits = [asyncio.create_task(event.wait()) for event in (worker.engine_known, worker.stop_requested)]
    await asyncio.wait([*tasks, *waits], return_when=asyncio.FIRST_COMPLETED)
    if not worker.draining:
        tasks += [asyncio.create_task(worker.serve()), asyncio.create_task(mode.serve(worker))]
        for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    await listener.cleanup()
    if worker.superseded:
        raise SettingError(f"another process has started as {identity.id}; give each its own hostname or PORT")


def main() -> None:
    program.run("troupe-rte", RteSettings, serve)
