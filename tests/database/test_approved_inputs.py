"""A Job that needs approval runs only against the hosts and requirements that were recorded before the approval.

If they have changed since, it fails with PreviewOutdated before any task.
"""

import json
import subprocess

import pytest
import yaml

from tests.support.database import CIPHER
from tests.support.galaxy import GalaxyServer, role_files
from tests.support.plays import say
from tests.support.remotes import write_files
from troupe_core.launching.plan import recording_spec
from troupe_core.protocol.inputs import InputRecord, Inputs, StepRequirements
from troupe_core.security.encryption import RunCipher

INVENTORY = {
    "staging": {"hosts": ["h1"]},
    "production": {"hosts": ["h2"]},
    "other": {"hosts": ["h3"]},
    "all": {"vars": {"ansible_connection": "local"}},
    "_meta": {
        "hostvars": {"h1": {"ip": "10.0.0.1", "uptime": 1, "ansible_password": "old"}, "h2": {"ansible_port": 22}}
    },
}
GROUP_VARS = "ansible_host: '{{ ip | default(inventory_hostname) }}'\nansible_ssh_common_args: '-F {{ inventory_dir }}/ssh -o SetEnv=JOB={{ troupe_job }}'"


def play(hosts, *tasks):
    return {"hosts": hosts, "gather_facts": False, "tasks": [*tasks] or [say("ran on {{ inventory_hostname }}")]}


class ApprovedStep:
    """A Job whose inputs are recorded when this object is created, and that `run` then runs as approved.

    Its inventory script reads a file outside the project, which `set_inventory` changes.
    """

    def __init__(self, harness, folder, *plays, files=None, **spec):
        self.harness, self.outside = harness, folder / "inventory.json"
        self.set_inventory()
        project = {"site.yml": json.dumps(plays), "hosts": f"#!/bin/sh\ncat {self.outside}\n"}
        self.spec = (
            harness.project(folder.name, project | {"group_vars/staging.yml": GROUP_VARS} | (files or {})) | spec
        )
        (harness.projects / folder.name / "hosts").chmod(0o755)
        job = harness.run(recording_spec(self.spec), Inputs(step=StepRequirements(record=InputRecord())))
        assert job.phase == "Succeeded" and "TASK" not in job.log, (job.message, job.log)
        (row,) = harness.sql("SELECT namespace, recorded_inputs FROM job WHERE uid = :uid", uid=job.uid)
        decrypted = RunCipher(CIPHER.key_for(row.namespace)).decrypt(row.recorded_inputs, 2**20)
        self.record = InputRecord.model_validate_json(decrypted)

    def set_inventory(self, hostvars=None, **groups):
        variables = INVENTORY["_meta"]["hostvars"]
        changed = {host: variables.get(host, {}) | more for host, more in (hostvars or {}).items()}
        listed = {group: {"hosts": hosts.split()} for group, hosts in groups.items()}
        self.outside.write_text(json.dumps(INVENTORY | listed | {"_meta": {"hostvars": variables | changed}}))

    def run(self, after_run=None, **spec):
        return self.harness.run(
            self.spec | spec, Inputs(step=StepRequirements(approved=self.record)), after_run=after_run
        )

    def left_out(self, job):
        return self.harness.sql("SELECT left_out FROM job WHERE uid = :uid", uid=job.uid)[0][0]


def test_a_host_that_has_changed_fails_the_run_before_any_task(harness, tmp_path):
    step = ApprovedStep(harness, tmp_path, play("staging[0]"), play("production"))
    for change, named in (
        ({"staging": "h2", "production": "h1"}, "the groups of the host 'h1'"),
        ({"hostvars": {"h1": {"ip": "10.0.0.9"}}}, "the connection variables of the host 'h1'"),
        ({"hostvars": {"h2": {"ansible_user": "root"}}}, "the connection variables of the host 'h2'"),
        ({"production": ""}, "the host 'h2' (removed)"),
        ({"staging": "new h1"}, "the hosts of the play 'staging[0]'"),
    ):
        step.set_inventory(**change)
        job = step.run(retry={"maxRetries": 1, "backoffSeconds": 0})
        assert (job.reason, job.attempts) == ("PreviewOutdated", 1) and named in job.message, job.message
        assert "TASK" not in job.log


def test_other_host_variables_may_change_and_new_hosts_are_left_out(harness, tmp_path):
    step = ApprovedStep(
        harness, tmp_path, play("staging:production", say("{{ inventory_hostname }} up {{ uptime | default(0) }}"))
    )
    step.set_inventory({"h1": {"uptime": 2, "ansible_password": "new"}}, production="h2 h3 h4")
    for spec in ({}, {"slices": {"size": 1}}):
        job = step.run(**spec)
        assert job.results == {"h1": "ok", "h2": "ok"} and "h1 up 2" in job.log, job.message
        assert step.left_out(job) == ["h3", "h4"]


@pytest.mark.parametrize(
    "text",
    ["{{ hostvars[inventory_hostname].ip }}", "-o ProxyCommand='ssh -W %h:%p -q {{ ip }}'"],
)
def test_a_template_in_a_connection_variable_is_evaluated(harness, tmp_path, text):
    files = {"group_vars/staging.yml": json.dumps({"ansible_ssh_extra_args": text})}
    step = ApprovedStep(harness, tmp_path, play("staging"), files=files)
    step.set_inventory({"h1": {"ip": "10.0.0.9"}})
    assert "the connection variables of the host 'h1'" in step.run().message


