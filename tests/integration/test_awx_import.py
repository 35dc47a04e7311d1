"""Applies what `troupe import awx` writes to a cluster, and checks that the workflows then run as they do in AWX.

The last test is of `exclusive`, the field that an imported workflow gets unless it allows simultaneous runs.
"""

import json
import re
from datetime import UTC, datetime

import pytest
import yaml

from hack.kubernetes import ROOT
from tests.support import awx
from tests.support.awx import ENCRYPTED, Import, node, question
from tests.support.launching import phases
from tests.support.plays import BlockingTask, playbook, say
from tests.support.release import output
from tests.support.windows import OPEN, window_spec
from troupe_core import FILL_IN, TEMPLATE_LABEL
from troupe_core.kube.client import path as resource_path

pytestmark = pytest.mark.long


def apply(pool, folder):
    return output("kubectl", "apply", "--server-side", "--validate=strict", "-R", "-f", folder, env=pool.user_env)


def test_an_imported_workflow_waits_for_its_secrets_and_its_approval_and_runs_as_in_awx(
    pool, team, git, sshd, tmp_path
):
    facts = (
        "{{ version }} {{ artifact }} {{ stage }} {{ note }} {{ greeting }} {{ pin | length }} {{ inventory_hostname }}"
    )
    meta = (
        "{{ awx_job_id is integer and awx_job_id == tower_job_id }} {{ tower_user_name }} {{ awx_workflow_job_name }}"
    )
    injected = "{{ lookup('env', 'WORD') | length }} {{ lookup('file', word_file) | length }} {{ api.user }}"
    stats = {"set_stats": {"data": {"artifact": "built", "stage": "an output"}}, "run_once": True}
    plays = {
        "build.yml": playbook(stats, hosts="localhost"),
        "smoke.yml": playbook({"fail": {}}, hosts="localhost"),
        "site.yml": playbook({"raw": "true"}, say(f"{facts} {meta} {injected}"), hosts="web"),
    }
    git.commit("awx", {name: play["inline"] for name, play in plays.items()})
    custom = awx.exported(
        "credential_type",
        "Word",
        inputs={"fields": [{"id": "user"}, {"id": "word", "secret": True}]},
        injectors={
            "env": {"WORD": "{{ word }}"},
            "file": {"template": "word={{ word }}"},
            "extra_vars": {"word_file": "{{ tower.filename }}", "api": {"user": "{{ user }}"}},
        },
    )
    ssh = awx.credential("SSH", "Machine", username=sshd.user, ssh_key_data=ENCRYPTED)
    word = awx.credential("Word", "Word", user="me", word=ENCRYPTED)
    login = awx.credential("Git", "Source Control", username=git.login["username"], password=ENCRYPTED)
    address = json.dumps({"ansible_host": "127.0.0.1", "ansible_port": sshd.port})
    hosts = [{"name": name, "variables": address} for name in ("web1", "web2")]
    own = "artifact: none\nstage: own\nnote: own\ngreeting: 'hello-{{ version }}'"
    objects = awx.export(
        *(custom, ssh, word, login),
        awx.project(scm_url=f"{git.url}/awx", credential=login["natural_key"]),
        awx.inventory(
            hosts=hosts, groups=[{"name": "web", "related": {"hosts": [{"name": "web1"}, {"name": "web2"}]}}]
        ),
        *(awx.template(name, playbook=f"{name}.yml") for name in ("build", "smoke")),
        awx.template(credentials=[ssh, word], extra_vars=own, ask_variables_on_launch=True, ask_limit_on_launch=True),
        awx.workflow(
            "Release",
            node("build", "build", success=["smoke"]),
            node("smoke", "smoke", failure=["go"]),
            node("go", approval=0, success=["deploy"]),
            node("deploy", "Deploy", limit="web2", extra_data={"artifact": "the node's", "note": "{{ literal }}"}),
            survey=[question("version"), question("pin", "password")],
            extra_vars="stage: production",
        ),
    )
    imported = Import(tmp_path, objects, flags=["-n", pool.namespace])
    apply(pool, imported.folder)
    team.state("release", "SecretIncomplete")
    launcher, approver = team.launcher("ann"), team.approver("bob")
    launcher.troupe(
        "launch", "release", "-p", "version=7", "--from-file", "pin=-", "--name", "first", "--detach", input="13572468"
    )
    assert "is not filled in" in launcher.step("first", "build", reason="SecretIncomplete")["message"]
    launcher.troupe(
        "launch", "release", "-p", "version=8", "--from-file", "pin=-", "--name", "second", "--detach", input="13572468"
    )
    assert "'first'" in launcher.wait("second", "launches", reason="WaitingForLock")["message"]

    real = {"git": git.login, "ssh": sshd.login()}
    for path in (imported.folder / "secrets").rglob("*.yaml"):
        secret = yaml.safe_load(path.read_text())
        filled = {key: re.sub(rf"{FILL_IN}\(.*\)", "the-word", text) for key, text in secret["stringData"].items()}
        path.write_text(json.dumps(secret | {"stringData": real.get(path.stem, filled)}))
    apply(pool, imported.folder / "secrets")
    launcher.wait_for_approval_request("first", "go")
    assert launcher.status("second", "launches")["reason"] == "WaitingForLock"
    approver.decide("first", "go")
    status = launcher.outcome("first")
    assert (status["phase"], phases(status)["smoke"]) == ("Succeeded", "Failed"), status
    (said,) = re.findall('"msg": "(.*)"', pool.log(status["steps"][-1]["job"]))
    assert said == "7 built production {{ literal }} hello-7 8 web2 True ann Release 8 13 me"
    launcher.wait_for_approval_request("second", "go")


