"""Recovery after the database has been restored from a backup, or has failed over to a standby that was behind.

Such a database has forgotten everything since the backup. A Job that has run since then looks queued again, or has no
row at all, and would run a second time. Two sources still know better: the status of each Job and Launch in Kubernetes,
and the memory of each RTE replica (a process that runs Ansible). Troupe prefers to end a Job as `Abandoned`, with the
reason `LedgerLost`, over running it twice. It follows four rules, which this module and `sql/recovery.sql` implement.

1. Nothing starts until the rows are verified. Nobody tells Troupe of a restore, so it watches the database's *epoch*, a
   value that changes whenever the server restarts or the `job` table is recreated. While the epoch differs from the
   one that was last verified, no run is claimed, no lease expires, no Launch advances and no notification is sent.
   The operator's sweep then migrates the schema, applies rule 2 to every Job, and calls `finish_verification`.

2. Status wins over a row that is behind it. Status is only ever copied from the row, so in an intact database the row
   is never behind, provided that the resource is read first. A final status becomes the row's result. A status that
   shows more started runs than the row makes the Job `Abandoned`. A Launch keeps whichever state of each step is
   further on. The operator checks this whenever it reconciles a resource, not only in the sweep.

3. A replica wins over a row that is behind it. Status lags, so it may not show a run that has just started. Each
   heartbeat therefore lists the runs that the replica holds or has recently started, and a Job is abandoned if the
   database does not know of such a run. Output or a result for an unclaimed run has the same effect. An abandoned Job
   keeps its named locks for one more lease, by which time its processes are dead.

4. What is lost is marked and never guessed. A line in the output marks missing events. Hosts whose results are missing
   are marked `lost`, until a final status or the run's own result accounts for every host.

A restore can also fall between two statements of the operator. Serial ids and row versions are then handed out again,
so jobs are addressed by uid, and a version counts only within the epoch in which it was read. `check_same_epoch` raises
`DatabaseRestoredError` to make the caller start over.

One case cannot be detected: a run that started after the backup, if its replica died before status showed the start.
"""

import asyncio
from datetime import datetime

from troupe_core.api.job import Job
from troupe_core.api.launch import LaunchStatus, StepStatus
from troupe_core.api.states import FINAL_PHASES, Phase, Reason, Result
from troupe_core.database import jobs
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.rows import JobRecord, JobView

LEDGER_LOST = "the database has lost its record of this Job, which had started; check the hosts before running it again"
UNREADABLE = "the database has changed, and the operator may not read this Job to learn whether it has run"


async def finish_verification(db: Database, epoch: str) -> None:
    """Wait for the replicas' heartbeats (rule 3), and then let runs start, unless the epoch has changed again."""
    asked_at = await db.value("SELECT now()")
    while await db.call("ask_silent_replicas", since=asked_at):
        await asyncio.sleep(0.2)
    await mark_verified(db, epoch)


async def mark_verified(db: Database, epoch: str) -> None:
    query = "UPDATE ledger SET verified_epoch = :epoch, verified_at = now() WHERE troupe_epoch() = :epoch"
    await db.rows(query, epoch=epoch)


async def check_same_epoch(db: Database, epoch: str) -> None:
    """Raise if the database may have been restored since the caller read something in `epoch`."""
    if await db.value("SELECT troupe_epoch()") != epoch:
        raise DatabaseRestoredError


def needs_row(job: Job) -> bool:
    """Whether verification must give this Job a row if the database has lost it.

    An unfinished Job needs one so that a heartbeat can abandon it. A step's Job needs one even if it has finished,
    because the row is how its Launch learns that the step has run.
    """
    return not job.is_final or job.launch is not None


def is_behind_status(row: JobView | None, job: Job) -> bool:
    """Whether the Job's status knows more than its row. The Job must have been read before the row."""
    if not job.is_final:
        return (row.runs_started if row else 0) < (job.status.runs_started or 0)
    return row is not None and (row.finished_at is None or row.reason == Reason.LEDGER_LOST != job.status.reason)


async def reconcile_with_status(db: Database, job: Job) -> JobRecord | None:
    """Make sure that the Job has a row, and return it. If status knows more, end the row and return None (rule 2)."""
    row, status = await jobs.ensure_row(db, job), job.status
    started = status.runs_started or 0
    if status.phase and job.is_final:
        result = status.phase, status.reason or "", status.message or ""
    elif started > row.runs_started:
        result = Phase.ABANDONED, Reason.LEDGER_LOST, LEDGER_LOST
    else:
        return row
    await force_final_phase(db, job.uid, *result, started, status.start_time, status.completion_time)
    await recover_host_results(db, job)
    return None


async def force_final_phase(
    db: Database,
    uid: str,
    phase: Phase,
    reason: str,
    message: str,
    runs_started: int,
    started_at: datetime | None,
    ended_at: datetime | None = None,
) -> None:
    """End a job that has got further than its row shows. Its runs are stopped, and its missing results are marked."""
    result = {"ending": phase, "reason": reason, "message": message, "runs_started": runs_started}
    await jobs.call_by_uid(db, "force_final_phase", uid, **result, started_at=started_at, ended_at=ended_at)


async def abandon_namespace(db: Database, namespace: str) -> None:
    """Abandon the unfinished jobs of a namespace in which the operator cannot read status, since any may have run."""
    for uid in await db.column("SELECT uid FROM job WHERE namespace = :it AND finished_at IS NULL", it=namespace):
        await force_final_phase(db, uid, Phase.ABANDONED, Reason.LEDGER_LOST, UNREADABLE, 0, None)


async def recover_host_results(db: Database, job: Job) -> None:
    """Replace lost host results with those of a final status, if that accounts for every host (rule 4).

    It does so if it names all hosts that are not `ok`, and these are either all failed or all unreachable.
    """
    hosts, failed = job.status.hosts, job.status.failed_hosts or []
    if job.is_final and hosts and hosts.total == hosts.ok + len(failed) and not (hosts.failed and hosts.unreachable):
        result = Result.UNREACHABLE if hosts.unreachable else Result.FAILED
        await jobs.call_by_uid(db, "recover_results", job.uid, failed=failed, result=result)


def merge_launch_progress(stored: LaunchStatus | None, status: LaunchStatus) -> LaunchStatus:
    """Return a copy of a Launch's stored progress in which no step is behind the Launch's status (rule 2).

    Otherwise a finished step would run again. The Launch must have been read before its row.
    """
    if stored is None or status.phase in FINAL_PHASES or (status.steps and not stored.steps):
        return status.model_copy(update={"conditions": None}, deep=True)
    in_status = {step.name: step for step in status.steps or []}
    steps = [max(step, in_status.get(step.name, step), key=_step_order).model_copy() for step in stored.steps or []]
    for step in steps:
        step.approval = step.approval and step.approval.model_copy()
    turn = status.turn if status.turn and status.turn.grant_time else stored.turn
    return stored.model_copy(update={"steps": steps or None, "turn": turn})


def _step_order(step: StepStatus) -> tuple[bool, ...]:
    """Return a sort key that only grows during a step's life. It lists the step's stages, the latest first."""
    stages = step.start_time, step.uid, step.approval, step.preview, step.preview and step.preview.uid
    recording = step.inputs, step.inputs and not step.is_recording, step.inputs and step.inputs.uid
    return (True,) if step.has_ended else (False, *map(bool, (*stages, *recording, step.turn and step.turn.grant_time)))
