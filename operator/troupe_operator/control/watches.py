"""Watches the resources with kopf, and marks what changed as dirty.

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

from troupe_core import API_VERSION, CRON_LABEL
from troupe_core.kube.client import Body, is_final
from troupe_core.runtime.tasks import log
from troupe_operator.context import Operator
from troupe_operator.control.store import key_of
from troupe_operator.jobs.reporting import is_tracked, seconds_until_expiry

RESTART_SECONDS = 1


def _job_seen(op: Operator, job: Body, deleted: bool) -> None:
    key = key_of(job)
    if deleted:
        op.jobs.see_deleted(job)
        op.to_retire.add(job["metadata"]["uid"])
    else:
        known = op.jobs.held.get(key)
        op.jobs.see(job)
        if not is_final(job):
            (op.to_report if known and _intent(known) == _intent(job) else op.to_admit).add(key)
        elif job["status"]["observedGeneration"] < job["metadata"]["generation"]:
            op.to_report.add(key)
        elif (ttl := job["spec"].get("ttlSecondsAfterFinished")) is not None:
            op.to_report.add_after(key, 0 if is_tracked(job) else seconds_until_expiry(job, ttl))
    if deleted or is_final(job):
        op.wake_waiters(key)
    if owner := job["metadata"].get("labels", {}).get(CRON_LABEL):
        op.to_schedule.add_after(f"{job['metadata']['namespace']}/{owner}", 0.2)


def _intent(body: Body) -> object:
    metadata = body["metadata"]
    return metadata["uid"], metadata["generation"], metadata.get("annotations", {})


def _runner_seen(op: Operator, runner: Body, deleted: bool) -> None:
    key = key_of(runner)
    known = op.runners.held.get(key)
    op.runners.see_deleted(runner) if deleted else op.runners.see(runner)
    if deleted or not known or _intent(known) != _intent(runner):
        op.to_declare.add(key)


def _cron_job_seen(op: Operator, cron_job: Body, deleted: bool) -> None:
    op.cron_jobs.see_deleted(cron_job) if deleted else op.cron_jobs.see(cron_job)
    op.to_schedule.add(key_of(cron_job))


def _settings(op: Operator) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # Scanning needs cluster-wide rights.
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.watching.inactivity_timeout = op.settings.watch_timeout_seconds
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.chunk_size = 250
    settings.queueing.idle_timeout = 0.1
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(2)  # The default gives up after a minute.
    return settings


def start(op: Operator) -> None:
    loop = asyncio.get_running_loop()
    registry = kopf.OperatorRegistry()

    def relay(seen: Callable[[Operator, Body, bool], None]) -> Any:
        async def handler(event: kopf.RawEvent, **_: Any) -> None:
            body: Body = dict(event["object"])
            body["metadata"] = dict(body["metadata"])  # kopf may still read its copy.
            loop.call_soon_threadsafe(seen, op, body, event["type"] == "DELETED")

        return handler

    for plural, seen in (("jobs", _job_seen), ("runners", _runner_seen), ("cronjobs", _cron_job_seen)):
        kopf.on.event(API_VERSION, plural, id=plural, registry=registry)(relay(seen))
    logins = itertools.count()

    async def log_in(**_: Any) -> kopf.AiohttpSession:
        """With the operator's own login, since kopf's could choose another cluster."""
        if next(logins):
            await asyncio.sleep(RESTART_SECONDS)  # kopf comes back at once for as long as the server refuses.
            await op.kube.login.renew()
        return kopf.AiohttpSession(server=op.kube.server, aiohttp_session=op.kube.login.session())

    kopf.on.login(registry=registry)(log_in)
    logging.getLogger("kopf").setLevel(logging.ERROR)

    def run() -> None:
        namespaces = [scope for scope in op.scopes if scope]
        while True:
            # kopf gives up on some passing errors: one within a stream, an expired page of a list, a stray 401.
            try:
                kopf.run(
                    registry=registry,
                    settings=_settings(op),
                    standalone=True,
                    identity=cast(Any, str(op.id)),  # Its own choice needs an account for the uid, which a pod lacks.
                    namespaces=namespaces,
                    clusterwide=not namespaces,
                )
            except Exception as error:
                log.warning("the watches ended, and start again: %r", error)
            time.sleep(RESTART_SECONDS)
            loop.call_soon_threadsafe(op.sweep_now.set)

    threading.Thread(target=run, name="kopf", daemon=True).start()
