"""The operator's last steps after SIGTERM: it gives up the leadership, and aborts Jobs if its namespace is deleted."""

import asyncio
import contextlib
from uuid import UUID

from troupe_core.database import jobs, maintenance
from troupe_core.database.connection import Database
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.errors import UnavailableError

# The aborts must finish within this time, because the chart's PostgreSQL stops soon afterwards.
ABORT_SECONDS = 8


async def _is_terminating(kube: Kube, home: str) -> bool:
    """Detect a terminating namespace by its refusal of a dry-run Event, which needs no right to read namespaces."""
    probe = {"metadata": {"name": "probe"}, "involvedObject": {"namespace": home}}
    try:
        await kube.call("POST", path("events", home), probe, query={"dryRun": "All"}, timeout=2)
    except ApiError as error:
        return error.status == 403 and "being terminated" in str(error)
    return False


async def abort_jobs_if_namespace_is_terminating(db: Database, kube: Kube, home: str) -> None:
    """Abort the Jobs in the operator's namespace if that is being deleted.

    Kubernetes deletes a namespace's pods before its Jobs. The pods that run Ansible would otherwise keep running those
    Jobs for their whole grace period, which may be hours.
    """
    if not await _is_terminating(kube, home):
        return
    with contextlib.suppress(UnavailableError, TimeoutError):
        async with asyncio.timeout(ABORT_SECONDS):
            while unfinished := [
                uid for uid, is_unfinished in (await jobs.list_undeleted(db, home)).items() if is_unfinished
            ]:
                for uid in unfinished:
                    await jobs.mark_deleted(db, uid)
            while await jobs.any_running(db, home):
                await asyncio.sleep(0.1)  # RTEs in the socket modes can report their results only through an operator.


async def resign(db: Database, operator: UUID) -> None:
    with contextlib.suppress(UnavailableError, TimeoutError):
        await asyncio.wait_for(maintenance.resign(db, operator), 1)
