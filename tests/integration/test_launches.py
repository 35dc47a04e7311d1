"""Tests Launches with a real operator and RTE: parameters, previews, aborts, the admission policy and the command."""

import json
import os
import pty
import signal

import psutil
import pytest
import yaml

from hack.kubernetes import ROOT
from hack.processes import until
from tests.support.launching import phases, refusal, step
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell

pytestmark = pytest.mark.long


def test_a_template_is_ready_or_says_why_not_and_a_launch_waits_for_it(team):
    flow = team.template(steps=[step("a", "to-come")])
    assert "'to-come', which does not exist" in team.state(flow, "TemplateMissing")
    assert "cannot be launched" in team.troupe("launch", flow, code=1)
    team.wait(name := team.launch(flow), "launches", reason="TemplateMissing")
    team.template(name="to-come")
    team.state(flow, "Ready")
    conditions = team.outcome(name)["conditions"]
    assert [one["type"] for one in conditions if one["status"] == "True"] == ["Complete"]

    team.config_map("sizes", {"all": "\ufeff1\r\n2\r\n\r\n"})
    sized = {"name": "size", "type": "integer", "choicesFrom": {"configMapKeyRef": {"name": "sizes", "key": "all"}}}
    assert team.wait(team.template(parameters=[sized]), "templates", choices=bool)["choices"][0]["values"] == [1, 2]


def test_edits_change_no_launch_that_has_begun_and_a_changed_config_map_fails_its_preview(pool, team):
    kim, settings = team.approver("kim"), team.config_map("settings", {"word": "previewed"})
    template = team.template(
        say("old {{ word }}"), job={"varsFrom": [{"configMapRef": settings}]}, approval={"preview": True}
    )
    kept, outdated = (team.launch(template) for _ in range(2))
    for name in (kept, outdated):
        team.wait_for_approval_request(name, template)
    series = f'troupe_approvals_waiting{{namespace="{pool.namespace}",template="{template}"}}'
    until(lambda: pool.operator.metrics().get(series) == 2, "the gauge")
    team.patch(template, "templates", job={"playbook": playbook(say("new"))}, approval=None)
    kim.decide(kept, template)
    assert team.outcome(kept)["phase"] == "Succeeded" and '\n    "msg": "old previewed"' in team.troupe(
        "logs", f"launch/{kept}"
    )
    team.api.call("PATCH", f"/api/v1/namespaces/{team.namespace}/configmaps/settings", {"data": {"word": "changed"}})
    kim.decide(outdated, template)
    assert team.outcome(outdated)["reason"] == "PreviewOutdated"


def test_a_preview_pins_its_hosts_for_slices_and_retries(team, tmp_path):
    kim, listed = team.approver("kim"), tmp_path / "listed"
    listed.write_text("a b c d")
    script = f"""#!/bin/sh\nprintf '{{"all": {{"hosts": ["%s"], "vars": {{"ansible_connection": "local"}}}}, "_meta": {{"hostvars": {{}}}}}}' "$(sed 's/ /","/g' {listed})"\n"""
    work = shell(
        f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/ran; [ {{{{ inventory_hostname }}}} != b ] || ! mkdir {tmp_path}/once"
    )
    job = {
        "source": {"configMapRef": team.config_map("dynamic", {"hosts.sh": script})},
        "inventory": {"paths": ["hosts.sh"]},
        "limit": "!d",
        "slices": {"size": 2},
        "retry": {"maxRetries": 1, "backoffSeconds": 0},
    }
    team.wait_for_approval_request(
        name := team.launch(template := team.template(work, job=job, approval={"preview": True})), template
    )
    listed.write_text("a b c d e")
    assert "It will run on a, b, c." in kim.troupe("approve", f"launch/{name}")
    assert (status := team.outcome(name))["phase"] == "Succeeded" and status["steps"][0]["leftOutHosts"] == ["e"]
    assert sorted((tmp_path / "ran").read_text().split()) == [*"abbc"]
    assert "[preview slice 2] " in team.troupe("logs", f"launch/{name}")


