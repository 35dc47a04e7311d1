"""Tests what `troupe abort`, `suspend`, `resume` and `wait` change and print."""

import json

from tests.support.commands import phase, run
from tests.support.templates import JOB
from troupe_core import ABORTED_BY, RESUMED_BY
from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.runner import Runner


def test_abort_records_the_user_and_leaves_an_ended_job_alone(cluster):
    ended, running = cluster.put(Job, "old", status=phase("Failed"), **JOB), cluster.put(Job, "new", **JOB)
    assert run(cluster, "abort", "old", "new").stdout == "old has already ended Failed\nnew is being aborted\n"
    assert running["spec"]["abort"] and running["metadata"]["annotations"] == {ABORTED_BY: "sam"}
    assert "abort" not in ended["spec"]


def test_suspend_and_resume_change_jobs_runners_and_cronjobs_but_not_an_ended_job(cluster):
    cluster.put(Job, "old", status=phase("Succeeded"), **JOB)
    nightly = cluster.put(CronJob, "nightly", schedule="@daily", jobTemplate={"spec": JOB})
    bodies = cluster.put(Job, "new", **JOB), cluster.put(Runner, "main"), nightly
    targets = "job/new", "runner/main", "cronjob/nightly"
    for command, done, is_suspended in (("suspend", "suspended", True), ("resume", "resumed", False)):
        lines = run(cluster, command, "old", *targets).stdout.splitlines()
        assert lines == ["old has already ended Succeeded", *(f"{target} {done}" for target in targets)]
        assert [body["spec"]["suspend"] for body in bodies] == [is_suspended] * 3
    assert bodies[0]["metadata"]["annotations"] == {RESUMED_BY: "sam"}


def test_resuming_a_launch_is_refused_with_the_command_to_use(cluster):
    cluster.put(Launch, "deploy", templateRef={"name": "deploy"}, by="sam")
    result = run(cluster, "resume", "launch/deploy")
    assert (result.exit_code, result.stderr) == (1, "Error: a Launch cannot be resumed; see troupe rerun --resume\n")


def test_wait_exits_with_the_highest_code_and_keeps_results_out_of_its_json(cluster):
    cluster.put(Job, "old", status=phase("Aborted"), **JOB)
    cluster.put(Job, "new", **JOB)
    cluster.updates = [{"status": phase("Running")}, {"status": phase("Failed")}]
    result = run(cluster, "wait", "old", "new", "-o", "json")
    assert (result.exit_code, result.stderr) == (4, "old: Aborted: done\nnew: Failed: done\n")
    assert [one["status"]["phase"] for one in json.loads(result.stdout)["items"]] == ["Aborted", "Failed"]


def test_wait_says_what_the_job_waits_for_at_the_timeout(cluster):
    cluster.put(Job, "new", status=phase("Pending", "waiting for a Secret"), **JOB)
    result = run(cluster, "wait", "new", "--timeout", "0")
    assert (result.exit_code, result.stderr) == (6, "new has not ended: waiting for a Secret\n")
