"""Tests what the command and the console show of nested steps, waits and rollouts, and what a rerun keeps of a wait."""

import asyncio
import re
import time
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.awx_api import ran, waiting
from tests.support.commands import phase, refusal, rows, run
from tests.support.memory_cluster import state
from tests.support.screens import ask
from tests.support.templates import JOB, template
from troupe_cli import render
from troupe_cli.launches import steps
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.client.session import Session
from troupe_core.values.local_time import format_local_time
from troupe_web.screens import launches

PAST, FUTURE = "2020-03-06T21:00:00Z", "2150-03-06T21:00:00Z"
WAVES = [
    {"canary": True, "phase": "Succeeded", "hosts": 1, "ok": 1, "failed": 0},
    {"canary": False, "phase": "Pending", "hosts": 9, "ok": 0, "failed": 0},
]


@pytest.fixture
def cluster(cluster):
    cluster.user = "kim"
    return cluster


def add_launch(cluster, *listed, status=None, **spec):
    shown = phase("Running", steps=list(listed)) | (status or {})
    return cluster.put(Launch, "it", shown, templateRef={"name": "it"}, by="sam", **spec)


def after(name, **more):
    return {"after": [{"step": name} | more]}


def later(name, **more):
    return {"name": name, "template": "deploy", "playbook": "site.yml"} | more


def add_nested_launch(cluster):
    """Stores a Launch that waits for approval at the first step of a nested workflow."""
    gate = waiting("eu.gate", parent="eu", within=["stage"])
    gate["approval"] |= {"instructions": "Check\nthe backup.", "outputs": {"id": 2**70}, "withheldOutputs": ["key"]}
    return add_launch(
        cluster,
        ran("build"),
        {"name": "eu", "workflow": "stage", **after("build", output={"key": "ready", "in": [True, "yes"]})},
        gate,
        later("eu.unrelated", parent="eu"),
        later("eu.deploy", parent="eu", inputs={"hostCount": 1500, "hosts": ["web1", "web2"]}, **after("eu.gate")),
        {"name": "us", "workflow": "stage", **after("eu")},
        later("us.deploy", parent="us"),
    )


def test_get_indents_nested_steps_and_words_a_condition_on_an_output(cluster):
    add_nested_launch(cluster)
    drawn = [row[:2] for row in rows(run(cluster, "get", "launch/it").stdout) if row[0].startswith(tuple("─│"))]
    assert drawn == [
        ["─ build", "-"],
        ["─ eu", 'build (ready is true or "yes")'],
        ["│ ┬ eu.gate", "-"],
        ["│ └ eu.unrelated", "-"],
        ["│ ─ eu.deploy", "eu.gate"],
        ["─ us", "eu"],
        ["│ ─ us.deploy", "-"],
    ]


def test_an_approver_of_a_nested_step_reads_its_instructions_outputs_and_hosts(cluster):
    add_nested_launch(cluster)
    cluster.allows = lambda verb, plural, name: (verb, name) != ("approve", "stage")
    assert "you may not approve or reject the Template stage" in refusal(cluster, "approve", "launch/it")
    cluster.deny()
    assert "the step 'us' does not wait" in refusal(cluster, "approve", "launch/it", "--step", "us")
    shown = run(cluster, "approve", "launch/it", "--step", "eu").stdout
    assert f"Outputs of earlier steps:\n  id = {2**70}\n" in shown and "too large to show: key\n" in shown
    assert "'eu.deploy' targets 1,500 hosts: web1, web2 and 1,498 more.\n" in shown
    assert shown.endswith("Instructions:\n  Check\n  the backup.\n\n")
    assert cluster.patches[0]["decisions"][0]["step"] == "eu.gate"


def test_an_approval_in_a_nested_workflow_covers_what_follows_that_workflow(cluster):
    add_nested_launch(cluster)
    shown = ask(cluster, launches.get_launch, "it")
    assert [one["covers"] for one in shown["approvalSteps"]] == [["eu.deploy", "us.deploy"]]
    assert shown["steps"][2]["approval"]["outputs"] == {"id": str(2**70)}


def test_following_prints_a_nested_workflow_after_what_it_waits_for_and_before_what_follows(cluster, capsys):
    nested = {"name": "eu", "workflow": "stage", "phase": "Succeeded", **after("build")}
    unused = {"name": "last.continue", "pauseOf": "last", "phase": "Skipped"}
    listed = ran("build"), nested, ran("eu.deploy", parent="eu"), ran("last", **after("eu")), unused
    launch = Launch(add_launch(cluster, *listed, status={"phase": "Succeeded"}))
    delays = iter([30, 20, 10])

    async def read(source):
        for _ in range(next(delays)):
            await asyncio.sleep(0)
        steps.print_stderr(f"output of {source.step}")

    asyncio.run(steps.follow(Session(cluster, "a"), launch, read, lambda step: True))
    assert capsys.readouterr().err.splitlines() == [
        *("output of build", "build: Succeeded", "output of eu.deploy", "eu.deploy: Succeeded"),
        *("eu: Succeeded", "output of last", "last: Succeeded"),
    ]


