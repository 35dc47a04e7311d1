"""Several replicas of the RTE (the program that runs Ansible) behind one address: when they are full, drain or die."""

import json
import signal

import psutil
import pytest

from hack.processes import fetch, until
from tests.support.plays import BlockingTask, say, shell
from tests.support.stack import QUICK_LEASE, TOKEN

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def offers(stack, result):
    """Returns how many of the operator's offers, which ask a replica to claim a run, have had this result."""
    labels = f'namespace="{stack.namespace}",result="{result}",runner="localhost"'
    return stack.operator.metrics().get(f"troupe_offers_total{{{labels}}}", 0)


@pytest.mark.endurance
def test_three_one_slot_replicas_run_thirty_jobs_each_once(stack, tmp_path):
    stack.start(3, RTE_MAX_JOBS=1)
    names = [stack.job(shell(f"echo {number} >>{tmp_path}/ran")) for number in range(30)]
    assert len({stack.succeeded(name)["replica"] for name in names}) == 3
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(30))
    labels = f'namespace="{stack.namespace}",phase="Succeeded",runner="localhost"'
    until(lambda: stack.operator.metrics()[f"troupe_jobs_finished_total{{{labels}}}"] == 30, "the counter")
    assert stack.operator.metrics()[f"troupe_jobs{{{labels}}}"] == 30


def test_a_full_replica_answers_503_and_any_replica_answers_for_any_job(stack, tmp_path):
    # A replica also claims runs at each heartbeat. Make those rare, so that only the operator's offers can start a Job.
    stack.start(2, RTE_MAX_JOBS=1, RTE_HEARTBEAT_SECONDS=300, RTE_LEASE_SECONDS=900, RTE_REGISTER_SECONDS=300)
    gate = BlockingTask(tmp_path)
    blocker = stack.job(gate.task)
    full = stack.rte_of(blocker)
    (free,) = set(stack.rtes) - {full}
    assert fetch(f"{full.url}/rte/v1/jobs", "POST", BEARER)[0] == 503
    assert fetch(f"{free.url}/rte/v1/jobs", "POST", BEARER)[0] == 204
    assert fetch(f"{full.url}/ready")[0] == 200
    assert full.metrics()["troupe_rte_running"] == full.metrics()["troupe_rte_max_jobs"] == 1

    # Only one Job is used, because a replica that finishes a run claims the next one without waiting for an offer.
    stack.service.take_in_turn(full.port, full.port, free.port)
    name = stack.job()
    assert stack.succeeded(name)["replica"].endswith(str(free.port))
    assert "Waiting" not in stack.log(name)
    assert offers(stack, "full") >= 2

    job = f"/rte/v1/jobs/{stack.get(blocker)['metadata']['uid']}"
    for method, where in (("GET", "/rte/v1/health"), ("POST", "/rte/v1/jobs"), ("GET", job), ("POST", f"{job}/cancel")):
        assert fetch(free.url + where, method)[0] == 401
        assert fetch(free.url + where, method, {"Authorization": "Bearer wrong"})[0] == 401
    assert [fetch(free.url + where)[0] for where in ("/live", "/ready", "/metrics")] == [200] * 3
    assert json.loads(fetch(f"{full.url}/rte/v1/health", headers=BEARER)[1])["running"] == 1
    answers = [json.loads(fetch(rte.url + job, headers=BEARER)[1]) for rte in (full, free)]
    assert answers[0] == answers[1] and (answers[0]["phase"], answers[0]["name"]) == ("Running", blocker)
    assert fetch(f"{free.url}/rte/v1/jobs/nonsense", headers=BEARER)[0] == 404
    gate.reached()
    assert fetch(f"{free.url}{job}/cancel", "POST", BEARER)[0] == 202
    assert stack.ended(blocker)["phase"] == "Aborted" and not gate.waiting()


