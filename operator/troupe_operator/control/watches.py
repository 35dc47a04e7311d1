"""Watches all of Troupe's resources with kopf, and passes each change to the in-memory Store of its kind.

Only `kopf.on.event` is used, so kopf writes nothing to the resources. Its other handlers would add annotations and
finalizers, at a cost of up to three API writes for each Job. kopf runs on its own thread and event loop, because on
exit it cancels every task in its loop that was created after it started.
"""

import asyncio
import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, cast

import kopf

from troupe_core import API_VERSION
from troupe_core.api.resource import Body
from troupe_core.kube.client import Kube
from troupe_core.runtime.tasks import log
from troupe_operator.control.health import Scope
from troupe_operator.control.store import Store, Stores

RESTART_SECONDS = 1


def _kopf_settings(silence_seconds: float) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # Scanning for CRDs and namespaces needs cluster-wide rights.
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None  # Otherwise kopf kills the process some time after it exits.
    settings.watching.inactivity_timeout = silence_seconds
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.chunk_size = 250
    settings.queueing.idle_timeout = 0.1
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(2)  # The default gives up after a minute.
    return settings


def _register_store(registry: kopf.OperatorRegistry, store: Store[Any]) -> None:
    operator_loop = asyncio.get_running_loop()

    async def forward_event(event: kopf.RawEvent, **_: Any) -> None:
        # The store drops some metadata, so it gets a copy: kopf's thread may still be reading the original.
        body: Body = dict(event["object"])
        body["metadata"] = dict(body["metadata"])
        operator_loop.call_soon_threadsafe(store.on_watch_event, body, event["type"] == "DELETED")

    kopf.on.event(API_VERSION, store.kind.plural, id=store.kind.plural, registry=registry)(cast(Any, forward_event))


def _register_login(registry: kopf.OperatorRegistry, kube: Kube) -> None:
    """Gives kopf the operator's login. kopf's own could pick another cluster from the same kubeconfig files."""
    logins = itertools.count()

    async def log_in(**_: Any) -> kopf.AiohttpSession:
        if next(logins):
            # kopf logs in again at once after each 401, which without this pause would be a busy loop.
            await asyncio.sleep(RESTART_SECONDS)
            await kube.login.renew()
        return kopf.AiohttpSession(server=kube.server, aiohttp_session=kube.login.session())

    kopf.on.login(registry=registry)(log_in)


def start(kube: Kube, stores: Stores, scope: Scope, silence_seconds: float, on_gap: Callable[[], None]) -> None:
    """Starts kopf's thread. `on_gap` is called whenever kopf restarts, since deletions may have been missed."""
    operator_loop = asyncio.get_running_loop()
    registry = kopf.OperatorRegistry()
    for store in stores:
        _register_store(registry, store)
    _register_login(registry, kube)
    logging.getLogger("kopf").setLevel(logging.ERROR)

    def run_kopf() -> None:
        namespaces = [*filter(None, scope.namespaces)]
        while True:
            # kopf exits on some transient errors: an error event in a watch, an expired page of a list, a stray 401.
            try:
                kopf.run(
                    registry=registry,
                    settings=_kopf_settings(silence_seconds),
                    standalone=True,
                    # kopf's default identity has the user's name, and a pod's uid may not be in /etc/passwd.
                    identity=cast(Any, "troupe"),
                    namespaces=namespaces,
                    clusterwide=not namespaces,
                )
            except Exception as error:
                log.warning("the watches ended, and start again: %r", error)
            time.sleep(RESTART_SECONDS)
            operator_loop.call_soon_threadsafe(on_gap)

    threading.Thread(target=run_kopf, name="kopf", daemon=True).start()
