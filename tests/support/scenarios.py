"""Walks through the examples in examples/launches as a team would. Integration and end-to-end tests share these."""

import json
import re

import yaml

from tests.support.launching import phases, refusal
from tests.support.plays import playbook, say
from troupe_core.kube.client import path

PASSWORD = "correct horse 'battery' {{ 6 * 7 }}"


def help_desk(team):
    """A help desk restarts one service on one host, and can do nothing else."""
    team.apply("launches/help-desk.yaml")
    other, key = team.template(), team.secret("ssh-key", {"password": "not for the help desk"})
    desk = team.person("helpdesk").await_right("launch", "templates", "restart")

    output = desk.troupe(
        "launch", "restart", "-p", "service=nginx", "-p", "host=web2", "-p", "ticket={{ 6 * 7 }}", "--name", "asked"
    )
    assert "helpdesk restarts nginx on web2: {{ 6 * 7 }}" in output and "web1" not in output
    assert "restarts nginx on web2" in desk.troupe("logs", "launch/asked")
    assert re.search(r"Launched by: +helpdesk", desk.troupe("get", "launch/asked"))
    assert [line.split()[0] for line in desk.troupe("templates").splitlines()] == ["NAME", "restart"]
    assert re.search(r"Created by: +helpdesk", team.troupe("get", team.jobs_of("asked")[0]["metadata"]["name"]))

    assert "cannot create resource" in refusal(desk.job)
    assert "cannot get resource" in refusal(desk.api.call, "GET", path("secrets", team.namespace, key["name"]))
    assert f"you may not launch the Template {other}" in refusal(desk.launch, other)
    assert "must be your own name" in refusal(desk.launch, "restart", by="owner")
    assert "unknown field" in refusal(desk.launch, "restart", job={"limit": "all"})
    # These Launches go straight to the API server, so the operator must refuse them without the command's help.
    cases = (
        ({"ansible_connection": "ssh"}, "no parameter 'ansible_connection'"),
        ({"service": "sshd"}, "'service' must be one of nginx, redis"),
        *(({"host": host}, "'host' must be one of web1, web2") for host in ("db1", "all", "web1,web2")),
        ({"host": ""}, "'host' must not be empty"),
        ({"host": ["web1"]}, "'host' must be text"),
    )
    # An unknown host is refused only after a new listing, so the Launches are created together and share one.
    launched = {desk.launch("restart", {"service": "nginx", "host": "web1"} | wrong): words for wrong, words in cases}
    for name, words in launched.items():
        status = desk.outcome(name)
        assert (status["phase"], status["reason"]) == ("Failed", "InvalidParameters") and words in status["message"]
        assert not team.jobs_of(name)


def approval(team, source, commit):
    """What was previewed is what runs. `commit` puts files on the branch of `source`, and returns the commit."""

    def project(word, *hosts):
        write = {"copy": {"content": f"{word}\n", "dest": "{{ playbook_dir }}/{{ inventory_hostname }}.conf"}}
        plays = playbook(write, say(f"{word} on {{{{ inventory_hostname }}}}"))["inline"]
        local = 'ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"'
        return {"site.yml": plays, "hosts": "".join(f"{host} {local}\n" for host in hosts)}

    previewed = commit(project("first", "web1"))
    job = {"source": source, "playbook": {"path": "site.yml"}, "inventory": {"paths": ["hosts"]}}
    template = team.template(job=job, approval={"preview": True})
    desk, oncall = team.launcher("desk"), team.approver("oncall")
    name = desk.troupe("launch", template, "--detach").strip().removeprefix("launch/")
    assert desk.wait_for_approval_request(name, template)["revision"] == previewed
    assert "nobody approves their own" in desk.troupe("approve", f"launch/{name}", code=1)
    assert "nobody approves their own" in refusal(desk.decide, name, template)
    assert "you may not approve" in refusal(desk.decide, name, template, by="oncall")

    commit(project("second", "web1", "web2"))
    shown = oncall.troupe("approve", f"launch/{name}", "--comment", "the diff is fine")
    assert "+first" in shown and f"It will run at {previewed} on web1." in shown
    desk.troupe("wait", f"launch/{name}")
    ran = [line for line in desk.troupe("logs", f"launch/{name}").splitlines() if not line.startswith("[preview]")]
    assert "first on web1" in str(ran) and "second" not in str(ran) and "web2" not in str(ran)
    assert re.search(r"approved +oncall +the diff is fine", desk.troupe("get", f"launch/{name}"))

    team.apply("launches/approval.yaml")
    rejected, late = desk.launch("tune", {"workers": 8}), desk.launch(team.template(approval={"timeoutSeconds": 1}))
    assert "+workers = 8" in oncall.troupe("reject", f"launch/{rejected}", "-m", "not today")
    assert "rejected by oncall: not today" in desk.troupe("wait", f"launch/{rejected}", code=7)
    assert [job["spec"]["check"] for job in team.jobs_of(rejected)] == [True]
    assert desk.outcome(late)["reason"] == "ApprovalTimedOut" and not team.jobs_of(late)


