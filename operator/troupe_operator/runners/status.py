"""Works out a Runner's status from its pool, which is the database's view of the Runner's replicas and queue."""

from datetime import UTC, datetime
from typing import NamedTuple

from troupe_core.api.runner import Runner, RunnerStatus
from troupe_core.api.states import Reason
from troupe_core.database.rows import Pool
from troupe_operator.control.conditions import conditions
from troupe_operator.runners import engine_errors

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


def state_for_pool(runner: Runner, pool: Pool) -> RunnerState:
    """Describes a valid Runner.

    A pool without replicas gets no Ready condition at all. GitOps tools read `Ready: False` as a rollout in progress,
    and would wait for ever on a pool that is scaled to zero.
    """
    settled = {"Reconciling": False}
    if not pool.approved:
        approve = f"troupe approve -n {pool.namespace} {pool.name}"
        return RunnerState(settled, Reason.NOT_APPROVED, f"if the RTE printed this fingerprint, run: {approve}")
    if error := engine_errors.current_error(pool):
        return state_for_problem(Reason.ENGINE_UNAVAILABLE, f"it cannot run Ansible: {error}")
    # An inbound pool that has scaled to zero cannot be dialled, which is no fault.
    if pool.is_disconnected and (pool.members or pool.is_down(runner)):
        return RunnerState(settled, Reason.DISCONNECTED, pool.connection_error or "")
    if not pool.ready_replicas:
        cause = f"; the last one could not run Ansible: {pool.engine_error}" if pool.engine_error else ""
        return RunnerState(settled, Reason.NO_REPLICAS, f"no replica is taking runs{cause}")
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
        status.engine_error = None if pool.ready_replicas else engine_errors.current_error(pool) or pool.engine_error
        status.fingerprint, status.members = pool.fingerprint, pool.members[:MAX_MEMBERS_SHOWN]
        # The database calls a stopped replica lost once its lease has expired, which in the end happens even after a
        # clean shutdown. So an entry that status already shows is kept as it is.
        shown = {(one.id, one.heartbeat_time): one for one in runner.status.stopped or []}
        status.stopped = [shown.get((one.id, one.heartbeat_time), one) for one in pool.stopped] or None
    return status
