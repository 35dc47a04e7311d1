"""The operator's probes and metrics."""

import asyncio
import contextlib

from aiohttp import web

from troupe_core.ledger import jobs, runners
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.program import metrics_response
from troupe_operator.context import Operator
from troupe_operator.control.metrics import ledger_gauges


def application(op: Operator) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        if op.not_ready:
            raise web.HTTPServiceUnavailable(text=op.not_ready)
        return web.Response(text="ok")

    async def scrape(_: web.Request) -> web.Response:
        gauges = []
        if op.leading:
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(3):
                    counts, pools = await jobs.count_by_phase(op.log_db), await runners.present(op.log_db)
                autoscaled = {
                    tuple(key.split("/")) for key, one in op.runners.held.items() if "autoscaling" in one["spec"]
                }
                gauges = ledger_gauges(counts, pools, autoscaled, op.cron_jobs.held.values())
        op.metrics.gauges = gauges
        return metrics_response(op.metrics.registry)

    app = web.Application(client_max_size=0)
    app.add_routes([web.get("/live", live), web.get("/ready", ready), web.get("/metrics", scrape)])
    return app
