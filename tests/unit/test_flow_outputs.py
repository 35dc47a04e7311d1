"""Tests steps that depend on the outputs of earlier steps, and which outputs approvers see."""

from datetime import UTC, datetime

import pytest

from tests.support.launching import step
from tests.support.templates import STEP_TEMPLATES, SimulatedLaunch, template
from troupe_core import MASK
from troupe_core.api.launch_steps import ApprovalStatus
from troupe_core.launching import validation
from troupe_core.runtime.errors import PermanentError
from troupe_operator.launches.approval_details import show_outputs
from troupe_operator.launches.conditions import output_equals
from troupe_operator.launches.step_outputs import InheritedOutputs


def reboot(*values):
    return step("reboot", "plain", after=[{"step": "patch", "output": {"key": "needed", "in": [*values]}}])


def patched(outputs, phase="Succeeded"):
    flow = SimulatedLaunch(step("patch", "plain"), reboot(True))
    flow.outputs["patch"] = outputs
    return flow.end("patch", phase)


@pytest.mark.parametrize(
    ("wanted", "equal", "different"),
    [
        (True, [True, 3, "True", "yes"], [False, 0, "", "maybe", None, [True]]),
        (False, [False, 0, "False"], [True, 2, "", None, []]),
        (1, [1, 1.0, "1"], [True, 2, "one", None]),
        ("1", ["1", 1], [True, "1 ", None]),
        ("eu", ["eu"], ["EU", ["eu"], None]),
    ],
)
def test_an_output_is_compared_as_ansible_would_have_typed_it(wanted, equal, different):
    assert [one for one in equal + different if output_equals(one, wanted)] == equal


def test_a_step_runs_only_if_both_the_result_and_the_output_match():
    assert patched(InheritedOutputs({"needed": True})).ran == ["patch", "reboot"]
    assert patched(InheritedOutputs({"needed": True}), "Failed").ran == ["patch"]
    for flow in (patched(InheritedOutputs({"needed": False})), patched(InheritedOutputs())):
        assert flow.phase_and_reason[0] == "Succeeded"
        assert flow["reboot"].message == "it runs only if 'patch' succeeds with needed set to true"


@pytest.mark.parametrize("unknown", [{"lost": "it is gone"}, {"missing": {"needed": "it is gone"}}])
def test_an_output_that_is_not_known_fails_the_step_instead_of_choosing_a_branch(unknown):
    flow = patched(InheritedOutputs(**unknown))
    assert flow.phase_and_reason == ("Failed", "DependencyFailed") and flow["reboot"].message.endswith("it is gone")


def test_a_resume_tests_the_output_again_if_its_step_runs_again():
    on_failure = {"step": "patch", "when": "Always", "output": {"key": "needed", "in": [True]}}
    steps = step("patch", "plain"), step("reboot", "plain", after=[on_failure])
    second = SimulatedLaunch(*steps, resumes=SimulatedLaunch(*steps).end("patch", "Failed"))
    second.outputs["patch"] = InheritedOutputs({"needed": True})
    assert second.end("patch").ran == ["patch", "reboot"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("patch", None), reboot(True)], "tests an output of 'patch', which is an approval"),
        ([step("patch", "plain"), reboot([1])], "must list texts, numbers or booleans for the output 'needed'"),
    ],
)
def test_a_condition_that_could_never_be_met_is_refused(steps, message):
    with pytest.raises(PermanentError, match=message):
        validation.check(template(steps=steps), STEP_TEMPLATES)


def test_approvers_see_no_output_that_holds_a_secret_or_is_too_large():
    request = ApprovalStatus(count=1, open_time=(now := datetime.now(UTC)), deadline=now)
    shown = {"version": "1.2", "login": {"url": f"https://me:{MASK}@host"}, "report": "x" * 20_000}
    show_outputs(request, InheritedOutputs(values=shown, shown=shown, missing={"cut": "too large"}))
    assert (request.outputs, request.withheld_outputs) == ({"version": "1.2"}, ["cut", "login", "report"])
