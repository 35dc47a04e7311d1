"""Follows one release through a nested workflow, with a real operator and RTE, using the features of Launches together."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.launching import phases, step
from tests.support.plays import local_hosts, playbook, shell
from tests.support.windows import CLOSED, OPEN, window_spec

pytestmark = pytest.mark.long


def create_templates(team, git, marks):
    """The release probes, and then runs the workflow `region`, which patches one canary before the other host."""
    stats = (
        {"set_stats": {"data": {"needed": True}}},
        {"set_stats": {"data": {"token": "{{ token }}"}}, "run_once": True},
    )
    secret = {"varsFrom": [{"secretRef": team.secret("token", {"token": "hunter2-hunter2"})}]}
    team.template(*stats, name="probe", job={"inventory": local_hosts("a", "b")} | secret)
    slices = {"size": 1, "first": [1], "pauseAfterFirst": True}
    job = {"source": git.source("patch"), "playbook": {"path": "site.yml"}, "inventory": local_hosts("a", "b")}
    team.template(name="patch", job=job | {"slices": slices}, exclusive=True)
    back = {"playbook": playbook(shell(f"echo back >>{marks}"))}
    team.create("Template", "back", metadata={"labels": {"frozen": "always"}}, spec={"job": back})
    steps = [step("patch", "patch"), step("back", "back", "patch Failed")]
    region = {"steps": steps, "approval": {"instructions": "Check the ticket."}}
    team.create("Template", "region", metadata={"labels": {"env": "production"}}, spec=region)
    branches = [
        step(name, runs, after=[{"step": "probe", "output": {"key": "needed", "in": [value]}}])
        for name, runs, value in (("eu", "region", True), ("nothing", "probe", False))
    ]
    release = {"steps": [step("probe", "probe"), *branches]}
    team.create("Template", "release", metadata={"labels": {"env": "staging"}}, spec=release)


def test_a_nested_rollout_is_approved_held_continued_rolled_back_and_resumed_at_a_newer_commit(team, git, tmp_path):
    kim, marks = team.approver("kim"), tmp_path / "marks"

    def commit(word, script):
        task = shell(f"echo {word} {{{{ inventory_hostname }}}} >>{marks}; {script}")
        return git.commit("patch", {"site.yml": playbook(task)["inline"]})

    commit("broken", "[ {{ inventory_hostname }} = a ]")
    create_templates(team, git, marks)
    team.create("MaintenanceWindow", "always", spec=window_spec("Deny", OPEN, frozen="always"))
    team.create("MaintenanceWindow", "nights", spec=window_spec("Allow", CLOSED, env="production"))
    for window in ("always", "nights"):
        team.wait(window, "maintenancewindows", conditions=bool)
    first = team.launch("release", metadata={"labels": {"env": "mine"}})
    request = team.wait_for_approval_request(first, "eu.region")["approval"]
    shown = [request[field] for field in ("instructions", "outputs", "withheldOutputs")]
    assert shown == ["Check the ticket.", {"needed": 2}, ["token"]]
    assert team.step(first, "eu.patch")["inputs"]["hosts"] == ["a", "b"]
    fixed = commit("fixed", "true")
    kim.decide(first, "eu.region")
    assert team.wait(first, "launches", reason="OutsideWindow")["hold"]["window"] == "nights"

    team.patch("nights", "maintenancewindows", **OPEN)
    team.wait_for_approval_request(first, "eu.patch.continue")
    assert marks.read_text() == "broken a\n"
    kim.decide(first, "eu.patch.continue")
    ended = phases(team.outcome(first))
    assert [ended[name] for name in ("eu", "eu.back", "nothing")] == ["Failed", "Succeeded", "Skipped"]

    team.patch("nights", "maintenancewindows", **CLOSED)
    second = team.launch("release", resumes={"name": first, "latest": True}, overrideWindows=True)
    team.wait_for_approval_request(second, "eu.region")
    assert team.step(second, "eu.patch")["revision"] == fixed and team.step(second, "probe")["resumedFrom"] == first
    kim.decide(second, "eu.region")
    team.wait_for_approval_request(second, "eu.patch.continue")
    kim.decide(second, "eu.patch.continue", approve=False)
    assert team.outcome(second)["reason"] == "Rejected"
    assert marks.read_text().splitlines() == ["broken a", "broken b", "back", "fixed a", "back"]


def test_a_timed_launch_starts_no_job_before_its_time_and_passes_its_deadline_on(team):
    start_at = f"{datetime.now(UTC) + timedelta(seconds=3):%Y-%m-%dT%H:%M:%SZ}"
    name = team.launch(team.template(), startAt=start_at, startingDeadlineSeconds=86400)
    assert team.outcome(name)["phase"] == "Succeeded"
    (job,) = team.jobs_of(name)
    assert job["metadata"]["creationTimestamp"] >= start_at and job["spec"]["startingDeadlineSeconds"] == 86400
