"""Tests what the commands that check and control a cluster print and change, with an API server that is in memory.

These are `troupe doctor`, `inventory`, `runners`, `join-token`, `abort`, `suspend`, `resume`, `wait` and `notify test`.
"""

import asyncio
import functools
import json
import logging
import re
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from tests.support.database import resource
from tests.support.templates import JOB
from troupe_cli.commands import checks
from troupe_cli.main import troupe
from troupe_core import ABORTED_BY, API_VERSION, CANNOT_WRITE, LISTED_HOST, NO_DATABASE, RESUMED_BY, WRONG_LOG_KEY
from troupe_core.api import crds
from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.notifier import TEST_ANNOTATION, Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.kube import policy
from troupe_core.kube.client import ApiError, Kube, path, path_of

LOG = {"service": "troupe", "namespace": "ops", "key": "k"}
SERVICE = {"metadata": {"name": "troupe", "namespace": "ops"}, "spec": {"ports": [{"name": "logs"}]}}
FORBIDDEN = ApiError(403, "forbidden")
LONG_AGO = "2026-01-01T00:00:00Z"


class Cluster(Kube):
    """Stands in for the API server. The user is sam, and works in the namespace `a`."""

    def __init__(self):
        self.server, self.namespace = "https://cluster.example", "a"
        self.objects, self.created, self.denied = {}, [], set()
        self.answers = {}
        """What a request gets, by its method and the end of its path: a body, an error, or a function of its body."""
        self.statuses = []
        """The statuses that a watched Job goes through."""

    def add(self, kind, name, namespace="a", status=None, **spec):
        body = resource(kind, name, namespace, **spec).body | {"apiVersion": API_VERSION, "kind": kind.kind}
        body["status"] = {"observedGeneration": 1} | (status or {})
        self.objects[path_of(body)] = body
        return body

    def run(self, *arguments):
        return CliRunner().invoke(troupe, [*map(str, arguments)], catch_exceptions=False)

    async def call(self, method, url_path, /, body=None, *, query=None, **_):
        for (expected, ending), answer in self.answers.items():
            if method == expected and url_path.endswith(ending):
                if isinstance(answer, ApiError):
                    raise answer
                return answer(body) if callable(answer) else answer
        if url_path.endswith("/selfsubjectreviews"):
            return {"status": {"userInfo": {"username": "sam"}}}
        if url_path.endswith("/selfsubjectaccessreviews"):
            asked = body["spec"]["resourceAttributes"]
            return {"status": {"allowed": f"{asked['verb']} {asked['resource']}" not in self.denied}}
        if method == "POST":
            name = body["metadata"].get("name") or body["metadata"]["generateName"] + "x"
            body = body | {"metadata": resource(Job, name).body["metadata"] | body["metadata"]}
            if "dryRun" not in query:
                self.created.append(body)
            return body
        if found := self.objects.get(url_path):
            if method == "PATCH":
                found["spec"] |= body.get("spec", {})
                found["metadata"]["annotations"] |= body["metadata"].get("annotations", {})
            return found
        if "limit" not in (query or {}):
            raise ApiError(404, "not found")
        lists = {key: key.rpartition("/")[0] for key in self.objects}
        keys = [key for key, one in lists.items() if url_path in (one, re.sub("/namespaces/[^/]+", "", one))]
        return {"metadata": {}, "items": [self.objects[key] for key in keys]}

    async def watch(self, url_path, query):
        name = query["fieldSelector"].removeprefix("metadata.name=")
        body = self.objects.get(f"{url_path}/{name}") or self.created[-1]
        for status in self.statuses:
            yield {"type": "MODIFIED", "object": body | {"status": status}}
        await asyncio.Event().wait()

    async def close(self):
        pass


@pytest.fixture
def cluster(monkeypatch):
    """Return the empty cluster to which the command connects."""
    found = Cluster()

    async def connect(*_):
        return found

    monkeypatch.setattr(Kube, "connect", connect)
    monkeypatch.delenv("TROUPE_URL", raising=False)
    yield found
    # The command turns logging off for its whole process.
    logging.disable(logging.NOTSET)


