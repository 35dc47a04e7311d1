"""Tests how the command and the console show a rollout, continue it and rerun it."""

import pytest

from tests.support.commands import run
from tests.support.screens import NOON, add_job, ask
from troupe_core import API_VERSION, CONTINUED_BY
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.client.rollout_reruns import slices_for_remaining_hosts
from troupe_core.runtime.errors import DeclinedError
from troupe_web.screens import jobs

SLICES = {"size": 5, "first": [1], "pauseAfterFirst": True, "maxFailedHosts": "20%"}


def add_rollout(cluster, canary="Succeeded", spec=None, **rollout):
    waves = [
        {"canary": True, "phase": canary, "hosts": 1, "ok": int(canary == "Succeeded"), "failed": 0},
        {"canary": False, "phase": "Pending", "hosts": 9, "ok": 0, "failed": 0},
    ]
    status = {"rollout": {"waves": waves, "maxFailedHosts": 2, **rollout}}
    return add_job(cluster, "patch", "Running", status, slices=SLICES, **spec or {})


def test_resume_before_the_pause_is_an_error_and_changes_nothing(cluster):
    job = add_rollout(cluster, "Running")
    result = run(cluster, "resume", "patch")
    assert result.exit_code == 1 and "has not paused yet" in result.stderr
    with pytest.raises(DeclinedError, match="is not paused"):
        ask(cluster, jobs.continue_rollout, "patch")
    assert "continueRollout" not in job["spec"] and not ask(cluster, jobs.get_job, "patch")["can"]["continue"]


def test_resume_continues_only_a_named_job_that_is_not_suspended(cluster):
    job = add_rollout(cluster, spec={"suspend": True}, paused=True, pauseTime=NOON)
    job["metadata"]["labels"] = {"team": "web"}
    assert run(cluster, "resume", "patch").stdout == "job/patch resumed; its rollout is still paused\n"
    assert "continue it by name" in run(cluster, "resume", "-l", "team=web").stdout
    assert "continueRollout" not in job["spec"]
    assert run(cluster, "resume", "patch").stdout == "job/patch continues its rollout\n"
    assert (job["spec"]["continueRollout"], job["metadata"]["annotations"][CONTINUED_BY]) == (NOON, "sam")


def test_resume_says_so_if_the_rollout_has_been_continued(cluster):
    add_rollout(cluster, pauseTime=NOON, continueTime=NOON)
    assert run(cluster, "resume", "patch").stdout == "job/patch has already been continued\n"


def test_the_step_of_a_launch_cannot_be_continued_as_a_job(cluster):
    job = add_rollout(cluster, paused=True, pauseTime=NOON)
    owner = {"apiVersion": API_VERSION, "kind": "Launch", "name": "deploy", "uid": "1", "controller": True}
    job["metadata"]["ownerReferences"] = [owner]
    assert "troupe approve launch/deploy" in run(cluster, "resume", "patch").stderr
    assert "continueRollout" not in job["spec"] and not ask(cluster, jobs.get_job, "patch")["can"]["continue"]


def test_resume_of_a_launch_with_a_paused_rollout_names_the_command_that_continues_it(cluster):
    step = {"name": "patch", "phase": "Running", "rollout": {"waves": [], "maxFailedHosts": 0, "paused": True}}
    launch = cluster.put(Launch, "deploy", templateRef={"name": "deploy"}, by="sam")
    launch["status"] = {"phase": "Running", "steps": [step]}
    assert run(cluster, "resume", "launch/deploy").stderr.endswith("use: troupe approve launch/deploy\n")


@pytest.mark.parametrize(
    ("canary", "times", "kept"),
    [
        ("Succeeded", {"pauseTime": NOON, "continueTime": NOON}, {"size": 5}),
        ("Succeeded", {"pauseTime": NOON}, SLICES),
        ("Failed", {}, SLICES),
    ],
    ids=["continued", "aborted during the pause", "failed canary"],
)
def test_a_rerun_of_failed_hosts_repeats_the_canary_waves_unless_the_job_got_past_them(cluster, canary, times, kept):
    job = Job(add_rollout(cluster, canary, **times))
    assert slices_for_remaining_hosts(job) == {"slices": kept | {"maxFailedHosts": 2}}
