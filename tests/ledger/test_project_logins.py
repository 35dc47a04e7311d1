"""The SSH and become Secrets answer, whatever a project's settings ask."""

import shutil
from importlib.metadata import version

import pytest

from tests.support.plays import playbook, shell
from tests.support.remotes import BECOME_PASSWORD, LOGIN_PASSWORD, Sshd
from troupe_core.protocol.inputs import Inputs


@pytest.fixture(scope="module")
def sshd(shop):
    return Sshd(shop)


@pytest.fixture
def run(shop, sshd, tmp_path):
    def run(settings, *tasks, extra="", **login):
        files = {"site.yml": playbook(*tasks or [shell("true")])["inline"], "ansible.cfg": settings}
        spec = shop.project(tmp_path.name, files | {"hosts": sshd.inventory(extra)["inline"]})
        secrets = {"ssh": sshd.login(**login), "become": {"password": BECOME_PASSWORD}}
        inputs = Inputs(
            secrets={name: {key: text.encode() for key, text in data.items()} for name, data in secrets.items()}
        )
        return shop.run(
            spec | {"credentials": {"sshSecretRef": {"name": "ssh"}, "becomeSecretRef": {"name": "become"}}}, inputs
        )

    return run


def test_passwords_come_from_the_secrets_although_the_settings_ask_for_them(run, sshd):
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")
    as_app = shell("test $(id -un) = app", become=True, become_method="su", become_user="app")
    settings = "[defaults]\nask_pass = True\n[privilege_escalation]\nbecome_ask_pass = True"
    job = run(settings, as_app, password=LOGIN_PASSWORD, **{"ssh-privatekey": None})
    assert job.phase == "Succeeded", job.log


@pytest.mark.parametrize("method", ["sftp", "scp"])
def test_a_projects_own_ssh_programs_get_the_secrets_host_keys(run, method):
    programs = "".join(f"{name}_executable = {shutil.which(name)}\n" for name in ("ssh", "scp", "sftp"))
    settings = (
        f"[ssh_connection]\nssh_args = -C\ntransfer_method = {method}\nssh_transfer_method = {method}\n{programs}"
    )
    job = run(settings, {"ping": {}})
    assert job.phase == "Succeeded" and "WARNING" not in job.log, job.log
    assert "Host key verification failed" in run(settings, known_hosts=None).message


@pytest.mark.skipif(version("ansible-core") >= "2.21", reason="only collections have it now")
def test_paramiko_gets_the_secrets_host_keys(run):
    job = run("", extra="ansible_connection=paramiko_ssh")
    assert job.phase == "Succeeded", job.log