def state(reason, message="fine", **status):
    condition = {"type": "Ready", "status": "True", "reason": reason, "message": message}
    return {"conditions": [condition | {"lastTransitionTime": LONG_AGO}], **status}


def phase(name, message="done", **status):
    return {"phase": name, "reason": name, "message": message, **status}


def cells(result):
    return [re.split(r" {3,}", line) for line in result.stdout.splitlines()]


READY = state("Ready", readyReplicas=2, queued=0)
definitions = functools.cache(crds.definitions)


def served_crds(without=None):
    kinds = {one["spec"]["names"]["kind"]: crds.schema_of(one) for one in definitions()}
    schemas = {f"run.troupe.v1alpha1.{kind}": schema for kind, schema in kinds.items() if kind != without}
    return {"components": {"schemas": schemas}}


@pytest.fixture
def healthy(cluster, monkeypatch):
    """Return a cluster with a working operator in the namespace `ops`, and a default Runner in `a`."""
    # Building the CRDs is slow, so these tests do it only once.
    monkeypatch.setattr(crds, "definitions", definitions)
    cluster.objects[path("services", "ops", "troupe")] = SERVICE
    cluster.add(Runner, "main", status=READY, default=True)
    cluster.answers = {
        ("GET", "/version"): {"gitVersion": "v1.33.0"},
        ("GET", f"/openapi/v3/apis/{API_VERSION}"): served_crds(),
        ("POST", "/launches"): ApiError(422, policy.ANSWER),
        ("GET", "/events"): ApiError(403, WRONG_LOG_KEY),
        ("GET", "/token"): {"namespace": "ops"},
    }
    return cluster


def doctor(cluster):
    """Return the exit code, and the findings by subject. Each line of those has a level and a text."""
    result, findings = cluster.run("doctor"), {}
    for level, subject, text in (line.split(maxsplit=2) for line in result.stdout.splitlines()):
        findings.setdefault(subject, []).append(f"{level} {text}")
    return result.exit_code, {subject: "\n".join(lines) for subject, lines in findings.items()}


def test_doctor_finds_nothing_wrong_with_a_healthy_cluster(healthy):
    assert doctor(healthy) == (
        0,
        {
            "cluster": "ok Kubernetes v1.33.0 at https://cluster.example",
            "CRDs": "ok current",
            "rights": "ok you may read, run and abort Jobs in 'a'",
            "policy": "ok the admission policy checks who launches and approves",
            "operator": "ok it answers",
            "database": "ok the operator reaches it",
            "runner": "ok main: 2 replicas, 0 queued",
        },
    )


def test_doctor_stops_at_the_crds_if_they_are_not_installed(cluster):
    cluster.answers["GET", "/version"] = {"gitVersion": "v1.33.0"}
    code, found = doctor(cluster)
    assert (code, [*found]) == (1, ["cluster", "CRDs"])
    assert found["CRDs"].startswith("FAIL not installed: helm install")


def test_doctor_names_a_kind_that_outdated_crds_lack(healthy):
    healthy.answers["GET", f"/openapi/v3/apis/{API_VERSION}"] = served_crds(without="Launch")
    code, found = doctor(healthy)
    assert code == 1 and found["CRDs"].startswith("FAIL the cluster's CRDs lack Launch;") and "policy" not in found


@pytest.mark.parametrize(
    ("denied", "code", "finding"),
    [
        ({"create jobs", "patch jobs"}, 0, "note you may not create, patch Jobs; an admin can run: kubectl -n a"),
        ({"get jobs"}, 0, "ok you may read Launches in 'a', but not Jobs"),
        ({"get jobs", "get launches"}, 1, "FAIL you may not get Jobs"),
    ],
)
def test_doctor_fails_on_rights_only_if_the_user_may_read_nothing(healthy, denied, code, finding):
    healthy.denied = denied
    exit_code, found = doctor(healthy)
    assert exit_code == code and found["rights"].startswith(finding)


