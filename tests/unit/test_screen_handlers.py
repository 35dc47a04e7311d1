"""Tests the handlers of the Templates, Schedules and Jobs screens, with the API server replaced by a dict."""

import asyncio
import copy
import json
from types import SimpleNamespace

import pytest

from tests.support.database import resource
from tests.support.templates import JOB, SimulatedLaunch
from troupe_core import API_VERSION, CREATED_BY, CRON_LABEL, RESUMED_BY, TRIGGER_ANNOTATION, WRONG_LOG_KEY
from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import History
from troupe_core.api.job import RERUN_FAILED, Job
from troupe_core.api.launch import Launch
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.client import actions
from troupe_core.kube.client import ApiError, Kube, path, path_of
from troupe_core.runtime.errors import DeclinedError
from troupe_web import run_requests
from troupe_web.cluster_cache import ClusterCache
from troupe_web.context import RequestContext
from troupe_web.rows import build_row
from troupe_web.screens import jobs, schedules, templates
from troupe_web.viewer import ForbiddenError, Viewer

LOG = {"service": "troupe", "namespace": "troupe", "key": "key"}
NOON, EVENING = "2026-01-01T12:00:00Z", "2026-01-01T18:00:00Z"
SIZE = {"name": "size", "type": "integer", "default": 1, "max": 9}


def merge(body, change):
    for key, value in change.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict):
            merge(body.setdefault(key, {}), value)
        else:
            body[key] = value


def state(reason="Ready", condition="Ready"):
    shown = {"type": condition, "status": "True", "reason": reason, "message": f"it is {reason}"}
    return {"observedGeneration": 1, "conditions": [shown | {"lastTransitionTime": NOON}]}


class Cluster(Kube):
    """Stands in for the API server, and for the operator's log port behind it. The user is sam."""

    def __init__(self):
        self.objects, self.archived, self.hosts = {}, [], []
        self.allows = lambda verb, resource, name: True
        self.after_patch = lambda body: None
        self.is_operator_down = self.has_conflicts = self.is_console = False

    def add(self, kind, name, status=None, metadata=None, **spec):
        body = resource(kind, name, **spec).body | {"apiVersion": API_VERSION, "kind": kind.kind}
        merge(body, {"status": status or {}, "metadata": metadata or {}})
        self.objects[path_of(body)] = body
        return body

    def add_job(self, name, phase, status=None, metadata=None, **spec):
        return self.add(Job, name, {"phase": phase} | (status or {}), metadata, **JOB, priority=0, **spec)

    def add_schedule(self, name="nightly", status=None, **spec):
        return self.add(CronJob, name, status or state(), schedule="@daily", jobTemplate={"spec": JOB}, **spec)

    def all(self, kind):
        return [body for body in self.objects.values() if body["kind"] == kind.kind]

    def read_log_port(self, part, query):
        if self.is_operator_down:
            raise ApiError(503, "no endpoints")
        if part == "hosts":
            return {"hosts": [] if query.get("after_host") else self.hosts}
        return {"entries": [] if "before" in query else self.archived[: int(query["most"])]}

    async def call(self, method, url_path, /, body=None, *, query=None, **_):
        last = url_path.rpartition("/")[2]
        if last == "selfsubjectreviews":
            return {"status": {"userInfo": {"username": "sam"}}}
        if last == "selfsubjectaccessreviews":
            asked = body["spec"]["resourceAttributes"]
            return {"status": {"allowed": self.allows(asked["verb"], asked["resource"], asked["name"])}}
        if last == "selfsubjectrulesreviews":
            names = [one["metadata"]["name"] for one in self.all(Template)]
            rule = {"apiGroups": ["*"], "resources": ["templates"], "verbs": ["get"]}
            rule["resourceNames"] = [name for name in names if self.allows("get", "templates", name)]
            return {"status": {"resourceRules": [rule]}}
        if "/proxy/" in url_path:
            return self.read_log_port(last, query)
        if method == "POST":
            name = body["metadata"].get("name") or body["metadata"]["generateName"] + "xxxxx"
            kind = Job if body["kind"] == "Job" else Launch
            return self.add(kind, name, metadata=body["metadata"], **body["spec"])
        if url_path not in self.objects:
            raise ApiError(404, "not found")
        if method == "PATCH":
            if self.has_conflicts:
                raise ApiError(409, "the object has been modified")
            merge(self.objects[url_path], body)
            self.after_patch(self.objects[url_path])
        return copy.deepcopy(self.objects[url_path])

    def ask(self, handler, target="", body=None, **query):
        """Returns the handler's answer to one request about the resource that is named `target`."""

        async def read():
            return json.dumps(body or {})

        request = SimpleNamespace(match_info={"name": target}, query=query, read=read)
        viewer = Viewer(self, "a")
        viewer.is_console_user = self.is_console
        return asyncio.run(handler(RequestContext(request, viewer, UnwatchedCache(self, ["a"], str))))


