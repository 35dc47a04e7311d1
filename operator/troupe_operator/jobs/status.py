"""Builds a Job's status, with its reason and message, from the Job's row in the database. It does no I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime

from troupe_core import LEDGER_FULL, NO_DATABASE
from troupe_core.api.common import Status
from troupe_core.api.job import HostCounts, InventoryRevision, Job, JobStatus, LogAccess, RunSummary, SliceCounts
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.database.connection import UnwritableError
from troupe_core.database.rows import JobView, Pool, RunRow, SlotWaiter
from troupe_core.values.phrases import left_out_clause, success_message
from troupe_core.values.sizes import format_quantity
from troupe_operator.control.conditions import conditions, conditions_for_phase
from troupe_operator.jobs import outputs, previews, progress, rollouts

SUSPENDED = "suspended; set spec.suspend to false to go on"
HOLD_REASONS = (Reason.OUTSIDE_WINDOW, Reason.WAITING_FOR_START_TIME)
REFUSED = "the API server refused the whole status"


def build_status(job: Job, row: JobView, log: LogAccess) -> JobStatus:
    """Returns the Job's whole status."""
    status = build_status_from_row(row, log)
    if job.spec.list_hosts and row.phase == Phase.SUCCEEDED:
        status.message = f"it listed its {'playbooks' if job.spec.list_playbooks else 'hosts'}, and ran nothing"
    status.observed_generation = job.metadata.generation
    status.progress = progress.next_progress(job.status.progress, row)
    status.conditions = conditions(
        job.status, conditions_for_phase(row.phase), status.reason or "", status.message or "", row.now
    )
    return status


def build_status_from_row(row: JobView, log: LogAccess) -> JobStatus:
    """Returns the part of the status that needs only the row, so it also works for a Job that has been deleted."""
    row = previews.without_host_data(row)
    reason, message = _explain(row)
    merged = outputs.merge_for_display(row.outputs)
    # Host counts are shown only once a run has ended. During a run they change too often to write each time.
    has_results = row.hosts_seen > 0 and (row.runs_started > row.running or row.finished_at is not None)
    cut = {
        "runs": row.runs_started > len(row.runs),
        "failedHosts": has_results and row.hosts_failed + row.hosts_unreachable > len(row.failed_hosts),
        "leftOutHosts": row.hosts_left_out > len(row.left_out),
        "outputs": merged is None,
    }
    revisions = sorted(row.inventory_revisions.items())
    slices = SliceCounts(total=row.slices_total or 0, running=row.running, succeeded=row.slices_succeeded)
    return JobStatus(
        phase=row.phase,
        reason=reason,
        message=message,
        hold=row.hold if reason in HOLD_REASONS else None,
        runner=row.runner,
        replica=row.runs[0].replica if row.runs else None,
        ansible=row.runs[0].ansible if row.runs else None,
        attempts=row.attempts,
        runs_started=row.runs_started or None,
        runs=[_summarize_run(run, sliced=row.slice_size is not None) for run in reversed(row.runs)] or None,
        slices=slices if slices.total else None,
        rollout=rollouts.build_rollout(row),
        arrival=row.id if row.phase == Phase.QUEUED else None,
        queue_time=row.queued_at,
        start_time=row.started_at,
        completion_time=row.finished_at,
        revision=row.revision,
        inventories=[InventoryRevision(name=name, revision=commit) for name, commit in revisions] or None,
        hosts=_count_hosts(row) if has_results else None,
        failed_hosts=row.failed_hosts if has_results and row.failed_hosts else None,
        left_out_hosts=row.left_out or None,
        outputs=outputs.for_status(merged) or None,
        truncated=[name for name in cut if cut[name]] or None,
        log=log,
    )


def status_without_database(
    waiting: Job | Launch, error: Exception, status_class: type[JobStatus | LaunchStatus]
) -> Status:
    """Returns the `Pending` status of a new Job or Launch that the operator cannot store in the database."""
    message = str(error) if isinstance(error, UnwritableError) else NO_DATABASE
    reason = Reason.LEDGER_FULL if message == LEDGER_FULL else Reason.LEDGER_UNAVAILABLE
    return status_class(
        observed_generation=waiting.metadata.generation,
        conditions=conditions(waiting.status, conditions_for_phase(Phase.PENDING), reason, message, datetime.now(UTC)),
        phase=Phase.PENDING,
        reason=reason,
        message=message,
    )


def shrinking_candidates(whole: JobStatus) -> Iterator[JobStatus]:
    """Yields the status, and then versions that leave more out, to try in turn if the API server refuses one."""
    yield whole
    fields = whole.wire()

    def without(*names: str) -> JobStatus:
        cut = sorted({*(whole.truncated or []), *(name for name in names if name in fields)})
        return JobStatus.model_validate(fields | dict.fromkeys(names) | {"truncated": cut or None})

    yield without("failedHosts", "leftOutHosts", "runs", "progress")
    yield without("outputs")
    shortest = without("outputs", "failedHosts", "leftOutHosts", "runs", "progress", "message", "definitions")
    shortest.message = REFUSED
    for condition in shortest.conditions or []:
        condition.message = REFUSED
    yield shortest


