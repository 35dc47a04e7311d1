"""Tests what launch-policy.yaml refuses for a nested step, and of a new Launch. No operator runs."""

from tests.support.launching import RBAC, Team, refusal
from troupe_core import ABORTED_BY
from troupe_core.kube.client import path


def test_deciding_on_a_nested_step_takes_the_right_on_every_workflow_around_it(stack):
    team = Team(stack, stack.user_env)
    rules = [
        {"resources": ["templates"], "resourceNames": ["outer", "a", "b", "c", "d", "inner"], "verbs": ["approve"]},
        {"resources": ["launches"], "verbs": ["get", "patch"]},
    ]
    team.create("Role", "some", f"{RBAC}/v1", rules=[rule | {"apiGroups": ["troupe.run"]} for rule in rules])
    approver = team.bind("approver", "some", "Role").await_right("patch", "launches")
    launch = team.launch("outer")

    def wait_within(*within):
        step = {"name": "a.b", "template": "inner", "reason": "WaitingForApproval", "within": within}
        team.api.call("PATCH", path("launches", team.namespace, launch, "status"), {"status": {"steps": [step]}})

    for level in (0, 4):
        wait_within(*"abcd"[:level], "secret")
        assert "may not approve the Template secret" in refusal(approver.decide, launch, "a.b")
    wait_within(*"abcd")
    approver.decide(launch, "a.b")

    claim = {"annotations": {ABORTED_BY: team.name}}
    assert "set along with what they name" in refusal(team.launch, "outer", metadata=claim)
