"""Tests the handlers of the Jobs screen and of a Job's buttons."""

import pytest

from tests.support.memory_cluster import LOG
from tests.support.screens import NOON, add_job, answer_requests, archived, ask, names, serve
from troupe_core import API_VERSION, CREATED_BY, RESUMED_BY, WRONG_LOG_KEY
from troupe_core.api.job import RERUN_FAILED, Job
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import DeclinedError
from troupe_web.screens import jobs
from troupe_web.viewer import ForbiddenError


def host(name, result, lost=False):
    return {"host": name, "result": result, "lost": lost}


def add_failed_job(cluster, *hosts, **more):
    serve(cluster, hosts=hosts)
    ok = sum(one["result"] == "ok" for one in hosts)
    counts = {"total": len(hosts), "ok": ok, "changed": 0, "failed": len(hosts) - ok, "unreachable": 0}
    return add_job(cluster, "deploy", "Failed", {"log": LOG, "hosts": counts, "queueTime": NOON}, **more)


@pytest.mark.parametrize(("is_down", "found"), [(False, (["running"], ["ran"])), (True, ([], []))])
def test_a_search_finds_the_jobs_of_a_host_unless_the_operator_is_down(cluster, is_down, found):
    add_job(cluster, "running", "Running", {"log": LOG})
    add_job(cluster, "elsewhere", "Succeeded")
    ran = add_job(cluster, "ran", "Succeeded")["metadata"]["uid"]
    serve(cluster, [archived(ran, "Succeeded", NOON)], [host("web1", "running")])
    cluster.is_operator_down = is_down
    answer = ask(cluster, jobs.list_jobs, search="web1")
    assert (names(answer["queue"]), names(answer["ended"])) == found


def test_resuming_a_job_records_who_did_it(cluster):
    job = add_job(cluster, "held", "Pending", suspend=True)
    ask(cluster, jobs.resume_job, "held")
    assert (job["spec"]["suspend"], job["metadata"]["annotations"]) == (False, {RESUMED_BY: "sam"})


def test_rerun_failed_names_and_then_runs_only_the_hosts_that_did_not_succeed(cluster):
    add_failed_job(cluster, host("web1", "ok"), host("web2", "failed"), host("db1", "unreachable"))
    described = ask(cluster, jobs.describe_unfinished_hosts, "deploy")
    assert described == {"description": "runs on 2 hosts: web2 (failed); db1 (unreachable)"}
    rerun = cluster.objects[path("jobs", "a", ask(cluster, jobs.rerun_job, "deploy", {"failed": True})["name"])]
    assert (rerun["spec"]["hosts"], rerun["metadata"]["annotations"][CREATED_BY]) == (["web2", "db1"], "sam")


@pytest.mark.parametrize(
    ("only", "message"),
    [(host("web1", "ok"), "every host of 'deploy' succeeded"), (host("web1", "failed", True), "not known how")],
)
def test_rerun_failed_is_declined_if_no_host_is_known_to_have_failed(cluster, only, message):
    add_failed_job(cluster, only)
    with pytest.raises(DeclinedError, match=message):
        ask(cluster, jobs.rerun_job, "deploy", {"failed": True})


def test_a_rerun_waits_only_for_the_dependencies_that_still_exist(cluster):
    add_job(cluster, "kept", "Succeeded")
    job = add_failed_job(cluster, host("web1", "failed"), dependsOn=[{"name": "kept"}, {"name": "deleted"}])
    spec = cluster.objects[path("jobs", "a", ask(cluster, jobs.rerun_job, "deploy")["name"])]["spec"]
    assert spec["dependsOn"] == [{"name": "kept"}]
    assert spec["changesFrom"] == spec["inheritsFrom"] == {"name": "deploy", "uid": job["metadata"]["uid"]}


@pytest.mark.parametrize(
    ("owners", "message"),
    [
        ([], "has not ended; wait for it, or abort it"),
        ([{"apiVersion": API_VERSION, "kind": "Launch", "name": "it", "uid": "1"}], "troupe rerun --failed launch/it"),
    ],
)
def test_a_running_job_or_a_step_cannot_be_rerun(cluster, owners, message):
    add_job(cluster, "deploy", "Running", metadata={"ownerReferences": owners})
    with pytest.raises(DeclinedError, match=message):
        ask(cluster, jobs.rerun_job, "deploy")


def test_the_console_asks_the_operator_for_a_rerun_only_if_the_user_may_create_jobs(cluster):
    job = add_failed_job(cluster, host("web1", "failed"))
    answer_requests(cluster, Job, state="Created")
    cluster.allows = lambda verb, what, name: verb != "create"
    with pytest.raises(ForbiddenError, match="you may not create jobs"):
        ask(cluster, jobs.rerun_job, "deploy", {"failed": True}, is_console=True)
    assert job["metadata"]["annotations"] == {}
    cluster.allows = lambda verb, what, name: True
    rerun = ask(cluster, jobs.rerun_job, "deploy", {"failed": True}, is_console=True)
    assert rerun["name"] == job["status"]["runRequest"]["name"]
    assert (list(job["metadata"]["annotations"]), cluster.created) == ([RERUN_FAILED], [])


def test_a_job_is_aborted_without_a_name_if_the_cluster_does_not_tell_users_theirs(cluster):
    job = add_job(cluster, "deploy", "Running")
    cluster.answers["POST", "selfsubjectreviews"] = ApiError(403, "refused")
    ask(cluster, jobs.abort_job, "deploy")
    assert (job["spec"]["abort"], job["metadata"]["annotations"]) == (True, {})


def test_an_abort_fails_rather_than_lose_the_users_name_in_an_outage(cluster):
    job = add_job(cluster, "deploy", "Running")
    cluster.answers["POST", "selfsubjectreviews"] = ApiError(503, "refused")
    with pytest.raises(ApiError, match="refused"):
        ask(cluster, jobs.abort_job, "deploy")
    assert "abort" not in job["spec"]


def test_an_abort_does_not_reach_a_new_job_that_has_taken_the_name(cluster):
    add_job(cluster, "deploy", "Running")

    def replace(body):
        add_job(cluster, "deploy", "Pending")
        raise ApiError(409, "the object has been modified")

    cluster.answers["PATCH", "/deploy"] = replace
    with pytest.raises(DeclinedError, match="was deleted, and another has its name"):
        ask(cluster, jobs.abort_job, "deploy")


def test_the_status_names_the_failed_hosts_of_a_job_that_the_database_has_lost(cluster):
    add_failed_job(cluster, host("web1", "ok"), host("web2", "failed"))["status"]["failedHosts"] = ["web2"]
    cluster.answers["GET", "/hosts"] = ApiError(403, WRONG_LOG_KEY)
    assert ask(cluster, jobs.describe_unfinished_hosts, "deploy") == {"description": "runs on 1 host: web2 (failed)"}


def test_the_failed_hosts_are_not_guessed_while_the_operator_is_down(cluster):
    add_failed_job(cluster, host("web1", "failed"))["status"]["failedHosts"] = ["web1"]
    cluster.is_operator_down = True
    with pytest.raises(ApiError, match="no endpoints"):
        ask(cluster, jobs.describe_unfinished_hosts, "deploy")
