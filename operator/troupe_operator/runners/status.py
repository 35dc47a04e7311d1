"""Works out a Runner's status from its pool, which is the database's view of the Runner's replicas and queue."""

from datetime import UTC, datetime
from typing import NamedTuple

from troupe_core.api.runner import Runner, RunnerStatus
from troupe_core.api.states import Reason
from troupe_core.database.rows import Pool
from troupe_operator.control.conditions import conditions

MAX_MEMBERS_SHOWN = 200


class RunnerState(NamedTuple):
    """What a Runner's conditions say."""

    conditions: dict[str, bool]
    """Maps each condition type to whether it is true."""
    reason: Reason
    message: str


def state_for_problem(reason: Reason, message: str) -> RunnerState:
    """Describes a Runner that cannot be used. It is Stalled if its spec must change, and otherwise just waits."""
    is_stalled = reason in (Reason.DUPLICATE, Reason.INVALID_SPEC)
    return RunnerState({"Ready": False, "Reconciling": not is_stalled, "Stalled": is_stalled}, reason, message)


def state_for_pool(pool: Pool) -> RunnerState:
    """Describes a valid Runner.

    A pool without replicas gets no Ready condition at all. GitOps tools read `Ready: False` as a rollout in progress,
    and would wait for ever on a pool that is scaled to zero.
    """
    settled = {"Reconciling": False}
    if not pool.approved:
        approve = f"troupe approve -n {pool.namespace} {pool.name}"
        return RunnerState(settled, Reason.NOT_APPROVED, f"if the RTE printed this fingerprint, run: {approve}")
    if pool.is_disconnected:
        return RunnerState(settled, Reason.DISCONNECTED, pool.connection_error or "")
    if not pool.ready_replicas:
        return RunnerState(settled, Reason.NO_REPLICAS, "no replica is taking runs")
    if pool.suspended:
        return RunnerState(settled | {"Ready": True}, Reason.SUSPENDED, "it takes no new runs")
    return RunnerState(settled | {"Ready": True}, Reason.READY, "replicas are taking runs")


def build_status(runner: Runner, pool: Pool | None, state: RunnerState) -> RunnerStatus:
    status = RunnerStatus(
        observed_generation=runner.metadata.generation, conditions=conditions(runner.status, *state, datetime.now(UTC))
    )
    if pool:
        status.ready_replicas, status.slots = pool.ready_replicas, None if pool.unlimited else pool.slots
        status.running, status.queued = pool.running, pool.queued
        status.fingerprint, status.members = pool.fingerprint, pool.members[:MAX_MEMBERS_SHOWN]
        # The database calls a stopped replica lost once its lease has expired, which in the end happens even after a
        # clean shutdown. So an entry that status already shows is kept as it is.
        shown = {(one.id, one.heartbeat_time): one for one in runner.status.stopped or []}
        status.stopped = [shown.get((one.id, one.heartbeat_time), one) for one in pool.stopped] or None
    return status
