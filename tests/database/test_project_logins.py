"""The SSH and become Secrets answer, whatever a project's settings ask, and with `accelerate` too."""

import re
import shutil
from importlib.metadata import version

import pytest

from tests.support.plays import Gate, playbook, processes_naming, shell
from tests.support.remotes import BECOME_PASSWORD, LOGIN_PASSWORD, MITOGEN, Sshd
from troupe_core.protocol.inputs import Inputs


@pytest.fixture(scope="module")
def sshd(shop):
    return Sshd(shop)


@pytest.fixture
def run(shop, sshd, tmp_path):
    def run(settings, *tasks, extra="", spec=None, abort_when=None, **login):
        files = {"site.yml": playbook(*tasks or [shell("true")])["inline"], "ansible.cfg": settings}
        spec = shop.project(tmp_path.name, files | {"hosts": sshd.inventory(extra)["inline"]}) | (spec or {})
        secrets = {"ssh": sshd.login(**login), "become": {"password": BECOME_PASSWORD}}
        inputs = Inputs(
            secrets={name: {key: text.encode() for key, text in data.items()} for name, data in secrets.items()}
        )
        return shop.run(
            spec | {"credentials": {"sshSecretRef": {"name": "ssh"}, "becomeSecretRef": {"name": "become"}}},
            inputs,
            abort_when,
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


FAST = {"accelerate": True}
# Two modules are children of one process only if a fork server has run them.
PARENT = "ps -o ppid= -p $PPID"
ACCELERATED = {"shell": PARENT, "register": "first"}, {"shell": f"test $({PARENT}) = {{{{ first.stdout }}}}"}


def test_accelerate_logs_in_with_a_password_and_masks_secrets(run, sshd):
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")
    tasks = *ACCELERATED, {"command": f"ls {BECOME_PASSWORD}", "name": "Last"}
    for settings in ("", "[ssh_connection]\nssh_args = -C"):  # Without ControlPersist, Mitogen answers the prompt.
        job = run(settings, *tasks, spec=FAST, password=LOGIN_PASSWORD, **{"ssh-privatekey": None})
        row = job.rows["target"]
        assert (row["result"], row["task"], row["ok"], row["changed"]) == ("failed", "Last", 2, 2), job.log
        assert "'********'" in row["message"] and BECOME_PASSWORD not in job.log


def test_accelerate_takes_a_jump_host_and_a_projects_ssh_and_checks_host_keys_as_ansible_does(run, sshd):
    jump = f"ansible_connection=ansible.builtin.ssh ansible_ssh_common_args='-J {sshd.user}@localhost:{sshd.port}'"
    tasks = {"meta": "reset_connection"}, *ACCELERATED
    job = run(f"[ssh_connection]\nssh_executable = {shutil.which('ssh')}", *tasks, extra=jump, spec=FAST)
    assert job.phase == "Succeeded" and not re.search("accelerate:|WARNING", job.log), job.log
    job = run("", *ACCELERATED, spec=FAST, known_hosts=None)
    assert job.results == {"target": "unreachable"} and "Host key verification failed" in job.message
    trusting = "ansible_ssh_common_args='-o StrictHostKeyChecking=accept-new'"
    assert run("", *ACCELERATED, extra=trusting, spec=FAST, known_hosts=None).phase == "Succeeded"


def test_an_abort_ends_an_accelerated_run_and_its_connections(run, shop, tmp_path):
    gate = Gate(tmp_path)
    waiting = {"shell": gate.task["raw"], "delegate_to": "localhost", "name": "Wait"}
    job = run("", *ACCELERATED, waiting, spec=FAST, abort_when=lambda: any(tmp_path.iterdir()))
    assert (job.phase, job.rows["target"]["result"], job.rows["target"]["task"]) == ("Aborted", "interrupted", "Wait")
    assert not processes_naming(str(shop.folder / "rte")) and not processes_naming(str(tmp_path))


@pytest.mark.skipif(version("ansible-core") >= "2.22", reason="Mitogen's own strategy does not support it")
@pytest.mark.parametrize("spec", [{}, FAST])
def test_a_job_that_sets_up_mitogen_itself_goes_on_working(run, spec):
    through_mitogen = {"shell": "ps -o args= -p $PPID | grep mitogen:"}
    assert run("", through_mitogen, spec=spec | {"env": MITOGEN}).phase == "Succeeded"
