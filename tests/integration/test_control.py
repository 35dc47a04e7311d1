"""Tests a Job's priority, memory, locks, slices, retries and dependencies on a running stack."""

import signal

import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell
from tests.support.stack import QUICK_LEASE

HOST = "{{ inventory_hostname }}"
RETRY = {"maxRetries": 2, "backoffSeconds": 0}


def note(folder, text=HOST, **task):
    return shell(f"echo {text} >>{folder}/notes", **task)


def notes(folder):
    return (folder / "notes").read_text().split()


def fails_once(folder, host):
    return shell(f"! mkdir {folder}/failed-{host}", when=f"inventory_hostname == '{host}'")


@pytest.mark.long
def test_priority_then_age_and_memory_decide_what_starts(stack, tmp_path):
    stack.start(RTE_MAX_JOBS=1, RTE_MEMORY="1Gi")
    gate = BlockingTask(tmp_path)
    too_large = stack.job(memory="2Gi", priority=9)
    stack.job(gate.task)
    gate.reached()
    for name, priority in (("low", -1), ("old", 0), ("new", 0), ("high", 5), ("raised", 0)):
        stack.wait(
            stack.job(note(tmp_path, name), name=name, priority=priority, memory="1Gi" if name == "old" else "1Mi"),
            phase="Queued",
        )
    stack.patch("raised", priority=7)
    until(lambda: stack.sql("SELECT 1 FROM job WHERE priority = 7"), "the change")
    gate.open()
    message = "needs 2Gi of memory, and the largest replica of the RTE 'localhost' has 1Gi"
    stack.wait(too_large, phase="Queued", message=message)
    stack.succeeded("low")
    assert notes(tmp_path) == ["raised", "high", "old", "new", "low"]
    stack.add_operator(RTE_QUEUE_MINUTES=0.02)
    stack.operators[0].stop()
    assert stack.wait(too_large, phase="Failed")["message"] == message


@pytest.mark.endurance
def test_ten_jobs_with_one_lock_never_overlap_and_delay_no_other(stack, tmp_path):
    stack.start(3)
    gate = BlockingTask(tmp_path)
    names = []
    for number in range(10):
        names.append(stack.job(note(tmp_path, f"in{number}"), gate.task, note(tmp_path, f"out{number}"), locks=["db"]))
        stack.wait(names[-1], phase=bool)
    for name in names[1:]:
        stack.wait(name, phase="Queued", message=f"waiting for the lock 'db', held by the Job '{names[0]}'")
    stack.output()
    gate.open()
    for name in names:
        stack.succeeded(name)
    assert notes(tmp_path) == [f"{way}{number}" for number in range(10) for way in ("in", "out")]


