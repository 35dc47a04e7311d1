"""The engine runs apart from the RTE, from copied files and with an image's own programs and environment.

These tests start the two programs as the containers of a pod would. `tests/e2e` has the real containers.
"""

import json
import socket

import psutil
import pytest

from hack.processes import fetch, until
from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.ansible_versions import python_for
from tests.support.plays import BlockingTask, shell
from tests.support.remotes import LOGIN_PASSWORD
from tests.support.sidecar import Sidecar
from tests.support.stack import TOKEN, Stack
from troupe_engine.process import sandbox

# With this setting, 2.19 and later use sshpass too.
IMAGE_ENV = {"FROM_IMAGE": "image", "ANSIBLE_FORKS": 7, "ANSIBLE_SSH_PASSWORD_MECHANISM": "sshpass"}
GALAXY_YML = {"namespace": "team", "name": "tools", "version": "1.0.0", "readme": "README.md", "authors": ["Team"]}


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        stack.sidecar = Sidecar(stack.folder, ANSIBLE_PYTHON, **IMAGE_ENV)
        stack.started.append(stack.sidecar)
        settings = {"RTE_ENGINE_DIR": stack.sidecar.shared, "RTE_ANSIBLE_PYTHON": ""}
        yield stack.start(**settings, RTE_PASS_ALSO="FROM_POOL", FROM_POOL="pool")


def test_a_playbook_gets_the_images_environment_and_nothing_of_troupes(pool, tmp_path):
    seen = {"python": "{{ ansible_playbook_python }}", "forks": "{{ ansible_forks }}"}
    attempts = f"ls {pool.sidecar.shared} || cat {pool.sidecar.shared}/key || echo hidden"
    tasks = {"shell": f"env >{tmp_path}/env"}, shell(f"({attempts}) >{tmp_path}/read"), {"set_stats": {"data": seen}}
    outputs = pool.succeeded(pool.job(*tasks))["outputs"]
    assert (outputs["python"], int(outputs["forks"])) == (ANSIBLE_PYTHON, 7)
    env = (tmp_path / "env").read_text()
    assert {"FROM_IMAGE=image", "FROM_POOL=pool"} <= {*env.splitlines()}
    assert not [text for text in (TOKEN, pool.database_url, "PYTHONPATH", str(pool.sidecar.files)) if text in env]
    assert not sandbox.abi() or (tmp_path / "read").read_text() == "hidden\n"
    assert not (pool.sidecar.shared / "socket").exists(), "a playbook could connect to it"


def test_roles_and_collections_come_from_git_although_the_image_has_none(pool, git):
    git.commit("role", {"tasks/main.yml": "[{debug: {msg: from the role}}]", "meta/main.yml": "{}"})
    inner = {"roles/inner/tasks/main.yml": "[{debug: {msg: from the collection}}]"}
    git.commit("tools", {"galaxy.yml": json.dumps(GALAXY_YML), "README.md": "", **inner})
    requirements = {
        "roles": [{"name": "outer", "src": f"git+{git.url}/role"}],
        "collections": [{"name": f"{git.url}/tools", "type": "git"}],
    }
    play = {"hosts": "all", "gather_facts": False, "roles": ["outer", "team.tools.inner"]}
    play["tasks"] = [shell("! command -v git")]
    git.commit("site", {"requirements.yml": json.dumps(requirements), "site.yml": json.dumps([play])})
    log = pool.output(source=git.source("site"), playbook={"path": "site.yml"})
    assert "from the role" in log and "from the collection" in log

    git.commit("site", {"requirements.yml": json.dumps([{"src": f"git+{git.url}/missing"}])})
    status, _ = pool.run(source=git.source("site"), playbook={"path": "site.yml"})
    assert status["reason"] == "RequirementsError" and "not found" in status["message"]


def test_ssh_works_with_a_locked_key_and_a_password_although_the_image_has_no_keygen_or_sshpass(pool, sshd):
    def run(name, task, **changes):
        login = pool.secret(name, sshd.login(**changes))
        inventory = sshd.inventory("ansible_ssh_retries=2 ansible_ssh_args=-C")
        return pool.run(task, inventory=inventory, credentials={"sshSecretRef": login})

    status, log = run("locked", shell("true"), **{"ssh-privatekey": sshd.locked_key, "passphrase": "open sesame"})
    assert status["phase"] == "Succeeded", log
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")
    no_key = {"ssh-privatekey": None}
    status, log = run("right", {"ping": {}}, password=LOGIN_PASSWORD, **no_key)
    assert status["phase"] == "Succeeded" and "WARNING" not in log, log
    status, _ = run("wrong", shell("true"), password="not-the-password", **no_key)
    assert "incorrect" in status["message"] and sshd.output().count("Failed password") == 1
    status, _ = run("stranger", shell("true"), password=LOGIN_PASSWORD, known_hosts=None, **no_key)
    assert "known_hosts" in status["message"]


def test_when_the_engine_dies_its_runs_are_abandoned_and_nothing_is_claimed_until_it_is_back(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    running = pool.job(gate.task)
    gate.reached()
    pool.sidecar.stop()
    assert pool.wait(running, phase="Abandoned")["reason"] == "ProcessKilled" and not gate.waiting()
    assert fetch(f"{pool.rte.url}/ready") == (503, "the engine's container has stopped, and has not come back yet")
    assert fetch(f"{pool.rte.url}/live")[0] == 200
    waiting = pool.job()
    pool.wait(waiting, message=lambda message: "the engine's container has stopped" in (message or ""))
    pool.sidecar.start()
    assert pool.succeeded(waiting)["attempts"] == 1


def test_when_the_rte_dies_the_engine_kills_its_playbooks_and_accepts_only_an_rte(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    running = pool.job(gate.task)
    gate.reached()
    (server,) = psutil.Process(pool.sidecar.pid).children()
    pool.rte.stop()
    until((address := pool.sidecar.shared / "socket").exists, "the engine to listen again")
    assert not gate.waiting() and not server.children()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        until(lambda: client.connect_ex(str(address)) == 0, "a connection")
        socket.send_fds(client, [b"not the key"], [client.fileno()])
        assert client.recv(1) == b""
    pool.rte.restart()
    assert pool.wait(running, phase="Abandoned")["reason"] == "ReplicaRestarted"
    pool.succeeded(pool.job())
    assert server.is_running()


@pytest.mark.long
def test_a_bad_image_holds_jobs_with_its_reason_and_a_bare_2_16_runs_them(stack):
    stack.started.append(bad := Sidecar(stack.folder, None))
    stack.start(0)
    rte = stack.add_rte(RTE_ENGINE_DIR=bad.shared, RTE_ANSIBLE_PYTHON="")
    until(lambda: "found no Python" in fetch(f"{rte.url}/ready")[1], "the RTE to report the image")
    stack.wait("localhost", "runners", conditions=lambda found: "found no Python" in str(found))
    name = stack.job({"ping": {}}, accelerate=True)
    stack.wait(name, message=lambda message: "found no Python" in (message or ""))
    bad.stop()
    bad.argv.append(str(python_for("2.16")))
    bad.start()
    assert stack.succeeded(name)["ansible"].startswith("2.16.")
    assert "accelerate: this RTE has ansible-core 2.16" in stack.log(name)
