"""Writes to Jobs: their status and Events, and their deletion when the TTL has passed."""

from dataclasses import dataclass
from typing import NamedTuple

from troupe_core.api.job import Job, JobStatus, LogAccess
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.database.rows import JobView
from troupe_core.kube.client import Kube
from troupe_operator.control.conditions import post_event
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Store
from troupe_operator.jobs import expiry, progress, status
from troupe_operator.jobs.dependencies import Dependencies
from troupe_operator.jobs.recovery import reconcile_with_status, recover_results
from troupe_operator.jobs.resource_writes import annotate_with_uid, write_first_accepted_status

# Most Jobs are claimed within this time, and `Queued` would be a write that nobody sees.
QUEUED_GRACE_SECONDS = 0.3
GATHER_SECONDS = 1
LOCK_REFRESH_SECONDS = 15
AT_ONCE = 0


class LogService(NamedTuple):
    name: str
    namespace: str

    def access(self, key: str) -> LogAccess:
        return LogAccess(service=self.name, namespace=self.namespace, key=key)


@dataclass(frozen=True)
class JobStatusWriter:
    db: Database
    kube: Kube
    store: Store[Job]
    dependencies: Dependencies
    metrics: Metrics
    log_service: LogService

    async def report(self, key: str) -> float | None:
        if (job := await self.store.get(key)) is None:
            return None
        row = await jobs.view(self.db, job.uid)
        if _is_behind(row, job):
            await reconcile_with_status(self.db, job)  # That changes the row, which brings the key back.
            return None
        if job.is_final:
            return await self._tend_finished(job, row)
        return await self._report_progress(job, row) if row and not row.awaits_admission else None

    async def acknowledge(self, row: JobView) -> None:
        if row.reported < row.version and await jobs.reported(self.db, row):
            self.metrics.count_ending(row)

    async def _report_progress(self, job: Job, row: JobView) -> float | None:
        age = (row.now - (row.queued_at or row.now)).total_seconds()
        if row.phase == Phase.QUEUED and (wait := QUEUED_GRACE_SECONDS - age) > 0:
            return wait
        if await annotate_with_uid(self.store, job):
            return AT_ONCE

        if not job.shows(new := status.derive(job, row, self.log_service.access(row.log_key))):
            if (wait := _seconds_to_gather(job.status, new, row)) > 0:
                return wait
            if not await write_first_accepted_status(self.store, job, status.ever_smaller(new), status.least(new)):
                return AT_ONCE
            if new.reason != job.status.reason and (row.finished_at or row.phase == Phase.PENDING):
                is_normal = new.reason in (Reason.SUCCEEDED, Reason.SUSPENDED, Reason.WAITING_FOR_JOB)
                await post_event(self.kube, job, new.reason or "", new.message or "", warning=not is_normal)
        await self.acknowledge(row)
        # The ledger tells only the front of a lock's queue who holds it now.
        return (
            LOCK_REFRESH_SECONDS
            if row.blocker == Reason.WAITING_FOR_LOCK
            else progress.seconds_until_due(new.progress, row)
        )

    async def _tend_finished(self, job: Job, row: JobView | None) -> float | None:
        if row:
            if row.hosts_lost:
                await recover_results(self.db, job)
            await self.acknowledge(row)
        return await expiry.tend(self.kube, job, lambda: self.dependencies.is_awaited(job))


def _is_behind(row: JobView | None, job: Job) -> bool:
    """Whether status knows more than the ledger, as after a restore."""
    if not job.is_final:
        return (row.runs_started if row else 0) < (job.status.runs_started or 0)
    return row is not None and (row.finished_at is None or row.reason == Reason.LEDGER_LOST != job.status.reason)


def _seconds_to_gather(old: JobStatus, new: JobStatus, row: JobView) -> float:
    """Details such as the commit wait while the latest run is young, so that a short one's go with its ending."""
    # `runsStarted` never waits: it is what tells of a start if the database is lost.
    if not row.runs or (old.phase, old.reason, old.runs_started) != (new.phase, new.reason, new.runs_started):
        return 0
    return GATHER_SECONDS - (row.now - row.runs[0].started_at).total_seconds()
