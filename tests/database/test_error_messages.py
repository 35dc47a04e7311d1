"""A failed Job's message says why it failed: which vault could not be decrypted, or what the failed task printed."""

import pytest

from tests.support.plays import local_hosts, playbook, say, shell
from tests.support.vault import encrypt_vault, vault_variable
from troupe_core.protocol.inputs import Inputs

TRIED = "no vault password fits; tried the Secret 'first', the Secret 'second'"
VAULT_FILE = encrypt_vault("word: hidden")
WITH_VARIABLE = "other: 1\n" + vault_variable("word", "hidden")


@pytest.fixture
def run(harness, tmp_path):
    """Runs one task with vault Secrets whose passwords are all wrong."""

    def run(task, files, secrets=("first", "second"), **spec):
        files = {"site.yml": playbook(task)["inline"], "hosts": "one ansible_connection=local"} | files
        spec["credentials"] = {"vaultSecretRefs": [{"name": name} for name in secrets]} if secrets else None
        inputs = Inputs(secrets={name: {"password": f"wrong-{name}".encode()} for name in secrets})
        return harness.run(harness.project(tmp_path.name, files) | spec, inputs)

    return run


def test_a_vault_error_names_the_variables_file_and_the_secrets_that_were_tried(run):
    job = run(say("hello"), {"group_vars/all/vault.yml": VAULT_FILE})
    assert job.reason == "VaultError"
    assert job.message == f"Decryption failed for the file 'group_vars/all/vault.yml': {TRIED}."
    assert job.message in job.log.replace("\n", " ")


def test_a_vault_error_names_the_variable_that_a_task_reads(run):
    job = run(say("{{ word }}"), {"host_vars/one.yml": WITH_VARIABLE})
    assert f"for the variable 'word' in 'host_vars/one.yml': {TRIED}" in job.message


@pytest.mark.long
@pytest.mark.parametrize(
    "task", [{"copy": {"src": "key", "dest": "~/key"}}, say("{{ lookup('file', 'key') }}"), {"include_vars": "key"}]
)
def test_a_vault_error_names_the_file_that_a_task_reads(run, task):
    assert f"for the file 'key': {TRIED}" in run(task, {"key": VAULT_FILE}).log


@pytest.mark.long
def test_a_vault_error_says_so_when_the_job_has_no_password(run):
    job = run(say("{{ word }}"), {}, secrets=(), varsYaml=WITH_VARIABLE)
    assert "for the variable 'word' in the Job's variables: the Job has no vault password" in job.message


@pytest.mark.long
def test_a_vault_error_names_the_projects_own_password_file(run):
    files = {"ansible.cfg": "[defaults]\nvault_password_file = own", "own": "wrong-own", "group_vars/all": VAULT_FILE}
    job = run(say("hello"), files, secrets=["first"])
    assert "the Secret 'first'" in job.message and "the password file 'own'" in job.message


def test_a_failed_tasks_message_has_the_end_of_stdout_without_colours_unless_no_log_hides_it(harness):
    tasks = {
        "stdout": shell(r"printf '\033[31mdisk is full\033[0m\n'; exit 28"),
        "both": shell("echo a warning >&2; seq 1000; echo disk is full; exit 28"),
        "item": shell("echo {{ item }} is full; exit 28", loop=["disk"]),
        "hidden": shell("echo disk is full; exit 28", no_log=True),
        "hidden-item": shell("echo {{ item }} is full; exit 28", loop=["disk"], no_log=True),
    }
    steps = [task | {"when": f"inventory_hostname == '{host}'"} for host, task in tasks.items()]
    job = harness.run({"playbook": playbook(*steps), "inventory": local_hosts(*tasks)})
    messages = {host: row["message"] for host, row in job.rows.items()}
    assert messages["stdout"] == messages["item"] == "non-zero return code: disk is full"
    assert messages["both"].startswith("non-zero return code: a warning: [cut] 8")
    assert messages["both"].endswith("999 1000 disk is full") and "disk is full" in job.message
    for host in ("hidden", "hidden-item"):
        assert "no_log" in messages[host] and "disk" not in messages[host]


def test_each_vault_is_decrypted_with_its_own_password_and_a_missing_one_fails_the_job(harness):
    names = "dev", "prod"
    files = {f"{name}.yml": encrypt_vault(f"{name}: opened-{name}", name, f"{name}-password") for name in names}
    site = playbook(say("{{ dev[2:] }} {{ prod[2:] }}"), vars_files=[*files])["inline"]
    spec = harness.project("two-vaults", files | {"site.yml": site, "hosts": "one ansible_connection=local"})
    inputs = Inputs(secrets={name: {"password": f"{name}-password\r\n".encode()} for name in names})
    references = [{"name": name} for name in names]
    job = harness.run(spec | {"credentials": {"vaultSecretRefs": references}}, inputs)
    assert job.phase == "Succeeded" and "ened-dev ened-prod" in job.log
    job = harness.run(spec | {"credentials": {"vaultSecretRefs": references[:1]}}, inputs)
    assert job.reason == "VaultError" and "Decryption failed" in job.message
