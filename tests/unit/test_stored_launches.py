"""Tests that a Launch which an earlier version stored in the middle of its flow runs to its end."""

import json

import pytest

from tests.support.launching import step
from tests.support.templates import SimulatedLaunch
from troupe_core.api.launch import LaunchStatus
from troupe_core.launching.plan import Plan
from troupe_operator.launches.flow_state import JobKey
from troupe_operator.launches.step_jobs import job_name

TIME, COMMIT = "2026-01-01T00:00:00Z", "c" * 40
APPROVAL = {"count": 1, "timeout_seconds": 86400, "preview": False}
PLANNED = {"join": "All", "continue_on_failure": False, "secrets": [], "chosen_hosts": None, "allows_no_hosts": False}
FROM_GIT = {"template": "git", "playbook": "site.yml", "repository": "https://git.example/ops at HEAD"}
WAITING = {"phase": "Pending", "reason": "WaitingForStep"}
RUNNING = {"phase": "Running", "reason": "Running", "start_time": TIME, "revision": COMMIT, "job": "j", "uid": "u"}
STEPS = [
    {"name": "build", "log": {"service": "logs", "namespace": "troupe", "key": "old"}} | FROM_GIT | RUNNING,
    {"name": "back", "after": [{"step": "build", "when": "Failed"}]} | FROM_GIT | WAITING,
    {"name": "go", "after": [{"step": "build", "when": "Succeeded"}]} | WAITING,
    {"name": "deploy", "after": [{"step": "go", "when": "Succeeded"}]} | FROM_GIT | WAITING,
]
REPLACEABLE = {"declared": {"name": "version", "type": "string", "optional": True, "use": "var"}, "choices": None}


def load(plan_fields, step_fields):
    """Returns a simulation that goes on from the JSON of a stored plan and progress."""
    planned = [
        {"name": one["name"], "approval": None if "template" in one else APPROVAL} | PLANNED | step_fields
        for one in STEPS
    ]
    plan = {"by": "sam", "template": "it", "is_exclusive": True, "steps": planned, "secrets": {}} | plan_fields
    flow = SimulatedLaunch(step("unused", None))
    flow.plan = Plan.model_validate_json(json.dumps(plan))
    flow.steps = LaunchStatus.model_validate_json(json.dumps({"phase": "Running", "steps": STEPS})).steps
    return flow.advance()


@pytest.mark.parametrize(
    ("plan_fields", "step_fields"),
    [({}, {"unset_fields": []}), ({"records_inputs": True}, {"replaceable": [REPLACEABLE], "runs_chosen_code": False})],
    ids=["without a record of inputs", "before nested workflows"],
)
def test_a_stored_workflow_goes_on_through_its_approval_at_the_same_commit(plan_fields, step_fields):
    flow = load(plan_fields, step_fields).end("build")
    assert flow["go"].awaits_approval and bool(flow["deploy"].inputs) == flow.plan.records_inputs
    assert flow.decide("go").end("deploy").phase_and_reason[0] == "Succeeded"
    assert (flow.ran, flow["deploy"].revision) == (["build", "deploy"], COMMIT)

    failed = load(plan_fields, step_fields).end("build", "Failed").end("back")
    assert (failed.ran, failed.phase_and_reason[0]) == (["build", "back"], "Failed")


def test_jobs_keep_their_names_so_that_no_step_gets_a_second_one():
    steps = load({}, {}).steps
    assert job_name("it-1", "salt", JobKey("build"), steps) == "it-1-build-69650fae"
    assert job_name("it-1", "salt", JobKey("build", is_preview=True), steps[:1]) == "it-1-preview-b0e71301"
