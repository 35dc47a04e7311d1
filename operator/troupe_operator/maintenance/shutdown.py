"""What an operator does when it is told to stop."""

import asyncio
import contextlib
from uuid import UUID

from troupe_core.database import jobs, maintenance
from troupe_core.database.connection import Database
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.errors import UnavailableError

# The chart's PostgreSQL stays up a little longer than this after its own SIGTERM.
ABORT_SECONDS = 8


async def _namespace_is_going(kube: Kube, home: str) -> bool:
    """A namespace that is being deleted refuses new objects, and asking so takes no right to read namespaces."""
    probe = {"metadata": {"name": "probe"}, "involvedObject": {"namespace": home}}
    try:
        await kube.call("POST", path("events", home), probe, query={"dryRun": "All"}, timeout=2)
    except ApiError as error:
        return error.status == 403 and "being terminated" in str(error)
    return False


async def abort_jobs_if_namespace_is_going(db: Database, kube: Kube, home: str) -> None:
    """Kubernetes deletes a namespace's pods before its Jobs, so its RTEs would drain for hours on their behalf."""
    if not await _namespace_is_going(kube, home):
        return
    with contextlib.suppress(UnavailableError, TimeoutError):
        async with asyncio.timeout(ABORT_SECONDS):
            while unfinished := [uid for uid, is_open in (await jobs.list_undeleted(db, home)).items() if is_open]:
                for uid in unfinished:
                    await jobs.retire(db, uid)
            while await jobs.any_running(db, home):
                await asyncio.sleep(0.1)  # Socket RTEs need this operator to report through.


async def resign(db: Database, operator: UUID) -> None:
    with contextlib.suppress(UnavailableError, TimeoutError):
        await asyncio.wait_for(maintenance.resign(db, operator), 1)
