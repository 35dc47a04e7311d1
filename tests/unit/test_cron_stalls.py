"""Tests which of a CronJob's Jobs and Launches are reported because they cannot start, or have not started in time."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.database import new_job, resource
from troupe_core.api.launch import Launch
from troupe_operator.cronjobs.stalls import GRACE_SECONDS, StallDetector, find_overdue

CREATED = datetime(2026, 1, 1, tzinfo=UTC)
LATER = CREATED + timedelta(hours=1)


def job(phase, reason, **spec):
    made = new_job(**spec)
    made.body["status"] = {"phase": phase, "reason": reason, "message": reason}
    made.body["status"] |= {"startTime": CREATED} if phase == "Running" else {}
    return made


def launch(reason, *steps):
    made = resource(Launch, "launch", templateRef={"name": "t"}, by="me")
    made.body["status"] = {"phase": "Pending", "reason": reason, "message": reason}
    made.body["status"]["steps"] = [{"name": "it", "template": "t"} | step for step in steps]
    return made


def stall_reasons(child, *unfinished):
    return [one.reason for one in StallDetector({one.key: one for one in unfinished}).find_stalls([child], LATER)[0]]


@pytest.mark.parametrize(
    ("phase", "reason", "is_stalled"),
    [
        *(("Pending", one, True) for one in ("SecretMissing", "ConfigMapMissing", "RunnerMissing", "Forbidden")),
        *(("Queued", one, True) for one in ("RunnerNotApproved", "RunnerSuspended", "KeyMismatch", "TooLarge")),
        *(("Queued", one, False) for one in ("WaitingForSlot", "WaitingForLock", "RunnerUnavailable")),
        ("Running", "RetryBackoff", False),
    ],
)
def test_a_job_or_a_launchs_step_is_stalled_only_if_somebody_has_to_act(phase, reason, is_stalled):
    waiting, named = job(phase, reason), {"job": "job"}
    for child in (waiting, *(launch("Starting", step) for step in (named, {"preview": named}, {"inputs": named}))):
        assert stall_reasons(child, waiting) == [reason] * is_stalled


def test_an_unadmitted_launch_and_a_missing_dependency_are_stalls_after_the_grace_period():
    assert stall_reasons(launch("PolicyMissing")) == ["PolicyMissing"] and not stall_reasons(launch("WaitingForLock"))
    dependent = job("Pending", "WaitingForJob", dependsOn=[{"name": "job"}])
    assert stall_reasons(dependent) == ["WaitingForJob"] and not stall_reasons(dependent, job("Running", "Running"))
    assert StallDetector({}).find_stalls([dependent], CREATED) == ([], GRACE_SECONDS)


def test_a_child_that_has_not_started_by_the_next_scheduled_time_is_overdue():
    waiting = [job("Queued", "WaitingForLock"), launch("WaitingForApproval", {})]
    started = [job("Running", "Running"), launch("WaitingForApproval", {"phase": "Succeeded"}, {})]
    assert [child for child, _ in find_overdue([*waiting, *started], LATER)] == waiting
    assert not list(find_overdue(waiting, CREATED + timedelta(seconds=1)))
