"""Fails each Job that has waited longer than RTE_QUEUE_MINUTES for a free slot on its runner.

Time that a Job spends waiting for anything else, such as a lock, does not count.
"""

from datetime import timedelta

from troupe_core.api.states import Reason
from troupe_core.database import jobs, runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool, SlotWaiter
from troupe_operator.jobs import status

# Jobs wait this much longer for a runner whose WebSocket is down, because its RTE may be about to reconnect.
SOCKET_GRACE = timedelta(minutes=1)


async def enforce(db: Database, minutes: float) -> None:
    limit = timedelta(minutes=minutes)
    for runner in await runners.list_with_overdue_jobs(db, limit):
        if pool := await runners.load_pool(db, runner):
            since = pool.now - limit - SOCKET_GRACE * _lacks_socket(pool)
            for job in await jobs.list_waiting_for_slot(db, pool.id, since):
                await jobs.refuse(db, job.uid, *_why_overdue(pool, job, minutes), from_queue=True)


def _lacks_socket(pool: Pool) -> bool:
    return pool.is_disconnected or (pool.mode != "Database" and not pool.members)


def _why_overdue(pool: Pool, job: SlotWaiter, minutes: float) -> tuple[Reason, str]:
    """Returns the reason and the message with which the Job fails."""
    period = f"{minutes:g} minutes (RTE_QUEUE_MINUTES)"
    if job.is_runner_outdated:
        return Reason.RUNNER_OUTDATED, status.explain_outdated_runner(pool.name)
    if pool.engine_error:
        return Reason.ENGINE_UNAVAILABLE, status.explain_engine_error(pool.name, pool.engine_error)
    if excess := status.explain_too_large(job, pool, pool.name):
        return Reason.TOO_LARGE, excess
    if _lacks_socket(pool):
        cause = f"no operator holds a socket to the RTE '{pool.name}'"
        message = f"{cause} and it took no Job for {period}: is it connected?"
        return Reason.RUNNER_UNAVAILABLE, message
    if pool.connection_error:
        return Reason.RUNNER_UNAVAILABLE, pool.connection_error
    return Reason.RUNNER_BUSY, f"the RTE '{pool.name}' stayed busy for {period}"
