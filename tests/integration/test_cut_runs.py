"""A run that is cut off by an abort, a timeout or the loss of its RTE keeps its hosts' results.

A rerun then leaves the finished hosts alone, even after the database was restored from an older dump.
"""

import json
import signal

import pytest

from hack.processes import until
from tests.support.dumps import dump_of, restore
from tests.support.plays import BlockingTask, local_hosts, playbook, shell
from tests.support.stack import QUICK_LEASE


def start_upgrade(stack, folder, **spec):
    """Starts a rolling upgrade of four hosts, and returns when it is waiting on the second."""
    gate = BlockingTask(folder)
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
def test_host_results_survive_when_a_run_is_cut_off(stack, tmp_path, mode, cut):
    # A restarted RTE must be back within its lease, or the results on its disk no longer count.
    stack.start_in(mode, RTE_DRAIN_SECONDS=0.1, **QUICK_LEASE if cut == "loss" else {})
    name, gate = start_upgrade(stack, tmp_path, **{"timeoutSeconds": 6} if cut == "timeout" else {})
    if cut == "abort":
        stack.patch(name, abort=True)
    elif cut == "loss":  # The RTE is lost together with its disk, as when a node dies.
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
    name, gate = start_upgrade(stack, tmp_path, retry={"maxRetries": 1, "backoffSeconds": 0})
    stack.rte.stop()
    until(lambda: not gate.waiting(), "the run to die with its RTE")
    gate.open()
    stack.add_rte()
    assert stack.succeeded(name)["hosts"]["ok"] == 4 and upgraded(tmp_path) == "abcd"


@pytest.mark.long
def test_after_a_restore_a_rerun_uses_the_results_in_status_or_is_refused(stack, tmp_path):
    stack.start()
    gate = BlockingTask(tmp_path)
    tasks = (
        gate.task,
        shell(f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/upgraded"),
        {"fail": {}, "when": "inventory_hostname == 'b'"},
    )
    failed = stack.job(*tasks, inventory=local_hosts(*"abc"), forks=3)
    gate.reached(3)
    (other := tmp_path / "other").mkdir()
    aborted, held = start_upgrade(stack, other)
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
    gates = {host: BlockingTask(tmp_path, host) for host in "ab"}
    tasks = [gate.task | {"when": f"inventory_hostname == '{host}'"} for host, gate in gates.items()]
    name = stack.job(*tasks, inventory=local_hosts(*"ab"), slices={"size": 1})
    gates["a"].reached()
    dump = dump_of(stack)
    gates["a"].open()
    stack.wait(name, runsStarted=3)
    stack.operator.stop()
    restore(stack, dump)
    until(lambda: stack.sql("SELECT 1 FROM job WHERE finished_at IS NOT NULL"), "the RTE to report the loss")
    stack.operator.restart()
    assert stack.wait(name, phase="Abandoned")["reason"] == "LedgerLost"
    assert {row["lost"] for row in stack.read(name, "hosts")["hosts"]} == {True}