class UnwatchedCache(ClusterCache):
    async def rows_in(self, kind, namespace):
        return [build_row(kind(body)) for body in self.kube.all(kind)]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.delenv("TROUPE_URL", raising=False)
    return Cluster()


def names(page):
    return [row["name"] for row in page["rows"]]


def add_template(cluster, *parameters, name="it", reason="Ready"):
    return cluster.add(Template, name, state(reason), job=JOB, parameters=list(parameters))


def add_earlier_launch(cluster, phase="Failed", template="it", **values):
    simulated = SimulatedLaunch({"name": "one", "templateRef": {"name": "plain"}}).end("one", phase)
    status = simulated.launch.body["status"] | {"parameters": values}
    return cluster.add(Launch, "earlier", status, templateRef={"name": template}, by="sam", parameters=values)


@pytest.mark.parametrize("may_list", [True, False])
def test_only_the_templates_that_the_user_may_launch_are_listed(cluster, may_list):
    add_template(cluster, name="mine")
    add_template(cluster, name="theirs")
    cluster.allows = lambda verb, what, name: what != "templates" or name == "mine" or (may_list and verb == "list")
    assert names(cluster.ask(templates.list_templates)) == ["mine"]


def test_no_template_is_listed_for_a_user_who_may_not_create_launches(cluster):
    add_template(cluster)
    assert names(cluster.ask(templates.list_templates)) == ["it"]
    cluster.allows = lambda verb, what, name: verb != "create"
    assert names(cluster.ask(templates.list_templates)) == []


def test_a_form_sends_numbers_as_text_so_that_the_browser_cannot_round_them(cluster):
    add_template(cluster, {"name": "serial", "type": "integer", "default": 2**60, "choices": [1, 2**60]}, SIZE)
    form = cluster.ask(templates.get_form, "it")
    serial, size = form["fields"]
    assert (serial["default"], serial["choices"]) == (str(2**60), ["1", str(2**60)])
    assert (size["bounds"], size["isRequired"], form["canLaunch"]) == ("at most 9", False, True)


def test_the_form_of_an_invalid_template_has_no_fields_and_cannot_be_sent(cluster):
    add_template(cluster, {"name": "size", "type": "colour"})
    form = cluster.ask(templates.get_form, "it")
    assert (form["fields"], form["canLaunch"]) == ([], False)


def test_launching_again_offers_the_earlier_values_and_names_removed_parameters(cluster):
    add_template(cluster, SIZE)
    add_earlier_launch(cluster, size=5, gone="x")
    form = cluster.ask(templates.get_form, "it", earlier="earlier")
    assert (form["earlierValues"], form["removed"], form["fields"][0]["isLocked"]) == ({"size": "5"}, ["gone"], False)


@pytest.mark.parametrize(("earlier", "field"), [(5, ("5", True, False)), (50, (None, False, True))])
def test_resuming_locks_an_earlier_value_unless_it_is_no_longer_allowed(cluster, earlier, field):
    add_template(cluster, SIZE)
    add_earlier_launch(cluster, size=earlier)
    (size,) = cluster.ask(templates.get_form, "it", earlier="earlier", how="resume")["fields"]
    assert (size["default"], size["isLocked"], size["isRequired"]) == field


@pytest.mark.parametrize(
    ("earlier", "message"),
    [
        ({"template": "other"}, "is of another Template"),
        ({"phase": "Succeeded"}, "has succeeded"),
        ({"gone": "x"}, "no longer has its parameter 'gone'; use Launch again"),
    ],
)
def test_the_form_says_why_a_launch_cannot_be_resumed(cluster, earlier, message):
    add_template(cluster, SIZE)
    add_earlier_launch(cluster, **earlier)
    with pytest.raises(DeclinedError, match=message):
        cluster.ask(templates.get_form, "it", earlier="earlier", how="resume")


def test_a_resuming_form_creates_a_launch_for_the_failed_hosts_and_is_not_offered_twice(cluster):
    add_template(cluster, SIZE)
    earlier, origin = add_earlier_launch(cluster, size=5), {"earlier": "earlier", "how": "resume"}
    sent = origin | {"values": {"size": "5"}, "suffix": "abc123", "failedHostsOnly": True}
    assert cluster.ask(templates.launch_template, "it", sent)["launch"]["name"] == "it-abc123"
    created = cluster.objects[path("launches", "a", "it-abc123")]
    assert created["spec"]["resumes"] == {"name": "earlier", "failedHostsOnly": True}
    created["status"] = earlier["status"]
    with pytest.raises(DeclinedError, match="has been resumed already, as it-abc123"):
        cluster.ask(templates.get_form, "it", **origin)


