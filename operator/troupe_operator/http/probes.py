"""Serves the operator's liveness and readiness probes for Kubernetes, and its metrics for Prometheus."""

import asyncio
import contextlib
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client.core import Metric

from troupe_core.api.cronjob import CronJob
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.database import history, jobs, notifications, runners, windows
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.program import metrics_response
from troupe_operator.control.context import Context
from troupe_operator.http import gauges

SCRAPE_TIMEOUT_SECONDS = 3


def application(context: Context) -> web.Application:
    health, metrics = context.health, context.metrics

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if health.not_ready:
            raise web.HTTPServiceUnavailable(text=health.not_ready)
        return web.Response(text="ok")

    async def scrape(_: web.Request) -> web.Response:
        found: list[Metric] = []
        # Only the leader reports these gauges, or a sum over the operator's replicas would count everything twice.
        if health.leading:
            # The other metrics matter most when the database is down, so the scrape goes on without the gauges.
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(SCRAPE_TIMEOUT_SECONDS):
                    found = await _collect_gauges(context)
        metrics.gauges = found
        return metrics_response(metrics.registry)

    app = web.Application(client_max_size=0)
    app.add_routes([web.get("/live", live), web.get("/ready", ready), web.get("/metrics", scrape)])
    return app


async def _collect_gauges(context: Context) -> list[Metric]:
    db, stores = context.db, context.stores
    counts, pools = await jobs.count_by_phase(db), await runners.list_pools(db)
    cron_jobs = stores[CronJob].cached.values()
    identities = [(one.namespace, one.name, one.metadata.creation_timestamp) for one in cron_jobs]
    drifted, pending = await history.count_drifted_hosts(db, identities), await notifications.count_unsent(db)
    launches, templates = stores[Launch].cached.values(), stores[Template].cached.values()
    return [
        *gauges.build_notifier_gauges(stores[Notifier].cached.values(), pending),
        *gauges.build_job_gauges(counts, pools),
        *gauges.build_window_gauges(stores[MaintenanceWindow].cached.values(), await windows.count_held(db)),
        *gauges.build_runner_gauges(pools, stores[Runner].cached),
        *gauges.build_cron_job_gauges(cron_jobs),
        gauges.build_drift_gauge(drifted),
        *gauges.build_launch_gauges(launches, templates, context.metrics, datetime.now(UTC)),
    ]