@pytest.mark.endurance
def test_an_imported_single_schedule_waits_for_a_window_and_then_runs_a_workflow_within_a_workflow(
    pool, team, git, tmp_path
):
    git.commit("nest", {"site.yml": playbook(say("{{ word }} {{ size }}"), hosts="localhost")["inline"]})
    login = awx.credential("Git", "Source Control", username=git.login["username"], password=ENCRYPTED)
    inner = awx.workflow("Inner", node("say", "Say"), survey=[question("word")], extra_vars="size: inner")
    outer = awx.workflow("Outer", node("in", inner["natural_key"]), survey=[question("word")], extra_vars="size: outer")
    rule = f"DTSTART;TZID=Asia/Tokyo:{datetime.now(UTC).year - 1}0105T090000 RRULE:FREQ=MINUTELY;INTERVAL=1;COUNT=1"
    project = awx.project("Nest", scm_url=f"{git.url}/nest", credential=login["natural_key"])
    objects = login, project, awx.template("Say", project=project["natural_key"]), inner, outer
    once = awx.schedule("Once", outer, rule, extra_data={"word": "scheduled"})
    imported = Import(tmp_path, awx.export(*objects, once), flags=["-n", pool.namespace])
    for path in (imported.folder / "secrets").rglob("*.yaml"):
        path.write_text(json.dumps(yaml.safe_load(path.read_text()) | {"stringData": git.login}))
    apply(pool, imported.folder)
    pool.create("MaintenanceWindow", "freeze", spec=window_spec("Deny", OPEN, **{TEMPLATE_LABEL: "outer"}))
    pool.wait("freeze", "maintenancewindows", open=True)
    team.state("outer", "Ready")

    pool.patch("outer-once", "cronjobs", suspend=False, startingDeadlineSeconds=None)
    status_path = resource_path("cronjobs", pool.namespace, "outer-once", "status")
    pool.api.call("PATCH", status_path, {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}})
    (name,) = pool.wait("outer-once", "cronjobs", conditions=lambda found: found[0]["reason"] == "OutsideWindow")[
        "active"
    ]
    pool.delete("freeze", "maintenancewindows")

    status = pool.wait("outer-once", "cronjobs", lastSuccessfulTime=bool)
    assert status["conditions"][0]["reason"] == "ScheduleEnded"
    assert '"msg": "scheduled inner"' in pool.log(pool.status(name, "launches")["steps"][-1]["job"])


