"""Launches under races, restores and a missing policy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.dumps import dump_of, restore
from tests.support.launching import Team, phases, step
from tests.support.plays import Gate, shell
from tests.support.stack import QUICK_LEASE

pytestmark = pytest.mark.long
BINDING = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/troupe-launches"


@pytest.fixture
def crew(stack, tmp_path):
    """A team whose Template `mark` notes each of its runs."""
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


def marking(name, *after):
    return step(name, "mark", *after, parameters={"word": name})


def dump(stack):
    return partial(restore, stack, dump_of(stack))


@pytest.mark.long
def test_of_approval_rejection_timeout_and_abort_one_decides(stack, crew):
    stack.add_operator()
    stack.start()
    kim, lee = crew.approver("kim"), crew.approver("lee")
    flows = [
        crew.template(steps=[step("go", None, approval={"timeoutSeconds": seconds}), marking("a", "go")])
        for seconds in (1, 600)
    ]

    def race(number):
        name = crew.launch(flows[number % 2])
        crew.wait(name, "launches", steps=lambda steps: steps and "approval" in steps[0])
        deeds = [
            lambda: kim.decide(name, "go"),
            lambda: lee.decide(name, "go", approve=False),
            lambda: crew.patch(name, "launches", abort=True),
        ]
        with ThreadPoolExecutor(3) as people:
            for deed in [people.submit(deed) for deed in deeds[: 1 + number % 3]]:
                with contextlib.suppress(RefusedError):
                    deed.result()
        return name

    for name in [race(number) for number in range(12)]:
        gate, work = (status := crew.outcome(name))["steps"]
        assert gate["reason"] in ("Approved", "Rejected", "ApprovalTimedOut", "Aborted")
        assert len(crew.jobs_of(name)) == ("job" in work) <= (gate["reason"] == "Approved")
        assert crew.ran(name) in {"Succeeded": [["a"]], "Aborted": [[], ["a"]], "Failed": [[]]}[status["phase"]]


@pytest.mark.long
def test_a_step_whose_job_is_deleted_gets_no_other_and_no_copy_can_pose_as_it(stack, crew, tmp_path):
    stack.start()
    gate = Gate(tmp_path)
    name = crew.launch(crew.template(steps=[step("a", crew.template(gate.task)), marking("b", "a")]))
    gate.reached()
    (job,) = crew.jobs_of(name)
    stack.operator.stop()
    crew.delete(job_name := job["metadata"]["name"])
    crew.create(
        "Job", job_name, metadata={key: job["metadata"][key] for key in ("labels", "ownerReferences")}, spec=job["spec"]
    )
    stack.operator.restart()
    assert phases(crew.outcome(name)) == {"a": "Aborted", "b": "Skipped"}
    assert crew.ended(job_name)["reason"] == "NotAStep" and gate.entries == 1


@pytest.mark.long
def test_of_two_launches_that_resume_one_the_second_is_refused(stack, crew, tmp_path):
    stack.add_operator()
    stack.start()
    flaky = crew.template(shell(f"! mkdir {tmp_path}/once"))
    flow = crew.template(steps=[marking("a"), step("b", flaky, "a"), marking("c", "b")])
    first = crew.launch(flow)
    assert crew.outcome(first)["phase"] == "Failed"
    rivals = [crew.launch(flow, resumes={"name": first}) for _ in range(3)]
    assert sorted(crew.outcome(name)["reason"] for name in rivals) == ["NotResumable", "NotResumable", "Succeeded"]
    assert sorted(map(crew.ran, [first, *rivals])) == [[], [], ["a"], ["c"]]


@pytest.mark.long
def test_an_older_dump_repeats_no_step_and_a_newer_launch_can_be_resumed(stack, crew):
    stack.start(**QUICK_LEASE)
    kim = crew.approver("kim")
    flow = crew.template(
        steps=[step("first", None), marking("a", "first"), step("second", None, "a"), marking("b", "second")]
    )
    crew.at_gate(older := crew.launch(flow), "first")
    restore = dump(stack)
    for name in (older, newer := crew.launch(flow)):
        crew.at_gate(name, "first")
        kim.decide(name, "first")
        crew.at_gate(name, "second")
    stack.operator.stop()
    restore()
    stack.operator.restart()

    kim.decide(older, "second")
    assert crew.outcome(older)["phase"] == "Succeeded" and crew.ran(older) == ["a", "b"]
    assert (crew.outcome(newer)["phase"], crew.ran(newer)) == ("Abandoned", ["a"])
    resumed = crew.launch(flow, resumes={"name": newer})
    for gate in ("first", "second"):
        crew.at_gate(resumed, gate)
        kim.decide(resumed, gate)
    assert crew.outcome(resumed)["phase"] == "Succeeded" and crew.ran(resumed) == ["b"]


def test_a_step_that_waits_when_its_launch_is_lost_is_abandoned_and_can_be_resumed(stack, crew, tmp_path):
    stack.start(**QUICK_LEASE)
    gate = Gate(tmp_path)
    locked = crew.template(gate.task, job={"locks": ["one"]})
    holder = crew.launch(locked)
    gate.reached()
    restore = dump(stack)
    (job,) = until(partial(crew.jobs_of, lost := crew.launch(locked)), "its Job")
    crew.wait(job["metadata"]["name"], reason="WaitingForLock")
    crew.wait(lost, "launches", reason="WaitingForLock")
    stack.operator.stop()
    restore()
    stack.operator.restart()

    for status in (crew.ended(job["metadata"]["name"]), crew.outcome(lost)):
        assert (status["phase"], status["reason"]) == ("Abandoned", "LedgerLost"), status["message"]
    gate.open()
    assert crew.outcome(holder)["phase"] == "Succeeded" and gate.entries == 1
    assert crew.outcome(crew.launch(locked, resumes={"name": lost}))["phase"] == "Succeeded" and gate.entries == 2


def test_a_copy_from_a_cluster_backup_is_held(stack, crew):
    stack.start()
    crew.outcome(name := crew.launch("mark", {"word": "a"}))
    saved = crew.get(name, "launches")
    crew.delete(name, "launches")
    crew.create("Launch", name, metadata={"annotations": saved["metadata"]["annotations"]}, spec=saved["spec"])
    crew.wait(name, "launches", reason="Restored")
    assert crew.ran(name) == ["a"]
    crew.patch(name, "launches", {"annotations": {"troupe.run/uid": None}})
    assert crew.outcome(name)["phase"] == "Succeeded" and crew.ran(name) == ["a", "a"]


def test_without_the_policy_nothing_launches_and_doctor_says_why(stack, crew):
    stack.start()
    gated = crew.template(steps=[step("go", None), marking("a", "go")])
    crew.at_gate(waiting := crew.launch(gated), "go")

    def guard(others_only):
        exempt = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [stack.namespace]}]
        resources = {"namespaceSelector": {"matchExpressions": exempt}} if others_only else None
        stack.api.call("PATCH", BINDING, {"spec": {"matchResources": resources}})
        until(lambda: ("nothing launches" in crew.result("doctor").stdout) == others_only, "the API server to follow")

    guard(others_only=True)
    try:
        assert "launch-policy.yaml" in crew.troupe("doctor", code=1)
        crew.wait(unchecked := crew.launch("mark", {"word": "a"}, by="anyone"), "launches", reason="PolicyMissing")
        crew.decide(waiting, "go", by="anyone")
        assert crew.outcome(waiting)["reason"] == "PolicyMissing"
        stack.output()
    finally:
        guard(others_only=False)
    assert crew.outcome(unchecked)["reason"] == "PolicyMissing" and crew.ran(unchecked) == crew.ran(waiting) == []