@pytest.mark.long
def test_a_frozen_rtes_holder_is_dead_before_the_next_starts(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    held, ordinary = BlockingTask(tmp_path, "held"), BlockingTask(tmp_path, "ordinary")
    holder = stack.job(held.task, locks=["db"])
    stack.job(ordinary.task)
    held.reached()
    ordinary.reached()
    successor = stack.job(shell(f"! test -d /proc/{held.starts.read_text().strip()}"), locks=["db"])
    stack.rte.send(signal.SIGSTOP)
    stack.add_rte()
    stack.succeeded(successor)
    assert stack.ended(holder)["phase"] == "Abandoned" and ordinary.waiting()
    stack.rte.send(signal.SIGCONT)
    until(lambda: not ordinary.waiting(), "the thawed RTE to stop the abandoned run")


def test_slices_cover_each_matched_host_once_after_the_limit(pool, tmp_path):
    inventory = {"inline": "[web]\nw[1:6]\n[db]\nd1\n[all:vars]\nansible_connection=local"}
    plays = playbook(
        note(tmp_path),
        {"set_stats": {"data": {"seen": [HOST], "version": "1.2"}}, "run_once": True},
        hosts="web",
        serial=2,
    )
    name = pool.job(playbook=plays, inventory=inventory, limit="all:!w6", slices={"size": 2})
    status = pool.succeeded(name)
    assert sorted(notes(tmp_path)) == ["w1", "w2", "w3", "w4", "w5"]
    assert status["slices"] == {"total": 3, "running": 0, "succeeded": 3} and status["hosts"]["total"] == 5
    assert status["outputs"] == {"seen": ["w1", "w3", "w5"], "version": "1.2" * 3}
    assert "[slice 3] changed: [w5]" in pool.troupe("logs", name).stdout


def test_no_slice_starts_after_one_has_failed(pool, tmp_path):
    status, _ = pool.run(note(tmp_path), fails_once(tmp_path, "b"), inventory=local_hosts(*"abc"), slices={"size": 1})
    assert (status["reason"], status["failedHosts"], notes(tmp_path)) == ("TaskFailed", ["b"], ["a", "b"])
    assert status["message"].startswith("slice 2: task") and status["slices"]["succeeded"] == 1


def test_a_suspended_job_starts_no_further_run(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    name = pool.job(note(tmp_path), gate.task, inventory=local_hosts("a", "b"), slices={"size": 1}, suspend=True)
    pool.wait(name, phase="Pending", reason="Suspended")
    pool.patch(name, suspend=False)
    gate.reached()
    pool.patch(name, suspend=True)
    pool.wait(name, reason="Suspended")
    gate.open()
    pool.wait(name, slices={"total": 2, "running": 0, "succeeded": 1})
    pool.output()
    assert notes(tmp_path) == ["a"]
    pool.patch(name, suspend=False)
    pool.succeeded(name)


def test_a_retry_covers_the_unfinished_hosts_at_the_same_commit(pool, git, tmp_path):
    gate = BlockingTask(tmp_path)
    tasks = note(tmp_path), {"set_stats": {"data": {"count": 1}}}, gate.task, fails_once(tmp_path, "b")
    commit = git.commit("moving", {"site.yml": playbook(*tasks)["inline"]})
    name = pool.job(
        source=git.source("moving"),
        playbook={"path": "site.yml"},
        inventory=local_hosts(*"abc"),
        retry=RETRY | {"backoffSeconds": 1},
    )
    gate.reached()
    git.commit("moving", {"site.yml": "broken"})
    gate.open()
    status = pool.succeeded(name)
    assert sorted(notes(tmp_path)) == [*"abbc"] and (status["revision"], status["outputs"]) == (commit, {"count": 3})
    assert [(run["attempt"], run["phase"]) for run in status["runs"]] == [(1, "Failed"), (2, "Succeeded")]
    second = pool.troupe("logs", name, "--attempt", 2).stdout
    assert "[b]" in second and "[a]" not in second and "Attempt 2 follows in 1 s" in pool.log(name)


@pytest.mark.parametrize(
    "first_play", [{"hosts": "a"}, {"any_errors_fatal": True}, {"serial": 1, "order": "reverse_inventory"}], ids=str
)
def test_a_host_that_the_playbook_did_not_finish_is_retried_too(pool, tmp_path, first_play):
    """In each case Ansible stops before the second play, and its recap shows no failure on b or c."""
    first = playbook(say("all"), fails_once(tmp_path, "a"), **first_play)
    plays = first["inline"] + playbook(shell(f"echo {HOST} >>{tmp_path}/second"))["inline"]
    status = pool.succeeded(pool.job(playbook={"inline": plays}, inventory=local_hosts(*"abc"), retry=RETRY))
    assert sorted((tmp_path / "second").read_text().split()) == [*"abc"] and (
        status["attempts"],
        status["hosts"]["ok"],
    ) == (2, 3)


def test_a_retry_never_widens_when_its_hosts_have_left_the_inventory(pool, tmp_path):
    script = f"""#!/bin/sh\n[ -e {tmp_path}/failed-b ] && echo '{{"b": ["a"], "_meta": {{"hostvars": {{}}}}}}' || echo '{{"g": ["a", "b"], "_meta": {{"hostvars": {{}}}}}}'\n"""
    spec = {
        "source": {"configMapRef": pool.config_map("shrinks", {"hosts": script})},
        "inventory": {"paths": ["hosts"]},
    }
    status, _ = pool.run(
        note(tmp_path), fails_once(tmp_path, "b"), vars={"ansible_connection": "local"}, retry=RETRY, **spec
    )
    assert (status["phase"], status["message"], status["attempts"]) == (
        "Failed",
        "host b is unreachable: no longer in the inventory",
        3,
    )
    assert sorted(notes(tmp_path)) == ["a", "b"]


def test_only_the_phases_that_were_named_are_retried_and_only_within_the_timeout(pool):
    assert pool.run({"fail": {}}, retry=RETRY | {"when": ["Abandoned"]})[0]["attempts"] == 1
    status, _ = pool.run({"fail": {}}, retry=RETRY | {"backoffSeconds": 600}, timeoutSeconds=4)
    assert (status["reason"], status["attempts"]) == ("TimedOut", 1)


def test_a_job_says_that_it_waits_to_retry(pool):
    name = pool.job({"fail": {}}, retry=RETRY | {"backoffSeconds": 600})
    pool.wait(name, reason="RetryBackoff", message="waiting to retry, after attempt 1 of 3")


def test_a_job_waits_for_others_and_gets_their_outputs_as_literals(pool):
    later = pool.job(say("{{ word }} {{ number }}"), dependsOn=[{"name": "one"}, {"name": "two"}])
    pool.wait(
        later,
        phase="Pending",
        message="waiting for the Job 'one' (which does not exist), 'two' (which does not exist) to succeed",
    )
    pool.succeeded(
        pool.job(
            {"set_stats": {"data": {"word": "{{ text }}"}}},
            name="one",
            vars={"text": "{{ 6 * 7 }}"},
            ttlSecondsAfterFinished=0,
        )
    )
    pool.job(
        shell("sleep 1.5"), {"set_stats": {"data": {"number": 2}}}, name="two"
    )  # This outlasts the first Job's TTL.
    pool.succeeded(later)
    assert "{{ 6 * 7 }} 2" in pool.log(later)
    until(lambda: not pool.get("one"), "the TTL, now that nothing needs the Job")


def test_a_failed_dependency_or_a_cycle_fails_the_job(pool):
    status, _ = pool.run(dependsOn=[{"name": pool.job({"fail": {}}, name="bad")}])
    assert (status["reason"], status["message"]) == (
        "DependencyFailed",
        "it depends on the Job 'bad', which ended Failed",
    )
    assert pool.run(name="own", dependsOn=[{"name": "own"}])[0]["message"] == "dependsOn forms a cycle: own -> own"
    for name, other in ("xy", "yz", "zx"):
        pool.job(name=name, dependsOn=[{"name": other}])
    reasons = {pool.wait(name, phase="Failed")["reason"] for name in "xyz"}
    assert "DependencyCycle" in reasons and reasons <= {"DependencyCycle", "DependencyFailed"}


@pytest.mark.parametrize("inventory", [{}, {"inventory": local_hosts("bystander")}], ids=["alone", "implicit"])
def test_a_retry_reaches_the_hosts_that_it_adds(pool, tmp_path, inventory):
    add = {"add_host": {"name": "new", "groups": "made", "ansible_connection": "local"}}
    plays = (
        playbook(fails_once(tmp_path, "localhost"), add, hosts="localhost")["inline"]
        + playbook(note(tmp_path), hosts="made")["inline"]
    )
    status = pool.succeeded(pool.job(playbook={"inline": plays}, retry=RETRY, **inventory))
    assert (status["attempts"], status["hosts"]["ok"], notes(tmp_path)) == (2, 2, ["new"])


def test_a_secret_within_a_hosts_name_does_not_spoil_its_retry_and_fixed_outputs_do_not_add_up(pool, tmp_path):
    spec = {
        "inventory": local_hosts("prod-1", "prod-2"),
        "varsFrom": [{"secretRef": pool.secret("stage", {"stage": "prod"})}],
    }
    build = {"set_stats": {"data": {"build": 42}, "aggregate": False}}
    status = pool.succeeded(pool.job(build, fails_once(tmp_path, "prod-2"), slices={"size": 1}, retry=RETRY, **spec))
    assert (status["hosts"]["ok"], status["outputs"]) == (2, {"build": 42})


def test_a_job_that_was_changed_while_suspended_resumes(pool):
    name = pool.job(suspend=True)
    pool.patch(name, priority=1)
    until(lambda: pool.sql("SELECT 1 FROM job WHERE name = %s AND generation = 2", name), "the change")
    pool.patch(name, suspend=False)
    pool.succeeded(name)
