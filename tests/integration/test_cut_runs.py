"""A run that is cut off keeps its host results, and a rerun leaves the finished hosts alone."""

import json
import signal

import pytest

from hack.processes import until
from tests.support.dumps import dump_of, restore
from tests.support.plays import Gate, local_hosts, playbook, say, shell
from tests.support.stack import QUICK_LEASE


def upgrade(stack, folder, **spec):
    """A rolling upgrade of four hosts, once it has got to the second."""
    gate = Gate(folder)
    tasks = (
        gate.task | {"name": "wait", "when": "inventory_hostname == 'b'"},
        shell(f"echo {{{{ inventory_hostname }}}} >>{folder}/upgraded"),
    )
    name = stack.job(playbook=playbook(*tasks, serial=1), inventory=local_hosts(*"abcd"), **spec)
    gate.reached()
    stack.wait(name, phase="Running")
    until(lambda: rows(stack, name).get("b") == ("running", "wait"), "the results so far to be stored")
    return name, gate


def rows(stack, name):
    return {row["host"]: (row["result"], row["task"]) for row in stack.read(name, "hosts")["hosts"]}


def upgraded(folder):
    return "".join((folder / "upgraded").read_text().split())


@pytest.mark.parametrize(
    ("mode", "cut"),
    [
        ("inbound", "abort"),
        ("outbound", "kill"),
        *(pytest.param("database", cut, marks=pytest.mark.long) for cut in ("timeout", "drain", "loss")),
    ],
)
def test_results_outlive_the_cut(stack, tmp_path, mode, cut):
    # An RTE that restarts must be back within its lease for its spool to count.
    stack.start_in(mode, RTE_DRAIN_SECONDS=0.1, **QUICK_LEASE if cut == "loss" else {})
    name, gate = upgrade(stack, tmp_path, **{"timeoutSeconds": 6} if cut == "timeout" else {})
    if cut == "abort":
        stack.patch(name, abort=True)
    elif cut == "loss":  # With its spool, as when a node dies.
        stack.rte.stop()
        stack.add_rte()
    elif cut != "timeout":
        stack.rte.stop(signal.SIGTERM if cut == "drain" else signal.SIGKILL)
        stack.rte.start()
    rest = "interrupted" if cut == "loss" else "untouched"
    assert stack.ended(name)["hosts"][rest] == 2 + (cut == "loss")
    assert rows(stack, name) == {"a": ("ok", "raw"), "b": ("interrupted", "wait"), "c": (rest, None), "d": (rest, None)}
    gate.open()
    stack.rtes[-1].ready()  # A Job fails at once while nothing answers at its runner's address.
    result = stack.troupe("rerun", name, "--failed")
    assert result.returncode == 0 and upgraded(tmp_path) == "abcd"
    assert (
        f"runs on 3 hosts: {'b, c, d (interrupted)' if cut == 'loss' else 'b (interrupted); c, d (untouched)'}"
        in result.stderr
    )


@pytest.mark.long
def test_a_retry_after_a_kill_leaves_finished_hosts_alone(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    name, gate = upgrade(stack, tmp_path, retry={"maxRetries": 1, "backoffSeconds": 0})
    stack.rte.stop()
    until(lambda: not gate.waiting(), "the run to die with its RTE")
    gate.open()
    stack.add_rte()
    assert stack.succeeded(name)["hosts"]["ok"] == 4 and upgraded(tmp_path) == "abcd"


@pytest.mark.long
def test_after_a_restore_results_come_from_status_or_are_refused(stack, tmp_path):
    stack.start()
    gate = Gate(tmp_path)
    tasks = (
        gate.task,
        shell(f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/upgraded"),
        {"fail": {}, "when": "inventory_hostname == 'b'"},
    )
    failed = stack.job(*tasks, inventory=local_hosts(*"abc"), forks=3)
    gate.reached(3)
    (other := tmp_path / "other").mkdir()
    aborted, held = upgrade(stack, other)
    dump = dump_of(stack)
    gate.open()
    stack.patch(aborted, abort=True)
    newer = stack.job({"fail": {}, "when": "inventory_hostname == 'b'"}, inventory=local_hosts(*"ab"))
    for name in (failed, aborted, newer):
        stack.ended(name)
    held.open()
    restore(stack, dump)

    until(
        lambda: [result for result, _ in rows(stack, failed).values()] == ["ok", "failed", "ok"],
        "the results from status",
    )
    assert stack.log(failed).endswith("[the rest of the output is missing: the database lost it]\n")
    assert stack.troupe("rerun", failed, "--failed").returncode == 3 and sorted(upgraded(tmp_path)) == [*"abbc"]
    assert json.loads(stack.troupe("rerun", newer, "--failed", "--dry-run", "-o", "json").stdout)["spec"]["hosts"] == [
        "b"
    ]
    refusal = stack.troupe("rerun", aborted, "--failed")
    assert (
        refusal.returncode == 1
        and "ended on b, c, d, which may be done; check them, and add --unknown" in refusal.stderr
    )
    assert stack.troupe("rerun", aborted, "--failed", "--unknown").returncode == 0 and upgraded(other) == "abcd"


@pytest.mark.long
def test_a_restore_that_loses_a_slice_ends_the_job(stack, tmp_path):
    stack.start(RTE_HEARTBEAT_SECONDS=0.2)
    gates = {host: Gate(tmp_path, host) for host in "ab"}
    tasks = [gate.task | {"when": f"inventory_hostname == '{host}'"} for host, gate in gates.items()]
    name = stack.job(*tasks, inventory=local_hosts(*"ab"), slices={"size": 1})
    gates["a"].reached()
    dump = dump_of(stack)
    gates["a"].open()
    stack.wait(name, runsStarted=3)
    stack.operator.stop()
    restore(stack, dump)
    until(
        lambda: stack.sql("SELECT 1 FROM job WHERE finished_at IS NOT NULL"), "the RTE to tell the ledger of the loss"
    )
    stack.operator.restart()
    assert stack.wait(name, phase="Abandoned")["reason"] == "LedgerLost"
    assert {row["lost"] for row in stack.read(name, "hosts")["hosts"]} == {True}


def test_a_job_without_results_is_never_widened_to_all_hosts(pool):
    name = pool.job(playbook={"inline": "- hosts: all\n  task: []\n"})
    pool.ended(name)
    assert (
        "are not known; without --failed, troupe rerun runs all its hosts"
        in pool.troupe("rerun", name, "--failed").stderr
    )


def test_get_logs_and_rerun_name_hosts_and_tasks(pool):
    inventory = {"inline": json.dumps({"all": {"hosts": {"Web Server 1": None, "db": None}}})}
    name = pool.job(
        say("hi", name="greet"),
        {"name": "break", "fail": {"msg": "no room"}, "when": "inventory_hostname != 'db'"},
        inventory=inventory,
    )
    pool.ended(name)
    assert "Web Server 1: failed at 'break' (inline-playbook.yml:7): no room" in pool.troupe("get", name).stdout
    hosts = json.loads(pool.troupe("get", name, "-o", "json").stdout)["hosts"]
    assert {row["host"]: row["message"] for row in hosts} == {"Web Server 1": "no room", "db": None}
    assert pool.troupe("logs", name, "--host", "db").stdout.splitlines()[::4] == ["TASK [greet]", "TASK [break]"]
    copy = json.loads(pool.troupe("rerun", name, "--failed", "-o", "json").stdout)
    assert (copy["status"]["failedHosts"], copy["status"]["hosts"]["total"]) == (["Web Server 1"], 1)