@pytest.mark.endurance
def test_a_host_parameter_only_narrows_the_limit(team):
    job = {"inventory": local_hosts("web1", "web2", "db1"), "limit": "web*"}
    template = team.template(
        say("on {{ inventory_hostname }}"), job=job, parameters=[{"name": "where", "type": "list", "as": "hosts"}]
    )
    assert "on web2" not in (output := team.troupe("launch", template, "-p", "where=web1")) and "on web1" in output
    for wider in ("db1", "all", "web*", "web1:db1", "@/etc/hostname", "localhost"):
        assert '"msg"' not in team.troupe("launch", template, "-p", f"where={wider}", code=3), wider
    optional = team.template(job=job, parameters=[{"name": "where", "as": "hosts", "optional": True}])
    flow = team.template(
        steps=[step("a", team.template({"set_stats": {"data": {"where": "web1"}}})), step("b", optional, "a")]
    )
    assert "web2" not in (output := team.troupe("launch", flow)) and "ok: [web1]" in output
    output = team.troupe("launch", template, "-p", "where=web1,db1", code=3)
    assert "no play matches db1" in output and '"msg"' not in output


def test_abort_and_deletion_end_the_steps_and_record_who_aborted(pool, team, tmp_path):
    desk, kim = team.launcher("desk"), team.approver("kim")
    gate = BlockingTask(tmp_path)
    flow = team.template(steps=[step("a", team.template(gate.task)), step("b", team.template(), "a Always")])
    aborted = desk.launch(flow, ttlSecondsAfterFinished=3600)
    gate.reached()
    (job,) = (one["metadata"]["name"] for one in team.jobs_of(aborted))
    assert "is a step" in team.troupe("rerun", job, code=1)
    assert "only its launcher and its approvers" in team.launcher("other").troupe("abort", f"launch/{aborted}", code=1)
    kim.troupe("abort", f"launch/{aborted}")
    assert "aborted by kim" in desk.troupe("wait", f"launch/{aborted}", code=4)
    assert f"write launch/{aborted}" in desk.troupe("logs", aborted, code=1)
    assert "is empty" in desk.troupe("wait", "launch/", code=2)
    assert phases(team.outcome(aborted)) == {"a": "Aborted", "b": "Skipped"} and not gate.waiting()
    for target in (f"launch/{aborted}", job):
        assert ["Aborted", "by:", "kim"] in map(str.split, team.troupe("get", target).splitlines())
    desk.patch(aborted, "launches", ttlSecondsAfterFinished=0)
    until(lambda: not team.get(aborted, "launches"), "the TTL")

    deleted = desk.launch(flow)
    gate.reached(2)
    team.delete(deleted, "launches")
    until(lambda: not gate.waiting(), "its Job to be ended")
    assert len(team.jobs_of(deleted)) == 1


def test_the_policy_refuses_forged_names_and_early_decisions(team):
    desk, kim, lee = team.launcher("desk"), team.approver("kim"), team.person("lee")
    inner = team.template(approval={})
    flow = team.template(steps=[step("go", None), step("run", inner, "go")])
    rules = [
        {"apiGroups": ["troupe.run"], "resources": ["templates"], "resourceNames": [flow], "verbs": ["approve"]},
        {"apiGroups": ["troupe.run"], "resources": ["launches"], "verbs": ["get", "patch"]},
    ]
    team.create("Role", "outer", "rbac.authorization.k8s.io/v1", rules=rules)
    team.bind("lee", "outer", "Role").await_right("approve", "templates", flow)
    team.create("Role", "tidy", "rbac.authorization.k8s.io/v1", rules=[rules[1] | {"verbs": ["patch", "delete"]}])
    janitor = team.bind("janitor", "tidy", "Role").await_right("delete", "launches")
    approval = {"step": "go", "by": "kim", "approve": True}
    assert "a new Launch has no decisions" in refusal(desk.launch, flow, decisions=[approval])
    assert "patch CronJobs" in refusal(desk.launch, flow, metadata={"labels": {"troupe.run/cronjob": "nightly"}})

    team.wait_for_approval_request(name := desk.launch(flow), "go")
    assert "does not wait for approval" in refusal(kim.decide, name, "run")
    assert "your own name" in refusal(kim.decide, name, "go", by="lee")
    assert "one decision at a time" in refusal(
        kim.patch, name, "launches", decisions=[approval, approval | {"by": "lee"}]
    )
    assert "change the TTL" in refusal(kim.patch, name, "launches", ttlSecondsAfterFinished=0)
    assert "cannot change" in refusal(desk.patch, name, "launches", parameters={"more": 1})
    assert "may not launch" in refusal(janitor.patch, name, "launches", {"annotations": {"troupe.run/uid": None}})
    lee.decide(name, "go")
    assert "cannot be changed or removed" in refusal(kim.patch, name, "launches", decisions=None)
    team.wait_for_approval_request(name, "run")
    assert f"you may not approve the Template {inner}" in refusal(lee.decide, name, "run")

    rules = [{"apiGroups": ["troupe.run"], "resources": ["jobs"], "verbs": ["get", "create", "patch"]}]
    team.create("Role", "jobs", "rbac.authorization.k8s.io/v1", rules=rules)
    pipeline = team.bind("pipeline", "jobs", "Role").await_right("create", "jobs")
    assert "your own name" in refusal(pipeline.job, metadata={"annotations": {"troupe.run/created-by": "kim"}})
    manifest = {
        "apiVersion": "troupe.run/v1alpha1",
        "kind": "Job",
        "metadata": {"name": "held"},
        "spec": {"playbook": playbook(), "suspend": True},
    }
    pipeline.troupe("run", "-f", "-", "--detach", input=yaml.dump(manifest))
    assert "never change" in refusal(team.patch, "held", metadata={"annotations": {"troupe.run/created-by": None}})
    assert "along with" in refusal(
        pipeline.patch, "held", metadata={"annotations": {"troupe.run/aborted-by": "pipeline"}}
    )
    team.troupe("resume", "held")
    facts = [*map(str.split, team.troupe("get", "held").splitlines())]
    assert ["Created", "by:", "pipeline"] in facts and ["Resumed", "by:", "owner"] in facts