def test_a_paused_rollout_shows_its_waves_and_is_continued_by_the_name_of_its_step(cluster):
    paused = ran("patch", "Running", reason="RolloutPaused", rollout={"waves": WAVES, "maxFailedHosts": 0})
    add_launch(cluster, paused, waiting("patch.continue", pauseOf="patch"))
    shown = rows(run(cluster, "approve", "launch/it", "--step", "patch").stdout)
    assert ["canary 1", "Succeeded", "1", "1", "0"] in shown
    assert cluster.patches[0]["decisions"][0]["step"] == "patch.continue"


def test_approving_a_step_again_does_not_continue_its_rollout(cluster):
    approved = ran("patch", "Running", reason="RolloutPaused", approval=waiting("patch")["approval"])
    add_launch(cluster, approved, waiting("patch.continue", pauseOf="patch"))
    assert "the step 'patch' does not wait" in refusal(cluster, "approve", "launch/it", "--step", "patch", "--yes")
    assert not cluster.patches


@pytest.mark.parametrize(("ended", "took"), [("2020-03-06T21:05:00Z", ["5m"]), ("2020-03-02T00:00:00Z", [])])
def test_the_wait_for_a_start_time_is_no_part_of_the_duration(cluster, ended, took):
    status = {"phase": "Aborted", "startTime": "2020-03-01T00:00:00Z", "completionTime": ended}
    launch = Launch(add_launch(cluster, status=status, startAt=PAST))
    assert [row[1] for row in rows(run(cluster, "get", "launch/it").stdout) if row[0] == "Duration:"] == took
    assert re.findall(r" after (\w+):", render.format_result(launch)) == took


def test_a_start_time_is_shown_in_the_users_zone_with_its_deadline_and_any_override(cluster, monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "IST-5:30")
    time.tzset()
    status = {"phase": "Pending", "reason": "WaitingForStartTime", "hold": {"until": FUTURE}}
    add_launch(cluster, status=status, startAt=FUTURE, startingDeadlineSeconds=1800, overrideWindows=True)
    local = "2150-03-07 02:30 IST (UTC+05:30)"
    assert run(cluster, "launches").stdout.endswith(f"waiting for its start time, {local}\n")
    shown = rows(run(cluster, "get", "launch/it").stdout)
    assert ["Start time:", f"{local}, or at most 30m later"] in shown
    assert ["Windows:", "overridden, so none holds this Launch"] in shown


@pytest.mark.parametrize("target", ["it", "launch/it"])
@pytest.mark.parametrize("start", [PAST, FUTURE])
def test_a_rerun_keeps_only_a_future_start_time_and_never_an_override_and_says_so(cluster, target, start):
    timing = {"startAt": start, "overrideWindows": True}
    cluster.add(template(), state())
    cluster.put(Job, "it", phase("Aborted"), **JOB, **timing)
    add_launch(cluster, status=phase("Aborted"), **timing)

    result = run(cluster, "rerun", target, "--dry-run")
    spec = yaml.safe_load(result.stdout)["spec"]
    assert (spec.get("startAt"), spec.get("overrideWindows")) == (FUTURE if start == FUTURE else None, None)
    until = format_local_time(datetime(2150, 3, 6, 21, tzinfo=UTC))
    assert (f"waits until {until}" if start == FUTURE else "start time has passed") in result.stderr
    assert "override is not copied" in result.stderr

    result = run(cluster, "rerun", target, "--dry-run", "--override-windows")
    assert yaml.safe_load(result.stdout)["spec"]["overrideWindows"] and "not copied" not in result.stderr


@pytest.mark.parametrize("target", ["it", "launch/it"])
def test_a_rerun_can_be_given_a_name(cluster, target):
    cluster.add(template(), state())
    cluster.put(Job, "it", phase("Aborted"), **JOB)
    add_launch(cluster, status=phase("Aborted"))
    metadata = yaml.safe_load(run(cluster, "rerun", target, "--dry-run", "--name", "again").stdout)["metadata"]
    assert (metadata["name"], metadata.get("generateName")) == ("again", None)


def test_latest_needs_resume_and_all_hosts(cluster):
    cluster.add(template(), state())
    add_launch(cluster, ran("it", "Failed"), status={"phase": "Failed"})
    assert "--latest needs --resume" in refusal(cluster, "rerun", "launch/it", "--latest")
    assert "choose one of the two" in refusal(cluster, "rerun", "launch/it", "--resume", "--failed", "--latest")
    drafted = run(cluster, "rerun", "launch/it", "--resume", "--latest", "--dry-run").stdout
    assert yaml.safe_load(drafted)["spec"]["resumes"] == {"name": "it", "latest": True}
