"""Tests that no Job is lost or repeated when replicas are full, restarted, scaled or out of memory."""

import contextlib
import itertools
import threading

import pytest

from hack.processes import until
from tests.support.plays import say, shell
from tests.support.release import OPERATORS


@pytest.fixture
def witness(release):
    return release.witness


def test_the_service_spreads_offers_past_full_replicas(release):
    release.wait("default", "runners", running=0)
    for _ in range(5):
        release.wait(release.job(shell("sleep 600")), phase="Running")
    full = release.metric(["troupe_offers_total", '"full"'])
    names = []
    while len(names) < 3 or release.metric(["troupe_offers_total", '"full"']) == full:
        names.append(release.job())
        release.succeeded(names[-1])
        assert len(names) < 20
    assert len({release.status(name)["replica"] for name in names}) == 1


@contextlib.contextmanager
def steady_stream(release, witness, prefix):
    """Keeps two short Jobs in flight. Afterwards, each must have succeeded and run exactly once."""
    names, stop = [], threading.Event()

    def feed():
        for number in itertools.count():
            names.append(release.job(witness.task(f"{prefix}-{number}"), name=f"{prefix}-{number}"))
            if number:
                release.ended(names[-2], seconds=300)
            if stop.wait(1):
                return

    (feeder := threading.Thread(target=feed)).start()
    try:
        yield names
    finally:
        stop.set()
        feeder.join()
    assert len(names) > 3
    for name in names:
        release.succeeded(name, seconds=300)
    assert sorted(word for word in witness.words() if word.startswith(prefix)) == sorted(names)


def test_restarting_every_deployment_loses_and_repeats_nothing(release, witness):
    everything = "app.kubernetes.io/component+in+(operator,rte)"
    before = release.pod_names(everything)
    with steady_stream(release, witness, "restart") as names:
        for number, runner in enumerate(("default", "default", "default", "outbound", "inbound")):
            name = f"restart-long-{number}"
            release.job(witness.task(name), shell("sleep 60"), say("the end"), name=name, runnerRef={"name": runner})
            release.wait(name, phase="Running")
            names.insert(0, name)
        release.kubectl("rollout", "restart", "deployment", "-l", everything.replace("+", " "))
        until(lambda: not before & release.pod_names(everything), "the old pods to go", 400, 1)
    for number in (0, 3, 4):
        assert "the end" in release.troupe("logs", f"restart-long-{number}")
    for mode in ("outbound", "inbound"):
        release.succeeded(release.job(runnerRef={"name": mode}))


def test_scaling_by_kubectl_and_by_helm_and_losing_an_operator_lose_nothing(release, witness):
    with steady_stream(release, witness, "scale"):
        for count in (1, 3):
            release.kubectl("scale", "deployment/troupe-rte-default", f"--replicas={count}")
            release.replicas(count)
        release.kubectl("delete", "pod", min(release.pod_names(OPERATORS)), "--grace-period=0", "--force")
        for count in (1, 3):
            pool = release.values["runners.default"] | {"replicas": count}
            release.upgrade_to(release.values | {"runners.default": pool})


def test_an_rte_that_runs_out_of_memory_abandons_its_job(release):
    tiny = {"runnerRef": {"name": "tiny"}}
    facts = (
        {"setup": {"gather_subset": "min"}},
        shell("ssh -G host && git --version"),
        say("{{ ansible_facts.user_uid }} {{ lookup('env', 'POOL_NOTE') }}"),
    )
    release.succeeded(name := release.job(*facts, **tiny))
    assert "1000150000 from the pool" in release.troupe("logs", name)
    # A memfd's memory counts for no process, so the kernel kills the largest process, which is the RTE.
    hog = """python -c 'import os; hoard = os.memfd_create("hoard"); [os.write(hoard, bytes(2**16)) for _ in range(2**14)]'"""
    status = release.ended(release.job(shell(hog), **tiny), seconds=200)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaRestarted")
    until(lambda: "OOMKilled" in str(release.pods("troupe.run/runner=tiny")), "the kubelet to report the cause")


def test_a_pool_scales_from_zero_and_back_and_keeps_its_busy_replica(release):
    elastic, selector = {"runnerRef": {"name": "elastic"}}, "troupe.run/runner=elastic"
    until(lambda: not release.pods(selector), "the pool to reach zero", 200, 1)
    names = [release.job(shell("sleep 600"), **elastic) for _ in range(4)]
    release.wait("elastic", "runners", seconds=200, running=3, queued=1)
    assert len(release.pods(selector)) == 3
    running = [name for name in names if release.status(name)["phase"] == "Running"]
    # The Job on the newest pod is kept, because Kubernetes would remove that pod first by default.
    created = {
        f"rte-{pod['metadata']['name']}-8000": pod["metadata"]["creationTimestamp"] for pod in release.pods(selector)
    }
    kept = max(running, key=lambda name: created[release.status(name)["replica"]])
    for name in reversed(names):
        if name != kept:
            release.delete(name)
    (member,) = release.replicas(1, "elastic")["members"]
    assert (member["id"], member["draining"]) == (release.status(kept)["replica"], False)
    release.delete(kept)
    until(lambda: not release.pods(selector), "the pool to return to zero", 200, 1)
