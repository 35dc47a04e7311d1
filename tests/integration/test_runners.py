"""Tests Runners end to end: which one gets a Job, how an RTE registers one, and what happens when one is down."""

import signal

import pytest

from hack.processes import free_port, until
from tests.support.plays import BlockingTask
from tests.support.stack import TOKEN, Stack, User


@pytest.fixture(scope="module")
def pool(servers):
    """An operator and one RTE. The RTE also claims at each heartbeat, so those are rare: only an offer starts a Job."""
    with Stack.open(servers) as opened:
        yield opened.start(RTE_HEARTBEAT_SECONDS=300, RTE_LEASE_SECONDS=900)


@pytest.mark.long
def test_a_job_waits_for_its_runner_and_then_runs_on_that_one(stack):
    stack.start(0)
    named, unnamed = stack.job(runnerRef={"name": "other"}), stack.job()
    assert (
        stack.wait(named, phase="Pending")["message"]
        == f"waiting for the Runner 'other' in the namespace '{stack.namespace}'"
    )
    assert "waiting for a default Runner" in stack.wait(unnamed, phase="Pending")["message"]

    first = stack.add_rte(RTE_REGISTER=0).ready()
    other = stack.add_rte(PORT=(port := free_port()), RTE_URL=f"http://127.0.0.1:{port}", RTE_REGISTER=0).ready()
    stack.create("Runner", "other", spec={"url": other.url, "tokenSecretRef": {"name": "late"}})
    until(lambda: stack.runner_state("other") == "SecretMissing", "the Runner's condition")
    stack.wait(named, reason="RunnerNotReady")
    stack.secret("late", {"token": TOKEN + "\n"}, use="runner")
    stack.declare_runner()
    assert stack.succeeded(named)["replica"].endswith(str(other.port))
    assert stack.succeeded(unnamed)["replica"].endswith(str(first.port))
    assert {runner["metadata"]["name"] for runner in stack.list("runners")} == {"declared", "other"}
    (member,) = stack.await_replicas(1, "declared")["members"]
    assert member["ansible"].startswith("2.") and member["slots"] == 10

    stack.declare_runner("twin")
    until(lambda: stack.runner_state("twin") == "Duplicate", "the duplicate to be refused")


@pytest.mark.long
def test_a_runner_that_is_down_fails_new_jobs_at_once_or_with_wait_at_the_queue_limit(stack):
    stack.service.close()
    stack.declare_runner()
    stack.declare_runner("patient", token="another-token-for-tests", default=False, unavailablePolicy="Wait")
    stack.start(0, operator={"RTE_QUEUE_MINUTES": 0.08})
    message = f"the RTE at {stack.url} is unreachable"
    waits = stack.job(runnerRef={"name": "patient"})
    assert stack.wait(stack.job(), phase="Failed")["message"] == message
    stack.wait(waits, phase="Queued", message=f"waiting, since {message}")
    assert stack.wait(waits, phase="Failed")["message"] == message
    kinds = {condition["type"]: condition["status"] for condition in stack.status("patient", "runners")["conditions"]}
    assert kinds == {"Reconciling": "False"}


def test_a_dead_replica_does_not_fail_a_job_while_another_answers(pool):
    pool.service.backends[:0] = [free_port(), free_port()]
    for _ in range(2):
        pool.output()


@pytest.mark.long
def test_a_registered_runner_passes_on_the_default_and_goes_when_its_rte_has_stopped(stack):
    stack.declare_runner("declared", url="http://127.0.0.1:1", default=False)
    stack.start(operator={"RUNNER_EXPIRY_SECONDS": 4}, RTE_REGISTER_SECONDS=0.3)
    spec = stack.get("localhost", "runners")["spec"]
    assert (spec["url"], spec["default"]) == (stack.url, True)
    second = stack.add_rte(PORT=(port := free_port()), RTE_URL=f"http://127.0.0.1:{port}", RTE_REGISTER_SECONDS=0.3)
    stack.await_replicas(1, "127.0.0.1")
    assert not stack.get("127.0.0.1", "runners")["spec"]["default"]

    stack.delete("127.0.0.1", "runners")
    stack.await_replicas(1, "127.0.0.1")  # The RTE registers the Runner again.
    stack.rte.stop(signal.SIGTERM)
    until(lambda: stack.get("127.0.0.1", "runners")["spec"]["default"], "the default to move")
    assert stack.succeeded(stack.job())["replica"].endswith(str(second.port))
    until(lambda: not stack.get("localhost", "runners"), "the runner to be removed")
    assert stack.get("declared", "runners") and stack.get("127.0.0.1", "runners")


@pytest.mark.long
def test_a_job_in_another_namespace_waits_until_the_runner_allows_that_namespace(servers, stack):
    with Stack.open(servers) as unwatched, Stack.open(servers) as other:
        tenant = User(stack.api, other.namespace)
        stack.start(operator={"WATCH_NAMESPACES": tenant.namespace})
        ignored, name = unwatched.job(), tenant.job()
        advice = tenant.wait(name, reason="RunnerNotAllowed")["message"]
        assert f".namespace={tenant.namespace}" in advice and "allowedNamespaces" not in advice
        stack.patch("localhost", "runners", allowedNamespaces=[tenant.namespace])
        assert tenant.succeeded(name)["runner"] == "localhost"
        assert unwatched.status(ignored) == {"observedGeneration": -1}


def test_a_runner_with_a_copied_fingerprint_does_not_get_the_originals_replicas(pool):
    annotations = {"troupe.run/fingerprint": pool.status("localhost", "runners")["fingerprint"]}
    pool.create("Runner", "copy", metadata={"annotations": annotations}, spec={"url": pool.url})
    assert until(lambda: pool.runner_state("copy"), "the Runner's state") == "TokenMissing"
    assert "fingerprint" not in pool.status("copy", "runners")


@pytest.mark.long
def test_a_suspended_or_deleted_runner_lets_its_runs_finish_and_holds_the_rest(stack, tmp_path):
    stack.declare_runner(unavailablePolicy="Wait")
    stack.start(0).add_rte(RTE_REGISTER=0)
    gate = BlockingTask(tmp_path)
    running = stack.job(gate.task)
    gate.reached()
    stack.patch("declared", "runners", suspend=True)
    until(lambda: stack.runner_state("declared") == "Suspended", "the suspension")
    held = stack.job()
    stack.wait(held, phase="Queued", reason="RunnerSuspended")
    stack.delete("declared", "runners")
    stack.wait(held, phase="Pending", reason="RunnerMissing")
    gate.open()
    stack.succeeded(running)
    stack.declare_runner("successor")
    assert stack.succeeded(held)["runner"] == "successor"


@pytest.mark.long
def test_a_runner_in_another_namespace_cannot_capture_a_self_registering_rte(servers, stack):
    with Stack.open(servers) as other:
        labels = {"labels": {"troupe.run/self-registered": "true"}}
        other.create("Runner", "sly", metadata=labels, spec={"url": stack.url})
        stack.start(0, operator={"WATCH_NAMESPACES": other.namespace})
        assert until(lambda: other.runner_state("sly"), "the Runner's state") == "TokenMissing"
        stack.add_rte()
        stack.output()
        assert "fingerprint" not in other.status("sly", "runners")
