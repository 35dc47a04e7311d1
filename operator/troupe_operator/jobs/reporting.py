"""Writes to Jobs: their status and Events, and their deletion when the TTL has passed."""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from troupe_core import UID_ANNOTATION
from troupe_core.kube.client import ApiError, Body, is_final
from troupe_core.ledger import jobs
from troupe_core.ledger.database import Record
from troupe_core.runtime.tasks import log
from troupe_operator.context import Operator
from troupe_operator.control.conditions import post_event
from troupe_operator.control.store import key_of
from troupe_operator.jobs import dependencies, status
from troupe_operator.jobs.admission import recover_results, witness

# Most Jobs are claimed within this time, and `Queued` would be a write that nobody sees.
QUEUED_GRACE_SECONDS = 0.3
GATHER_SECONDS = 1
LOCK_REFRESH_SECONDS = 15
GITOPS_MARKS = (
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
)


async def report(op: Operator, key: str) -> None:
    if (job := await op.jobs.get(key)) is None:
        return
    row = await jobs.view(op.db, job["metadata"]["uid"])
    if is_final(job):
        await _tend_finished(op, job, row)
    elif row is None or row.runs_started < job["status"].get("runsStarted", 0):
        op.to_admit.add(key)
    else:
        await _report_progress(op, job, row)


async def _report_progress(op: Operator, job: Body, row: Record) -> None:
    key = key_of(job)
    if row.phase == "Pending" and row.queued_at is None and row.reason is None:
        op.to_admit.add(key)  # It is new, or its runner has gone.
        return
    if row.phase == "Queued" and (wait := QUEUED_GRACE_SECONDS - (row.now - row.queued_at).total_seconds()) > 0:
        op.to_report.add_after(key, wait)
        return
    if row.blocker == "WaitingForLock":
        op.to_report.add_after(key, LOCK_REFRESH_SECONDS)

    # Before the status: a Job in a backup may have run since, even one that waited, so it must show whose it is.
    if UID_ANNOTATION not in job["metadata"].get("annotations", {}):
        mark = {"metadata": {"annotations": {UID_ANNOTATION: job["metadata"]["uid"]}}}
        with _unless_refused():
            await op.jobs.written(job, await op.kube.patch(job, mark))
            op.to_report.add(key)
            return

    old, new = job["status"], status.derive(job, row, {"service": op.settings.log_service, "namespace": op.home})
    if new != old:
        if (wait := _seconds_to_gather(old, new, row)) > 0:
            op.to_report.add_after(key, wait)
            return
        if not await op.jobs.written(job, await _write_status(op, job, new)):
            op.to_report.add(key)
            return
        if new["reason"] != old.get("reason") and (row.finished_at or row.phase == "Pending"):
            is_normal = new["reason"] in ("Succeeded", "Suspended", "WaitingForJob")
            await post_event(op.kube, job, new["reason"], new["message"], warning=not is_normal)
    await acknowledge(op, row)


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if not error.is_lasting:
            raise
        log.warning("the API server refuses a write, so a smaller one is tried: %s", error)


async def _write_status(op: Operator, job: Body, whole: Body) -> Body | None:
    *fuller, least = status.ever_smaller(whole)
    for candidate in fuller:
        with _unless_refused():
            return job if candidate == job["status"] else await op.kube.set_status(job, candidate)
    return await op.kube.set_status(job, least)


def _seconds_to_gather(old: Body, new: Body, row: Record) -> float:
    """Details such as the commit wait while the latest run is young, so that a short one's go with its ending."""
    # `runsStarted` never waits: it is the witness if the database is lost.
    if not row.runs or any(old.get(field) != new.get(field) for field in ("phase", "reason", "runsStarted")):
        return 0
    age: timedelta = row.now - datetime.fromisoformat(row.runs[0]["started_at"])
    return GATHER_SECONDS - age.total_seconds()


async def acknowledge(op: Operator, row: Record) -> None:
    if row.reported < row.version and await jobs.reported(op.db, row):
        op.metrics.count_ending(row)


async def _tend_finished(op: Operator, job: Body, row: Record | None) -> None:
    key, metadata = key_of(job), job["metadata"]
    if row and (row.finished_at is None or row.reason == "LedgerLost" != job["status"]["reason"]):
        await witness(op.db, job)
    elif row:
        if row.hosts_lost:
            await recover_results(op.db, job, row.id)
        await acknowledge(op, row)
    if job["status"]["observedGeneration"] < metadata["generation"]:
        await op.kube.set_status(job, job["status"] | {"observedGeneration": metadata["generation"]})
        op.to_report.add(key)
    elif (ttl := job["spec"].get("ttlSecondsAfterFinished")) is None:
        return
    elif is_tracked(job):
        message = "Argo CD or Flux tracks this Job and would create it again, so its TTL is ignored"
        await post_event(op.kube, job, "TTLIgnored", message, warning=True, name="ttl")
    elif (wait := seconds_until_expiry(job, ttl)) > 0 or dependencies.is_awaited(op, job):
        op.to_report.add_after(key, wait if wait > 0 else 5)
    else:
        await op.kube.delete(job)


def is_tracked(job: Body) -> bool:
    return any(mark in job["metadata"].get(kind, {}) for kind in ("labels", "annotations") for mark in GITOPS_MARKS)


def seconds_until_expiry(job: Body, ttl: int) -> float:
    # completionTime is rounded down, hence the extra second.
    return datetime.fromisoformat(job["status"]["completionTime"]).timestamp() + ttl + 1 - time.time()
