"""A failure to decrypt names the file or variable, and the Secrets that were tried."""

import textwrap

import pytest

from tests.support.plays import playbook, say, vaulted
from troupe_core.protocol.inputs import Inputs

TRIED = "no vault password fits; tried the Secret 'first', the Secret 'second'"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    return vaulted(tmp_path_factory.mktemp("vault"), "word: hidden")


@pytest.fixture
def run(shop, tmp_path):
    def run(task, files, secrets=("first", "second"), **spec):
        files = {"site.yml": playbook(task)["inline"], "hosts": "one ansible_connection=local"} | files
        spec["credentials"] = {"vaultSecretRefs": [{"name": name} for name in secrets]} if secrets else None
        inputs = Inputs(secrets={name: {"password": f"wrong-{name}".encode()} for name in secrets})
        return shop.run(shop.project(tmp_path.name, files) | spec, inputs)

    return run


def inline(locked):
    return f"other: 1\nword: !vault |\n{textwrap.indent(locked, '  ')}"


def test_a_file_of_variables(run, locked):
    job = run(say("hello"), {"group_vars/all/vault.yml": locked})
    assert job.reason == "VaultError"
    assert job.message == f"Decryption failed for the file 'group_vars/all/vault.yml': {TRIED}."
    assert job.message in job.log.replace("\n", " ")


def test_a_variable_that_a_task_reads(run, locked):
    job = run(say("{{ word }}"), {"host_vars/one.yml": inline(locked)})
    assert f"for the variable 'word' in 'host_vars/one.yml': {TRIED}" in job.message


@pytest.mark.long
@pytest.mark.parametrize(
    "task", [{"copy": {"src": "key", "dest": "~/key"}}, say("{{ lookup('file', 'key') }}"), {"include_vars": "key"}]
)
def test_a_file_that_a_task_reads(run, locked, task):
    assert f"for the file 'key': {TRIED}" in run(task, {"key": locked}).log


@pytest.mark.long
def test_a_variable_of_the_job_without_any_password(run, locked):
    job = run(say("{{ word }}"), {}, secrets=(), varsYaml=inline(locked))
    assert "for the variable 'word' in the Job's variables: the Job has no vault password" in job.message


@pytest.mark.long
def test_a_projects_own_password_file(run, locked):
    files = {"ansible.cfg": "[defaults]\nvault_password_file = own", "own": "wrong-own", "group_vars/all": locked}
    job = run(say("hello"), files, secrets=["first"])
    assert "the Secret 'first'" in job.message and "the password file 'own'" in job.message
