"""A varied project gives the same result through Troupe as under plain ansible-playbook."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hack import tools
from hack.kubernetes import ROOT
from tests.support.plays import say
from tests.support.remotes import write_files
from tests.versions import newer_python

PROJECT = ROOT / "tests/fixtures/project"
SPEC = {"source": {"local": {"path": "project"}}, "playbook": {"path": "site.yml"}, "inventory": None}


def essence(log):
    recap = re.findall(r"^\S+ +: ok=.*?(?= *$)", log, re.MULTILINE)
    return (
        recap,
        sorted(re.findall(r"^\s*(?:msg: |- )?'?(SEEN [^{\n]*)$", log, re.MULTILINE)),
        re.findall(r"WARNING.*", log),
    )


def plain(programs, folder, *arguments, project=PROJECT):
    shutil.copytree(project, folder / "project")
    env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    # Plain Ansible would take ~ from the password file, and so write to the real home folder.
    for path in (folder / "project/site_roles/web").glob("*/main.yml"):
        path.write_text(path.read_text().replace("~/", f"{folder}/"))
    env |= {"ANSIBLE_REMOTE_TMP": f"{folder}/tmp", "ANSIBLE_ASYNC_DIR": f"{folder}/async"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(
        [programs / "ansible-playbook", *arguments, "site.yml"], cwd=folder / "project", env=env, text=True, **streams
    )
    recap, seen, _ = found = essence(result.stdout)
    assert (result.returncode, len(recap), len(seen)) == (2, 4, 10), result.stdout
    return found


def test_warm_and_cold_runs_agree_with_plain_ansible(pool, tmp_path):
    shutil.copytree(PROJECT, pool.playbooks / "project")
    names = [pool.job(**SPEC), pool.job(**SPEC, env=[{"name": "PYTHONHASHSEED", "value": "1"}])]
    expected = plain(Path(sys.executable).parent, tmp_path)
    for name in names:
        assert pool.ended(name)["failedHosts"] == ["web2"]
        assert essence(pool.log(name)) == expected
    assert essence(pool.run(**SPEC)[1]) == expected  # With whatever the first runs have left in caches.


@pytest.mark.long
def test_accelerated_runs_agree_too_on_the_rte_and_over_ssh(pool, sshd, tmp_path):
    shutil.copytree(PROJECT, pool.playbooks / "local")
    name = pool.job(**SPEC | {"source": {"local": {"path": "local"}}}, accelerate=True)
    expected = plain(Path(sys.executable).parent, tmp_path / "local")
    assert pool.ended(name)["failedHosts"] == ["web2"] and essence(pool.log(name)) == expected

    shutil.copytree(PROJECT, project := pool.playbooks / "remote")
    for path in project.glob("site_roles/web/*/main.yml"):  # The hosts and the lookup must mean one folder.
        path.write_text(path.read_text().replace("~/", f"{sshd.folder}/shared/"))
    (site := project / "site.yml").write_text(
        site.read_text().replace("register: inner", "register: inner, delegate_to: localhost")
    )
    host = sshd.inventory(f"ansible_remote_tmp={sshd.folder}/shared ansible_async_dir={sshd.folder}/shared")[
        "inline"
    ].split()[1:]
    write_files(project, {"inventory/static.ini": "\n".join(["[db]", "db1", "[all:vars]", *host])})
    write_files(project, {"inventory/host_vars/localhost": "ansible_connection: local"})
    write_files(tmp_path, {"known_hosts": sshd.known_hosts})
    login = f"--user={sshd.user}", f"--private-key={sshd.folder}/key"
    options = f"--ssh-common-args=-o UserKnownHostsFile={tmp_path}/known_hosts -o ControlPath=none"

    def empty_shared_folder():
        shutil.rmtree(shared := sshd.folder / "shared", ignore_errors=True)
        shared.mkdir()
        shared.chmod(0o777)

    empty_shared_folder()
    expected = plain(Path(sys.executable).parent, tmp_path / "remote", *login, options, project=project)
    empty_shared_folder()
    spec = {"source": {"local": {"path": "remote"}}, "credentials": {"sshSecretRef": pool.secret("ssh", sshd.login())}}
    status, log = pool.run(**SPEC | spec, accelerate=True)
    assert status["failedHosts"] == ["web2"] and essence(log) == expected
    assert re.findall("accelerate: (.*), so", log) == ["async is not supported"]


@pytest.mark.long
def test_a_run_without_speed_ups_agrees_too(stack, tmp_path):
    shutil.copytree(PROJECT, stack.start(RTE_SPEEDUPS=0).playbooks / "project")
    probe = "import gc\nclass FilterModule:\n    def filters(self):\n        return {'frozen': lambda _: gc.get_freeze_count()}\n"
    write_files(stack.playbooks, {"probe/filter_plugins/probe.py": probe})
    name, probed = stack.job(**SPEC), stack.job(say("{{ 0 | frozen }} frozen"), source={"local": {"path": "probe"}})
    expected = plain(Path(sys.executable).parent, tmp_path)
    assert stack.ended(name)["failedHosts"] == ["web2"] and essence(stack.log(name)) == expected
    assert stack.succeeded(probed) and '"0 frozen"' in stack.log(probed)


def test_a_run_starts_cold_when_it_sets_what_python_reads_at_start(pool):
    plugin = "import sys\nclass FilterModule:\n    def filters(self):\n        return {'probe': lambda _: f'{sys.orig_argv[3]} {\"/extra\" in sys.path}'}\n"
    write_files(pool.playbooks, {"probe/filter_plugins/probe.py": plugin})
    spec = {"source": {"local": {"path": "probe"}}}
    assert "process.server False" in pool.output(say("{{ 0 | probe }}"), **spec)
    assert "process.launch True" in pool.output(
        say("{{ 0 | probe }}"), **spec, env=[{"name": "PYTHONPATH", "value": "/extra"}]
    )


def test_a_projects_own_stdout_callback_is_kept(pool):
    log = pool.output(say("terse"), env=[{"name": "ANSIBLE_STDOUT_CALLBACK", "value": "minimal"}])
    assert "localhost | SUCCESS" in log and "PLAY RECAP" not in log


def compare_payloads(python, folder, project):
    argv = [python, ROOT / "tests/support/payloads.py", folder, project]
    same, compared = subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True).split()
    assert same == compared and int(compared) > 15


@pytest.mark.timeout(600)
@pytest.mark.endurance
def test_a_wheel_with_the_newest_ansible_agrees_too(stack, tmp_path):
    if not (python := newer_python()):
        pytest.skip("the newest ansible-core needs Python 3.12 or newer")
    uv, programs = [tools.program("uv"), "--quiet", "--system-certs"], tmp_path / "venv/bin"
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", python, programs.parent], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--compile-bytecode", "--python", programs / "python", *tmp_path.glob("*.whl")],
        check=True,
    )
    compare_payloads(programs / "python", tmp_path, "plain")
    stack.start_installed(programs)
    assert not stack.await_replicas(1)["members"][0]["ansible"].startswith("2.19")
    shutil.copytree(PROJECT, stack.playbooks / "project")
    name = stack.job(**SPEC)
    expected = plain(programs, tmp_path)
    status = stack.ended(name)
    assert (
        essence(
            subprocess.check_output([programs / "troupe", "logs", name], env=stack.user_env, cwd=tmp_path, text=True)
        )
        == expected
    )
    assert (status["failedHosts"], status["hosts"]["ok"], status["reason"]) == (["web2"], 3, "TaskFailed")
    stats = {"set_stats": {"data": {"count": 1}}}
    assert stack.succeeded(stack.job(stats, inventory={"inline": "h[1:3]"}, slices={"size": 2}))["outputs"] == {
        "count": 3
    }
    assert "line 2" in stack.run(playbook={"inline": "- hosts: all\n  task: []\n"})[0]["message"]


@pytest.mark.long
@pytest.mark.parametrize("project", ["plain", "own.py", "errors.py"])
def test_the_payload_cache_packs_the_very_files_that_ansible_would(tmp_path, project):
    compare_payloads(sys.executable, tmp_path, project)