def test_lookups_and_outputs_in_connection_variables_may_change_after_approval(harness, tmp_path):
    variables = {
        "ansible_host": "{{ vm_ip }}",
        "ansible_user": "{{ login }}",
        "login": "{{ lookup('pipe', 'date +%N') }}",
    }
    site = play("staging", say("{{ ansible_host }} {{ ansible_user | length }}"))
    step = ApprovedStep(harness, tmp_path, site, files={"group_vars/staging.yml": json.dumps(variables)})
    job = harness.run(
        step.spec, Inputs(step=StepRequirements(approved=step.record), inherited_vars={"vm_ip": "10.0.0.7"})
    )
    assert job.phase == "Succeeded" and "10.0.0.7 9" in job.log, job.message


def test_hosts_that_the_playbook_adds_are_allowed_to_run(harness, tmp_path):
    create = {"raw": f"cp {tmp_path}/later.json {tmp_path}/inventory.json", "register": "made"}
    fails_once = {"assert": {"that": "inventory_hostname != 'vm2' or troupe_attempt > 1"}}
    add = {"add_host": {"name": "{{ item }}", "groups": "new"}, "loop": ["vm1", "h4"], "when": "made is changed"}
    step = ApprovedStep(
        harness,
        tmp_path,
        play("localhost", create, {"meta": "refresh_inventory"}, add),
        play("new:staging", fails_once),
    )
    step.set_inventory(staging="h1 h4 h5 vm2")
    step.outside.rename(tmp_path / "later.json")
    step.set_inventory(staging="h1 h4 h5")
    job = step.run(retry={"maxRetries": 1, "backoffSeconds": 0})
    assert job.results == dict.fromkeys(["localhost", "h1", "h4", "vm1", "vm2"], "ok"), job.log
    assert step.left_out(job) == ["h5"]


def test_a_later_slice_checks_only_its_own_hosts(harness, tmp_path):
    step = ApprovedStep(harness, tmp_path, play("staging:production"), slices={"size": 1})
    for changed, expected in (("h1", ["ok", "ok"]), ("h2", ["ok", "untouched"])):
        step.set_inventory()

        def after_run(results, changed=changed):
            if results.get("h1") == "ok":
                step.set_inventory({changed: {"ansible_port": 2222}})

        job = step.run(after_run)
        assert [*job.results.values()] == expected and (job.reason == "PreviewOutdated") == (changed == "h2")


def test_a_chosen_host_that_no_play_matches_fails_the_run_before_any_task(harness, tmp_path):
    step, terms = ApprovedStep(harness, tmp_path, play("staging")), Inputs(step=StepRequirements(needs_every_host=True))
    job = harness.run(step.spec | {"hosts": ["h1", "h3", "typo"]}, terms)
    assert job.reason == "HostNotMatched" and "h3, typo" in job.message and "TASK" not in job.log
    assert harness.run(step.spec | {"hosts": ["h1"]}, terms).phase == "Succeeded"


def commit(folder, files):
    write_files(folder, files)
    git = ["git", "-C", folder, "-c", "user.name=Tests", "-c", "user.email=tests@troupe.example"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Change"]):
        subprocess.run([*git, *arguments], check=True)


@pytest.mark.long
def test_requirements_are_installed_as_recorded_even_if_their_branches_have_moved(harness, tmp_path, monkeypatch):
    # With this setting, the cached requirements expire between any two runs.
    settings = harness.resources.machine.settings.model_copy(update={"rte_galaxy_refresh_seconds": 0.001})
    monkeypatch.setattr(harness.resources.machine, "settings", settings)
    galaxy = GalaxyServer()
    about = {"namespace": "own", "name": "words", "version": "1.0.0", "readme": "README.md", "authors": ["Tests"]}

    def push(word):
        commit(tmp_path / "app", role_files(f"{word} git role"))
        role = {f"roles/hello/{name}": text for name, text in role_files(f"{word} git collection").items()}
        commit(tmp_path / "words", {"galaxy.yml": yaml.dump(about), "README.md": ""} | role)

    push("approved")
    requirements = {
        "roles": ["team.greeter", {"name": "app", "src": f"file://{tmp_path}/app", "scm": "git", "version": "main"}],
        "collections": ["team.tools", {"name": f"git+file://{tmp_path}/words"}],
    }
    site = play("staging", say("{{ 1 | team.tools.origin }}")) | {"roles": ["team.greeter", "app", "own.words.hello"]}
    env = [{"name": "ANSIBLE_GALAXY_SERVER", "value": galaxy.url}]
    try:
        step = ApprovedStep(harness, tmp_path, site, files={"requirements.yml": json.dumps(requirements)}, env=env)
        push("later")
        galaxy.publish("2.0.0", "later")
        log = step.run().log
        assert "later" not in log and log.count('"approved git') == log.count('"downloaded ') == 2, log
        assert harness.run(step.spec).log.count('"later ') == 4

        galaxy.publish("1.0.0", "replaced")
        job = step.run()
        assert job.reason == "PreviewOutdated" and "the role 'team.greeter'" in job.message
        assert "the collection 'team.tools'" in job.message
    finally:
        galaxy.close()
