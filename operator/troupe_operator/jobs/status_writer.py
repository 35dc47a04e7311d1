"""Copies a Job's state from the database into its status, posts its Events, and deletes it after its TTL."""

from dataclasses import dataclass

from troupe_core.api.job import Job, JobStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs, recovery
from troupe_core.database.rows import JobView
from troupe_operator.control.conditions import post_event
from troupe_operator.control.context import Component
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.jobs import expiry, progress, status
from troupe_operator.jobs.dependencies import Dependencies
from troupe_operator.jobs.resource_writes import annotate_with_uid, write_first_accepted_status

# Most Jobs are claimed within this time, so waiting saves the write of a `Queued` that nobody would see.
QUEUED_GRACE_SECONDS = 0.3
DETAIL_DELAY_SECONDS = 1
LOCK_REFRESH_SECONDS = 15
# The Events for all other reasons are warnings.
NORMAL_REASONS = (Reason.SUCCEEDED, Reason.SUSPENDED, Reason.WAITING_FOR_JOB, *status.HOLD_REASONS)
# A reconcile function returns this to be called again without delay.
AT_ONCE = 0


@dataclass
class JobStatusWriter(Component):
    """Keeps the status of each Job equal to what its row in the database says."""

    dependencies: Dependencies

    async def report(self, key: str) -> float | None:
        """Updates one Job's status. Returns the seconds after which to do that again, or None if there is no need."""
        if (job := await self.stores[Job].get(key)) is None:
            return None
        row = await jobs.load_view(self.db, job.uid)
        if recovery.is_behind_status(row, job):
            # After a restore (see `database/recovery.py`) this changes the row, whose NOTIFY queues the Job again.
            await recovery.reconcile_with_status(self.db, job)
            return None
        if job.is_final:
            return await self._reconcile_finished(job, row)
        return await self._write_status(job, row) if row and not row.awaits_admission else None

    async def acknowledge(self, row: JobView) -> None:
        """Records in the database that status shows this version of the row, and counts a finished Job in metrics."""
        if row.reported < row.version and await jobs.mark_reported(self.db, row):
            self.metrics.count_finished_job(row)

    async def _write_status(self, job: Job, row: JobView) -> float | None:
        age = (row.now - (row.queued_at or row.now)).total_seconds()
        if row.phase == Phase.QUEUED and (wait := QUEUED_GRACE_SECONDS - age) > 0:
            return wait
        if await annotate_with_uid(self.stores[Job], job):
            return AT_ONCE

        new = status.build_status(job, row, self.log_service.access(row.log_key))
        if found := await DefinitionReader(self.context).load_for(job):
            new.definitions = found.model_dump()
        if not job.has_status(new):
            if (wait := _seconds_to_delay(job.status, new, row)) > 0:
                return wait
            candidates, last_resort = status.shrinking_candidates(new), status.minimal_status(new)
            if not await write_first_accepted_status(self.stores[Job], job, candidates, last_resort):
                return AT_ONCE
            if new.reason != job.status.reason and (row.finished_at or row.phase == Phase.PENDING):
                is_normal = new.reason in NORMAL_REASONS
                await post_event(self.kube, job, new.reason or "", new.message or "", warning=not is_normal)
        await self.acknowledge(row)
        # When a lock changes hands, the database notifies only the first Job in its queue. The others poll.
        if row.blocker == Reason.WAITING_FOR_LOCK:
            return LOCK_REFRESH_SECONDS
        return progress.seconds_until_due(new.progress, row)

    async def _reconcile_finished(self, job: Job, row: JobView | None) -> float | None:
        if row:
            if row.hosts_lost:
                await recovery.recover_host_results(self.db, job)
            await self.acknowledge(row)
        return await expiry.reconcile_finished(self.kube, job, lambda: self.dependencies.is_awaited(job))


def _seconds_to_delay(old: JobStatus, new: JobStatus, row: JobView) -> float:
    """Returns how long to hold back a status that only adds details, such as the commit, to a run that just started.

    If the run is short, the details are then written together with its final phase, which saves a write.
    """
    # `runsStarted` is never held back: if the database is lost, it is the only evidence that a run started.
    if not row.runs or (old.phase, old.reason, old.runs_started) != (new.phase, new.reason, new.runs_started):
        return 0
    return DETAIL_DELAY_SECONDS - (row.now - row.runs[0].started_at).total_seconds()
