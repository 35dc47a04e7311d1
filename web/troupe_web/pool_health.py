"""Summarizes, for the Runners screen, whether a Runner has all its replicas.

A Runner describes a pool of replicas of the RTE, the program that runs Ansible.
"""

from troupe_core.api.resource import Body
from troupe_core.api.runner import Runner
from troupe_core.api.states import Reason
from troupe_core.values.phrases import counted


def summarize_health(runner: Runner) -> Body:
    """Returns the JSON for the screen: a state, a message, and the numbers of working and expected replicas.

    The Runner's own conditions are not enough for this. They count a silent replica until its lease expires, and do not
    treat an empty pool as an error.
    """
    status, scaling, (reason, message) = runner.status, runner.spec.autoscaling, runner.state
    working = len(status.working)
    failing = [member for member in status.members or [] if member.engine_error and member.is_responding]
    expected = max(working + len(failing) + status.missing_replicas, scaling.min_replicas if scaling else 0)
    state = "Not approved" if reason == Reason.NOT_APPROVED else reason
    if not runner.is_seen:
        state = "Pending"
    elif reason == Reason.ENGINE_UNAVAILABLE or (reason == Reason.NO_REPLICAS and status.engine_error):
        state = "Error"
    elif reason in (Reason.READY, Reason.SUSPENDED, Reason.NO_REPLICAS):
        is_idle = not (status.queued or status.running)
        if not working and scaling and not scaling.min_replicas and is_idle:
            state, message, expected = "Scaled to zero", "a replica starts when a Job needs one", 0
        elif not working:
            state, message = "Error", "no replica is running, so its Jobs cannot start"
        elif failing:
            state, message = "Degraded", f"the replica {failing[0].id} cannot run Ansible: {failing[0].engine_error}"
        elif working < expected:
            state, message = "Degraded", f"{counted(expected - working, 'replica')} missing; the rest still run Jobs"
    return {"state": state, "message": message, "working": working, "expected": expected}
