"""Tests runners whose replicas reach the operator over a WebSocket, and not the database directly.

The first test has several such replicas share the Jobs. The second puts one in a zone, a network that cannot reach git,
so that another runner must fetch its sources. `test_sources.py` also runs all its cases through a zone.
"""

import os
import signal

import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, local_hosts, playbook, say
from tests.support.remotes import GitServer
from tests.support.stack import QUICK_LEASE
from tests.support.zone import add_zone

pytestmark = pytest.mark.long


@pytest.mark.parametrize("mode", ["outbound", pytest.param("inbound", marks=pytest.mark.endurance)])
def test_socket_replicas_share_the_jobs_and_survive_a_drain_and_a_kill(stack, tmp_path, mode):
    add = stack.add_outbound if mode == "outbound" else stack.add_inbound
    stack.declare_socket_runner(mode, pooled=True)
    settings = QUICK_LEASE | {"RTE_LEASE_SECONDS": 12, "RTE_MAX_JOBS": 1, "RTE_DRAIN_SECONDS": 600}
    add(**settings), add(**settings)
    stack.start(0).await_replicas(2, mode)
    gate = BlockingTask(tmp_path)
    drained, killed = stack.job(gate.task, say("the end")), stack.job(gate.task)
    gate.reached(2)
    waiting = stack.job()
    stack.wait(waiting, reason="WaitingForSlot")
    stack.rte_of(drained).send(signal.SIGTERM)
    stack.rte_of(killed).stop()
    third = add(**settings)
    assert stack.succeeded(waiting)["replica"].endswith(str(third.port))
    assert stack.ended(killed)["reason"] == "ReplicaLost"
    assert "Draining" in stack.troupe("runners").stdout
    gate.open()
    assert stack.succeeded(drained) and "the end" in stack.log(drained) and gate.entries == 2


def test_all_slices_and_retries_in_a_zone_use_one_fetch_even_if_the_socket_is_cut(stack, tmp_path):
    git, gate = GitServer(stack), BlockingTask(tmp_path)
    source = {"git": {"url": f"{git.url}/it", "secretRef": stack.secret("git", git.login)}}
    fails_once = {"fail": {}, "when": "inventory_hostname == 'b' and troupe_attempt == 1"}
    site = playbook(say("{{ lookup('file', 'word') }} {{ inventory_hostname }}"), gate.task, fails_once)["inline"]
    commit = git.commit("it", {"site.yml": site, "word": "first", "filler": os.urandom(4 * 2**20)})
    gateway = add_zone(stack, "declared")
    stack.start(0).await_replicas(1, "zone")
    spec = {"source": source, "playbook": {"path": "site.yml"}, "inventory": local_hosts(*"ab")}
    name = stack.job(**spec, slices={"size": 1}, retry={"maxRetries": 1, "backoffSeconds": 0})
    assert "which 'zone' names in sourcesFrom" in stack.wait(name, reason="RunnerMissing")["message"]
    assert "/declared' cannot fetch for it" in stack.troupe("doctor").stdout

    stack.declare_runner(default=False)
    stack.add_rte(RTE_REGISTER=0)
    until(lambda: gateway.carried > 2**20, "the bundle to be on its way", pause=0.005)
    gateway.cut()
    gate.reached()
    git.commit("it", {"word": "second"})
    gate.open()
    assert stack.succeeded(name)["revision"] == commit
    assert stack.log(name).count('"first ') == 3 and git.fetches("it") == 1
    assert not stack.sql("SELECT 1 FROM bundle_part") and "cannot fetch" not in stack.troupe("doctor").stdout

    carried = gateway.carried
    stack.output(source={"git": source["git"] | {"ref": commit}})
    assert gateway.carried - carried < 50_000
    stack.patch("zone", "runners", sourcesFrom=None)
    stack.wait("zone", "runners", observedGeneration=2)
    assert "connect" in stack.run(**spec)[0]["message"]
