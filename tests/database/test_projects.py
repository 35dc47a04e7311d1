"""An Ansible repository that works on a laptop works unchanged as a Job, or fails with a message that names the cause."""

import json
from pathlib import Path

import pytest

from tests.support.galaxy import GalaxyServer, collection_files, role_files
from tests.support.job_harness import plain
from tests.support.plays import LATE, playbook, say, shell
from tests.support.vault import encrypt_vault, vault_variable
from troupe_core.protocol.inputs import Inputs

HOSTS = "web1 ansible_connection=local\nweb2 ansible_connection=local\n"
SITE = playbook(say("on {{ inventory_hostname }}"))["inline"]
SITE_WITH_REQUIREMENTS = playbook(say("{{ 0 | team.tools.origin }}"), roles=["team.greeter"])["inline"]
REQUIREMENTS = json.dumps(
    {
        "roles": [{"name": "team.greeter", "version": "1.0.0"}],
        "collections": [{"name": "team.tools", "version": "1.0.0"}],
    }
)
VAULT = Inputs(secrets={"vault": {"password": b"vault-password"}})
WITH_VAULT = {"credentials": {"vaultSecretRefs": [{"name": "vault"}]}}


@pytest.fixture
def run(harness, tmp_path):
    """Runs a Job from a local source. `files` are added to those of the test's earlier calls."""

    def run(files, path="site.yml", directory=None, inputs=None, **spec):
        given = harness.project(tmp_path.name, files) | {"playbook": {"path": path}} | spec
        given["source"] |= {"directory": directory}
        return harness.run(given, inputs)

    run.folder = harness.projects / tmp_path.name
    return run


@pytest.fixture
def galaxy():
    yield (server := GalaxyServer())
    server.close()


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def test_a_project_in_a_subfolder_runs_there_and_an_unread_ansible_cfg_is_reported(run):
    files = under("ops", {"site.yml": SITE, "hosts": HOSTS, "ansible.cfg": "[defaults]\ninventory = hosts"})
    assert run(files, directory="ops", inventory=None).results == {"web1": "ok", "web2": "ok"}
    job = run({}, "ops/site.yml", inventory=None)
    assert job.reason == "SourceError" and "ops/ansible.cfg would not be read: set source.directory" in job.message
    job = run({}, "ops/site.yml", ".", inventory=None)
    assert job.reason == "NoHostsMatched" and "name an inventory" in job.message and not job.results
    job = run({"ansible.cfg": "[defaults]\ninventory = ops/hosts"}, "ops/site.yml", inventory=None)
    assert job.phase == "Succeeded" and "The root's ansible.cfg is read, and not ops/ansible.cfg" in job.log
    assert run({}, "../ops/site.yml", "ops/../ops", inventory={"inline": "one"}).results == {"one": "ok"}
    for directory, cause in (("nowhere", "has no directory 'nowhere'"), ("..", "leaves the source")):
        assert cause in run({}, directory=directory).message


@pytest.mark.parametrize(("path", "directory"), [("ops/site.yml", None), ("site.yml", "ops")])
def test_requirements_in_a_subfolder_are_downloaded_only_once(run, galaxy, path, directory):
    files = under("ops", {"site.yml": SITE_WITH_REQUIREMENTS, "requirements.yml": REQUIREMENTS})
    spec = {"inventory": {"inline": "one"}, "env": [{"name": "ANSIBLE_GALAXY_SERVER", "value": galaxy.url}]}
    for _ in range(2):
        log = run(files, path, directory, **spec).log
        assert "downloaded role" in log and "downloaded filter" in log, log
    assert len(galaxy.downloads) == 2
    job = run({"ops/requirements.yml": "- team.absent"}, path, directory, **spec)
    assert job.reason == "RequirementsError" and "team.absent" in job.message


@pytest.mark.parametrize(("roles", "collections"), [("vendor/roles", "vendor"), ("plays/roles", "plays/collections")])
def test_roles_and_collections_in_the_project_are_used_and_not_downloaded(run, galaxy, roles, collections):
    settings = f"[defaults]\nroles_path = vendor/roles\ncollections_path = vendor\n[galaxy]\nserver = {galaxy.url}"
    files = {
        "plays/site.yml": SITE_WITH_REQUIREMENTS,
        "hosts": HOSTS,
        "requirements.yml": REQUIREMENTS,
        "ansible.cfg": settings,
    }
    assert "downloaded role" in run(files, "plays/site.yml").log
    files = under(f"{roles}/team.greeter", role_files("committed role"))
    files |= under(f"{collections}/ansible_collections/team/tools", collection_files("1.0.0", "committed filter"))
    log = run(files, "plays/site.yml").log
    assert "committed role" in log and "committed filter" in log and len(galaxy.downloads) == 2


def test_a_symlink_that_leaves_the_source_is_broken_and_exposes_no_file(run, tmp_path):
    (tmp_path / "private").write_text("[of the RTE")
    links = {
        "roles/unused/files/old": Path("/no/such/file"),
        "word": tmp_path / "private",
        "requirements.yml": tmp_path / "private",
    }
    job = run({"site.yml": SITE, "hosts": HOSTS} | links)
    assert job.phase == "Succeeded" and "(and 2 more) leaves the source" in job.log
    job = run({"site.yml": playbook(say("{{ lookup('file', 'word') }}"))["inline"]})
    assert job.reason == "TaskFailed" and "of the RTE" not in job.log


