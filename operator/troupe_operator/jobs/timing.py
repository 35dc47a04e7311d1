"""Checks a new Job's `startAt` and `overrideWindows`, which the operator must not take on trust."""

from datetime import UTC, datetime

from troupe_core.api.holds import why_start_time_is_wrong
from troupe_core.api.job import Job
from troupe_core.api.states import Reason
from troupe_core.kube import policy
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import PermanentError


async def check_timing(kube: Kube, job: Job) -> None:
    """Raises PermanentError for a start time that is past or missed, and for an override that no policy has checked."""
    if job.spec_error:
        return
    # The Job of a step has its Launch's start time, which has usually passed when that Job is created.
    if not job.launch and (mistake := why_start_time_is_wrong(job.spec.start_at, job.metadata.creation_timestamp)):
        raise PermanentError(Reason.INVALID_SPEC, mistake)
    # The database enforces the deadline only once the Job is queued, and this one may still lack a Secret, for example.
    if (deadline := job.spec.start_deadline) and deadline <= datetime.now(UTC):
        late = f"was not ready to start within {job.spec.starting_deadline_seconds} seconds of its startAt"
        raise PermanentError(Reason.START_TIME_MISSED, f"{late} (startingDeadlineSeconds)")
    if job.spec.override_windows and not await policy.checks_overrides(kube, job):
        raise PermanentError(Reason.POLICY_MISSING, policy.MISSING_FOR_OVERRIDES)
