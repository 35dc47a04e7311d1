"""What an operator does when it is told to stop."""

import asyncio
import contextlib

from troupe_core.kube.client import ApiError, path
from troupe_core.ledger import jobs, upkeep
from troupe_core.runtime.errors import UnavailableError
from troupe_operator.context import Operator

# The chart's PostgreSQL stays up a little longer than this after its own SIGTERM.
ABORT_SECONDS = 8


async def _namespace_is_going(op: Operator) -> bool:
    """A namespace that is being deleted refuses new objects, and asking so takes no right to read namespaces."""
    probe = {"metadata": {"name": "probe"}, "involvedObject": {"namespace": op.home}}
    try:
        await op.kube.call("POST", path("events", op.home), probe, query={"dryRun": "All"}, timeout=2)
    except ApiError as error:
        return error.status == 403 and "being terminated" in str(error)
    return False


async def abort_jobs_if_namespace_is_going(op: Operator) -> None:
    """Kubernetes deletes a namespace's pods before its Jobs, so its RTEs would drain for hours on their behalf."""
    if not await _namespace_is_going(op):
        return
    with contextlib.suppress(UnavailableError, TimeoutError):
        async with asyncio.timeout(ABORT_SECONDS):
            while unfinished := [uid for uid, is_open in (await jobs.undeleted(op.db, op.home)).items() if is_open]:
                for uid in unfinished:
                    await jobs.retire(op.db, uid)
            while await jobs.any_running(op.db, op.home):
                await asyncio.sleep(0.1)  # Socket RTEs need this operator to report through.


async def resign(op: Operator) -> None:
    with contextlib.suppress(UnavailableError, TimeoutError):
        await asyncio.wait_for(upkeep.resign(op.db, op.id), 1)
