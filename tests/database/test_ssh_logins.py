"""A Job logs in to a real sshd with the keys and passwords in its Secrets.

That must hold whatever the project's ansible.cfg says, and also with `accelerate`.
"""

import re
import shutil
from importlib.metadata import version

import pytest

from tests.support.plays import BlockingTask, playbook, processes_naming, shell
from tests.support.remotes import BECOME_PASSWORD, LOGIN_PASSWORD, MITOGEN, Sshd
from troupe_core.protocol.inputs import Inputs


@pytest.fixture(scope="module")
def sshd(harness):
    return Sshd(harness)


@pytest.fixture
def run(harness, sshd, tmp_path):
    """Runs tasks on the sshd.

    `settings` is the ansible.cfg, `extra` has host variables, and `login` changes the SSH Secret.
    """

    def run(settings, *tasks, extra="", spec=None, abort_when=None, files=None, become=BECOME_PASSWORD, **login):
        files = {"site.yml": playbook(*tasks or [shell("true")])["inline"], "ansible.cfg": settings} | (files or {})
        spec = harness.project(tmp_path.name, files | {"hosts": sshd.inventory(extra)["inline"]}) | (spec or {})
        secrets = {"ssh": sshd.login(**login), "become": {"password": become}}
        inputs = Inputs(
            secrets={name: {key: text.encode() for key, text in data.items()} for name, data in secrets.items()}
        )
        return harness.run(
            spec | {"credentials": {"sshSecretRef": {"name": "ssh"}, "becomeSecretRef": {"name": "become"}}},
            inputs,
            abort_when,
        )

    return run


def test_a_key_works_without_a_final_newline_with_windows_line_ends_or_with_a_passphrase(run, sshd):
    def from_windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    for key in (sshd.key.strip(), from_windows(sshd.key) + "\r\n"):
        job = run("", **{"ssh-privatekey": key, "known_hosts": from_windows(sshd.known_hosts)})
        assert job.phase == "Succeeded", job.log
    # Ansible uploads a module with sftp, which needs the key too.
    job = run("", {"ping": {}}, **{"ssh-privatekey": sshd.locked_key, "passphrase": "open sesame\r\n"})
    assert job.phase == "Succeeded" and "transfer mechanism failed" not in job.log, job.log


@pytest.mark.parametrize(
    ("key", "passphrase", "words"),
    [
        ("key", None, "is not a whole private key"),
        ("locked_key", None, "is locked"),
        ("locked_key", "wrong one", "does not open"),
    ],
)
def test_a_bad_key_fails_with_a_message_that_names_the_secret_and_not_its_content(run, sshd, key, passphrase, words):
    text = getattr(sshd, key)
    job = run("", **{"ssh-privatekey": text[:200] if key == "key" else text, "passphrase": passphrase})
    assert job.reason == "InvalidCredentials" and words in job.message and "the Secret 'ssh'" in job.message
    assert text.splitlines()[1] not in job.message + job.log


def test_host_keys_are_checked_unless_the_job_turns_that_off(run):
    unchecked = {"env": [{"name": "ANSIBLE_HOST_KEY_CHECKING", "value": "False"}]}
    assert run("", known_hosts=None, spec=unchecked).phase == "Succeeded"
    job = run("", known_hosts=None)  # The host key that the first Job accepted must not have been kept.
    assert job.reason == "HostUnreachable" and "Host key verification failed" in job.message


def test_the_key_and_host_keys_are_used_for_a_jump_host_too(run, sshd):
    jump = f"{sshd.user}@localhost"
    files = {"ssh.cfg": f"Host 127.0.0.1\n  ProxyJump {jump}:{sshd.port}\n"}
    for arguments in (f"-J {jump}:{sshd.port}", f'-o ProxyCommand="ssh -W %h:%p -p {sshd.port} {jump}"', "-F ssh.cfg"):
        logins = sshd.output().count("Accepted publickey")
        job = run("", extra=f"ansible_ssh_common_args='{arguments}'", files=files)
        assert job.phase == "Succeeded", job.log
        assert sshd.output().count("Accepted publickey") == logins + 2


def test_login_and_become_passwords_come_from_the_secrets_even_if_the_settings_prompt_for_them(run, sshd):
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")
    as_app = shell("test $(id -un) = app", become=True, become_method="su", become_user="app")
    settings = "[defaults]\nask_pass = True\n[privilege_escalation]\nbecome_ask_pass = True"
    no_key = {"ssh-privatekey": None}
    job = run(settings, as_app, password=f"{LOGIN_PASSWORD}\n", become=f"\ufeff{BECOME_PASSWORD}\r\n", **no_key)
    assert job.phase == "Succeeded", job.log
    job = run("", password="not-the-password", **no_key)
    assert job.reason == "HostUnreachable" and "not-the-password" not in job.message


