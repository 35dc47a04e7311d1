"""Tests the operator as a real process: restarts, deleted and copied Jobs, and two operators side by side.

A `BlockingTask` is a playbook task that blocks until the test opens it, which keeps a Job running for as long as needed.
"""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hack import tools
from hack.kubernetes import RefusedError
from hack.processes import fetch, until
from tests.support.plays import BlockingTask, say, shell
from tests.support.stack import Stack
from troupe_core import LOG_KEY_HEADER, UID_ANNOTATION


@pytest.fixture(scope="module")
def pool(servers):
    """An operator and one RTE with two slots, so that a third Job has to queue."""
    with Stack.open(servers) as opened:
        yield opened.start(RTE_MAX_JOBS=2)


def test_an_operator_killed_mid_run_loses_nothing_and_a_finished_job_never_runs_again(pool, tmp_path):
    """Each of five Jobs is in another state during the outage. They share one test because a restart is slow."""
    finished = pool.job(shell(f"echo >>{tmp_path}/ran"))
    gate, doomed = BlockingTask(tmp_path), BlockingTask(tmp_path, "doomed")
    running, deleted = pool.job(say("one"), gate.task, say("two")), pool.job(doomed.task)
    pool.succeeded(finished)
    gate.reached()
    doomed.reached()
    queued = pool.job(shell(f"touch {tmp_path}/queued"))
    pool.wait(queued, phase="Queued")
    before = pool.get(finished)
    assert "finalizers" not in before["metadata"]

    follow = [tools.program("troupe"), "logs", "-f", running]
    with subprocess.Popen(follow, env=pool.user_env, stdout=subprocess.PIPE, text=True) as follower:
        followed = follower.stdout.readline()
        pool.operator.stop()
        pool.delete(deleted)
        pool.sql("DELETE FROM job WHERE name = %s", finished)  # Now only its status says that the Job has run.
        late = pool.job()
        gate.open()
        until((tmp_path / "queued").exists, "the queued Job to start without an operator")
        pool.operator.restart()
        followed += follower.stdout.read()
    for job in (running, queued, late):
        pool.succeeded(job)
    assert gate.entries == 1 and follower.returncode == 0
    assert followed == pool.log(running)
    assert [followed.count(word) for word in ('"one"', '"two"', "RECAP")] == [1, 1, 1]
    until(lambda: not doomed.waiting(), "the operator to find the deletion that it missed")
    assert pool.get(finished) == before and (tmp_path / "ran").read_text() == "\n"


