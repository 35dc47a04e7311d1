"""A Job gets the Secrets and variables that it names, and can reach nothing of other Jobs or of the RTE that runs it.

Nor may it leave anything behind. These tests need the real operator and RTE processes.
"""

import os
import subprocess
import sys

import psutil
import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, processes_naming, say, shell
from tests.support.stack import TOKEN
from troupe_core import USE_LABEL
from troupe_engine.process import sandbox

needs_landlock = pytest.mark.skipif(not sandbox.abi(), reason="this kernel lacks Landlock")


def test_each_run_has_its_own_home_and_temporary_folders(pool):
    show = shell("echo $HOME $TMPDIR", register="seen"), {"set_stats": {"data": {"seen": "{{ seen.stdout.split() }}"}}}
    write_to_home = {"file": {"path": "~/mark", "state": "touch"}}, shell("test -e $HOME/mark")
    first, second = (pool.succeeded(pool.job(*tasks, *show))["outputs"]["seen"] for tasks in (write_to_home, ()))
    assert len({*first, *second}) == 4 and all(path.startswith(str(pool.state)) for path in first)


def test_a_workspace_is_removed_even_if_it_is_1500_levels_deep_or_has_unreadable_folders(pool):
    pool.succeeded(pool.job(shell("mkdir -p $TMPDIR/" + "d/" * 1500), say("done"), retry={"maxRetries": 1}))
    assert not pool.workspaces()
    status, _ = pool.run(shell("mkdir -p a/b && touch a/b/c && chmod 0 a/b a"), say("x"), {"fail": {}})
    assert status["reason"] == "TaskFailed" and not pool.workspaces()


@needs_landlock
def test_a_playbook_can_reach_neither_the_rte_nor_another_run(pool, tmp_path):
    assert pool.await_replicas(1)["members"][0]["sandbox"] == f"landlock-{sandbox.abi()}"
    gate = BlockingTask(tmp_path)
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


def test_one_job_cannot_use_anothers_login(pool, sshd, tmp_path):
    gate = BlockingTask(tmp_path)
    shared = f"ansible_ssh_extra_args='-o ControlPath={tmp_path}/shared' ansible_control_path={tmp_path}/shared"
    credentials = {"sshSecretRef": pool.secret("first", sshd.login())}
    first = pool.job(
        shell("true"),
        gate.task | {"delegate_to": "localhost"},
        inventory=sshd.inventory(shared),
        credentials=credentials,
    )
    gate.reached()
    assert processes_naming(f"{pool.state}/{pool.rte.port}/w/"), "the first Job's master connection is open"
    stranger = pool.secret("stranger", sshd.login(**{"ssh-privatekey": sshd.stranger_key}))
    status, _ = pool.run(shell("true"), inventory=sshd.inventory(shared), credentials={"sshSecretRef": stranger})
    assert status["reason"] == "HostUnreachable" and "Permission denied" in status["message"]
    gate.open()
    pool.succeeded(first)
    assert not processes_naming(f"{pool.state}/{pool.rte.port}/w/") and not pool.workspaces()


def test_config_maps_and_secrets_become_variables_environment_and_files(pool):
    settings = pool.config_map("settings", {"jinja": "{{ 6 * 7 }}", "loser": "map", "SHARED": "from the map"})
    blob = pool.secret("blob", {"data.bin": b"\xff\x00\xfe"})
    spec = {
        "varsFrom": [{"configMapRef": settings}],
        "envFrom": [{"configMapRef": settings}],
        "filesFrom": [{"secretRef": blob}],
    }
    spec |= {
        "vars": {"loser": "{{ 'vars' }}"},
        "templateVars": True,
        "env": [{"name": "BLOB", "value": "$(TROUPE_FILES)/blob/data.bin"}],
    }
    log = pool.output(
        shell('od -An -tx1 "$BLOB"', register="bytes"),
        say("{{ jinja }}|{{ loser }}|{{ lookup('env', 'SHARED') }}|{{ bytes.stdout | trim }}"),
        **spec,
    )
    assert "{{ 6 * 7 }}|vars|from the map|ff 00 fe" in log
    assert "is not UTF-8 text" in pool.run(varsFrom=[{"secretRef": blob}])[0]["message"]


def test_a_secrets_value_appears_in_no_output_status_event_log_or_database_row(pool, tmp_path):
    marker, gate = 'marker-"5z1q-secret', BlockingTask(tmp_path)
    reference = pool.secret("marked", {"marker": marker, "short": "ok", "username": "deploy-user"})
    spec = {name: [{"secretRef": reference}] for name in ("varsFrom", "envFrom", "filesFrom")}
    stats = {"set_stats": {"data": {"kept": ["{{ marker }}"]}}}
    tasks = (
        say("{{ marker }} {{ marker | b64encode }} {{ username }}", name="Show {{ marker }}"),
        stats,
        gate.task,
        {"fail": {"msg": "{{ marker }}"}},
    )
    name = pool.job(
        *tasks, verbosity=3, credentials={"becomeSecretRef": pool.secret("also", {"password": marker})}, **spec
    )
    gate.reached()

    def database_rows():
        return str(
            pool.sql(
                "SELECT j::text, encode(sealed, 'escape') FROM job j UNION ALL SELECT e::text, '' FROM event e UNION ALL SELECT r::text, '' FROM run r"
            )
        )

    arguments = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
    places = [str(arguments), database_rows()]
    gate.open()
    status, log = pool.ended(name), pool.log(name)
    until(lambda: pool.event_reasons(name), "the Event")
    places += [str(status), log, database_rows(), str(pool.list("events")), pool.operator.output(), pool.rte.output()]
    assert [place for place in places if "5z1q" in place] == []
    assert (
        "******** ******** deploy-user" in log
        and "ok: [localhost]" in log
        and status["outputs"] == {"kept": ["********"]}
    )
    assert pool.sql("SELECT count(*) FROM job WHERE sealed IS NOT NULL") == [(0,)]


def test_a_missing_or_unlabelled_secret_holds_the_job_until_that_is_fixed(pool):
    name = pool.job(varsFrom=[{"secretRef": {"name": "late"}}])
    assert "create secret generic late" in pool.wait(name, phase="Pending", reason="SecretMissing")["message"]
    pool.secret("late", {"key": "value"}, use="runner")
    command = pool.wait(name, phase="Pending", reason="SecretNotLabelled")["message"].partition(": ")[2]
    assert command.endswith(f"{USE_LABEL}=job")
    subprocess.run(command.split(), env=pool.user_env, check=True, capture_output=True)
    pool.succeeded(name)


@pytest.mark.endurance
def test_inputs_up_to_the_limit_work_and_more_are_refused(pool):
    files = [
        {"secretRef": pool.secret(f"large-{number}", {"data": bytes([65 + number]) * 2**20})} for number in range(5)
    ]
    assert "4194304" in pool.output(
        shell("cat $TROUPE_FILES/*/data | wc -c", register="size"), say("{{ size.stdout }}"), filesFrom=files[:4]
    )
    assert pool.run(filesFrom=files)[0]["reason"] == "InputTooLarge"


def test_vars_are_nested_up_to_the_limit_and_deeper_ones_are_refused(pool):
    def nested(levels):
        return {"a": nested(levels - 1)} if levels else "innermost"

    assert "innermost" in pool.output(say("{{ a | to_json }}"), vars=nested(100))
    for levels in (101, 300):
        status = pool.wait(pool.job(vars=nested(levels)), phase="Failed")
        assert (status["reason"], status["message"]) == ("InvalidSpec", "spec.vars is nested more than 100 levels deep")
