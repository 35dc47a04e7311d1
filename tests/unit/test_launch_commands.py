"""Tests how the command lists Templates and Launches, and the Launch that `troupe launch` or `troupe rerun` builds."""

import json

import pytest
import yaml

from tests.support.commands import refusal, rows, run
from tests.support.database import resource
from tests.support.memory_cluster import state
from tests.support.templates import SimulatedLaunch, template
from troupe_cli.launches import templates
from troupe_core.api.launch import Launch

COUNT = {"name": "count", "type": "integer", "description": "How many."}
ZONES = {"name": "zones", "type": "list", "optional": True}
TOKEN = {"name": "token", "type": "secret", "optional": True}
STEP = {"name": "deploy", "templateRef": {"name": "plain"}}


@pytest.fixture
def cluster(cluster):
    cluster.user = "kim"
    cluster.add(template(description="Scales.", parameters=[COUNT, ZONES, TOKEN]), state())
    return cluster


def drafted_spec(result):
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout[result.stdout.index("apiVersion") :])["spec"]


def test_templates_lists_only_those_that_the_user_may_launch(cluster):
    cluster.add(template("other"))
    listed = [["it", "Ready", "count, [zones], [token]", "Scales."], ["other", "Unknown", "-", "-"]]
    assert rows(run(cluster, "templates").stdout)[1:] == listed
    cluster.allows = lambda verb, plural, name: verb != "launch" or name == "it"
    assert rows(run(cluster, "templates").stdout)[1:] == listed[:1]
    cluster.allows = lambda verb, plural, name: verb != "launch"
    assert "no Templates that you may launch" in run(cluster, "templates").stderr


def test_a_user_who_may_not_list_sees_the_templates_that_their_roles_name(cluster):
    cluster.add(template("other"))
    cluster.allows, cluster.named_in_roles = lambda verb, plural, name: name in ("it", "gone"), ["it", "gone"]
    assert [row[0] for row in rows(run(cluster, "templates").stdout)] == ["NAME", "it"]
    assert "you may not use the Template 'other'" in refusal(cluster, "templates", "other")


def test_a_template_is_shown_with_its_parameters_and_steps(cluster):
    steps = [{"name": "gate", "approval": {}}, STEP | {"after": [{"step": "gate", "when": "Always"}]}]
    cluster.add(template("flow", steps=steps, parameters=[COUNT, {"name": "city", "default": "Köln"}]), state())
    shown = {row[0]: row[1:] for row in rows(run(cluster, "templates", "flow").stdout)}
    assert (shown["count"][0], shown["count"][2], shown["city"][0]) == ("required", "How many.", '"Köln"')
    assert (shown["gate"], shown["deploy"]) == (["approval", "-"], ["plain", "gate (Always)"])


