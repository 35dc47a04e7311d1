"""Tests what `troupe doctor` finds in a cluster, and what it advises."""

import functools
import re

import pytest

from tests.support.commands import run
from tests.support.memory_cluster import LOG, LONG_AGO, state
from tests.support.templates import JOB
from troupe_core import API_VERSION, CANNOT_WRITE, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.api import crds
from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.kube import policy
from troupe_core.kube.client import ApiError, path

SERVICE = {
    "metadata": {"name": "troupe", "namespace": "ops", "labels": {"app.kubernetes.io/name": "troupe"}},
    "spec": {"ports": [{"name": "logs"}]},
}
FORBIDDEN = ApiError(403, "forbidden")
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
    cluster.put(Runner, "main", status=READY, default=True)
    cluster.answers = {
        ("GET", "/version"): {"gitVersion": "v1.33.0"},
        ("GET", f"/openapi/v3/apis/{API_VERSION}"): served_crds(),
        ("GET", "/events"): ApiError(403, WRONG_LOG_KEY),
    }
    return cluster


def doctor(cluster):
    """Return the exit code, and the findings by subject. Each line of those has a level and a text."""
    result, findings = run(cluster, "doctor"), {}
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
    healthy.deny(*denied)
    exit_code, found = doctor(healthy)
    assert exit_code == code and found["rights"].startswith(finding)


def test_a_missing_policy_is_a_failure_only_in_a_namespace_with_templates(healthy):
    healthy.has_policy = False
    healthy.answers["GET", "/token"] = ApiError(503, policy.MISSING_FOR_LOGS)
    for code, level in ((0, "note"), (1, "FAIL")):
        exit_code, found = doctor(healthy)
        assert (exit_code, found["output"]) == (code, f"{level} {policy.MISSING_FOR_LOGS}")
        assert found["policy"] == f"{level} nothing launches, since {policy.MISSING_FOR_LAUNCHES}"
        healthy.put(Template, "deploy", job=JOB)


def test_doctor_notes_a_refused_dry_run_and_a_missing_right_to_read_output(healthy):
    healthy.answers["POST", "/launches"] = ApiError(403, "exceeded quota")
    healthy.deny("create logrequests")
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

    healthy.deny("list services", "list runners")
    code, found = doctor(healthy)
    assert code == 0 and found["operator"].startswith("note not checked: you may not list Services")
    assert found["runner"] == "note not checked: you cannot see the Runners in 'a' or the operator's namespace"


def test_doctor_finds_the_operator_through_a_job_if_services_are_hidden(healthy):
    healthy.answers["GET", "/services"] = FORBIDDEN
    healthy.put(Job, "earlier", status={"log": LOG}, **JOB)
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
    healthy.put(History, "default", status={"log": LOG})
    healthy.answers["GET", "/space"] = {"used": used * 2**30, "limit": limit * 2**30}
    assert doctor(healthy)[1]["space"].partition(";")[0] == finding


def test_doctor_reports_each_runner_that_the_namespace_may_use(healthy):
    idle = state("NoReplicas", "none is up", queued=0)
    healthy.put(Runner, "scaled", status=idle, autoscaling={"deploymentRef": {"name": "rte"}})
    healthy.put(Runner, "paused", status=state("Suspended", "it is suspended"))
    healthy.put(Runner, "shared", namespace="ops", status=idle, allowedNamespaces=["*"])
    healthy.put(Runner, "private", namespace="ops", status=idle)
    assert doctor(healthy)[1]["runner"].splitlines()[1:] == [
        "ok scaled: 0 replicas, 0 queued",
        "note paused: it is suspended; troupe resume -n a runner/paused",
        "FAIL shared: none is up; see its RTEs: kubectl -n ops describe pods -l troupe.run/runner=shared",
    ]


def test_doctor_names_what_keeps_a_pool_from_running_ansible(healthy):
    error, advice = "found no Ansible", "executionEnvironment in the chart's values"
    replica = {"id": "new", "version": "1.0", "ansible": "", "sandbox": "none", "slots": 4, "running": 0}
    replica |= {"draining": False, "heartbeatTime": LONG_AGO, "engineError": error}
    idle = state("NoReplicas", error, engineError=error)
    healthy.put(Runner, "old", status=state("EngineUnavailable", error))
    healthy.put(Runner, "scaled", status=idle, autoscaling={"deploymentRef": {"name": "rte"}})
    healthy.put(Runner, "stuck", status=READY | {"members": [replica]})
    assert doctor(healthy)[1]["runner"].splitlines()[1:] == [
        f"FAIL old: {error}; check runners.old.{advice}",
        f"note scaled: {error}; check runners.scaled.{advice}",
        f"FAIL stuck: the replica new cannot run Ansible: {error}; check runners.stuck.{advice}",
    ]


def test_the_runner_that_fetches_sources_must_allow_the_namespace(healthy):
    healthy.put(Runner, "dmz", status=READY, sourcesFrom={"name": "git", "namespace": "b"})
    fetcher = healthy.put(Runner, "git", namespace="b", status=READY)
    code, found = doctor(healthy)
    assert code == 1 and found["sources"].startswith("FAIL dmz: the Runner 'b/git' cannot fetch for it")

    fetcher["spec"]["allowedNamespaces"] = ["a"]
    code, found = doctor(healthy)
    assert code == 0 and "ok git: 2 replicas" in found["runner"]


@pytest.mark.parametrize(
    ("reason", "code", "level"), [("Ready", 0, "ok"), ("TemplateFailed", 0, "note"), ("DeliveryRefused", 1, "FAIL")]
)
def test_doctor_fails_for_a_notifier_that_cannot_deliver(healthy, reason, code, level):
    healthy.put(Notifier, "chat", status=state(reason, "why", pending=2), secretRef={"name": "chat"})
    exit_code, findings = doctor(healthy)
    assert exit_code == code and findings["notifier"].startswith(f"{level} chat: why; 2 messages waiting")
