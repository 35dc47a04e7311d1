"""What a playbook cannot reach, and what it cannot leave behind."""

import os
import sys

import psutil
import pytest

from tests.support.plays import Gate, say, shell
from tests.support.stack import TOKEN
from troupe_rte.engine.process import sandbox

needs_landlock = pytest.mark.skipif(not sandbox.abi(), reason="this kernel lacks Landlock")


def test_each_run_has_its_own_home_and_temporary_folders(pool):
    tasks = (
        {"command": "sh -c 'echo $HOME $TMPDIR'", "register": "seen"},
        {"copy": {"content": "x", "dest": "~/mark"}},
        shell("test -e $HOME/mark"),
    )
    stats = {"set_stats": {"data": {"seen": "{{ seen.stdout.split() }}"}}}
    first, second = (pool.succeeded(pool.job(*tasks, stats))["outputs"]["seen"] for _ in range(2))
    assert len({*first, *second}) == 4 and all(path.startswith(str(pool.state)) for path in first)


def test_a_folder_1500_levels_deep_is_removed(pool):
    deep = shell("mkdir -p $TMPDIR/" + "d/" * 1500)
    pool.succeeded(pool.job(deep, say("done"), retry={"maxRetries": 1}))
    assert not pool.workspaces()


@needs_landlock
def test_a_playbook_reaches_neither_the_rte_nor_its_neighbour(pool, tmp_path):
    assert pool.await_replicas(1)["members"][0]["sandbox"] == f"landlock-{sandbox.abi()}"
    gate = Gate(tmp_path)
    secret = [{"secretRef": pool.secret("theirs", {"word": "neighbours-secret"})}]
    neighbour = pool.job(gate.task, filesFrom=secret, envFrom=secret)
    gate.reached()
    (theirs,) = pool.workspaces()
    assert (theirs / "files/theirs/word").read_text() == "neighbours-secret"
    family = [pool.rte.pid, *(child.pid for child in psutil.Process(pool.rte.pid).children(recursive=True))]
    attempts = [
        f"cat {theirs}/files/theirs/word",
        f"ls {theirs}",
        f"touch {theirs}/project/planted",
        f"touch {pool.state}/{pool.rte.port}/cache/planted",
        f"ls {pool.state}/{pool.rte.port}/spool-v1",
        f"touch {pool.playbooks}/planted",
        "ls /dev/shm",
        *(f"cat /proc/{pid}/environ" for pid in family),
        *(f"kill -0 {pid}" for pid in family if sandbox.abi() >= 6),
    ]
    script = "; ".join(
        f"{attempt} >>{tmp_path}/read 2>/dev/null && echo '{attempt}' >>{tmp_path}/worked" for attempt in attempts
    )
    pool.output(shell(f"touch {tmp_path}/worked; {script}; true"))
    assert (tmp_path / "worked").read_text() == ""
    assert TOKEN not in (tmp_path / "read").read_text()
    gate.open()
    pool.succeeded(neighbour)


def test_the_warm_server_holds_none_of_the_rtes_settings(pool):
    if os.getuid():
        pytest.skip("only root can read the environment of a process that is not dumpable")
    (server,) = psutil.Process(pool.rte.pid).children()
    assert (
        "PATH" in server.environ() and not {"RTE_TOKEN", "DATABASE_URL", "ENCRYPTION_SECRET"} & server.environ().keys()
    )


@pytest.mark.endurance
@pytest.mark.timeout(400)
def test_a_hundred_jobs_with_ssh_and_async_tasks_leave_nothing(pool, sshd):
    rte = psutil.Process(pool.rte.pid)
    idle, descriptors = rte.children(recursive=True), rte.num_fds()
    forget = {
        "command": "sleep 600",
        "async": 600,
        "poll": 0,
        "delegate_to": "localhost",
        "vars": {"ansible_python_interpreter": sys.executable},
    }
    spec = {"inventory": sshd.inventory(), "credentials": {"sshSecretRef": pool.secret("login", sshd.login())}}
    # An async task costs five times the rest, so one Job in five has one.
    for name in [pool.job(shell("true"), *[forget][: number % 5 == 0], **spec) for number in range(100)]:
        pool.succeeded(name)
    assert rte.children(recursive=True) == idle and pool.workspaces() == []
    assert list(pool.state.glob("*/spool-v1/*")) == [] and rte.num_fds() <= descriptors + 5


def test_a_workspace_goes_even_if_the_playbook_locks_it(pool):
    status, _ = pool.run(shell("mkdir -p a/b && touch a/b/c && chmod 0 a/b a"), say("x"), {"fail": {}})
    assert status["reason"] == "TaskFailed" and pool.workspaces() == []