def test_a_step_after_a_sync_runs_the_new_commit_and_a_step_outside_the_limit_succeeds(pool, team, git, tmp_path):
    gate = BlockingTask(tmp_path)
    plays = {
        "commit": playbook(gate.task, hosts="web"),
        "migrate": playbook({"fail": {}}, hosts="db"),
        "deploy": playbook(say("{{ lookup('file', 'version') }} on {{ inventory_hostname }}"), hosts="web"),
        "rollback": playbook(say("rolled back")),
    }
    git.commit("synced", {f"{name}.yml": play["inline"] for name, play in plays.items()} | {"version": "old"})
    members = {"web": ["web1", "web2"], "db": ["db1"]}
    groups = [{"name": name, "related": {"hosts": [{"name": one} for one in hosts]}} for name, hosts in members.items()]
    login = awx.credential("Synced", "Source Control", username=git.login["username"], password=ENCRYPTED)
    objects = awx.export(
        login,
        awx.project(scm_url=f"{git.url}/synced", credential=login["natural_key"], scm_update_on_launch=False),
        awx.inventory("Local", ("web1", "web2", "db1"), groups, variables="ansible_connection: local"),
        *(
            awx.template(
                f"synced {name}",
                playbook=f"{name}.yml",
                inventory=awx.key("inventory", "Local"),
                ask_limit_on_launch=True,
            )
            for name in plays
        ),
        awx.workflow(
            "Synced",
            node("commit", "synced commit", success=["sync"]),
            node("sync", awx.key("project", "Playbooks"), success=["migrate"]),
            node("migrate", "synced migrate", success=["deploy"], failure=["rollback"]),
            node("deploy", "synced deploy"),
            node("rollback", "synced rollback"),
            ask_limit_on_launch=True,
        ),
    )
    imported = Import(tmp_path, objects, flags=["-n", pool.namespace])
    (name,) = imported.named("Secret")
    pool.secret(name, git.login)
    apply(pool, imported.folder / "manifests")
    team.state("synced", "Ready")
    launcher = team.launcher("cai")
    launcher.troupe("launch", "synced", "-p", "limit=web1", "--name", "synced", "--detach")
    gate.reached()
    git.commit("synced", {"version": "new"})
    gate.open()
    status = launcher.outcome("synced")
    assert phases(status) == dict.fromkeys(("commit", "sync", "migrate", "deploy"), "Succeeded") | {
        "rollback": "Skipped"
    }
    deploy = next(step for step in status["steps"] if step["name"] == "deploy")
    assert re.findall('"msg": "(.*)"', pool.log(deploy["job"])) == ["new on web1"]


def test_every_manifest_of_config_as_code_passes_the_api_server_and_the_operator(pool, team, tmp_path):
    imported = Import(tmp_path, ROOT / "tests/fixtures/awx/config.yml", flags=["-n", pool.namespace])
    assert len(apply(pool, imported.folder).splitlines()) == len(imported.each())
    for name in imported.named("Template"):
        pool.wait(
            name, "templates", conditions=lambda found: found and found[0]["reason"] in ("Ready", "SecretIncomplete")
        )
    for plural, name, reason in (
        ("cronjobs", "restart-web-weekly", "Suspended"),
        ("notifiers", "mail-failed", "SecretIncomplete"),
    ):
        pool.wait(name, plural, conditions=lambda found, reason=reason: found and found[0]["reason"] == reason)
    assert pool.wait("restart-web", "templates", webhooks=bool)["webhooks"][0]["reason"] != "Ready"


def test_the_launches_of_an_exclusive_template_never_overlap_with_two_operators(stack, tmp_path):
    stack.start().add_operator().ready()
    gate = BlockingTask(tmp_path)
    stack.create("Template", "alone", spec={"exclusive": True, "job": {"playbook": playbook(gate.task)}})
    names = [f"launch-{number}" for number in range(4)]
    for name in names:
        stack.create("Launch", name, spec={"templateRef": {"name": "alone"}, "by": "admin"})
    gate.reached()
    reasons = [stack.wait(name, "launches", reason=bool)["reason"] for name in names]
    assert reasons.count("WaitingForLock") == 3 and gate.entries == 1
    gate.open()
    for name in names:
        stack.wait(name, "launches", phase="Succeeded")
    spans = stack.sql("SELECT started_at, finished_at FROM job ORDER BY 1")
    assert len(spans) == 4 and all(spans[place][1] <= spans[place + 1][0] for place in range(3))