def test_launch_asks_on_a_terminal_and_shows_no_secret(team):
    declared = [{"name": "size", "type": "integer", "max": 9}, {"name": "pin", "type": "secret", "title": "Your PIN"}]
    template = team.template(say("{{ size + 1 }} and {{ pin | length }}"), parameters=declared)
    assert "'size' is required: a whole number, at most 9; give -p size=VALUE" in team.troupe(
        "launch", template, code=1
    )

    def converse(*turns):
        ours, theirs = pty.openpty()
        received = ""
        with team.start("launch", template, stdin=theirs, stderr=theirs, start_new_session=True) as command:
            for prompt, answer in turns:
                known = len(received)
                while prompt not in received[known:]:
                    received += os.read(ours, 4096).decode()
                # Python would handle a signal that arrives just before a read only after that read.
                until(lambda: psutil.Process(command.pid).status() == "sleeping", "it to read")
                command.send_signal(answer) if answer == signal.SIGINT else os.write(ours, f"{answer}\n".encode())
            printed = command.communicate(timeout=60)[0]
        os.close(theirs)
        received += os.read(ours, 65536).decode()
        os.close(ours)
        return command.returncode, received + printed

    code, output = converse(("size: ", "ten"), ("size: ", 8), ("Your PIN: ", "135790"), ("confirmation: ", "135790"))
    assert code == 0 and "It must be a whole number" in output and "9 and 6" in output and "135790" not in output
    code, output = converse(("size: ", signal.SIGINT))
    assert code == 130 and "created" not in output


def test_inventory_lists_hosts_and_groups_and_touches_none(team, tmp_path):
    inventory = {"inline": "[web]\nweb[1:2]\n[db]\ndb1\n[site:children]\nweb\n[all:vars]\nansible_connection=local"}
    job = {"inventory": inventory, "limit": "web", "slices": {"size": 1}, "locks": ["held"]}
    template = team.template(shell(f"touch {tmp_path}/touched"), job=job)
    listed = json.loads(team.result("inventory", template, "-o", "json").stdout)
    assert listed == {"hosts": ["web1", "web2"], "groups": {"site": ["web1", "web2"], "web": ["web1", "web2"]}}
    assert not (tmp_path / "touched").exists()
    for example, host in (("cronjob.yaml", "localhost"), ("launches/help-desk.yaml", "web2 web")):
        assert host in " ".join(team.troupe("inventory", "-f", ROOT / "examples" / example).split())
    assert "Failed" in team.troupe("inventory", team.template(job={"inventory": {"inline": "[web"}}), code=3)
    assert "offers no hosts" in team.launcher("desk").troupe("inventory", template, code=1)


def test_a_cronjob_says_why_it_cannot_launch_and_copies_no_secret(team):
    team.template(
        name="asks",
        parameters=[{"name": "size", "choices": ["s"]}, {"name": "pin", "type": "secret", "optional": True}],
    )
    for name, template, values, words in (
        ("typo", "aks", {}, "the Template 'aks' does not exist"),
        ("wrong", "asks", {"size": "xl"}, "must be one of s"),
        ("secret", "asks", {"size": "s", "pin": "in clear"}, "which a CronJob cannot give"),
    ):
        team.create(
            "CronJob",
            name,
            spec={"schedule": "* * * * *", "launch": {"templateRef": {"name": template}, "parameters": values}},
        )
        team.wait(name, "cronjobs", conditions=lambda found, words=words: found and words in found[0]["message"])
        team.troupe("trigger", name, code=1)
    assert "in clear" not in str(team.list("launches"))
