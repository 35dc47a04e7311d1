"""Decides how much of a rollout is repeated by a rerun of the hosts that did not succeed."""

from troupe_core.api.job import Job
from troupe_core.api.resource import Body

CANARY_FIELDS = ("first", "pauseAfterFirst", "intervalSeconds")


def has_passed_canaries(job: Job) -> bool:
    """Whether all of the Job's canary waves have succeeded, and a person has continued it if it needed one."""
    slices, rollout = job.spec.slices, job.status.rollout
    if not (slices and slices.first and rollout) or (slices.pause_after_first and not rollout.continue_time):
        return False
    return all(wave.phase == "Succeeded" for wave in rollout.waves if wave.canary)


def slices_for_remaining_hosts(job: Job) -> Body:
    """Returns the fields to change in the spec of a rerun of the Job's unfinished hosts at the same commit.

    The failed hosts come first in such a rerun. As canaries they would stop it for as long as one of them is broken,
    so canary waves that have succeeded are not repeated. A percentage of fewer hosts would shrink the failure budget,
    so the rerun gets the Job's budget as a number.
    """
    if not job.status.rollout:
        return {}
    skipped = CANARY_FIELDS if has_passed_canaries(job) else ()
    slices = {name: value for name, value in job.body["spec"]["slices"].items() if name not in skipped}
    budget = {"maxFailedHosts": job.status.rollout.max_failed_hosts} if "maxFailedHosts" in slices else {}
    return {"slices": slices | budget}
