"""Tests that no step runs twice or unapproved: under races, after restores, and without the admission policy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.dumps import dump_of, restore
from tests.support.launching import Team, phases, step
from tests.support.plays import BlockingTask, shell
from tests.support.stack import QUICK_LEASE

pytestmark = pytest.mark.long
BINDING = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/troupe-launches"


@pytest.fixture
def team(stack, tmp_path):
    """A team with the Template `mark`, which logs each run to a file. `team.ran(launch)` lists a Launch's runs."""
    team = Team(stack, stack.user_env)
    team.template(
        shell(f"echo {{{{ troupe_launch }}}}:{{{{ word }}}} >>{tmp_path}/ran"),
        name="mark",
        parameters=[{"name": "word"}],
    )
    (tmp_path / "ran").touch()
    team.ran = lambda name: [
        line.partition(":")[2] for line in (tmp_path / "ran").read_text().split() if line.startswith(f"{name}:")
    ]
    return team


def marking_step(name, *after):
    return step(name, "mark", *after, parameters={"word": name})


def dump(stack):
    """Dumps the database now, and returns a function that restores that dump."""
    return partial(restore, stack, dump_of(stack))


@pytest.mark.endurance
def test_exactly_one_of_a_racing_approval_rejection_timeout_and_abort_takes_effect(stack, team):
    stack.add_operator()
    stack.start()
    kim, lee = team.approver("kim"), team.approver("lee")
    flows = [
        team.template(steps=[step("go", None, approval={"timeoutSeconds": seconds}), marking_step("a", "go")])
        for seconds in (1, 600)
    ]

    def race(number):
        name = team.launch(flows[number % 2])
        team.wait(name, "launches", steps=lambda steps: steps and "approval" in steps[0])
        actions = [
            lambda: kim.decide(name, "go"),
            lambda: lee.decide(name, "go", approve=False),
            lambda: team.patch(name, "launches", abort=True),
        ]
        with ThreadPoolExecutor(3) as people:
            for action in [people.submit(action) for action in actions[: 1 + number % 3]]:
                with contextlib.suppress(RefusedError):
                    action.result()
        return name

    for name in [race(number) for number in range(12)]:
        gate, work = (status := team.outcome(name))["steps"]
        assert gate["reason"] in ("Approved", "Rejected", "ApprovalTimedOut", "Aborted")
        assert len(team.jobs_of(name)) == ("job" in work) <= (gate["reason"] == "Approved")
        assert team.ran(name) in {"Succeeded": [["a"]], "Aborted": [[], ["a"]], "Failed": [[]]}[status["phase"]]


def test_a_step_whose_job_is_deleted_gets_no_other_and_no_copy_can_pose_as_it(stack, team, tmp_path):
    stack.start()
    gate = BlockingTask(tmp_path)
    name = team.launch(team.template(steps=[step("a", team.template(gate.task)), marking_step("b", "a")]))
    gate.reached()
    (job,) = team.jobs_of(name)
    stack.operator.stop()
    team.delete(job_name := job["metadata"]["name"])
    team.create(
        "Job", job_name, metadata={key: job["metadata"][key] for key in ("labels", "ownerReferences")}, spec=job["spec"]
    )
    stack.operator.restart()
    assert phases(team.outcome(name)) == {"a": "Aborted", "b": "Skipped"}
    assert team.ended(job_name)["reason"] == "NotAStep" and gate.entries == 1


def test_of_two_launches_that_resume_one_the_second_is_refused(stack, team, tmp_path):
    stack.add_operator()
    stack.start()
    flaky = team.template(shell(f"! mkdir {tmp_path}/once"))
    flow = team.template(steps=[marking_step("a"), step("b", flaky, "a"), marking_step("c", "b")])
    first = team.launch(flow)
    assert team.outcome(first)["phase"] == "Failed"
    resumers = [team.launch(flow, resumes={"name": first}) for _ in range(3)]
    assert sorted(team.outcome(name)["reason"] for name in resumers) == ["NotResumable", "NotResumable", "Succeeded"]
    assert sorted(map(team.ran, [first, *resumers])) == [[], [], ["a"], ["c"]]


