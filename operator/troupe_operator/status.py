"""Derives a Job's status from its row in the ledger."""

import json
from datetime import datetime
from typing import Any

from troupe_core.kube import Body
from troupe_core.ledger.database import Record
from troupe_core.link import MAX_OUTPUTS_BYTES, OUTPUTS_CUT
from troupe_core.plan import memory_text
from troupe_operator.admission import SUSPENDED
from troupe_operator.conditions import conditions, without_none
from troupe_operator.resources import timestamp


def derive(job: Body, row: Record, log_service: Body) -> Body:
    reason, message = _explain(row)
    if row.finished_at is None:
        holding = {"Reconciling": True}
    else:
        holding = {"Complete": True} if row.phase == "Succeeded" else {"Failed": True, "Stalled": True}
    runs = row.runs or []
    outputs = _outputs(row)
    cut = {
        "runs": row.runs_started > len(runs),
        "failedHosts": row.hosts_failed + row.hosts_unreachable > len(row.failed_hosts),
        "outputs": outputs is None,
    }
    slices = {"total": row.slices_total, "running": row.running, "succeeded": row.slices_succeeded}
    hosts = {name: getattr(row, f"hosts_{name}") for name in ("ok", "changed", "failed", "unreachable")}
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
            "hosts": hosts | {"total": total} if (total := row.hosts_total or row.hosts_seen) else None,
            "failedHosts": row.failed_hosts or None,
            "outputs": outputs or None,
            "truncated": [name for name in cut if cut[name]] or None,
            "log": log_service | {"key": row.log_key},
        }
    )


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


def _explain(row: Record) -> tuple[str, str]:
    if row.phase == "Succeeded":
        hosts = f"{row.hosts_ok} host{'' if row.hosts_ok == 1 else 's'}"
        return "Succeeded", f"the playbook succeeded on {hosts}, and changed {row.hosts_changed}"
    if row.finished_at:
        return row.reason, row.message
    if row.abort_message:
        return "Aborting", "waiting for its processes to end"
    if row.ending:
        return "Stopping", f"waiting for the other slices, after {row.message}"
    if row.queued_at is None:
        return row.reason or "Admitting", row.message or "waiting to be queued"
    if row.blocker:
        return row.blocker, _blocked(row)
    if row.lacks_key and not row.running:
        return "KeyMismatch", f"no replica of the RTE '{row.runner}' has the operator's ENCRYPTION_SECRET"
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


def _outputs(row: Record) -> dict[str, Any] | None:
    """None if they are too large."""
    merged: dict[str, Any] = {}
    if row.outputs is None:
        return None
    for outputs in map(json.loads, row.outputs):
        values = outputs["values"]
        merged = _merge(merged, values) | {name: values[name] for name in outputs["not_aggregated"]}
        if values == OUTPUTS_CUT or len(json.dumps(merged)) > MAX_OUTPUTS_BYTES:
            return None
    return merged


def _merge(earlier: Any, later: Any) -> Any:
    """Over runs, numbers add up and lists join, as set_stats does over hosts. Of other values the later wins."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merge(earlier.get(key), value) for key, value in later.items()}
    kinds = {type(earlier), type(later)}
    return earlier + later if kinds <= {int, float} or kinds == {list} else later
