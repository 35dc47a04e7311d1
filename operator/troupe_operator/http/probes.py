"""The operator's probes and metrics."""

import asyncio
import contextlib
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client.core import Metric

from troupe_core.api.cronjob import CronJob
from troupe_core.api.launch import Launch
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.database import history, jobs, notices, runners
from troupe_core.database.connection import Database
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.program import metrics_response
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores
from troupe_operator.http import gauges


def application(db: Database, stores: Stores, health: OperatorHealth, metrics: Metrics) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if health.not_ready:
            raise web.HTTPServiceUnavailable(text=health.not_ready)
        return web.Response(text="ok")

    async def scrape(_: web.Request) -> web.Response:
        found: list[Metric] = []
        if health.leading:
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(3):
                    counts, pools = await jobs.count_by_phase(db), await runners.present(db)
                    held = stores[CronJob].held.values()
                    drifted = await history.drifted_hosts(
                        db, [(one.namespace, one.name, one.metadata.creation_timestamp) for one in held]
                    )
                    pending = await notices.pending(db)
                found += gauges.of_notifiers(stores[Notifier].held.values(), pending)
                found += [*gauges.of_jobs(counts, pools), *gauges.of_runners(pools, stores[Runner].held)]
                found += [*gauges.of_cron_jobs(held), gauges.of_drift(drifted)]
                launches, templates = stores[Launch].held.values(), stores[Template].held.values()
                found += gauges.of_launches(launches, templates, metrics, datetime.now(UTC))
        metrics.gauges = [*found]
        return metrics_response(metrics.registry)

    app = web.Application(client_max_size=0)
    app.add_routes([web.get("/live", live), web.get("/ready", ready), web.get("/metrics", scrape)])
    return app
