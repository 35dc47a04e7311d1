"""Tests the messages for mistakes in a Template and in the values given to it, and what is planned without any."""

import re

import pytest

from tests.support.templates import FROM_GIT, JOB, STEP_TEMPLATES, template
from troupe_core.launching import parameters, plan, validation
from troupe_core.runtime.errors import NotUsableError, PermanentError

PLAIN = {"name": "one", "templateRef": {"name": "plain"}}
GATE = {"name": "gate", "approval": {}}
HOSTS = {"name": "target", "type": "list", "as": "hosts"}
TOKEN_HOOK = {"name": "ci", "type": "Token", "secretRef": {"name": "ci"}}
WITH_SECRET = template("login", parameters=[{"name": "password", "type": "secret"}])


def with_parameter(**fields):
    return {"parameters": [{"name": "x"} | fields]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"parameters": [HOSTS, HOSTS | {"name": "other"}]}, "two parameters have as: hosts"),
        ({"webhooks": [TOKEN_HOOK | {"match": {"event": ["push"]}}]}, "a Token sender has no event types"),
        (with_parameter(choices=["a"], choicesFrom={"hosts": {}}), "has both choices and choicesFrom"),
        (with_parameter(type="boolean", max=1), "is a boolean, which takes no choices, min or max"),
        (with_parameter(min=2, max=1), "has a min above its max"),
        (with_parameter(type="integer", pattern="1+"), "takes no pattern, since it is not text"),
        (with_parameter(type="integer", choicesFrom={"hosts": {}}), "offers hosts, which needs a Template with a job"),
        (with_parameter(**{"as": "check"}), "has as: check, which needs the type boolean"),
        (with_parameter(**{"as": "ref"}), "has as: ref, which needs a git source"),
        ({"steps": [PLAIN], "parameters": [HOSTS]}, "has as: hosts, which belongs in the Template of a step"),
        ({"steps": [PLAIN | {"name": "it"}], "approval": {}}, "the name of the Template's own approval"),
        ({"steps": [GATE | {"parameters": {"x": 1}}]}, "is an approval, which takes no parameters"),
        ({"steps": [GATE | {"refresh": True}]}, "is an approval, which has nothing to refresh"),
        (
            {"steps": [{"name": "one", "templateRef": {"name": "login"}, "parameters": {"password": "hunter2"}}]},
            "whose parameter 'password' is a secret, so a step cannot set it",
        ),
    ],
)
def test_a_template_with_a_mistake_is_refused_with_its_cause(spec, message):
    with pytest.raises(PermanentError, match=re.escape(message)):
        validation.check(template(**spec), STEP_TEMPLATES | {"login": WITH_SECRET})


@pytest.mark.parametrize(
    ("fields", "given", "message"),
    [
        ({"type": "secret", "optional": True}, {"x": "hunter2"}, "is a secret, which a CronJob cannot give"),
        ({"choices": ["a", "b"]}, {}, "the parameter 'x' is required: one of a"),
        ({}, {"y": "a"}, "the Template has no parameter 'y'; there are x"),
    ],
)
def test_the_values_of_a_schedule_are_checked_before_it_launches(fields, given, message):
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": ""}
    scheduled = template(**with_parameter(**fields))
    scheduled.body["status"] = {
        "observedGeneration": 1,
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
    }
    with pytest.raises(PermanentError, match=message):
        parameters.check_scheduled(scheduled, given)


def test_a_launch_waits_until_the_choices_of_its_template_are_known():
    with pytest.raises(NotUsableError, match="has no choices for 'x' yet"):
        source = {"configMapKeyRef": {"name": "sites", "key": "all"}}
        plan.draft_plan(template(**with_parameter(choicesFrom=source)), {}, {"x": "oslo"})


def test_the_approval_of_a_workflow_comes_before_all_its_steps():
    steps = plan.draft_plan(template(steps=[PLAIN], approval={}), STEP_TEMPLATES, {}).steps
    assert [(step.name, [edge.step for edge in step.after or []]) for step in steps] == [("it", []), ("one", ["it"])]


def test_an_output_may_choose_hosts_only_among_those_of_the_steps_job():
    job = {"playbook": {"inline": "[]"}, "hosts": ["web1", "web2"]}
    limited = template("limited", job=job, parameters=[HOSTS | {"optional": True}])
    workflow = template(steps=[PLAIN, {"name": "two", "templateRef": {"name": "limited"}, "after": [{"step": "one"}]}])
    planned = plan.draft_plan(workflow, STEP_TEMPLATES | {"limited": limited}, {}).planned[1]
    assert [(one.declared.name, one.choices) for one in planned.replaceable] == [
        ("target", None),
        ("target", ["web1", "web2"]),
    ]


def test_the_hosts_on_offer_are_listed_with_every_default_but_that_of_the_hosts():
    offering = template(parameters=[HOSTS | {"default": ["web1"]}, {"name": "site", "default": "eu"}])
    spec = plan.default_listing_spec(offering)
    assert (spec["listHosts"], spec["parameters"], "hosts" in spec) == (True, {"site": "eu"}, False)


@pytest.mark.parametrize(("limit", "is_chosen"), [({"pattern": "[0-9a-f]+"}, True), ({"choices": ["b" * 40]}, False)])
def test_a_commit_counts_as_the_launchers_own_code_unless_the_author_offered_it(limit, is_chosen):
    gated = template(job=FROM_GIT, approval={}, **with_parameter(**{"as": "ref"}, **limit))
    assert plan.draft_plan(gated, {}, {"x": "b" * 40}).planned[0].runs_chosen_code is is_chosen


def test_a_rerun_of_failed_hosts_records_the_inputs_of_all_the_original_hosts():
    rerun = JOB | {"hosts": ["web2"], "resumes": {"name": "first", "hosts": ["web1", "web2"]}}
    assert plan.recording_spec(rerun)["hosts"] == ["web1", "web2"]


def test_a_pattern_that_compiles_to_a_huge_program_is_refused():
    with pytest.raises(PermanentError, match="it is too large; bound the length with min and max"):
        validation.check(template(**with_parameter(pattern="(?:abcdef){1000}")), {})
