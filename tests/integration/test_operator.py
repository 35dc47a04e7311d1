"""The operator: restarts, deletions, copies, and two side by side."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hack import tools
from hack.kubernetes import RefusedError
from hack.processes import fetch, until
from tests.support.plays import Gate, say, shell
from troupe_core import LOG_KEY_HEADER, UID_ANNOTATION


def test_nothing_is_lost_when_the_operator_is_killed_mid_run(stack, tmp_path):
    stack.start(RTE_MAX_JOBS=2)
    gate, doomed = Gate(tmp_path), Gate(tmp_path, "doomed")
    name, deleted = stack.job(say("one"), gate.task, say("two")), stack.job(doomed.task)
    gate.reached()
    doomed.reached()
    queued = stack.job(shell(f"touch {tmp_path}/queued"))
    stack.wait(queued, phase="Queued")
    follow = [tools.program("troupe"), "logs", "-f", name]
    with subprocess.Popen(follow, env=stack.user_env, stdout=subprocess.PIPE, text=True) as follower:
        followed = follower.stdout.readline()
        stack.operator.stop()
        stack.delete(deleted)
        late = stack.job()
        gate.open()
        until((tmp_path / "queued").exists, "the queued Job to start without an operator")
        stack.operator.restart()
        followed += follower.stdout.read()
    for job in (name, queued, late):
        stack.succeeded(job)
    assert gate.entries == 1 and follower.returncode == 0
    assert followed == stack.log(name) and [followed.count(word) for word in ('"one"', '"two"', "RECAP")] == [1, 1, 1]
    until(lambda: not doomed.waiting(), "the sweep to find the deletion")


def test_a_finished_job_never_runs_again_even_without_its_rows(stack, tmp_path):
    stack.start()
    name = stack.job(shell(f"echo >>{tmp_path}/ran"))
    stack.succeeded(name)
    before = stack.get(name)
    assert "finalizers" not in before["metadata"]
    assert stack.operator.stop(signal.SIGTERM) == 0
    stack.sql("DELETE FROM job")
    stack.operator.restart()
    stack.output()
    assert stack.get(name) == before and (tmp_path / "ran").read_text() == "\n"


def test_a_job_recreated_under_its_name_is_a_new_job(pool, tmp_path):
    gate = Gate(tmp_path)
    pool.job(gate.task, name="twice")
    gate.reached()
    pool.delete("twice")
    assert "the second" in pool.output(say("the second"), name="twice")
    until(lambda: not gate.waiting(), "the first to end")


def test_a_copy_from_a_backup_is_held(pool, tmp_path):
    pool.wait(original := pool.job(suspend=True), phase="Pending")
    annotations = pool.get(original)["metadata"]["annotations"]
    copy = pool.job(shell(f"touch {tmp_path}/ran"), metadata={"annotations": annotations})
    assert f"annotate tjob {copy} {UID_ANNOTATION}-" in pool.wait(copy, phase="Pending", reason="Restored")["message"]
    assert not (tmp_path / "ran").exists()
    pool.patch(copy, metadata={"annotations": {UID_ANNOTATION: None}})
    pool.succeeded(copy)


def test_the_ttl_deletes_a_job_unless_gitops_tracks_it(pool):
    tracked = pool.job(ttlSecondsAfterFinished=0, metadata={"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}})
    until(lambda: "TTLIgnored" in pool.event_reasons(tracked), "the Event")
    brief, later = pool.job(ttlSecondsAfterFinished=0), pool.job(ttlSecondsAfterFinished=3600)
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
def test_two_operators_count_each_job_once_and_either_can_go(stack, tmp_path):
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
    gate = Gate(tmp_path)
    stack.job(gate.task)
    gate.reached()
    assert stack.operator.stop(signal.SIGTERM) == 0 and gate.waiting()
    stack.operator.restart()
    stack.api.call("DELETE", f"/api/v1/namespaces/{stack.namespace}")
    until(lambda: "being terminated" in refusal(stack), "the API server to know")
    assert stack.operator.stop(signal.SIGTERM) == 0 and not gate.waiting()


def refusal(stack):
    try:
        stack.job(suspend=True)
    except RefusedError as error:
        return str(error)
    return ""


@pytest.mark.long
def test_a_follower_is_woken_by_output_and_by_the_end(stack, tmp_path):
    stack.start(operator={"POLL_SECONDS": 3600, "SWEEP_SECONDS": 1})
    first, second = Gate(tmp_path, "first"), Gate(tmp_path, "second")
    name = stack.job(first.task, say("between"), second.task | {"name": "last"})
    stack.wait(name, phase="Running")
    first.reached()

    def wakes(gate, condition):
        """With no poll, a wait of 30 seconds that is not woken outlasts the patience of this test."""
        with ThreadPoolExecutor() as threads:
            following = threads.submit(
                until, lambda: condition(stack.read(name, after=stack.read(name)["last"], wait=30)), "news"
            )
            until(lambda: stack.sql("SELECT 1 FROM feed WHERE followed_until > now()"), "the follower")
            gate.open()
            return following.result(timeout=25)

    until(lambda: "TASK [raw]" in stack.log(name), "the output so far")
    assert wakes(first, lambda page: page["events"]) and wakes(second, lambda page: page["final"])