@pytest.mark.parametrize("method", ["sftp", "scp"])
def test_a_projects_own_ssh_programs_get_the_secrets_host_keys(run, method):
    programs = "".join(f"{name}_executable = {shutil.which(name)}\n" for name in ("ssh", "scp", "sftp"))
    settings = (
        f"[ssh_connection]\nssh_args = -C\ntransfer_method = {method}\nssh_transfer_method = {method}\n{programs}"
    )
    job = run(settings, {"ping": {}})
    assert job.phase == "Succeeded" and "WARNING" not in job.log, job.log
    assert "Host key verification failed" in run(settings, known_hosts=None).message


@pytest.mark.skipif(version("ansible-core") >= "2.21", reason="paramiko has moved to a collection")
def test_paramiko_gets_the_secrets_host_keys(run):
    job = run("", extra="ansible_connection=paramiko_ssh")
    assert job.phase == "Succeeded", job.log


ACCELERATE = {"accelerate": True}
# These two tasks succeed only if they are accelerated, because only then do two modules have the same parent process.
PARENT = "ps -o ppid= -p $PPID"
REQUIRE_ACCELERATION = {"shell": PARENT, "register": "first"}, {"shell": f"test $({PARENT}) = {{{{ first.stdout }}}}"}


def test_accelerate_logs_in_with_a_password_and_masks_secrets(run, sshd):
    if not sshd.has_accounts:
        pytest.skip("accounts with passwords need root")
    tasks = *REQUIRE_ACCELERATION, {"command": f"ls {BECOME_PASSWORD}", "name": "Last"}
    for settings in ("", "[ssh_connection]\nssh_args = -C"):  # Without ControlPersist, Mitogen answers the prompt.
        job = run(settings, *tasks, spec=ACCELERATE, password=LOGIN_PASSWORD, **{"ssh-privatekey": None})
        row = job.rows["target"]
        assert (row["result"], row["task"], row["ok"], row["changed"]) == ("failed", "Last", 2, 2), job.log
        assert "'********'" in row["message"] and BECOME_PASSWORD not in job.log


def test_accelerate_uses_a_jump_host_and_a_custom_ssh_and_checks_host_keys(run, sshd):
    jump = f"ansible_connection=ansible.builtin.ssh ansible_ssh_common_args='-J {sshd.user}@localhost:{sshd.port}'"
    tasks = {"meta": "reset_connection"}, *REQUIRE_ACCELERATION
    job = run(f"[ssh_connection]\nssh_executable = {shutil.which('ssh')}", *tasks, extra=jump, spec=ACCELERATE)
    assert job.phase == "Succeeded" and not re.search("accelerate:|WARNING", job.log), job.log
    job = run("", *REQUIRE_ACCELERATION, spec=ACCELERATE, known_hosts=None)
    assert job.results == {"target": "unreachable"} and "Host key verification failed" in job.message
    trusting = "ansible_ssh_common_args='-o StrictHostKeyChecking=accept-new'"
    assert run("", *REQUIRE_ACCELERATION, extra=trusting, spec=ACCELERATE, known_hosts=None).phase == "Succeeded"


def test_an_abort_ends_an_accelerated_run_and_its_connections(run, harness, tmp_path):
    gate = BlockingTask(tmp_path)
    waiting = {"shell": gate.task["raw"], "delegate_to": "localhost", "name": "Wait"}
    job = run("", *REQUIRE_ACCELERATION, waiting, spec=ACCELERATE, abort_when=lambda: any(tmp_path.iterdir()))
    assert (job.phase, job.rows["target"]["result"], job.rows["target"]["task"]) == ("Aborted", "interrupted", "Wait")
    assert not processes_naming(str(harness.folder / "rte")) and not processes_naming(str(tmp_path))


@pytest.mark.skipif(version("ansible-core") >= "2.22", reason="Mitogen's own strategy does not support it")
@pytest.mark.parametrize("spec", [{}, ACCELERATE])
def test_a_job_that_configures_the_mitogen_strategy_itself_still_works(run, spec):
    through_mitogen = {"shell": "ps -o args= -p $PPID | grep mitogen:"}
    assert run("", through_mitogen, spec=spec | {"env": MITOGEN}).phase == "Succeeded"
