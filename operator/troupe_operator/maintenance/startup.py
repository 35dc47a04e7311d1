"""Waits until the cluster has this release's CRDs, and the database its schema and the current windows.

Until then the operator does no work and is not ready. Its log and its readiness probe say what it is waiting for.
"""

import asyncio
from collections.abc import Awaitable, Callable

from troupe_core import API_VERSION
from troupe_core.api import crds
from troupe_core.database.migrate import migrate
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import log
from troupe_operator.control.context import Context
from troupe_operator.control.health import OperatorHealth


async def _check_crds(kube: Kube) -> None:
    """Check the CRDs through OpenAPI, which every account may read. The CRD objects need cluster-wide rights."""
    if missing := crds.find_missing_fields(await kube.get(f"/openapi/v3/apis/{API_VERSION}") or {}):
        raise UnavailableError(crds.explain_outdated(missing))


async def _retry_until_done(health: OperatorHealth, step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await step()
        except UnavailableError as error:
            if str(error) != health.not_ready:
                log.warning("waiting: %s", error)
            health.not_ready = str(error)
        await asyncio.sleep(1)


async def prepare(context: Context, store_windows: Callable[[], Awaitable[None]]) -> None:
    # The CRDs are checked first, because the migration stops the old operators, which must work while this one waits.
    await _retry_until_done(context.health, lambda: _check_crds(context.kube))
    await _retry_until_done(context.health, lambda: migrate(context.db))
    # A window may have been applied while no operator was running, and no Job may be queued or woken without it.
    await _retry_until_done(context.health, store_windows)
    context.health.not_ready = None
    log.info("serving %s", ", ".join(name or "all namespaces" for name in context.scope.namespaces))