def test_an_older_dump_repeats_no_step_and_a_newer_launch_can_be_resumed(stack, team):
    stack.start(**QUICK_LEASE)
    kim = team.approver("kim")
    flow = team.template(
        steps=[step("first", None), marking_step("a", "first"), step("second", None, "a"), marking_step("b", "second")]
    )
    team.wait_for_approval_request(older := team.launch(flow), "first")
    restore = dump(stack)
    for name in (older, newer := team.launch(flow)):
        team.wait_for_approval_request(name, "first")
        kim.decide(name, "first")
        team.wait_for_approval_request(name, "second")
    stack.operator.stop()
    restore()
    stack.operator.restart()

    kim.decide(older, "second")
    assert team.outcome(older)["phase"] == "Succeeded" and team.ran(older) == ["a", "b"]
    assert (team.outcome(newer)["phase"], team.ran(newer)) == ("Abandoned", ["a"])
    resumed = team.launch(flow, resumes={"name": newer})
    for gate in ("first", "second"):
        team.wait_for_approval_request(resumed, gate)
        kim.decide(resumed, gate)
    assert team.outcome(resumed)["phase"] == "Succeeded" and team.ran(resumed) == ["b"]


def test_a_step_that_waits_when_its_launch_is_lost_is_abandoned_and_can_be_resumed(stack, team, tmp_path):
    stack.start(**QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    locked = team.template(gate.task, job={"locks": ["one"]})
    holder = team.launch(locked)
    gate.reached()
    restore = dump(stack)
    (job,) = until(partial(team.jobs_of, lost := team.launch(locked)), "its Job")
    team.wait(job["metadata"]["name"], reason="WaitingForLock")
    team.wait(lost, "launches", reason="WaitingForLock")
    stack.operator.stop()
    restore()
    stack.operator.restart()

    for status in (team.ended(job["metadata"]["name"]), team.outcome(lost)):
        assert (status["phase"], status["reason"]) == ("Abandoned", "LedgerLost"), status["message"]
    gate.open()
    assert team.outcome(holder)["phase"] == "Succeeded" and gate.entries == 1
    assert team.outcome(team.launch(locked, resumes={"name": lost}))["phase"] == "Succeeded" and gate.entries == 2


def test_a_copy_from_a_cluster_backup_is_held(stack, team):
    stack.start()
    team.outcome(name := team.launch("mark", {"word": "a"}))
    saved = team.get(name, "launches")
    team.delete(name, "launches")
    team.create("Launch", name, metadata={"annotations": saved["metadata"]["annotations"]}, spec=saved["spec"])
    team.wait(name, "launches", reason="Restored")
    assert team.ran(name) == ["a"]
    team.patch(name, "launches", {"annotations": {"troupe.run/uid": None}})
    assert team.outcome(name)["phase"] == "Succeeded" and team.ran(name) == ["a", "a"]


def test_without_the_policy_nothing_launches_and_doctor_says_why(stack, team):
    stack.start()
    gated = team.template(steps=[step("go", None), marking_step("a", "go")])
    team.wait_for_approval_request(waiting := team.launch(gated), "go")

    def exempt_namespace(is_exempt):
        exempt = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [stack.namespace]}]
        resources = {"namespaceSelector": {"matchExpressions": exempt}} if is_exempt else None
        stack.api.call("PATCH", BINDING, {"spec": {"matchResources": resources}})
        until(lambda: ("nothing launches" in team.result("doctor").stdout) == is_exempt, "the API server to follow")

    exempt_namespace(is_exempt=True)
    try:
        assert "launch-policy.yaml" in team.troupe("doctor", code=1)
        team.wait(unchecked := team.launch("mark", {"word": "a"}, by="anyone"), "launches", reason="PolicyMissing")
        team.decide(waiting, "go", by="anyone")
        assert team.outcome(waiting)["reason"] == "PolicyMissing"
        stack.output()
    finally:
        exempt_namespace(is_exempt=False)
    assert team.outcome(unchecked)["reason"] == "PolicyMissing" and team.ran(unchecked) == team.ran(waiting) == []
