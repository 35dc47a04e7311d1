"""Tests how `troupe inventory` finds hosts, and how it prints them."""

import json

import pytest

from tests.support.commands import phase, refusal, rows, run
from tests.support.memory_cluster import LOG, host_list, state
from tests.support.templates import JOB
from troupe_core import API_VERSION, LISTED_HOST
from troupe_core.api.inventory import Inventory
from troupe_core.api.template import Template
from troupe_core.client import host_lists


@pytest.fixture
def listing(cluster):
    """Return a cluster in which a new Job waits for a while, prints a warning, and lists two hosts."""
    waiting = phase("Pending", "waiting for a Secret")
    cluster.updates = [{"status": one} for one in (waiting, waiting, phase("Succeeded", log=LOG))]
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
    listing.put(Template, "deploy", job=JOB)
    result = run(listing, "inventory", "deploy")
    assert (result.exit_code, rows(result.stdout)) == (0, [["HOST", "GROUPS"], ["web1", "web, eu"], ["db1", "eu"]])
    assert result.stderr == "deploy-hosts-1: waiting for a Secret\na warning\n"


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Job", JOB | {"suspend": True}),
        ("CronJob", {"schedule": "@daily", "jobTemplate": {"spec": JOB}}),
        ("Template", {"job": JOB}),
    ],
)
def test_inventory_of_a_manifest_creates_only_a_short_lived_job_that_runs_no_task(listing, tmp_path, kind, spec):
    result = run(listing, "inventory", "-f", write_manifest(tmp_path, kind, spec), "-o", "json")
    assert json.loads(result.stdout) == {"hosts": ["web1", "db1"], "groups": {"web": ["web1"], "eu": ["web1", "db1"]}}
    (job,) = listing.created
    assert job["spec"].items() >= (JOB | {"listHosts": True, "ttlSecondsAfterFinished": 60}).items()
    assert job["kind"] == "Job" and "suspend" not in job["spec"]


def test_inventory_prints_no_hosts_if_its_job_fails(listing):
    listing.put(Template, "deploy", job=JOB)
    listing.updates = [{"status": phase("Failed", "the inventory is broken", log=LOG)}]
    result = run(listing, "inventory", "deploy")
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
    result = run(cluster, "inventory", "-f", write_manifest(tmp_path, kind, spec))
    assert (result.exit_code, cluster.created) == (1, []) and message in result.stderr


def test_a_user_who_may_not_create_jobs_gets_the_hosts_that_the_template_offers(cluster):
    cluster.deny("create jobs")
    where = {"name": "where", "as": "inventory", "choices": ["eu", "us"]}
    targets = {"name": "targets", "type": "list", "as": "hosts", "choicesFrom": {"hosts": {}}}
    cluster.put(Template, "deploy", state(log=LOG), job={"playbook": JOB["playbook"]}, parameters=[where, targets])
    cluster.put(Template, "plain", job=JOB)
    cluster.read_log_port = lambda part, query: host_list([f"{query['inventory']}1"], {"web": ["us1"]})
    assert rows(run(cluster, "inventory", "deploy", "-i", "us").stdout) == [["HOST", "GROUPS"], ["us1", "web"]]
    assert "with --inventory: eu, us" in refusal(cluster, "inventory", "deploy")
    assert "does not let you choose 'lab'" in refusal(cluster, "inventory", "deploy", "-i", "lab")
    assert "'plain' offers no hosts" in refusal(cluster, "inventory", "plain")


def test_a_refresh_waits_for_the_new_list(cluster, monkeypatch):
    monkeypatch.setattr(host_lists, "POLL_SECONDS", 0)
    cluster.put(Inventory, "eu", state(log=LOG), inline="new")
    answers = [{}, host_list(["old"], refreshing=True), host_list([], refreshing=True), host_list(["new"], version="2")]
    cluster.read_log_port = lambda part, query: answers.pop(0)
    assert json.loads(run(cluster, "inventory", "eu", "--refresh", "-o", "json").stdout)["hosts"] == ["new"]


def test_a_failed_refresh_prints_the_old_list_with_the_cause_and_fails(cluster):
    cluster.put(Inventory, "eu", state(log=LOG), inline="old")
    cluster.put(Template, "eu", job=JOB)
    cluster.read_log_port = lambda part, query: host_list(["old"], error="the key is refused")
    result = run(cluster, "inventory", "inventory/eu")
    assert (result.exit_code, rows(result.stdout)[1]) == (3, ["old", "-"]) and "the key is refused" in result.stderr
    assert "there is no Inventory or Template 'us'" in refusal(cluster, "inventory", "us")


@pytest.mark.parametrize("arguments", [(), ("it", "-f", "job.yaml")])
def test_inventory_takes_either_a_template_or_a_manifest(cluster, arguments):
    assert "give an Inventory or a Template, or -f and a manifest" in refusal(cluster, "inventory", *arguments)
