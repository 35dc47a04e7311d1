"""Watches the resources with kopf, and passes each change to its store.

Only `on.event` is used, so kopf writes nothing: no finalizers, no annotations. It runs on a thread and loop of its
own, because on its way out it cancels every task that it finds.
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


def _settings(silence_seconds: float) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # Scanning needs cluster-wide rights.
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.watching.inactivity_timeout = silence_seconds
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.chunk_size = 250
    settings.queueing.idle_timeout = 0.1
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(2)  # The default gives up after a minute.
    return settings


def start(kube: Kube, stores: Stores, scope: Scope, silence_seconds: float, on_gap: Callable[[], None]) -> None:
    """`on_gap` is called when changes may have been missed."""
    loop = asyncio.get_running_loop()
    registry = kopf.OperatorRegistry()

    def relay(store: Store[Any]) -> Any:
        async def handler(event: kopf.RawEvent, **_: Any) -> None:
            body: Body = dict(event["object"])
            body["metadata"] = dict(body["metadata"])  # kopf may still read its copy.
            loop.call_soon_threadsafe(store.hear, body, event["type"] == "DELETED")

        return handler

    for store in stores:
        kopf.on.event(API_VERSION, store.kind.plural, id=store.kind.plural, registry=registry)(relay(store))
    logins = itertools.count()

    async def log_in(**_: Any) -> kopf.AiohttpSession:
        """With the operator's own login, since kopf's could choose another cluster."""
        if next(logins):
            await asyncio.sleep(RESTART_SECONDS)  # kopf comes back at once for as long as the server refuses.
            await kube.login.renew()
        return kopf.AiohttpSession(server=kube.server, aiohttp_session=kube.login.session())

    kopf.on.login(registry=registry)(log_in)
    logging.getLogger("kopf").setLevel(logging.ERROR)

    def run() -> None:
        namespaces = [*filter(None, scope.namespaces)]
        while True:
            # kopf gives up on some passing errors: one within a stream, an expired page of a list, a stray 401.
            try:
                kopf.run(
                    registry=registry,
                    settings=_settings(silence_seconds),
                    standalone=True,
                    identity=cast(Any, "troupe"),  # Its own choice needs an account for the uid, which a pod lacks.
                    namespaces=namespaces,
                    clusterwide=not namespaces,
                )
            except Exception as error:
                log.warning("the watches ended, and start again: %r", error)
            time.sleep(RESTART_SECONDS)
            loop.call_soon_threadsafe(on_gap)

    threading.Thread(target=run, name="kopf", daemon=True).start()
