"""Tests how the command lists Templates and Launches, and the Launch that `troupe launch` or `troupe rerun` builds."""

import json

import pytest
import yaml

from tests.support.canned_cluster import CannedCluster, rows
from tests.support.database import resource
from tests.support.templates import SimulatedLaunch, template
from troupe_cli.launches import templates
from troupe_core.api.launch import Launch

COUNT = {"name": "count", "type": "integer", "description": "How many."}
ZONES = {"name": "zones", "type": "list", "optional": True}
TOKEN = {"name": "token", "type": "secret", "optional": True}
STEP = {"name": "deploy", "templateRef": {"name": "plain"}}


def state(reason="Ready", message="ready"):
    condition = {"type": "Ready", "status": str(reason == "Ready"), "reason": reason, "message": message}
    return {"observedGeneration": 1, "conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}


@pytest.fixture
def cluster(monkeypatch):
    cluster = CannedCluster(monkeypatch)
    cluster.add(template(description="Scales.", parameters=[COUNT, ZONES, TOKEN]), **state())
    return cluster


def drafted_spec(result):
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout[result.stdout.index("apiVersion") :])["spec"]


def test_templates_lists_only_those_that_the_user_may_launch(cluster):
    cluster.add(template("other"))
    listed = [["it", "Ready", "count, [zones], [token]", "Scales."], ["other", "Unknown", "-", "-"]]
    assert rows(cluster.run("templates").stdout)[1:] == listed
    cluster.may = lambda verb, name: verb != "launch" or name == "it"
    assert rows(cluster.run("templates").stdout)[1:] == listed[:1]
    cluster.may = lambda verb, name: verb != "launch"
    assert "no Templates that you may launch" in cluster.run("templates").stderr


def test_a_user_who_may_not_list_sees_the_templates_that_their_roles_name(cluster):
    cluster.add(template("other"))
    cluster.may, cluster.roles_name = lambda verb, name: name in ("it", "gone"), ["it", "gone"]
    assert [row[0] for row in rows(cluster.run("templates").stdout)] == ["NAME", "it"]
    assert "you may not use the Template 'other'" in cluster.refusal("templates", "other")


def test_a_template_is_shown_with_its_parameters_and_steps(cluster):
    steps = [{"name": "gate", "approval": {}}, STEP | {"after": [{"step": "gate", "when": "Always"}]}]
    cluster.add(template("flow", steps=steps, parameters=[COUNT, {"name": "city", "default": "Köln"}]), **state())
    shown = {row[0]: row[1:] for row in rows(cluster.run("templates", "flow").stdout)}
    assert (shown["count"][0], shown["count"][2], shown["city"][0]) == ("required", "How many.", '"Köln"')
    assert (shown["gate"], shown["deploy"]) == (["approval", "-"], ["plain", "gate (Always)"])


def test_launches_are_listed_by_age(cluster):
    assert cluster.run("launches").stderr == "no Launches in the namespace 'a'\n"
    cluster.add(resource(Launch, "new", templateRef={"name": "it"}, by="kim"))
    old = cluster.add(resource(Launch, "old", templateRef={"name": "it"}, by="sam"), phase="Failed")
    old["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    listed = [row[:3] for row in rows(cluster.run("launches").stdout)]
    assert listed == [["NAME", "PHASE", "BY"], ["old", "Failed", "sam"], ["new", "Pending", "kim"]]
    assert rows(cluster.run("launches", "-A").stdout)[1][:2] == ["a", "old"]
    assert json.loads(cluster.run("launches", "-o", "json").stdout)["items"][0] == old


def test_a_list_is_gathered_from_commas_json_and_files(cluster, tmp_path):
    (tmp_path / "zones").write_text(" e\n\nf\n")
    flags = "-p", "count=2", "-p", "zones=a, b,", "-p", 'zones=["c,d", 1.10]', "--from-file", f"zones={tmp_path}/zones"
    spec = drafted_spec(cluster.run("launch", "it", *flags, "--ttl", "1h", "--dry-run"))
    assert spec["parameters"] == {"count": 2, "zones": ["a", "b", "c,d", "1.10", "e", "f"]}
    assert (spec["by"], spec["ttlSecondsAfterFinished"]) == ("kim", 3600)


def test_a_missing_parameter_is_asked_for_until_the_answer_is_allowed(cluster):
    result = cluster.run("launch", "it", "--dry-run", typed="many\n3\n")
    assert drafted_spec(result)["parameters"] == {"count": 3}
    assert "How many." in result.stderr and "such as 12" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "give -p count=VALUE"),
        (("-p", "count"), "write -p KEY=VALUE"),
        (("-p", "count=1", "-p", "count=2"), "'count' is given twice"),
        (("-p", "zones=[a"), "must be like a,b"),
        (("-p", "token=x"), "is a secret, and others can see arguments"),
    ],
)
def test_bad_parameters_are_refused_with_advice(cluster, flags, message):
    assert message in cluster.refusal("launch", "it", *flags)