def workflow(team):
    """A release fails in staging and is rolled back. It is then resumed, approved by two people, and finishes."""
    team.apply("launches/workflow.yaml")
    desk, approvers = team.launcher("desk"), [team.approver(name) for name in ("oncall", "lead")]

    def outage(stage):
        team.api.call("PATCH", path("configmaps", team.namespace, "outage"), {"data": {"broken": stage}})

    outage("staging")
    output = desk.troupe("launch", "release", "-p", "version=1.4.2", "--name", "first", code=3)
    for step, words in (
        ("eu", "app-1.4.2.tar is on eu"),
        ("us", "is on us"),
        ("rollback", "app-1.4.2.tar is taken back"),
    ):
        assert re.search(rf"(?m)^\[{step}\] .*{words}", output)
    first = desk.outcome("first")
    assert [*phases(first).values()] == ["Succeeded"] * 3 + ["Failed", "Succeeded", "Skipped", "Skipped"]
    assert first["message"].startswith("step 'staging': ")

    outage("")
    name = desk.troupe("rerun", "--resume", "launch/first", "--detach").strip().removeprefix("launch/")
    with desk.start("logs", "-f", f"launch/{name}", "--step", "production") as following:
        desk.wait_for_approval_request(name, "go")
        assert "waiting for 1 more approval" in approvers[0].troupe("approve", f"launch/{name}")
        assert "already decided" in approvers[0].troupe("approve", f"launch/{name}", code=1)
        assert len(team.jobs_of(name)) == 1
        approvers[1].troupe("approve", f"launch/{name}")
        assert "app-1.4.2.tar is on production" in following.communicate(timeout=120)[0]
    resumed = json.loads(desk.result("wait", f"launch/{name}", "-o", "json").stdout)["status"]
    assert (resumed["phase"], resumed["outputs"]) == ("Succeeded", {"artifact": "app-1.4.2.tar"})
    assert sorted(job["spec"]["parameters"]["stage"] for job in team.jobs_of(name)) == ["production", "staging"]
    assert re.search(r"┬ eu +build +Succeeded .* from first\n└ us ", desk.troupe("get", f"launch/{name}"))
    assert "has been resumed already" in desk.troupe("rerun", "--resume", "launch/first", code=1)


def password(team, read_stored_text):
    """A secret parameter appears nowhere as plain text.

    `read_stored_text` returns the database's content and the logs.
    """
    team.apply("launches/password.yaml")
    desk, other = team.launcher("desk"), team.launcher("other")
    launch = "launch", "set-password", "-p", "account=sam"
    assert "others can see arguments" in desk.troupe(*launch, "-p", "password=in an argument", code=1)
    output = desk.troupe(*launch, "--from-file", "password=-", "--name", "reset", "-o", "json", input=f"{PASSWORD}\r\n")
    assert f"sam gets ********, of {len(PASSWORD)} characters" in output

    resources = yaml.dump([team.list(plural) for plural in ("launches", "jobs", "templates", "events")])
    for text in (output, resources, desk.troupe("get", "launch/reset"), read_stored_text()):
        assert "reset" in text
        assert "correct horse" not in text and b"correct horse".hex() not in text

    copied = team.get("reset", "launches")["spec"]["parameters"]
    team.delete("reset", "launches")
    for thief, name in ((desk, "another"), (other, "reset")):
        status = thief.outcome(thief.launch("set-password", copied, name))
        assert status["reason"] == "InvalidParameters" and "for this very Launch" in status["message"]


def schedule(team):
    """A CronJob launches a Template whose choices are the outputs of another CronJob."""
    team.apply("launches/scheduled.yaml")
    assert "has no success yet" in team.state("back-up", "ChoicesUnknown")
    team.troupe("trigger", "find-databases")
    team.state("back-up", "Ready")
    assert "one of orders, billing" in team.troupe("launch", "back-up", "-p", "database=other", code=1)
    assert "orders is backed up for owner" in team.troupe("trigger", "nightly-backup")

    missed = {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
    team.api.call("PATCH", path("cronjobs", team.namespace, "nightly-backup", "status"), missed)
    team.wait("nightly-backup", "cronjobs", lastScheduleTime=lambda moment: moment > "2002")
    (scheduled,) = (
        one["metadata"]["name"] for one in team.list("launches") if one["spec"]["by"] == "cronjob:nightly-backup"
    )
    assert "orders is backed up for cronjob:nightly-backup" in team.troupe("logs", "-f", f"launch/{scheduled}")
