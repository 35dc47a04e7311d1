"""Derives a Runner's status from its pool."""

from datetime import UTC, datetime

from troupe_core.api.runner import Runner, RunnerStatus
from troupe_core.api.states import Reason
from troupe_core.database.rows import Pool
from troupe_operator.control.conditions import conditions

MAX_MEMBERS_SHOWN = 200
Problem = tuple[Reason, str]
"""Why a Runner cannot be recorded as it is."""
State = tuple[dict[str, bool], Reason, str]


def of_problem(problem: Problem) -> State:
    waiting = problem[0] not in (Reason.DUPLICATE, Reason.INVALID_SPEC)
    return {"Ready": False, "Reconciling": waiting, "Stalled": not waiting}, *problem


def of_pool(pool: Pool) -> State:
    """kstatus takes `Ready: False` for unfinished, so a pool that is merely empty has no Ready condition."""
    settled = {"Reconciling": False}
    if not pool.approved:
        approve = f"troupe approve -n {pool.namespace} {pool.name}"
        return settled, Reason.NOT_APPROVED, f"if the RTE printed this fingerprint, run: {approve}"
    if pool.is_disconnected:
        return settled, Reason.DISCONNECTED, pool.connection_error or ""
    if not pool.ready_replicas:
        return settled, Reason.NO_REPLICAS, "no replica is taking runs"
    if pool.suspended:
        return settled | {"Ready": True}, Reason.SUSPENDED, "it takes no new runs"
    return settled | {"Ready": True}, Reason.READY, "replicas are taking runs"


def derive(runner: Runner, pool: Pool | None, state: State) -> RunnerStatus:
    status = RunnerStatus(
        observed_generation=runner.metadata.generation, conditions=conditions(runner.status, *state, datetime.now(UTC))
    )
    if pool:
        status.ready_replicas, status.slots = pool.ready_replicas, None if pool.unlimited else pool.slots
        status.running, status.queued = pool.running, pool.queued
        status.fingerprint, status.members = pool.fingerprint, pool.members[:MAX_MEMBERS_SHOWN]
        # Every stopped replica's lease runs out in the end, so only the first look can tell whether it was lost.
        known = {(one.id, one.heartbeat_time): one for one in runner.status.stopped or []}
        status.stopped = [known.get((one.id, one.heartbeat_time), one) for one in pool.stopped] or None
    return status