def test_checking_a_form_reports_each_mistake_and_launches_nothing(cluster):
    add_template(cluster, SIZE, {"name": "ticket"}, {"name": "force", "type": "boolean"})
    answer = cluster.ask(templates.validate_form, "it", {"values": {"size": "10", "force": True}})
    assert answer["errors"].keys() == {"size", "ticket"}
    assert "at most 9" in answer["errors"]["size"]
    assert cluster.all(Launch) == []


def test_a_template_that_is_not_ready_cannot_be_launched(cluster):
    add_template(cluster, reason="InvalidTemplate")
    with pytest.raises(DeclinedError, match="cannot be launched: it is InvalidTemplate"):
        cluster.ask(templates.validate_form, "it", {"values": {}})


def archived(uid, phase, ended, kind="job"):
    return {"kind": kind, "name": uid, "uid": uid, "phase": phase, "ended": ended}


@pytest.fixture
def with_archive(cluster):
    cluster.add(History, "default", {"log": LOG})
    return cluster


@pytest.mark.parametrize(
    ("status", "last"),
    [
        ({"phase": "Running"}, ("kept", "jobs")),
        ({"completionTime": EVENING}, ("kept", "jobs")),
        ({"completionTime": "2026-01-01T06:00:00Z"}, ("deleted", "launches")),
    ],
)
def test_a_schedule_shows_its_latest_run_even_if_that_was_deleted(with_archive, status, last):
    with_archive.add_schedule()
    with_archive.add_job("kept", "Succeeded", status, {"labels": {CRON_LABEL: "nightly"}})
    with_archive.add_job("unrelated", "Running")
    with_archive.archived = [archived("deleted", "Failed", NOON, "launch")]
    (row,) = with_archive.ask(schedules.list_schedules)["rows"]
    assert (row["last"]["name"], row["last"]["plural"]) == last


def test_a_single_schedule_shows_how_many_runs_ended_in_each_phase(with_archive):
    with_archive.add_schedule()
    with_archive.add_schedule("weekly")
    with_archive.archived = [archived(str(n), phase, NOON) for n, phase in enumerate(["Failed", "Aborted", "Failed"])]
    (row,) = with_archive.ask(schedules.list_schedules, name="nightly")["rows"]
    assert (row["counts"], row["canChange"]) == ({"Failed": 2, "Aborted": 1}, True)


def test_schedules_are_listed_while_the_operator_is_down(with_archive):
    with_archive.add_schedule()
    with_archive.is_operator_down = True
    assert [(row["name"], row["last"]) for row in with_archive.ask(schedules.list_schedules)["rows"]] == [
        ("nightly", None)
    ]


def test_a_schedule_can_be_suspended_and_resumed(cluster):
    schedule = cluster.add_schedule()
    for suspend in (True, False):
        cluster.ask(schedules.set_suspended, "nightly", {"suspend": suspend})
        assert schedule["spec"]["suspend"] is suspend


@pytest.mark.parametrize(
    ("status", "message"),
    [(state("InvalidSchedule", "Stalled"), "it is InvalidSchedule"), ({"active": ["one"]}, "'one' has not ended")],
)
def test_run_now_is_declined_for_a_stalled_or_busy_schedule(cluster, status, message):
    schedule = cluster.add_schedule(status=status)
    with pytest.raises(DeclinedError, match=message):
        cluster.ask(schedules.run_now, "nightly")
    assert schedule["metadata"]["annotations"] == {}


def answer_requests(cluster, kind, **answer):
    def write_answer(body):
        one = kind(body)
        body["status"]["runRequest"] = {"name": one.name_for(one.run_request)} | answer

    cluster.after_patch = write_answer


def test_run_now_reports_why_the_operator_refused(cluster):
    cluster.add_schedule()
    answer_requests(cluster, CronJob, state="Refused", message="the quota is used up")
    with pytest.raises(DeclinedError, match="nothing was started: the quota is used up"):
        cluster.ask(schedules.run_now, "nightly")


def test_run_now_asks_to_try_again_if_the_schedule_has_just_changed(cluster):
    cluster.add_schedule()
    cluster.has_conflicts = True
    with pytest.raises(DeclinedError, match="has just changed, and nothing was started"):
        cluster.ask(schedules.run_now, "nightly")