def test_a_missing_policy_is_a_failure_only_in_a_namespace_with_templates(healthy):
    healthy.answers["POST", "/launches"] = {}
    healthy.answers["GET", "/token"] = ApiError(503, policy.MISSING_FOR_LOGS)
    for code, level in ((0, "note"), (1, "FAIL")):
        exit_code, found = doctor(healthy)
        assert (exit_code, found["output"]) == (code, f"{level} {policy.MISSING_FOR_LOGS}")
        assert found["policy"] == f"{level} nothing launches, since {policy.MISSING_FOR_LAUNCHES}"
        healthy.add(Template, "deploy", job=JOB)


def test_doctor_notes_a_refused_dry_run_and_a_missing_right_to_read_output(healthy):
    healthy.answers["POST", "/launches"] = ApiError(403, "exceeded quota")
    healthy.denied = {"create logrequests"}
    code, found = doctor(healthy)
    assert code == 0 and re.fullmatch("note it is not known whether .*: exceeded quota", found["policy"])
    assert found["output"].startswith("note you may not create LogRequests in 'ops'")


@pytest.mark.parametrize(
    ("answer", "operator", "database"),
    [
        (f"{CANNOT_WRITE}: it is full", "ok it answers", f"FAIL {CANNOT_WRITE}: it is full. Jobs wait"),
        (NO_DATABASE, "ok it answers", f"FAIL {NO_DATABASE}; see why: kubectl -n ops logs"),
        ("no endpoints", "FAIL .*no endpoints; see: kubectl -n ops describe pods", "note unknown without the operator"),
    ],
)
def test_doctor_tells_a_broken_database_from_a_broken_operator(healthy, answer, operator, database):
    healthy.answers["GET", "/events"] = ApiError(503, answer)
    code, found = doctor(healthy)
    assert code == 1 and re.match(operator, found["operator"]) and found["database"].startswith(database)


def test_finding_no_operator_and_no_runner_is_a_failure_only_if_the_user_could_see_them(healthy):
    healthy.objects.clear()
    code, found = doctor(healthy)
    assert code == 1 and found["operator"].startswith("FAIL none found: helm install")
    assert found["runner"].startswith("FAIL no default Runner serves 'a'")

    healthy.denied = {"list services"}
    healthy.answers |= {("GET", "/services"): FORBIDDEN, ("GET", "/runners"): FORBIDDEN}
    code, found = doctor(healthy)
    assert code == 0 and found["operator"].startswith("note not checked: you may not list Services")
    assert found["runner"] == "note not checked: you cannot see the Runners in 'a' or the operator's namespace"


def test_doctor_finds_the_operator_through_a_job_if_services_are_hidden(healthy):
    healthy.answers["GET", "/services"] = FORBIDDEN
    healthy.add(Job, "earlier", status={"log": LOG}, **JOB)
    assert doctor(healthy)[1]["operator"] == "ok it answers"


@pytest.mark.parametrize(
    ("used", "limit", "finding"),
    [
        (5, 0, "ok the database holds 5Gi, and LEDGER_SIZE sets no limit"),
        (16, 20, "ok the database holds 16Gi of 20Gi (80%)"),
        (18, 20, "note the database holds 18Gi of 20Gi (90%), so archived output is dropped early"),
        (19, 20, "FAIL the database holds 19Gi of 20Gi (95%), so new Jobs wait"),
    ],
)
def test_doctor_says_what_follows_as_the_database_fills(healthy, used, limit, finding):
    healthy.add(History, "default", status={"log": LOG})
    healthy.answers["GET", "/space"] = {"used": used * 2**30, "limit": limit * 2**30}
    assert doctor(healthy)[1]["space"].partition(";")[0] == finding


