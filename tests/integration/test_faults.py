"""Tests that no Job is lost or repeated when the database is unavailable, replaced or restored from a backup."""

import os
import signal
import subprocess

import pytest

from hack import tools
from hack.postgres import Postgres, query
from hack.processes import fetch, free_port, until
from tests.support.dumps import dump_of, restore
from tests.support.pgbouncer import behind_pgbouncer
from tests.support.plays import BlockingTask, printing, say, shell
from tests.support.stack import QUICK_LEASE


def counted(folder, name):
    return shell(f"echo {name} >>{folder}/ran")


def ran(folder):
    return sorted((folder / "ran").read_text().split())


@pytest.mark.long
def test_postgres_is_away_for_longer_than_a_lease(fragile, tmp_path):
    stack = fragile.start(RTE_MAX_JOBS=2, **QUICK_LEASE)
    gate, fenced = BlockingTask(tmp_path), BlockingTask(tmp_path, "fenced")
    running, locked = stack.job(say("before"), gate.task, say("during")), stack.job(fenced.task, locks=["db"])
    gate.reached()
    fenced.reached()
    queued = stack.job(counted(tmp_path, "queued"))
    stack.wait(queued, phase="Queued")
    stack.postgres.crash()
    late = stack.job(counted(tmp_path, "late"))
    until(lambda: not fenced.waiting(), "the lock's holder to be ended before its lease")
    assert gate.waiting() and stack.operator.metrics()["troupe_database_up"] == 0
    gate.open()
    until(lambda: len(list(stack.state.glob("*/spool-v1/*/finish"))) == 2, "both results to be spooled")
    stack.postgres.start()
    for name in (running, queued, late):
        stack.succeeded(name)
    assert stack.ended(locked)["reason"] == "LeaseExpired" and (gate.entries, ran(tmp_path)) == (1, ["late", "queued"])
    assert [stack.log(running).count(word) for word in ("before", "during", "RECAP")] == [1, 1, 1]


@pytest.mark.long
def test_a_standby_that_lags_is_promoted(fragile, tmp_path):
    stack = fragile.start(RTE_MAX_JOBS=2, RTE_HEARTBEAT_SECONDS=1)
    gates = {name: BlockingTask(tmp_path, name) for name in ("survives", "blocks", "forgotten")}
    for name, gate in gates.items():
        stack.wait(stack.job(gate.task, name=name), phase="Queued" if name == "forgotten" else "Running")
    standby = Postgres(stack.folder / "standby", stack.started, "fsync=off", standby_of=stack.postgres)
    for statement in ("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()"):
        query(f"{standby.url}/postgres", statement)
    until(lambda: not stack.sql("SELECT 1 FROM pg_stat_replication"), "the standby to fall behind")
    gates["blocks"].open()
    stack.wait("forgotten", phase="Running")
    gates["forgotten"].reached()

    stack.postgres.crash()
    query(f"{standby.url}/postgres", "SELECT pg_promote()")
    stack.address.backends[:] = [standby.port]
    assert stack.ended("forgotten")["reason"] == "LedgerLost"
    until(lambda: not gates["forgotten"].waiting(), "the run that the database does not know to be stopped")
    gates["survives"].open()
    stack.succeeded("survives")
    stack.output()
    assert stack.status("blocks")["phase"] == "Succeeded" and [gate.entries for gate in gates.values()] == [1, 1, 1]


@pytest.mark.long
def test_an_older_dump_is_restored_while_the_operator_is_away(stack, tmp_path):
    stack.start(RTE_MAX_JOBS=1, RTE_HEARTBEAT_SECONDS=0.2)
    gate = BlockingTask(tmp_path)
    stack.job(gate.task)
    gate.reached()
    done, paused = stack.job(counted(tmp_path, "done")), stack.job(counted(tmp_path, "paused"), suspend=True)
    stack.wait(done, phase="Queued")
    dump = dump_of(stack)
    gate.open()
    stack.succeeded(done)
    stack.output(counted(tmp_path, "newer"))

    stack.operator.stop()
    restore(stack, dump)
    ((ticket,),) = stack.sql("SELECT ticket FROM replica")
    until(lambda: stack.sql("SELECT 1 FROM replica WHERE ticket > %s", ticket + 20), "the RTE to keep asking")
    # The RTE remembers that it ran this one, and the operator's absence holds back every claim.
    assert stack.sql("SELECT reason FROM job WHERE name = %s", done) == [("LedgerLost",)]
    assert stack.sql("SELECT id FROM run WHERE state = 'running'") == []
    stack.operator.restart()
    stack.patch(paused, suspend=False)
    stack.succeeded(paused)
    assert ran(tmp_path) == ["done", "newer", "paused"] and gate.entries == 1
    assert {job["status"]["phase"] for job in stack.list()} == {"Succeeded"}


