"""Tests `choicesBy` and `onlyIf` in the operator's checks, in workflows, in the command and in the console's server."""

import itertools

import pytest
import yaml

from tests.support.commands import refusal, run
from tests.support.launching import step
from tests.support.memory_cluster import state
from tests.support.screens import ask
from tests.support.templates import template
from troupe_core.launching import parameters, validation
from troupe_core.launching.plan import Plan, draft_plan
from troupe_core.runtime.errors import PermanentError
from troupe_operator.launches.step_outputs import InheritedOutputs
from troupe_operator.webhooks.matching import parameter_values
from troupe_operator.webhooks.senders import WebhookEvent
from troupe_web.screens import templates

REGION = {"name": "region", "choices": ["eu", "us"]}
CLUSTER = {"name": "cluster", "choicesBy": {"parameter": "region", "choices": {"eu": ["eu1", "eu2"], "us": ["us1"]}}}
REASON = {"name": "reason", "onlyIf": {"parameter": "cluster", "in": ["eu1"]}}
FORM = [REGION, CLUSTER, REASON]
ALLOWED = [("eu", "eu1", "why"), ("eu", "eu2", None), ("us", "us1", None)]


def checked(declared, **given):
    """Returns the values that the operator would run with, or its message."""
    try:
        validation.check(one := template(parameters=declared), {})
        return draft_plan(one, {}, given).values
    except PermanentError as error:
        return str(error)


def test_the_operator_a_cron_job_and_the_console_allow_the_same_combinations(cluster):
    form = cluster.add(template(parameters=FORM), state())
    for chosen in itertools.product(("eu", "us", None), ("eu1", "eu2", "us1", None), ("why", None)):
        given = {one["name"]: value for one, value in zip(FORM, chosen, strict=True) if value}
        assert (checked(FORM, **given) == given) == (chosen in ALLOWED)
        assert (not ask(cluster, templates.validate_form, "it", {"values": given})["errors"]) == (chosen in ALLOWED)
        if chosen not in ALLOWED:
            with pytest.raises(PermanentError):
                parameters.check_scheduled(form, given)


def test_a_refusal_names_the_parameter_that_decides():
    assert checked(FORM, region="us", cluster="eu1").endswith("must be one of us1 (its choices depend on 'region')")
    assert checked(FORM, region="us", cluster="us1", reason="x").endswith("takes a value only if 'cluster' is eu1")
    assert "'region' is required" in checked(FORM, cluster="eu1", reason="x")


def test_a_default_decides_and_is_used_only_where_it_fits():
    declared = [REGION | {"default": "eu"}, CLUSTER | {"default": "eu1"}, REASON | {"default": "routine"}]
    assert checked(declared) == {"region": "eu", "cluster": "eu1", "reason": "routine"}
    assert checked(declared, cluster="eu2") == {"region": "eu", "cluster": "eu2"}
    assert "'cluster' is required: one of us1" in checked(declared, region="us")


def test_lists_booleans_and_numbers_decide_too_and_a_hidden_parameter_hides_its_dependents():
    regions = REGION | {"type": "list", "onlyIf": {"parameter": "remote", "in": [True]}}
    declared = [{"name": "remote", "type": "boolean"}, regions, CLUSTER]
    assert checked(declared, remote=False) == {"remote": False}
    assert checked(declared, remote=False, cluster="us1").endswith("takes a value only if 'remote' is true")
    assert checked(declared, remote=True, region=["eu", "us"], cluster="us1")["cluster"] == "us1"
    by_size = {"name": "disk", "type": "integer", "choicesBy": {"parameter": "size", "choices": {"0": [5], "2": [9]}}}
    assert checked([{"name": "size", "type": "integer"}, by_size], size=0, disk=5) == {"size": 0, "disk": 5}


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ([CLUSTER, REGION], "depends on 'region', which is not a parameter before it"),
        ([REGION | {"onlyIf": {"parameter": "region", "in": ["eu"]}}], "not a parameter before it"),
        ([{"name": "region", "type": "secret"}, CLUSTER], "which is a secret"),
        ([REGION | {"choices": ["eu"]}, CLUSTER], "has 'us' in its choicesBy, which is not a choice of 'region'"),
        ([REGION, CLUSTER, REASON | {"onlyIf": {"parameter": "cluster", "in": [{}]}}], "but 'cluster' takes one line"),
        ([REGION, CLUSTER | {"choices": ["a"]}], "has both choices and choicesBy"),
        ([REGION, CLUSTER | {"choicesBy": {"parameter": "region"}}], "takes its mapping either"),
        ([REGION, CLUSTER | {"choicesBy": {"parameter": "region"}, "choicesFrom": {"hosts": {}}}], "needs a mapping"),
        ([REGION, CLUSTER | {"type": "integer"}], "has the choice 'eu1', which is not a whole number"),
        ([REGION, CLUSTER | {"default": "eu3"}], "has a default that is not allowed"),
    ],
)
def test_a_wrong_dependency_makes_the_template_invalid(declared, problem):
    assert problem in checked(declared)


def test_a_workflow_uses_a_parameter_on_which_another_depends():
    steps = {"deploy": template("deploy", parameters=[{"name": "cluster"}])}
    inner = template("inner", steps=[step("a", "deploy")], parameters=[REGION, CLUSTER])
    outer = template(steps=[step("b", "inner")], parameters=[REGION, {"name": "cluster"}])
    steps["inner"] = inner
    for workflow in (inner, outer):
        validation.check(workflow, steps)
        drafted = draft_plan(workflow, steps, {"region": "us", "cluster": "us1"})
        assert [spec["parameters"]["cluster"] for spec in drafted.specs if spec] == ["us1"]
        with pytest.raises(PermanentError, match="must be one of us1"):
            draft_plan(workflow, steps, {"region": "us", "cluster": "eu1"})
    with pytest.raises(PermanentError, match="has the parameter 'reason'; declare it in one of them, or remove it"):
        validation.check(template(steps=[step("a", "deploy")], parameters=FORM), steps)