def test_a_template_that_is_invalid_or_unseen_cannot_be_launched(cluster, monkeypatch):
    monkeypatch.setattr(templates, "STATUS_WAIT_SECONDS", -1)
    cluster.add(template(), **state("Invalid", "a step is missing"))
    assert cluster.refusal("launch", "it").endswith("cannot be launched: a step is missing\n")
    cluster.add(template())
    assert cluster.refusal("launch", "it").endswith("; try troupe doctor\n")


def test_a_template_that_lacks_a_secret_is_launched_with_a_warning(cluster):
    cluster.add(template(), **state("SecretMissing", "there is no Secret 'ssh'"))
    result = cluster.run("launch", "it", "--dry-run")
    assert (result.exit_code, result.stderr) == (0, "it: there is no Secret 'ssh'\n")


def add_failed_launch(cluster, **sent):
    shown = {name: value for name, value in sent.items() if name != "token"}
    body = cluster.add(SimulatedLaunch(STEP).end("deploy", "Failed").launch, parameters=shown)
    body["spec"]["parameters"] = sent
    return body


@pytest.mark.parametrize(
    ("flags", "resumes"),
    [((), None), (("--resume",), {"name": "earlier"}), (("--failed",), {"name": "earlier", "failedHostsOnly": True})],
)
def test_a_rerun_keeps_the_parameters_and_resumes_only_on_request(cluster, flags, resumes):
    add_failed_launch(cluster, count=2)
    result = cluster.run("rerun", "launch/earlier", *flags, "--dry-run")
    spec = drafted_spec(result)
    assert (spec["parameters"], spec["by"], spec.get("resumes")) == ({"count": 2}, "kim", resumes)
    assert ("runs again on all its hosts" in result.stderr) == ("--resume" in flags)


def test_a_rerun_needs_new_values_for_secrets_and_for_what_is_no_longer_allowed(cluster):
    add_failed_launch(cluster, count="many", token="ciphertext")
    error = cluster.refusal("rerun", "launch/earlier")
    assert "'count' needs a new value" in error and "'token' is a secret, which each Launch needs anew" in error


def test_a_launch_cannot_be_resumed_while_it_runs_after_success_or_twice(cluster):
    arguments, simulated = ("rerun", "launch/earlier", "--resume"), SimulatedLaunch(STEP)
    cluster.add(simulated.launch)
    assert "has not ended" in cluster.refusal(*arguments)
    cluster.add(simulated.end("deploy").launch)
    assert "has succeeded; without that flag" in cluster.refusal(*arguments)
    steps = add_failed_launch(cluster, count=2)["status"]["steps"]
    cluster.add(
        resource(Launch, "later", templateRef={"name": "it"}, by="lee", resumes={"name": "earlier"}), steps=steps
    )
    assert "has been resumed already, by launch/later" in cluster.refusal(*arguments)


@pytest.mark.parametrize("arguments", [(), ("it", "-f", "job.yaml")])
def test_inventory_takes_either_a_template_or_a_manifest(cluster, arguments):
    assert "give a Template, or -f and a manifest" in cluster.refusal("inventory", *arguments)