@pytest.mark.long
def test_a_job_waits_for_a_slot_until_the_queue_limit(stack, tmp_path):
    stack.start(operator={"RTE_QUEUE_MINUTES": 0.1, "OFFER_SECONDS": 0.3}, RTE_MAX_JOBS=1)
    gate = BlockingTask(tmp_path)
    stack.job(gate.task)
    gate.reached()
    mark = shell(f"touch {tmp_path}/ran")
    paused, overdue, aborted, deleted = (stack.job(mark) for _ in range(4))
    stack.patch(paused, suspend=True)
    stack.patch(aborted, abort=True)
    stack.delete(deleted)
    assert stack.wait(overdue, phase="Queued")["message"] == "Waiting for a free slot on RTE localhost"
    assert stack.ended(aborted)["phase"] == "Aborted"
    status = stack.wait(overdue, phase="Failed")
    assert status["message"] == "the RTE 'localhost' stayed busy for 0.1 minutes (RTE_QUEUE_MINUTES)"
    assert stack.log(overdue) == "Waiting for a free slot on RTE localhost\n"
    assert offers(stack, "full") > 6

    gate.open()
    stack.output()
    assert not (tmp_path / "ran").exists()
    stack.patch(paused, suspend=False)  # The time that the Job was suspended does not count towards the queue limit.
    stack.succeeded(paused)


@pytest.mark.long
def test_sigterm_lets_a_short_playbook_finish_and_stops_a_long_one(stack, tmp_path):
    stack.start(RTE_DRAIN_SECONDS=5)
    short, long = BlockingTask(tmp_path, "short"), BlockingTask(tmp_path, "long")
    finishes, cut = stack.job(short.task), stack.job(say("so far"), long.task)
    short.reached()
    long.reached()
    stack.rte.send(signal.SIGTERM)
    until(lambda: fetch(f"{stack.rte.url}/ready")[0] == 503, "the drain")
    assert fetch(f"{stack.rte.url}/rte/v1/jobs", "POST", BEARER) == (503, "draining")
    assert stack.rte.metrics()["troupe_rte_draining"] == 1
    short.open()
    stack.succeeded(finishes)
    assert stack.rte.popen.wait(60) == 0
    status = stack.ended(cut)
    assert (status["phase"], status["reason"]) == ("Abandoned", "Drained")
    assert "so far" in stack.log(cut) and not long.waiting() and not stack.workspaces()

    stack.rte.env["RTE_DRAIN_SECONDS"] = "3600"
    assert stack.rte.restart().stop(signal.SIGTERM) == 0  # An idle replica exits without waiting for the drain time.


@pytest.mark.long
def test_a_killed_rtes_job_is_abandoned_when_the_same_id_returns(stack, tmp_path):
    stack.start()
    gate = BlockingTask(tmp_path)
    name = stack.job(gate.task)
    gate.reached()
    family = psutil.Process(stack.rte.pid).children(recursive=True)
    stack.rte.stop()
    until(lambda: all(not one.is_running() or one.status() == "zombie" for one in family), "its processes to end")
    stack.rte.restart()
    status = stack.ended(name)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaRestarted")
    assert status["message"].endswith("check the hosts before running it again")
    stack.output()
    assert gate.entries == 1 and not stack.workspaces()


@pytest.mark.long
def test_a_killed_rtes_job_is_abandoned_when_its_heartbeat_ages_and_runs_again_only_if_asked(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    plain, retried = BlockingTask(tmp_path, "plain"), BlockingTask(tmp_path, "retried")
    once, again = stack.job(plain.task), stack.job(retried.task, retry={"maxRetries": 1, "backoffSeconds": 0})
    plain.reached()
    retried.reached()
    stack.rte.stop()
    stack.add_rte()
    status = stack.ended(once)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaLost")
    assert status["message"] == (
        f"the RTE replica {status['replica']} stopped sending heartbeats; check the hosts before running it again"
    )
    retried.open()
    runs = stack.succeeded(again)["runs"]
    assert [run["phase"] for run in runs] == ["Abandoned", "Succeeded"] and runs[0]["replica"] != runs[1]["replica"]
    assert (plain.entries, retried.entries) == (1, 2)


@pytest.mark.long
def test_a_killed_supervisor_or_warm_server_leaves_no_process_and_the_rte_goes_on(stack, tmp_path):
    stack.start()
    first, second = BlockingTask(tmp_path, "first"), BlockingTask(tmp_path, "second")
    name = stack.job(first.task)
    first.reached()
    (server,) = psutil.Process(stack.rte.pid).children()
    server.children()[0].kill()
    assert stack.ended(name)["reason"] == "ProcessKilled"
    until(lambda: not first.waiting(), "the orphans to end")

    name = stack.job(second.task)
    second.reached()
    server.kill()
    second.open()
    stack.succeeded(name)
    assert "hello" in stack.output()