def test_a_request_that_the_operator_does_not_answer_is_withdrawn(cluster, monkeypatch):
    monkeypatch.setattr(run_requests, "OPERATOR_TIMEOUT_SECONDS", -1)
    schedule = cluster.add_schedule()
    with pytest.raises(DeclinedError, match="withdrawn and nothing will run"):
        cluster.ask(schedules.run_now, "nightly")
    assert TRIGGER_ANNOTATION not in schedule["metadata"]["annotations"]


def test_an_accepted_request_stays_in_place_and_holds_back_a_second_one(cluster, monkeypatch):
    monkeypatch.setattr(run_requests, "OPERATOR_TIMEOUT_SECONDS", -1)
    cluster.add_schedule()
    answer_requests(cluster, CronJob, state="Accepted")
    with pytest.raises(DeclinedError, match="it has not started yet, but may within"):
        cluster.ask(schedules.run_now, "nightly")
    with pytest.raises(DeclinedError, match="sam has just asked for a run of it"):
        cluster.ask(schedules.run_now, "nightly")


def host(name, result, lost=False):
    return {"host": name, "result": result, "lost": lost}


def add_failed_job(cluster, *hosts, **more):
    cluster.hosts = list(hosts)
    ok = sum(one["result"] == "ok" for one in hosts)
    counts = {"total": len(hosts), "ok": ok, "changed": 0, "failed": len(hosts) - ok, "unreachable": 0}
    return cluster.add_job("deploy", "Failed", {"log": LOG, "hosts": counts, "queueTime": NOON}, **more)


@pytest.mark.parametrize(("is_down", "found"), [(False, (["running"], ["ran"])), (True, ([], []))])
def test_a_search_finds_the_jobs_of_a_host_unless_the_operator_is_down(with_archive, is_down, found):
    with_archive.add_job("running", "Running", {"log": LOG})
    with_archive.add_job("elsewhere", "Succeeded")
    with_archive.archived = [archived(with_archive.add_job("ran", "Succeeded")["metadata"]["uid"], "Succeeded", NOON)]
    with_archive.hosts, with_archive.is_operator_down = [host("web1", "running")], is_down
    answer = with_archive.ask(jobs.list_jobs, search="web1")
    assert (names(answer["queue"]), names(answer["ended"])) == found


def test_resuming_a_job_records_who_did_it(cluster):
    job = cluster.add_job("held", "Pending", suspend=True)
    cluster.ask(jobs.resume_job, "held")
    assert (job["spec"]["suspend"], job["metadata"]["annotations"]) == (False, {RESUMED_BY: "sam"})


def test_rerun_failed_names_and_then_runs_only_the_hosts_that_did_not_succeed(cluster):
    add_failed_job(cluster, host("web1", "ok"), host("web2", "failed"), host("db1", "unreachable"))
    described = cluster.ask(jobs.describe_unfinished_hosts, "deploy")
    assert described == {"description": "runs on 2 hosts: web2 (failed); db1 (unreachable)"}
    rerun = cluster.objects[path("jobs", "a", cluster.ask(jobs.rerun_job, "deploy", {"failed": True})["name"])]
    assert (rerun["spec"]["hosts"], rerun["metadata"]["annotations"][CREATED_BY]) == (["web2", "db1"], "sam")


@pytest.mark.parametrize(
    ("only", "message"),
    [(host("web1", "ok"), "every host of 'deploy' succeeded"), (host("web1", "failed", True), "not known how")],
)
def test_rerun_failed_is_declined_if_no_host_is_known_to_have_failed(cluster, only, message):
    add_failed_job(cluster, only)
    with pytest.raises(DeclinedError, match=message):
        cluster.ask(jobs.rerun_job, "deploy", {"failed": True})


def test_a_rerun_waits_only_for_the_dependencies_that_still_exist(cluster):
    cluster.add_job("kept", "Succeeded")
    job = add_failed_job(cluster, host("web1", "failed"), dependsOn=[{"name": "kept"}, {"name": "deleted"}])
    spec = cluster.objects[path("jobs", "a", cluster.ask(jobs.rerun_job, "deploy")["name"])]["spec"]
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
    cluster.add_job("deploy", "Running", metadata={"ownerReferences": owners})
    with pytest.raises(DeclinedError, match=message):
        cluster.ask(jobs.rerun_job, "deploy")


