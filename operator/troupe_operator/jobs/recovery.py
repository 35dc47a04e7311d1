"""Status knows what a restored ledger has lost. These bring the ledger up to it, so that nothing runs twice."""

from troupe_core.api.job import Job
from troupe_core.api.states import Phase, Reason, Result
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.database.rows import JobRecord

LEDGER_LOST = "the database has lost its record of this Job, which had started; check the hosts before running it again"


async def reconcile_with_status(db: Database, job: Job) -> JobRecord | None:
    """The Job's row; or None, having ended it, if status shows that the ledger has lost what happened.

    The resource was read before the row, so in an intact ledger the row is never behind it.
    """
    row, status = await jobs.record(db, job), job.status
    started = status.runs_started or 0
    if status.phase and job.is_final:
        ending = status.phase, status.reason or "", status.message or ""
    elif started > row.runs_started:
        ending = Phase.ABANDONED, Reason.LEDGER_LOST, LEDGER_LOST
    else:
        return row
    await jobs.force_ending(
        db, job.uid, *ending, runs_started=started, started_at=status.start_time, ended_at=status.completion_time
    )
    await recover_results(db, job)
    return None


async def recover_results(db: Database, job: Job) -> None:
    """A final status tells each host's result if it names all that are not `ok`, and they are of one kind."""
    hosts, failed = job.status.hosts, job.status.failed_hosts or []
    if job.is_final and hosts and hosts.total == hosts.ok + len(failed) and not (hosts.failed and hosts.unreachable):
        await jobs.recover_results(db, job.uid, failed, Result.UNREACHABLE if hosts.unreachable else Result.FAILED)