def test_a_step_cannot_make_a_combination_that_its_form_would_refuse():
    steps = {"form": template("form", parameters=FORM)}
    validation.check(template(steps=[step("a", "form", parameters={"region": "us", "cluster": "us1"})]), steps)
    with pytest.raises(PermanentError, match="whose parameter 'cluster' must be one of us1"):
        validation.check(template(steps=[step("a", "form", parameters={"region": "us", "cluster": "eu2"})]), steps)
    workflow = template(steps=[step("a", "form", parameters={"cluster": "us1"})], parameters=[REGION])
    validation.check(workflow, steps)
    with pytest.raises(PermanentError, match="for the step 'a', the parameter 'cluster' must be one of eu1, eu2"):
        draft_plan(workflow, steps, {"region": "eu"})


@pytest.mark.parametrize(
    ("outputs", "problem"),
    [
        ({"region": "eu", "zone": "b"}, None),
        ({"region": "us"}, "must not differ from the value at the launch, on which 'zone' depends"),
        ({"zone": "c"}, "must be one of a, b"),
        ({"reason": "x"}, "takes a value only if 'region' is us"),
    ],
)
def test_an_output_cannot_make_such_a_combination_either(outputs, problem):
    by_region = {"parameter": "region", "choices": {"eu": ["a", "b"], "us": ["c"]}}
    declared = [
        REGION | {"default": "eu"},
        {"name": "zone", "default": "a", "choicesBy": by_region},
        {"name": "reason", "onlyIf": {"parameter": "region", "in": ["us"]}},
    ]
    steps = {"form": template("form", parameters=declared)}
    drafted = draft_plan(template(steps=[step("a", "form"), step("b", "form", "a")]), steps, {})
    stored = Plan.model_validate_json(Plan(by="sam", template="it", steps=drafted.planned).model_dump_json())
    inherited = InheritedOutputs(outputs, outputs, origins=dict.fromkeys(outputs, "a"))
    if not problem:
        assert inherited.parameters_for(stored.steps[1]) == outputs
        return
    with pytest.raises(PermanentError, match=problem):
        inherited.parameters_for(stored.steps[1])


def test_a_webhook_needs_hosts_only_while_they_apply_and_always_the_value_that_decides(cluster):
    hosts = {"name": "hosts", "as": "hosts", "optional": True, "onlyIf": {"parameter": "region", "in": ["eu"]}}
    pointers = {"region": "/region", "hosts": "/hosts"}
    hook = {"name": "call", "type": "Token", "secretRef": {"name": "token"}, "parameters": pointers}
    form = cluster.add(template(parameters=[REGION | {"default": "us"}, hosts], webhooks=[hook]), state())

    def read(**body):
        return parameter_values(form, form.webhook("call"), WebhookEvent("key", (), body))

    assert read(region="us") == {"region": "us"}
    assert read(region="eu", hosts="a") == {"region": "eu", "hosts": "a"}
    with pytest.raises(PermanentError, match="nothing at /hosts"):
        read(region="eu")
    with pytest.raises(PermanentError, match="nothing at /region"):
        read()


def test_a_rerun_keeps_no_value_that_depends_on_one_which_is_no_longer_allowed():
    earlier = {"region": "eu", "cluster": "eu1", "reason": "why"}
    assert parameters.keep_allowed(template(parameters=FORM), earlier) == earlier
    moved = CLUSTER | {"choicesBy": {"parameter": "region", "choices": {"us": ["eu1"]}}}
    assert parameters.keep_allowed(template(parameters=[REGION, moved, REASON]), earlier) == {"region": "eu"}


def test_the_command_asks_only_what_applies_with_the_choices_that_fit(cluster):
    cluster.add(template(parameters=FORM), state())
    for typed, values in (("us\neu1\nus1\n", ["us", "us1"]), ("eu\neu1\nwhy\n", ["eu", "eu1", "why"])):
        result = run(cluster, "launch", "it", "--dry-run", typed=typed)
        manifest = yaml.safe_load(result.stdout[result.stdout.index("apiVersion") :])
        assert sorted(manifest["spec"]["parameters"].values()) == values
    assert "(one of eu1, eu2)" in result.stderr
    assert "one of eu1, eu2, us1, depending on 'region'; give -p cluster=" in refusal(cluster, "launch", "it")
    assert "only if 'cluster' is eu1" in run(cluster, "templates", "it").stdout


def test_the_console_gets_the_state_of_each_dependent_field(cluster):
    cluster.add(template(parameters=FORM), state())
    fields = ask(cluster, templates.get_form, "it")["fields"]
    assert [(one["applies"], one["choices"]) for one in fields] == [(True, ["eu", "us"]), (True, []), (False, None)]
    states = ask(cluster, templates.validate_form, "it", {"values": {"region": "eu", "cluster": "eu1"}})["dependent"]
    assert states["cluster"]["choices"] == ["eu1", "eu2"]
    assert states["reason"]["applies"] and states["reason"]["isRequired"]
    cluster.add(template(parameters=[CLUSTER]), state("InvalidTemplate", "it is wrong"))
    assert not ask(cluster, templates.get_form, "it")["isLaunchable"]
