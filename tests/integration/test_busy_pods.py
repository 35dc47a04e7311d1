"""Tests the annotations ("marks") that keep node autoscalers from evicting an RTE's pod while it runs a playbook.

The test cluster has no kubelet, so a bare Pod object stands in for the RTE's pod.
"""

import asyncio
import signal
import socket
from types import SimpleNamespace as Object

import pytest

from hack.processes import until
from tests.support.database import resource
from tests.support.operator_context import operator_context
from tests.support.plays import BlockingTask
from tests.support.stack import TOKEN
from troupe_core.api.runner import Runner
from troupe_core.kube.client import Kube
from troupe_operator.runners.busy_pods import MARKS, RUNNER_LABEL, BusyPods


@pytest.mark.endurance
def test_a_pod_is_marked_only_while_it_holds_runs(stack, tmp_path):
    pod, labels = socket.gethostname().lower(), {"labels": {RUNNER_LABEL: "pool"}}
    own = {"karpenter.sh/do-not-disrupt": "30m"}
    stack.create("ServiceAccount", "default", "v1")
    stack.create("Pod", pod, "v1", labels | {"annotations": own}, spec={"containers": [{"name": "rte", "image": "x"}]})
    token = stack.secret("token", {"token": TOKEN}, use="runner")
    stack.create("Runner", "pool", metadata=labels, spec={"url": stack.url, "tokenSecretRef": token, "default": True})
    rte = stack.add_rte(RTE_REGISTER=0, RTE_DRAIN_SECONDS=600)
    stack.start(0, operator={"POLL_SECONDS": 0.1}).await_replicas(1, "pool")

    def annotations():
        return stack.get(pod, "pods")["metadata"]["annotations"]

    def start_job_and_await_marks(name):
        stack.job((gate := BlockingTask(tmp_path, name)).task)
        until(lambda: annotations().items() > (MARKS | own).items(), "the marks")
        return gate

    assert annotations() == own
    gate = start_job_and_await_marks("first")
    stack.operator.stop()
    gate.open()
    stack.operator.start()
    until(lambda: annotations() == own, "a new leader to remove the marks")

    gate = start_job_and_await_marks("second")
    rte.send(signal.SIGTERM)
    stack.await_replicas(0, "pool")
    stack.wait("pool", "runners", members=lambda members: members[0]["draining"])
    assert annotations().items() > (MARKS | own).items()
    gate.open()
    until(lambda: annotations() == own, "the marks to go with the replica")


def test_a_pod_is_not_patched_for_short_runs_or_if_it_is_not_the_runners(stack):
    stack.create("ServiceAccount", "default", "v1")
    containers = {"containers": [{"name": "rte", "image": "x"}]}
    labels = {"labels": {RUNNER_LABEL: "pool"}}
    pods = [
        stack.create("Pod", "own", "v1", labels, spec=containers),
        stack.create("Pod", "other", "v1", spec=containers),
    ]

    async def poll_with_run_counts(pod, poll_seconds, *runs):
        kube = await Kube.connect(str(stack.kubeconfig))
        context = operator_context(kube=kube, leading=True, poll_seconds=poll_seconds)
        (store := context.stores[Runner]).cached["pool"] = resource(Runner, "pool")
        store.cached["pool"].metadata.labels = labels["labels"]
        busy_pods = BusyPods(context)
        for running in runs:
            members = [Object(id=f"rte-{pod}-8000", running=running)]
            await busy_pods.mark_all([Object(key="pool", namespace=stack.namespace, name="pool", members=members)])
        await kube.close()

    asyncio.run(poll_with_run_counts("own", 1, 0, 1, 1, 0, 1, 0))
    asyncio.run(poll_with_run_counts("other", 0, 1))
    assert [stack.get(name, "pods") for name in ("own", "other")] == pods
    asyncio.run(poll_with_run_counts("own", 0, 1))
    assert stack.get("own", "pods")["metadata"]["annotations"].items() > MARKS.items()
