"""Tests that no Job is lost or repeated when replicas are full, scaled or out of memory."""

from hack.processes import until
from tests.support.plays import say, shell
from tests.support.release import FILL_MEMORY, OPERATORS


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


def test_scaling_a_pool_and_losing_an_operator_lose_nothing(release):
    """The test of the upgrade guide covers scaling by Helm, and the restart of every pod."""
    with release.witness.steady_stream("scale"):
        for count in (1, 3):
            release.kubectl("scale", "deployment/troupe-rte-default", f"--replicas={count}")
            release.replicas(count)
        old_operators = release.pod_names(OPERATORS)
        release.kubectl("delete", "pod", min(old_operators), "--grace-period=0", "--force")
        (new,) = until(lambda: release.pod_names(OPERATORS) - old_operators, "a new operator")
        release.wait(new, "pods", containerStatuses=lambda found: found and found[0]["ready"])


def test_an_rte_that_runs_out_of_memory_abandons_its_job(release):
    tiny = {"runnerRef": {"name": "tiny"}}
    facts = (
        {"setup": {"gather_subset": "min"}},
        shell("ssh -G host && git --version"),
        say("{{ ansible_facts.user_uid }} {{ lookup('env', 'POOL_NOTE') }}"),
    )
    release.succeeded(name := release.job(*facts, **tiny))
    assert "1000150000 from the pool" in release.troupe("logs", name)
    status = release.ended(release.job(shell(FILL_MEMORY), **tiny), seconds=200)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaRestarted")
    until(lambda: "OOMKilled" in str(release.pods("troupe.run/runner=tiny")), "the kubelet to report the cause")


def test_a_pool_scales_from_zero_and_back_and_keeps_its_busy_replica(release):
    elastic, selector = {"runnerRef": {"name": "elastic"}}, "troupe.run/runner=elastic"
    until(lambda: not release.pods(selector), "the pool to reach zero", 200)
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
    until(lambda: not release.pods(selector), "the pool to return to zero", 200)