def test_doctor_reports_each_runner_that_the_namespace_may_use(healthy):
    idle = state("NoReplicas", "none is up", queued=0)
    healthy.add(Runner, "scaled", status=idle, autoscaling={"deploymentRef": {"name": "rte"}})
    healthy.add(Runner, "paused", status=state("Suspended", "it is suspended"))
    healthy.add(Runner, "shared", "ops", status=idle, allowedNamespaces=["*"])
    healthy.add(Runner, "private", "ops", status=idle)
    assert doctor(healthy)[1]["runner"].splitlines()[1:] == [
        "ok scaled: 0 replicas, 0 queued",
        "note paused: it is suspended; troupe resume -n a runner/paused",
        "FAIL shared: none is up; see its RTEs: kubectl -n ops describe pods -l troupe.run/runner=shared",
    ]


def test_the_runner_that_fetches_sources_must_allow_the_namespace(healthy):
    healthy.add(Runner, "dmz", status=READY, sourcesFrom={"name": "git", "namespace": "b"})
    fetcher = healthy.add(Runner, "git", "b", status=READY)
    code, found = doctor(healthy)
    assert code == 1 and found["sources"].startswith("FAIL dmz: the Runner 'b/git' cannot fetch for it")

    fetcher["spec"]["allowedNamespaces"] = ["a"]
    code, found = doctor(healthy)
    assert code == 0 and "ok git: 2 replicas" in found["runner"]


@pytest.fixture
def listing(cluster):
    """Return a cluster in which a new Job waits for a while, prints a warning, and lists two hosts."""
    waiting = phase("Pending", "waiting for a Secret")
    cluster.statuses = [waiting, waiting, phase("Succeeded", log=LOG)]
    lines = (
        ("verbose", None, "a warning\n"),
        (LISTED_HOST, "web1", "web1\tweb,eu\n"),
        (LISTED_HOST, "db1", "db1\teu\n"),
    )
    events = [{"kind": kind, "host": host, "stdout": text} for kind, host, text in lines]
    cluster.answers["GET", "/events"] = {"events": events, "next": 3, "last": 3, "final": True}
    return cluster


def write_manifest(directory, kind, spec):
    manifest = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "deploy"}, "spec": spec}
    (directory / "it.yaml").write_text(json.dumps(manifest))
    return directory / "it.yaml"


def test_inventory_prints_only_the_hosts_on_stdout_and_reports_a_wait_once(listing):
    listing.add(Template, "deploy", job=JOB)
    result = listing.run("inventory", "deploy")
    assert (result.exit_code, cells(result)) == (0, [["HOST", "GROUPS"], ["web1", "web, eu"], ["db1", "eu"]])
    assert result.stderr == "deploy-hosts-x: waiting for a Secret\na warning\n"


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Job", JOB | {"suspend": True}),
        ("CronJob", {"schedule": "@daily", "jobTemplate": {"spec": JOB}}),
        ("Template", {"job": JOB}),
    ],
)
def test_inventory_of_a_manifest_creates_only_a_short_lived_job_that_runs_no_task(listing, tmp_path, kind, spec):
    result = listing.run("inventory", "-f", write_manifest(tmp_path, kind, spec), "-o", "json")
    assert json.loads(result.stdout) == {"hosts": ["web1", "db1"], "groups": {"web": ["web1"], "eu": ["web1", "db1"]}}
    (job,) = listing.created
    assert job["spec"].items() >= (JOB | {"listHosts": True, "ttlSecondsAfterFinished": 60}).items()
    assert job["kind"] == "Job" and "suspend" not in job["spec"]


