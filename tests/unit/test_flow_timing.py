"""Tests when the steps of a Launch may start: with `startAt`, after a failure, and after the pause of a rollout."""

import pytest

from tests.support.launching import step
from tests.support.templates import JOB, SimulatedLaunch

DAY, WEEK = 86400, 7 * 86400
NEXT_WEEK = WEEK, WEEK + 3600
ROLLOUT = {"rollout": {"job": JOB | {"slices": {"size": 5, "first": [1], "pauseAfterFirst": True}}, "approval": {}}}


def test_a_timed_launch_is_previewed_and_approved_at_once_and_runs_that_commit_at_its_time():
    flow = SimulatedLaunch(step("a", "previewed"), starts_in=NEXT_WEEK).end("a").advance(6 * DAY).decide("a")
    assert flow.phase_and_reason == ("Pending", "WaitingForStartTime")
    assert flow.launch.status.hold.until == flow.plan.start_at
    assert flow.advance(DAY - 1).ran == [] and flow.advance(1).ran == ["a"]
    assert (flow["a"].revision, flow["a"].hold) == (flow.commit, None)


def test_a_timed_launch_ends_if_it_is_unapproved_at_its_time_or_aborted_or_late():
    def approved():
        return SimulatedLaunch(step("go", None), step("a", "plain", "go"), starts_in=NEXT_WEEK).decide("go")

    unapproved = SimulatedLaunch(step("a", "gated"), starts_in=NEXT_WEEK)
    assert unapproved.advance(WEEK).phase_and_reason == ("Failed", "ApprovalTimedOut")
    (aborted := approved()).is_aborted = True
    assert aborted.advance().phase_and_reason == ("Aborted", "Aborted")
    assert (late := approved().advance(WEEK + 3601)).phase_and_reason == ("Failed", "StartTimeMissed") and not late.ran
    assert approved().advance(WEEK + 3600).advance(DAY).end("a").phase_and_reason[0] == "Succeeded"


def test_later_steps_ask_ahead_unless_their_approval_depends_on_the_earlier_ones():
    nested = {
        "region": {"steps": [step("a", "plain")], "approval": {}},
        "chosen": {"approval": {}, "parameters": [{"name": "hosts", "as": "hosts", "optional": True}]},
    }
    ahead = step("deploy", "gated", "build"), step("eu", "region", "build")
    flow = SimulatedLaunch(
        step("build", "plain"),
        *ahead,
        step("judge", None, "build"),
        step("preview", "previewed", "build"),
        step("fresh", "gated", "build", refresh=True),
        step("chosen", "chosen", "build"),
        step("back", "gated", "build Failed"),
        nested=nested,
        starts_in=NEXT_WEEK,
    )
    assert [one.name for one in flow.steps if one.awaits_approval] == ["deploy", "eu.region"]
    assert flow.decide("deploy").decide("eu.region").advance(WEEK).ran == ["build"]
    assert flow.end("build").ran == ["build", "deploy", "eu.a"]

    flow = SimulatedLaunch(step("build", "plain"), *ahead, nested=nested, starts_in=NEXT_WEEK)
    assert flow.decide("eu.region", approve=False).phase_and_reason == ("Failed", "Rejected")
    flow = SimulatedLaunch(step("build", "plain"), ahead[0], starts_in=NEXT_WEEK, records_at_once=False)
    assert flow.end("deploy", "Failed").phase_and_reason == ("Failed", "PreviewFailed")


@pytest.mark.parametrize(
    ("phase", "is_tolerated", "exempt"),
    [("Succeeded", False, []), ("Failed", False, ["back", "finally", "verify"]), ("Failed", True, ["back"])],
)
def test_only_a_step_that_handles_a_failure_is_exempt_from_windows(phase, is_tolerated, exempt):
    handlers = step("back", "plain", "a Failed"), step("verify", "plain", "back"), step("finally", "plain", "a Always")
    flow = SimulatedLaunch(step("a", "plain", continueOnFailure=is_tolerated), *handlers).end("a", phase)
    if phase == "Failed":
        flow.end("back")
    assert [one.name for one in flow.steps if one.follows_failure] == exempt


def paused():
    flow = SimulatedLaunch(step("a", "rollout"), step("back", "plain", "a Failed"), nested=ROLLOUT).decide("a")
    assert not flow["a.continue"].approval
    return flow.end("a", "Running", reason="RolloutPaused", rollout={"waves": [], "maxFailedHosts": 0, "paused": True})


def test_a_paused_rollout_asks_for_an_approval_of_its_own():
    flow = paused()
    assert flow.phase_and_reason == ("Running", "WaitingForApproval") and flow["a.continue"].within == ["rollout"]
    assert flow.decide("a.continue")["a.continue"].has_succeeded
    assert flow.end("a").phase_and_reason[0] == "Succeeded"


def test_a_rollout_that_is_not_continued_fails_and_is_rolled_back():
    flow = paused().decide("a.continue", approve=False).end("a", "Aborted").end("back")
    assert flow.launch.status.message == "step 'a': its rollout stopped after the canary waves: rejected by kim"
    assert paused().advance(DAY + 1).end("a", "Aborted").end("back").phase_and_reason == ("Failed", "ApprovalTimedOut")
    assert paused().end("a", "Aborted")["a.continue"].phase == "Skipped"
