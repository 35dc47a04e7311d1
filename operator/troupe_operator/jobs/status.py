"""Derives a Job's status from its row in the ledger."""

from datetime import UTC, datetime

from troupe_core import LEDGER_FULL, NO_DATABASE
from troupe_core.kube.client import Body
from troupe_core.ledger.database import Record, UnwritableError
from troupe_core.values.sizes import memory_text
from troupe_operator.control.conditions import conditions, without_none
from troupe_operator.control.store import timestamp
from troupe_operator.jobs import outputs

SUSPENDED = "suspended; set spec.suspend to false to go on"
ESSENTIALS = ("observedGeneration", "phase", "reason", "runsStarted", "completionTime")


def without_ledger(job: Body, error: Exception) -> Body:
    message = str(error) if isinstance(error, UnwritableError) else NO_DATABASE
    reason = "LedgerFull" if message == LEDGER_FULL else "LedgerUnavailable"
    holding = conditions(job, {"Reconciling": True}, reason, message, datetime.now(UTC))
    shown = {"phase": "Pending", "reason": reason, "message": message, "conditions": holding}
    return shown | {"observedGeneration": job["metadata"]["generation"]}


def ever_smaller(whole: Body) -> list[Body]:
    """What to write in turn, if the API server refuses a status for its content or the Job's size."""

    def without(*names: str, **more: str) -> Body:
        cut = sorted({*whole.get("truncated", []), *(name for name in (*names, *more) if name in whole)})
        return {name: value for name, value in whole.items() if name not in names} | more | {"truncated": cut}

    brief = {"message": "the API server refused the whole status"}
    short = without("outputs", "failedHosts", "runs", **brief)
    short["conditions"] = [condition | brief for condition in whole["conditions"]]
    least = {name: whole[name] for name in ESSENTIALS if name in whole} | {"message": "", "truncated": ["outputs"]}
    return [whole, without("failedHosts", "runs"), without("outputs"), short, least]


def derive(job: Body, row: Record, log_service: Body) -> Body:
    reason, message = _explain(row)
    if row.finished_at is None:
        holding = {"Reconciling": True}
    else:
        holding = {"Complete": True} if row.phase == "Succeeded" else {"Failed": True, "Stalled": True}
    runs = row.runs or []
    merged = outputs.merged(row)
    # Rows change all through a run, and status is not written for each change.
    has_results = row.hosts_seen > 0 and (row.runs_started > row.running or row.finished_at is not None)
    cut = {
        "runs": row.runs_started > len(runs),
        "failedHosts": has_results and row.hosts_failed + row.hosts_unreachable > len(row.failed_hosts),
        "outputs": merged is None,
    }
    slices = {"total": row.slices_total, "running": row.running, "succeeded": row.slices_succeeded}
    return without_none(
        {
            "observedGeneration": job["metadata"]["generation"],
            "conditions": conditions(job, holding, reason, message, row.now),
            "phase": row.phase,
            "reason": reason,
            "message": message,
            "runner": row.runner,
            "replica": runs[0]["replica"] if runs else None,
            "attempts": row.attempts,
            "runsStarted": row.runs_started or None,
            "runs": [_run(run, sliced=row.slice_size is not None) for run in reversed(runs)] or None,
            "slices": slices if row.slices_total else None,
            "queueTime": timestamp(row.queued_at),
            "startTime": timestamp(row.started_at),
            "completionTime": timestamp(row.finished_at),
            "revision": row.revision,
            "hosts": _hosts(row) if has_results else None,
            "failedHosts": row.failed_hosts if has_results and row.failed_hosts else None,
            "outputs": outputs.for_status(merged) or None,
            "truncated": [name for name in cut if cut[name]] or None,
            "log": log_service | {"key": row.log_key},
        }
    )


def _hosts(row: Record) -> Body:
    counts = {name: getattr(row, f"hosts_{name}") for name in ("ok", "changed", "failed", "unreachable")}
    rare = {name: getattr(row, f"hosts_{name}") or None for name in ("interrupted", "incomplete", "untouched")}
    return counts | without_none(rare) | {"total": row.hosts_seen}


def _run(run: Body, *, sliced: bool) -> Body:
    started, finished = (run[name] and datetime.fromisoformat(run[name]) for name in ("started_at", "finished_at"))
    return without_none(
        {
            "slice": run["slice"] if sliced else None,
            "attempt": run["attempt"],
            "phase": run["state"].capitalize(),
            "reason": run["reason"],
            "replica": run["replica"],
            "startTime": timestamp(started),
            "completionTime": timestamp(finished),
        }
    )


def too_large(memory: int, largest: int, runner: str) -> str:
    needed, offered = memory_text(memory), memory_text(largest)
    return f"needs {needed} of memory, and the largest replica of the RTE '{runner}' has {offered}"


def outdated(runner: str) -> str:
    return f"every replica of the RTE '{runner}' is from a release that cannot run this Job; upgrade them"


def _explain(row: Record) -> tuple[str, str]:
    if row.phase == "Succeeded":
        hosts = f"{row.hosts_ok} host{'' if row.hosts_ok == 1 else 's'}"
        return "Succeeded", f"the playbook succeeded on {hosts}, and changed {row.hosts_changed}"
    if row.finished_at:
        return row.reason, row.message
    if row.is_full:
        return "LedgerFull", LEDGER_FULL
    if row.abort_message:
        return "Aborting", "waiting for its processes to end"
    if row.ending:
        return "Stopping", f"waiting for the other slices, after {row.message}"
    if row.queued_at is None:
        return row.reason or "Admitting", row.message or "waiting to be queued"
    if row.reason and not row.running:  # It is to be sealed anew, and lacks something for that.
        return row.reason, row.message
    if row.blocker:
        return row.blocker, _blocked(row)
    if row.lacks_key and not row.running:
        return "KeyMismatch", f"no replica of the RTE '{row.runner}' has the operator's ENCRYPTION_SECRET"
    if row.lacks_protocol and not row.running:
        return "RunnerOutdated", outdated(row.runner)
    if row.started_at:
        progress = f"; {row.slices_succeeded} of {row.slices_total} slices done" if row.slices_total else ""
        if not row.running:
            return "WaitingForSlot", f"Waiting for a free slot on RTE {row.runner}{progress}"
        return "Running", f"running on {row.runs[0]['replica'] if row.running == 1 else row.runner}{progress}"
    if row.largest_replica and row.memory > row.largest_replica:
        return "TooLarge", too_large(row.memory, row.largest_replica, row.runner)
    if row.trouble:
        return "RunnerUnavailable", f"waiting, since {row.trouble}"
    return "WaitingForSlot", f"Waiting for a free slot on RTE {row.runner}"


def _blocked(row: Record) -> str:
    if lock := row.obstacle:
        return (
            f"waiting for the lock '{lock['lock']}', {'held by' if lock['held'] else 'behind'} the Job '{lock['job']}'"
        )
    return {
        "Suspended": SUSPENDED,
        "RunnerMissing": f"waiting for the Runner '{row.runner}', which was deleted",
        "RunnerSuspended": f"waiting for the Runner '{row.runner}', which is suspended",
        "RunnerNotApproved": f"waiting for the Runner '{row.runner}' to be approved: troupe approve {row.runner}",
        "WaitingForLock": "waiting for a lock",
        "RetryBackoff": f"waiting to retry, after attempt {row.attempts} of {row.max_retries + 1}",
    }[row.blocker]