def test_inventory_prints_no_hosts_if_its_job_fails(listing):
    listing.add(Template, "deploy", job=JOB)
    listing.statuses = [phase("Failed", "the inventory is broken", log=LOG)]
    result = listing.run("inventory", "deploy")
    assert (result.exit_code, result.stdout) == (3, "") and "Failed: the inventory is broken" in result.stderr


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("Runner", {}, "must hold exactly one Job, CronJob or Template"),
        ("CronJob", {"launch": {"templateRef": {"name": "patch"}}}, "use: troupe inventory patch"),
        ("Template", {"steps": [{"name": "one", "templateRef": {"name": "patch"}}]}, "Template of one step: patch"),
    ],
)
def test_inventory_refuses_a_manifest_without_a_job_of_its_own(cluster, tmp_path, kind, spec, message):
    result = cluster.run("inventory", "-f", write_manifest(tmp_path, kind, spec))
    assert (result.exit_code, cluster.created) == (1, []) and message in result.stderr


def test_a_user_who_may_not_create_jobs_gets_the_hosts_that_the_template_offers(cluster):
    cluster.denied = {"create jobs"}
    parameter = {"name": "targets", "type": "list", "use": "hosts", "choicesFrom": {"hosts": {}}}
    offered = {"choices": [{"parameter": "targets", "values": ["web1"]}]}
    cluster.add(Template, "deploy", status=offered, job=JOB, parameters=[parameter])
    cluster.add(Template, "plain", job=JOB)
    result = cluster.run("inventory", "deploy")
    assert cells(result) == [["HOST", "GROUPS"], ["web1", "-"]], result.stderr
    refused = cluster.run("inventory", "plain")
    assert refused.exit_code == 1 and "'plain' offers no hosts" in refused.stderr


def test_runners_shows_a_row_for_each_replica_and_for_a_runner_without_any(cluster):
    replica = {"id": "one", "version": "1.0", "ansible": "2.19", "sandbox": "none", "slots": 4, "running": 1}
    replica |= {"draining": False, "heartbeatTime": LONG_AGO}
    members = [replica, replica | {"id": "two", "slots": 0, "draining": True}]
    cluster.add(Runner, "main", status=READY | {"members": members}, default=True)
    cluster.add(Runner, "edge", "b", mode="Outbound")
    header, *rows = cells(cluster.run("runners"))
    assert header[0] == "RUNNER" and all(re.fullmatch("<.+ ago", row[-1]) for row in rows)
    assert [row[:-1] for row in rows] == [
        ["main (default)", "Database", "Ready", "0", "one", "1.0", "2.19", "1/4"],
        ["main (default)", "Database", "Draining", "0", "two", "1.0", "2.19", "1/any"],
    ]
    assert cells(cluster.run("runners", "-A"))[-1] == ["b", "edge", "Outbound", "Unknown", *"------"]


def test_runners_suggests_all_namespaces_if_it_finds_none_but_not_in_json(cluster):
    assert cluster.run("runners").stderr == "no Runners in the namespace 'a'; try -A\n"
    assert json.loads(cluster.run("runners", "-o", "json").output)["items"] == []


def test_a_join_token_matches_its_secret_and_is_valid_once_for_a_day(cluster):
    before = datetime.now(UTC).replace(microsecond=0)
    result = cluster.run("join-token", "--for-namespace", "edge")
    token_id, secret = result.stdout.strip().split(".")
    terms = cluster.created[0]["stringData"]
    assert before <= datetime.fromisoformat(terms.pop("expiration")) - timedelta(days=1) <= datetime.now(UTC)
    assert terms == {"token-secret": secret, "namespace": "edge", "uses": "1"}
    assert result.stderr.endswith(f"kubectl -n a delete secret troupe-join-{token_id}\n")


def test_a_join_token_has_no_limits_if_they_are_zero(cluster):
    cluster.run("join-token", "--ttl", "0", "--uses", "0")
    assert cluster.created[0]["stringData"].keys() == {"token-secret", "namespace"}


def test_abort_records_the_user_and_leaves_an_ended_job_alone(cluster):
    ended, running = cluster.add(Job, "old", status=phase("Failed"), **JOB), cluster.add(Job, "new", **JOB)
    assert cluster.run("abort", "old", "new").stdout == "old has already ended Failed\nnew is being aborted\n"
    assert running["spec"]["abort"] and running["metadata"]["annotations"] == {ABORTED_BY: "sam"}
    assert "abort" not in ended["spec"]