def test_the_console_asks_the_operator_for_a_rerun_only_if_the_user_may_create_jobs(cluster):
    job = add_failed_job(cluster, host("web1", "failed"))
    answer_requests(cluster, Job, state="Created")
    cluster.is_console, cluster.allows = True, lambda verb, what, name: verb != "create"
    with pytest.raises(ForbiddenError, match="you may not create jobs"):
        cluster.ask(jobs.rerun_job, "deploy", {"failed": True})
    assert job["metadata"]["annotations"] == {}
    cluster.allows = lambda verb, what, name: True
    assert cluster.ask(jobs.rerun_job, "deploy", {"failed": True})["name"] == job["status"]["runRequest"]["name"]
    assert (list(job["metadata"]["annotations"]), cluster.all(Job)) == ([RERUN_FAILED], [job])


def test_a_runner_is_approved_only_with_its_own_fingerprint(cluster):
    runner = cluster.add(Runner, "dmz", {"fingerprint": "right"})
    with pytest.raises(DeclinedError, match="has another fingerprint"):
        asyncio.run(actions.approve(Viewer(cluster, "a"), Runner(runner), "wrong"))
    assert runner["spec"] == {}
    asyncio.run(actions.approve(Viewer(cluster, "a"), Runner(runner), "right"))
    assert runner["spec"] == {"approved": True}


def intercept(cluster, suffix, action):
    """Runs `action` before each call whose path ends in `suffix`, so that it can fail the call or get ahead of it."""
    call = cluster.call

    async def intercepted(method, url_path, /, body=None, **options):
        if url_path.endswith(suffix):
            action(method, body)
        return await call(method, url_path, body, **options)

    cluster.call = intercepted


def refuse(cluster, suffix, status, message="refused"):
    def fail(method, body):
        raise ApiError(status, message)

    intercept(cluster, suffix, fail)


@pytest.mark.parametrize("by", ["sam", "kim"])
def test_a_form_that_loses_a_race_gets_the_winning_launch_only_if_that_is_its_users(cluster, by):
    def get_there_first(method, body):
        cluster.add(Launch, body["metadata"]["name"], **body["spec"] | {"by": by})
        raise ApiError(409, "already exists")

    add_template(cluster, SIZE)
    intercept(cluster, "/launches", get_there_first)
    sent = {"values": {"size": "5"}, "suffix": "abc123"}
    if by == "sam":
        assert cluster.ask(templates.launch_template, "it", sent)["launch"]["name"] == "it-abc123"
    else:
        with pytest.raises(ApiError, match="already exists"):
            cluster.ask(templates.launch_template, "it", sent)


def test_a_job_is_aborted_without_a_name_if_the_cluster_does_not_tell_users_theirs(cluster):
    job = cluster.add_job("deploy", "Running")
    refuse(cluster, "selfsubjectreviews", 403)
    cluster.ask(jobs.abort_job, "deploy")
    assert (job["spec"]["abort"], job["metadata"]["annotations"]) == (True, {})


def test_an_abort_fails_rather_than_lose_the_users_name_in_an_outage(cluster):
    job = cluster.add_job("deploy", "Running")
    refuse(cluster, "selfsubjectreviews", 503)
    with pytest.raises(ApiError, match="refused"):
        cluster.ask(jobs.abort_job, "deploy")
    assert "abort" not in job["spec"]


def test_an_abort_does_not_reach_a_new_job_that_has_taken_the_name(cluster):
    cluster.add_job("deploy", "Running")
    cluster.has_conflicts = True
    intercept(cluster, "/deploy", lambda method, body: method == "PATCH" and cluster.add_job("deploy", "Pending"))
    with pytest.raises(DeclinedError, match="was deleted, and another has its name"):
        cluster.ask(jobs.abort_job, "deploy")


def test_the_status_names_the_failed_hosts_of_a_job_that_the_database_has_lost(cluster):
    add_failed_job(cluster, host("web1", "ok"), host("web2", "failed"))["status"]["failedHosts"] = ["web2"]
    refuse(cluster, "/hosts", 403, WRONG_LOG_KEY)
    assert cluster.ask(jobs.describe_unfinished_hosts, "deploy") == {"description": "runs on 1 host: web2 (failed)"}


def test_the_failed_hosts_are_not_guessed_while_the_operator_is_down(cluster):
    add_failed_job(cluster, host("web1", "failed"))["status"]["failedHosts"] = ["web1"]
    cluster.is_operator_down = True
    with pytest.raises(ApiError, match="no endpoints"):
        cluster.ask(jobs.describe_unfinished_hosts, "deploy")


def test_a_form_converts_a_fraction_and_refuses_a_common_word_as_a_secret(cluster):
    add_template(cluster, {"name": "ratio", "type": "number", "max": 1}, {"name": "password", "type": "secret"})
    errors = cluster.ask(templates.validate_form, "it", {"values": {"ratio": "0.5", "password": "None"}})["errors"]
    assert list(errors) == ["password"]
    assert "very common word" in errors["password"]