@pytest.mark.long
def test_no_job_runs_twice_when_the_database_is_lost_entirely(stack, tmp_path):
    stack.start(RTE_MAX_JOBS=1, RTE_REGISTER_SECONDS=0.5, **QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    running = stack.job(gate.task, retry={"maxRetries": 3})
    stack.wait(running, phase="Running")
    queued = stack.job(counted(tmp_path, "queued"))
    stack.wait(queued, phase="Queued")
    gate.reached()
    stack.operator.stop()
    stack.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    stack.operator.restart()
    assert stack.ended(running)["reason"] == "LedgerLost"
    stack.succeeded(queued)
    assert (gate.entries, gate.waiting(), ran(tmp_path)) == (1, [], ["queued"])


@pytest.mark.long
def test_a_frozen_rtes_job_is_aborted_and_the_thawed_rte_changes_nothing(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    name = stack.job(gate.task)
    gate.reached()
    stack.rte.send(signal.SIGSTOP)
    stack.patch(name, abort=True)
    status = dict(stack.wait(name, phase="Aborted"))
    stack.rte.send(signal.SIGCONT)
    until(lambda: not gate.waiting(), "the thawed RTE to stop the run")
    stack.await_replicas(1)
    stack.output()
    assert stack.status(name) == status


@pytest.mark.long
def test_a_full_spool_slows_the_playbook_and_stops_claims(fragile, tmp_path):
    stack = fragile.start(RTE_SPOOL_SIZE="128Ki", RTE_MAX_JOBS=0)
    gate = BlockingTask(tmp_path)
    loud = say("{{ item }} {{ 'x' * 50000 }}", loop=list(range(40)))
    name = stack.job(gate.task, loud, counted(tmp_path, "end"))
    gate.reached()
    stack.postgres.crash()
    gate.open()
    until(lambda: stack.rte.metrics()["troupe_rte_spool_bytes"] >= 128 * 1024, "the spool to fill")
    assert fetch(f"{stack.rte.url}/rte/v1/jobs", "POST", {"Authorization": f"Bearer {stack.rte.env['RTE_TOKEN']}"}) == (
        503,
        "full",
    )
    assert stack.rte.metrics()["troupe_rte_spool_bytes"] < 400 * 1024 and not (tmp_path / "ran").exists()
    stack.postgres.start()
    stack.succeeded(name)
    assert stack.log(name).count("x" * 50000) == 40


@pytest.mark.long
def test_a_full_spool_disk_loses_no_output(stack):
    if subprocess.run(["unshare", "--mount", "--map-root-user", "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    (spool := stack.state / str(port := free_port()) / "spool-v1").mkdir(parents=True)
    fill = f'mount -t tmpfs -o size=4k tmpfs {spool} && echo >{spool}/filler && exec "$0"'
    command = [
        "unshare",
        "--mount",
        *(["--map-root-user"] if os.getuid() else []),
        "sh",
        "-c",
        fill,
        tools.program("troupe-rte"),
    ]
    rte = stack.start(0).add_rte({"command": command}, PORT=port)
    log = stack.output(**printing(stack, 5000))
    assert [line.split()[1] for line in log.splitlines() if line.startswith("line ")] == [
        str(number) for number in range(5000)
    ]
    assert rte.output().count("cannot write to the spool: No space left on device") == 1


@pytest.mark.endurance
def test_everything_works_behind_pgbouncer_in_transaction_mode(stack, tmp_path):
    stack.database_url = behind_pgbouncer(stack.database_url, stack.folder, stack.started)
    stack.start(RTE_HEARTBEAT_SECONDS=1)
    gate = BlockingTask(tmp_path)
    first = stack.job(gate.task, locks=["db"])
    gate.reached()
    others = [stack.job(counted(tmp_path, number), locks=["db"]) for number in range(6)]
    stack.patch(first, abort=True)
    for name in others:
        stack.succeeded(name)
    assert stack.status(first)["phase"] == "Aborted" and ran(tmp_path) == [*"012345"]


@pytest.mark.endurance
def test_a_draining_rte_does_not_wait_hours_for_a_database_that_is_gone(stack, tmp_path):
    stack.start(RTE_DRAIN_SECONDS=3600, **QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    stack.job(gate.task)
    gate.reached()
    stack.refuse_connections()
    stack.rte.send(signal.SIGTERM)
    gate.open()
    assert stack.rte.popen.wait(90) == 0 and list(stack.state.glob("*/spool-v1/*/finish"))