def test_suspend_and_resume_change_jobs_runners_and_cronjobs_but_not_an_ended_job(cluster):
    cluster.add(Job, "old", status=phase("Succeeded"), **JOB)
    nightly = cluster.add(CronJob, "nightly", schedule="@daily", jobTemplate={"spec": JOB})
    bodies = cluster.add(Job, "new", **JOB), cluster.add(Runner, "main"), nightly
    targets = "job/new", "runner/main", "cronjob/nightly"
    for command, done, is_suspended in (("suspend", "suspended", True), ("resume", "resumed", False)):
        lines = cluster.run(command, "old", *targets).stdout.splitlines()
        assert lines == ["old has already ended Succeeded", *(f"{target} {done}" for target in targets)]
        assert [body["spec"]["suspend"] for body in bodies] == [is_suspended] * 3
    assert bodies[0]["metadata"]["annotations"] == {RESUMED_BY: "sam"}


def test_resuming_a_launch_is_refused_with_the_command_to_use(cluster):
    cluster.add(Launch, "deploy", templateRef={"name": "deploy"}, by="sam")
    result = cluster.run("resume", "launch/deploy")
    assert (result.exit_code, result.stderr) == (1, "Error: a Launch cannot be resumed; see troupe rerun --resume\n")


def test_wait_exits_with_the_highest_code_and_keeps_results_out_of_its_json(cluster):
    cluster.add(Job, "old", status=phase("Aborted"), **JOB)
    cluster.add(Job, "new", **JOB)
    cluster.statuses = [phase("Running"), phase("Failed")]
    result = cluster.run("wait", "old", "new", "-o", "json")
    assert (result.exit_code, result.stderr) == (4, "old: Aborted: done\nnew: Failed: done\n")
    assert [one["status"]["phase"] for one in json.loads(result.stdout)["items"]] == ["Aborted", "Failed"]


def test_wait_says_what_the_job_waits_for_at_the_timeout(cluster):
    cluster.add(Job, "new", status=phase("Pending", "waiting for a Secret"), **JOB)
    result = cluster.run("wait", "new", "--timeout", "0")
    assert (result.exit_code, result.stderr) == (6, "new has not ended: waiting for a Secret\n")


@pytest.mark.parametrize(
    ("results", "code", "output"),
    [
        ([{"destination": "1 (slack)"}], 0, "ok    1 (slack): delivered\n"),
        ([{"destination": "1 (slack)", "problem": "HTTP 404"}], 1, "FAIL  1 (slack): HTTP 404\n"),
        ([], 1, "Error: the Notifier 'chat' cannot send: no Secret\n"),
    ],
)
def test_notify_test_prints_the_operators_answer(cluster, monkeypatch, results, code, output):
    monkeypatch.setattr(checks, "POLL_SECONDS", 0)
    notifier = cluster.add(Notifier, "chat", status=state("Waiting", "no Secret"), secretRef={"name": "chat"})

    def answer(patch):
        test = {"id": patch["metadata"]["annotations"][TEST_ANNOTATION], "results": results}
        cluster.objects[path_of(notifier)] = notifier | {"status": notifier["status"] | {"test": test}}

    cluster.answers["PATCH", "/chat"] = answer
    result = cluster.run("notify", "test", "chat")
    assert (result.exit_code, result.output) == (code, output)


def test_notify_test_does_not_take_an_earlier_answer_for_its_own(cluster, monkeypatch):
    monkeypatch.setattr(checks, "TIMEOUT_SECONDS", -1)
    earlier = {"test": {"id": "earlier", "results": [{"destination": "1 (slack)"}]}}
    cluster.add(Notifier, "chat", status=earlier, secretRef={"name": "chat"})
    result = cluster.run("notify", "test", "chat")
    assert (result.exit_code, result.stdout) == (1, "") and "the operator did not answer" in result.stderr