@pytest.mark.parametrize(
    "settings",
    [
        "ask_vault_pass = True",
        "vault_password_file = ~/.vault",
        "vault_identity_list = dev@prompt, ops@~/.ops\nvault_id_match = True",
    ],
)
def test_the_secret_decrypts_a_vault_whatever_password_source_ansible_cfg_names(run, settings):
    files = {"site.yml": playbook({"assert": {"that": "word == 'hidden'"}})["inline"], "hosts": HOSTS}
    files |= {"group_vars/all.yml": encrypt_vault("word: hidden", "dev"), "ansible.cfg": f"[defaults]\n{settings}"}
    job = run(files, inputs=VAULT, **WITH_VAULT)
    assert job.phase == "Succeeded" and "WARNING" not in job.log, job.log


@pytest.mark.parametrize("templated", [False, True])
def test_vars_yaml_supports_the_unsafe_and_vault_tags(run, templated):
    text = f"\ufeff---\r\nraw: !unsafe '{{{{ .Name }}}}'\r\nlist: !unsafe ['{{{{ a }}}}']\nsum: '{{{{ 1 + 1 }}}}'\n{vault_variable('word', 'short')}"
    files = {
        "site.yml": playbook(say("{{ raw }} {{ list[0] }} {{ sum }} {{ word | upper }}"))["inline"],
        "hosts": HOSTS,
    }
    job = run(files, inputs=VAULT, varsYaml=text, templateVars=templated, **WITH_VAULT)
    assert f"{{{{ .Name }}}} {{{{ a }}}} {2 if templated else '{{ 1 + 1 }}'} SHORT" in job.log, job.log


@pytest.mark.parametrize("text", ["a: 2020-13-45", "a: !other x", "a: [", "[a]", "a: 1\n---\nb: 2"])
def test_invalid_vars_yaml_fails_with_a_message_that_names_the_field(run, text):
    job = run({"site.yml": SITE, "hosts": HOSTS}, varsYaml=text)
    assert job.reason == "InvalidInput" and job.message.startswith("varsYaml")


@pytest.mark.parametrize("callback", ["default", "minimal", "late"])
def test_any_stdout_callback_prints_as_it_does_under_plain_ansible(run, callback):
    site = playbook(shell("echo fine"), {"name": "check", "fail": {"msg": "the disk is full"}}, hosts="web1")["inline"]
    settings = f"[defaults]\nstdout_callback = {callback}\ninventory = hosts\nnocolor = true"
    job = run({"site.yml": site, "hosts": HOSTS, "callback_plugins/late.py": LATE, "ansible.cfg": settings})
    # With cryptography 51, importing Ansible prints this warning. The warm server has imported it before the run.
    expected = plain(run.folder, "site.yml", env={"PYTHONWARNINGS": "ignore:DSA is deprecated"})[1]
    origins = [[line for line in text.splitlines() if not line.startswith("Origin: ")] for text in (job.log, expected)]
    assert origins[0] == origins[1] and job.message == "task 'check' failed on web1: the disk is full"
    assert [(event["host"], event["task"]) for event in job.events if event["failed"]] == [("web1", "check")]


def test_several_playbooks_stop_at_the_first_that_fails_and_a_retry_goes_on(run, tmp_path):
    fails = shell(f"! mkdir {tmp_path}/once", when="inventory_hostname == 'web2'")
    note = shell(f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/ran")
    files = {
        "one.yml": playbook(note, fails)["inline"],
        "more/two.yml": playbook(say("second"))["inline"],
        "hosts": HOSTS,
    }
    paths = {"paths": ["one.yml", "more/two.yml"]}
    job = run(files, playbook=paths)
    assert job.results == {"web1": "incomplete", "web2": "failed"} and "second" not in job.log
    (tmp_path / "once").rmdir()
    job = run(files, playbook=paths, retry={"maxRetries": 1, "backoffSeconds": 0})
    assert job.phase == "Succeeded" and job.log.count('"second"') == 2
    assert sorted((tmp_path / "ran").read_text().split()) == ["web1"] * 2 + ["web2"] * 3


@pytest.mark.parametrize(
    ("files", "spec", "reason"),
    [
        ({"site.yml": "- hosts: all\n  task: []"}, {}, "SyntaxError"),
        ({"site.yml": SITE}, {"limit": "nobody"}, "NoHostsMatched"),
        ({"site.yml": SITE}, {"limit": "@no hosts to target"}, "PlaybookError"),
        ({"site.yml": "- hosts: all\n  roles: [no vault secrets]"}, {}, "PlaybookError"),
        ({"site.yml": "- hosts: all\n  vars_files: [locked.yml]"}, {}, "VaultError"),
        ({"site.yml": "- hosts: '{{ word }}'\n  vars_files: [inline.yml]"}, {}, "VaultError"),
    ],
)
def test_the_failure_reason_follows_the_type_of_ansibles_error_and_not_its_text(run, files, spec, reason):
    locked, inline = encrypt_vault("word: hidden"), vault_variable("word", "hidden")
    assert run({"hosts": HOSTS, "locked.yml": locked, "inline.yml": inline} | files, **spec).reason == reason