def minimal_status(whole: JobStatus) -> JobStatus:
    """Returns the smallest useful status, for when the API server has refused every other."""
    essentials = whole.model_dump(include={"observed_generation", "phase", "reason", "runs_started", "completion_time"})
    return JobStatus(**essentials, message="", truncated=["outputs"])


def _count_hosts(row: JobView) -> HostCounts:
    return HostCounts(
        total=row.hosts_seen,
        ok=row.hosts_ok,
        changed=row.hosts_changed,
        failed=row.hosts_failed,
        unreachable=row.hosts_unreachable,
        interrupted=row.hosts_interrupted or None,
        incomplete=row.hosts_incomplete or None,
        untouched=row.hosts_untouched or None,
    )


def _summarize_run(run: RunRow, *, sliced: bool) -> RunSummary:
    return RunSummary(
        slice=run.slice if sliced else None,
        attempt=run.attempt,
        phase=Phase(run.state.capitalize()),
        reason=run.reason,
        replica=run.replica,
        start_time=run.started_at,
        completion_time=run.finished_at,
    )


def explain_too_large(job: JobView | SlotWaiter, pool: JobView | Pool, runner: str | None) -> str | None:
    """Returns a message if no replica of the pool could ever meet the Job's `memory` or `disk`."""
    if pool.largest_replica and job.memory > pool.largest_replica:
        needed, offered = format_quantity(job.memory), format_quantity(pool.largest_replica)
        return f"needs {needed} of memory, and the largest replica of the RTE '{runner}' has {offered}"
    if pool.most_disk is not None and job.disk > pool.most_disk:
        needed, offered = format_quantity(job.disk), format_quantity(pool.most_disk)
        return f"needs {needed} of disk, and no replica of the RTE '{runner}' has more than {offered} free"
    return None


def explain_outdated_runner(runner: str | None) -> str:
    return f"every replica of the RTE '{runner}' is from an earlier release and takes no new Jobs; upgrade them"


def explain_engine_error(runner: str | None, error: str) -> str:
    return f"the Runner '{runner}' cannot run Ansible: {error}"


def _explain(row: JobView) -> tuple[str, str]:
    """Returns the Job's reason and message. Where several apply, the first test that holds decides."""
    stored = row.reason or "", row.message or ""
    if row.phase == Phase.SUCCEEDED:
        message = success_message(row.hosts_ok, row.hosts_changed, is_check=row.mode in ("check", "preview"))
        return Reason.SUCCEEDED, message + left_out_clause(row.left_out, row.hosts_left_out)
    if row.finished_at:
        return stored
    if row.is_full:
        return Reason.LEDGER_FULL, LEDGER_FULL
    if row.abort_message:
        return Reason.ABORTING, "waiting for its processes to end"
    if row.ending:
        return Reason.STOPPING, f"waiting for the other slices, after {row.message}"
    if row.reason and not row.running:  # An input is missing, which is needed to queue the Job or to encrypt it again.
        return stored
    if row.hold and row.blocker in HOLD_REASONS:
        return row.blocker, row.hold.describe()
    if row.blocker in rollouts.BLOCKERS:
        return row.blocker, rollouts.explain_wait(row)
    if row.blocker:
        return row.blocker, _explain_blocker(row, row.blocker)
    if row.lacks_key and not row.running:
        return Reason.KEY_MISMATCH, f"no replica of the RTE '{row.runner}' has the operator's ENCRYPTION_SECRET"
    if row.is_runner_outdated and not row.running:
        return Reason.RUNNER_OUTDATED, explain_outdated_runner(row.runner)
    if row.engine_error and not row.running:
        return Reason.ENGINE_UNAVAILABLE, explain_engine_error(row.runner, row.engine_error)
    if row.started_at:
        done = f"; {row.slices_succeeded} of {row.slices_total} slices done" if row.slices_total else ""
        if not row.running:
            return Reason.WAITING_FOR_SLOT, f"Waiting for a free slot on RTE {row.runner}{done}"
        if row.awaited_fetcher:
            return Reason.RUNNING, f"waiting for the Runner '{row.awaited_fetcher}' to fetch the source{done}"
        return Reason.RUNNING, f"running on {row.runs[0].replica if row.running == 1 else row.runner}{done}"
    if excess := explain_too_large(row, row, row.runner):
        return Reason.TOO_LARGE, excess
    if row.connection_error:
        return Reason.RUNNER_UNAVAILABLE, f"waiting, since {row.connection_error}"
    return Reason.WAITING_FOR_SLOT, f"Waiting for a free slot on RTE {row.runner}"


def _explain_blocker(row: JobView, blocker: str) -> str:
    if lock := row.obstacle:
        return f"waiting for the lock '{lock.lock}', {'held by' if lock.held else 'behind'} the Job '{lock.job}'"
    runner = f"waiting for the Runner '{row.runner}'"
    return {
        Reason.SUSPENDED: SUSPENDED,
        Reason.RUNNER_MISSING: f"{runner}, which was deleted",
        Reason.RUNNER_SUSPENDED: f"{runner}, which is suspended",
        Reason.RUNNER_NOT_APPROVED: f"{runner} to be approved: troupe approve {row.runner}",
        Reason.WAITING_FOR_LOCK: "waiting for a lock",
        Reason.RETRY_BACKOFF: f"waiting to retry, after attempt {row.attempts} of {row.max_retries + 1}",
    }[Reason(blocker)]