def test_a_job_recreated_under_its_name_is_a_new_job(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    pool.job(gate.task, name="twice")
    gate.reached()
    pool.delete("twice")
    assert "the second" in pool.output(say("the second"), name="twice")
    until(lambda: not gate.waiting(), "the first to end")


def test_a_job_restored_from_a_backup_waits_until_a_user_releases_it(pool, tmp_path):
    pool.wait(original := pool.job(suspend=True), phase="Pending")
    annotations = pool.get(original)["metadata"]["annotations"]
    copy = pool.job(shell(f"touch {tmp_path}/ran"), metadata={"annotations": annotations})
    assert f"annotate tjob {copy} {UID_ANNOTATION}-" in pool.wait(copy, phase="Pending", reason="Restored")["message"]
    assert not (tmp_path / "ran").exists()
    pool.patch(copy, metadata={"annotations": {UID_ANNOTATION: None}})
    pool.succeeded(copy)


def test_the_ttl_deletes_a_job_unless_gitops_tracks_it(pool):
    tracked = pool.job(ttlSecondsAfterFinished=0, metadata={"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}})
    brief, later = pool.job(ttlSecondsAfterFinished=0), pool.job(ttlSecondsAfterFinished=3600)
    until(lambda: "TTLIgnored" in pool.event_reasons(tracked), "the Event")
    pool.succeeded(later)
    until(lambda: not pool.get(brief), "the deletion")
    assert pool.get(tracked) and pool.get(later)
    pool.patch(later, ttlSecondsAfterFinished=1)
    until(lambda: not pool.get(later), "the deletion after a change")


def test_a_log_key_opens_one_job_and_no_other(pool):
    names = pool.job(), pool.job()
    keys = [pool.succeeded(name)["log"]["key"] for name in names]
    for part in ("events", "hosts"):
        url = f"{pool.log_url}/jobs/{pool.get(names[0])['metadata']['uid']}/{part}"
        assert [fetch(url, headers={LOG_KEY_HEADER: key})[0] for key in (*keys, "", "é")] == [200, 403, 403, 403]
        assert fetch(url)[0] == 403
    assert fetch(f"{url}?after=x", headers={LOG_KEY_HEADER: keys[0]})[0] == 400
    assert fetch(f"{pool.log_url}/metrics")[0] == 404


@pytest.mark.long
def test_two_operators_count_each_job_once_and_one_takes_over_from_the_leader(stack, tmp_path):
    operators = [stack.add_operator()]
    operators.append(stack.start().operator)
    operators[0].ready()
    names = [stack.job(shell(f"echo {number} >>{tmp_path}/ran")) for number in range(6)]
    for name in names:
        stack.succeeded(name)

    def total(metric):
        series = f'{metric}{{namespace="{stack.namespace}",phase="Succeeded",runner="localhost"}}'
        return sum(operator.metrics().get(series, 0) for operator in operators)

    until(lambda: total("troupe_jobs_finished_total") == total("troupe_jobs") == 6, "the sums")
    assert sorted((tmp_path / "ran").read_text().split()) == [*"012345"]
    until(lambda: all(stack.event_reasons(name) == ["Succeeded"] for name in names), "one Event each")
    leader = next(operator for operator in operators if any("troupe_jobs{" in series for series in operator.metrics()))
    leader.stop()
    operators.remove(leader)
    stack.output()
    until(lambda: total("troupe_jobs") == 7, "the other to lead")


@pytest.mark.long
def test_an_operator_aborts_the_jobs_of_its_namespace_only_when_that_is_deleted(stack, tmp_path):
    stack.start()
    gate = BlockingTask(tmp_path)
    stack.job(gate.task)
    gate.reached()
    assert stack.operator.stop(signal.SIGTERM) == 0 and gate.waiting()
    stack.operator.restart()
    stack.api.call("DELETE", f"/api/v1/namespaces/{stack.namespace}")
    until(lambda: "being terminated" in refusal(stack), "the API server to know")
    assert stack.operator.stop(signal.SIGTERM) == 0 and not gate.waiting()


def refusal(stack):
    """Tries to create a Job, and returns the API server's error, if any."""
    try:
        stack.job(suspend=True)
    except RefusedError as error:
        return str(error)
    return ""


@pytest.mark.long
def test_a_client_that_follows_output_is_woken_by_new_output_and_by_the_jobs_end(stack, tmp_path):
    stack.start(operator={"POLL_SECONDS": 3600, "SWEEP_SECONDS": 1})
    first, second = BlockingTask(tmp_path, "first"), BlockingTask(tmp_path, "second")
    name = stack.job(first.task, say("between"), second.task | {"name": "last"})
    stack.wait(name, phase="Running")
    first.reached()

    def wakes(gate, condition):
        """Polling is off, so only a NOTIFY can end the 30-second request before this gives up at 25."""
        with ThreadPoolExecutor() as threads:
            following = threads.submit(
                until, lambda: condition(stack.read(name, after=stack.read(name)["last"], wait=30)), "more output"
            )
            until(lambda: stack.sql("SELECT 1 FROM feed WHERE followed_until > now()"), "the follower")
            gate.open()
            return following.result(timeout=25)

    until(lambda: "TASK [raw]" in stack.log(name), "the output so far")
    assert wakes(first, lambda page: page["events"]) and wakes(second, lambda page: page["final"])