def test_launches_are_listed_by_age(cluster):
    assert run(cluster, "launches").stderr == "no Launches in the namespace 'a'\n"
    cluster.add(resource(Launch, "new", templateRef={"name": "it"}, by="kim"))
    old = cluster.add(resource(Launch, "old", templateRef={"name": "it"}, by="sam"), {"phase": "Failed"}).body
    old["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    listed = [row[:3] for row in rows(run(cluster, "launches").stdout)]
    assert listed == [["NAME", "PHASE", "BY"], ["old", "Failed", "sam"], ["new", "Pending", "kim"]]
    assert rows(run(cluster, "launches", "-A").stdout)[1][:2] == ["a", "old"]
    assert json.loads(run(cluster, "launches", "-o", "json").stdout)["items"][0] == old


def test_a_list_is_gathered_from_commas_json_and_files(cluster, tmp_path):
    (tmp_path / "zones").write_text(" e\n\nf\n")
    flags = "-p", "count=2", "-p", "zones=a, b,", "-p", 'zones=["c,d", 1.10]', "--from-file", f"zones={tmp_path}/zones"
    spec = drafted_spec(run(cluster, "launch", "it", *flags, "--ttl", "1h", "--dry-run"))
    assert spec["parameters"] == {"count": 2, "zones": ["a", "b", "c,d", "1.10", "e", "f"]}
    assert (spec["by"], spec["ttlSecondsAfterFinished"]) == ("kim", 3600)


def test_a_missing_parameter_is_asked_for_until_the_answer_is_allowed(cluster):
    result = run(cluster, "launch", "it", "--dry-run", typed="many\n3\n")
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
    assert message in refusal(cluster, "launch", "it", *flags)


def test_a_template_that_is_invalid_or_unseen_cannot_be_launched(cluster, monkeypatch):
    monkeypatch.setattr(templates, "STATUS_WAIT_SECONDS", -1)
    cluster.add(template(), state("Invalid", "a step is missing"))
    assert refusal(cluster, "launch", "it").endswith("cannot be launched: a step is missing\n")
    cluster.add(template())
    assert refusal(cluster, "launch", "it").endswith("; try troupe doctor\n")


def test_a_template_that_lacks_a_secret_is_launched_with_a_warning(cluster):
    cluster.add(template(), state("SecretMissing", "there is no Secret 'ssh'"))
    result = run(cluster, "launch", "it", "--dry-run")
    assert (result.exit_code, result.stderr) == (0, "it: there is no Secret 'ssh'\n")


def add_failed_launch(cluster, **sent):
    shown = {name: value for name, value in sent.items() if name != "token"}
    body = cluster.add(SimulatedLaunch(STEP).end("deploy", "Failed").launch, {"parameters": shown}).body
    body["spec"]["parameters"] = sent
    return body


@pytest.mark.parametrize(
    ("flags", "resumes"),
    [((), None), (("--resume",), {"name": "earlier"}), (("--failed",), {"name": "earlier", "failedHostsOnly": True})],
)
def test_a_rerun_keeps_the_parameters_and_resumes_only_on_request(cluster, flags, resumes):
    add_failed_launch(cluster, count=2)
    result = run(cluster, "rerun", "launch/earlier", *flags, "--dry-run")
    spec = drafted_spec(result)
    assert (spec["parameters"], spec["by"], spec.get("resumes")) == ({"count": 2}, "kim", resumes)
    assert ("runs again on all its hosts" in result.stderr) == ("--resume" in flags)


def test_a_rerun_needs_new_values_for_secrets_and_for_what_is_no_longer_allowed(cluster):
    add_failed_launch(cluster, count="many", token="ciphertext")
    error = refusal(cluster, "rerun", "launch/earlier")
    assert "'count' needs a new value" in error and "'token' is a secret, which each Launch needs anew" in error


def test_a_launch_cannot_be_resumed_while_it_runs_after_success_or_twice(cluster):
    arguments, simulated = ("rerun", "launch/earlier", "--resume"), SimulatedLaunch(STEP)
    cluster.add(simulated.launch)
    assert "has not ended" in refusal(cluster, *arguments)
    cluster.add(simulated.end("deploy").launch)
    assert "has succeeded; without that flag" in refusal(cluster, *arguments)
    steps = add_failed_launch(cluster, count=2)["status"]["steps"]
    cluster.add(
        resource(Launch, "later", templateRef={"name": "it"}, by="lee", resumes={"name": "earlier"}), {"steps": steps}
    )
    assert "has been resumed already, by launch/later" in refusal(cluster, *arguments)


def test_an_inventory_a_pattern_verbosity_and_diff_are_given_like_any_parameter(cluster):
    declared = [
        {"name": "where", "as": "inventory", "choices": ["eu", "us"]},
        {"name": "on", "as": "limit", "choicesFrom": {"hosts": {}}},
        {"name": "v", "type": "integer", "as": "verbosity", "default": 0},
        {"name": "diff", "type": "boolean", "as": "diff", "default": False},
    ]
    cluster.add(template(parameters=declared), state())
    result = run(cluster, "launch", "it", "-p", "v=2", "-p", "diff=yes", "--dry-run", typed="us\n@list\nweb,!web3\n")
    assert drafted_spec(result)["parameters"] == {"where": "us", "on": "web,!web3", "v": 2, "diff": True}
    assert "a pattern such as" in result.stderr and "must not name a file" in result.stderr
    assert "must be 0 to 6" in refusal(cluster, "launch", "it", "-p", "v=7")
