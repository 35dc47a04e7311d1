"""Tests which parameter values a Template accepts, how an invalid Template is reported, and secret parameters."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.database import CIPHER, resource
from tests.support.launching import step
from tests.support.templates import FROM_GIT, JOB, template
from troupe_core.api.launch import Launch
from troupe_core.client.launches import reusable_values
from troupe_core.launching import parameters, validation
from troupe_core.launching.plan import draft_plan
from troupe_core.runtime.errors import ErrorWithReason
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey, encrypt

DRY = {"name": "dry", "type": "boolean", "as": "check"}
PLACE = ParameterScope("a", "launch", "sam", "password")


def spec_for(declared, values, job=JOB, **more):
    one = template(parameters=declared, job=job, **more)
    validation.check(one, {})
    return draft_plan(one, {}, values).specs[0]


@pytest.mark.parametrize(
    ("declared", "value", "allowed"),
    [
        ({"choices": ["a", "b"]}, "c", "must be one of a, b"),
        ({}, "two\nlines", "must be one line of text"),
        ({}, 1.10, "in quotes"),
        ({}, "x" * 4097, "longer than 4096"),
        ({}, None, "is required"),
        ({"pattern": "[a-z]+"}, "abc1", "must match the pattern [a-z]+"),
        ({"type": "text", "pattern": "[a-z]+$"}, "abc\n", "must not end with a line break"),
        ({"type": "text"}, "a\0b", "must be text"),
        ({"pattern": "(a+)+b"}, "a" * 4000, "must match"),
        ({"type": "integer"}, True, "a whole number"),
        ({"type": "integer"}, 2**63, "a whole number"),
        ({"type": "integer", "choices": [1]}, 1.0, "one of 1"),
        ({"type": "number", "min": 0.5, "max": 2}, 3, "must be at most 2"),
        ({"type": "boolean"}, "true", "true or false"),
        ({"type": "list", "max": 1}, ["a", "b"], "must have at most 1 item"),
        ({"type": "list", "choices": ["a"]}, [["a"]], "item 1, which must be one of a"),
        ({"type": "list", "as": "hosts"}, [], "must not be empty"),
        ({"as": "hosts"}, " ", "must not be empty"),
        ({"as": "tags"}, "safe,all", "no comma"),
        ({"type": "secret"}, "x" * 2**15, "longer than 32 KiB"),
        ({"type": "secret"}, "abc", "4 characters or more"),
    ],
)
def test_a_wrong_value_is_named_with_what_is_allowed(declared, value, allowed):
    with pytest.raises(ErrorWithReason, match=f"the parameter 'it' .*{re.escape(allowed)}"):
        spec_for([{"name": "it"} | declared], {"it": value})


NAME = {"pattern": "[a-z][a-z0-9-]*", "max": 32}
TICKET = {"pattern": r"T-\d+", "patternMessage": "Use a number like T-42."}


@pytest.mark.parametrize(
    ("declared", "value", "mistake"),
    [
        (NAME, "shop ", "must not end with a space"),
        (NAME, "s" * 32 + "\xa0", "must not end with a space"),
        (NAME, " shop", "must not begin with a space"),
        (NAME, "Shop", "must be in lower case"),
        (NAME, "my shop", "must not contain spaces"),
        (NAME, "1shop", "must not begin with a digit"),
        (NAME, "my-web_shop", "has a character that is not allowed, at position 7"),
        (NAME, "s" * 33, "must have at most 32 characters"),
        (NAME | {"type": "list"}, ["a", "B"], "has a mistake in item 2, which must be in lower case"),
        (NAME | {"type": "secret"}, "my_pin", "is not in the right form: it must match the pattern [a-z][a-z0-9-]*"),
        (TICKET, "none", "is not in the right form. Use a number like T-42."),
        (TICKET, "t-1", "must be in capital letters. Use a number like T-42."),
        (TICKET, "T-1 ", "must not end with a space. Use a number like T-42."),
        ({"choices": ["a"]}, "a ", "must not end with a space"),
        ({}, "a\tb", "must not contain tabs or other invisible characters"),
        ({}, "", "must not be empty"),
        ({}, " \u200b", "must not be empty or only spaces"),
        ({"type": "text"}, " \n", "must not be empty or only spaces"),
        ({"type": "list"}, [" "], "must not be empty or only spaces"),
        ({"type": "integer", "min": 1, "max": 9}, 0, "must be at least 1"),
        ({"type": "integer"}, "7", "must be a whole number, without quotes"),
        ({"type": "integer"}, "9" * 20, "must be a whole number with fewer digits"),
        ({"type": "number"}, "1,5", "must be a number, such as 12 or 3.5"),
    ],
)
def test_a_refusal_names_the_one_mistake(declared, value, mistake):
    with pytest.raises(ErrorWithReason) as refusal:
        spec_for([{"name": "it"} | declared], {"it": value})
    assert str(refusal.value) == f"the parameter 'it' {mistake}"


def test_a_text_that_is_not_required_may_be_blank():
    declared = [{"name": "a", "optional": True}, {"name": "b", "default": ""}]
    assert spec_for(declared, {"a": " "})["parameters"] == {"a": " ", "b": ""}


def test_a_rerun_asks_for_the_values_that_are_no_longer_allowed():
    now = template(parameters=[{"name": name, "choices": ["x"]} for name in ("kept", "outdated")])
    earlier = resource(
        Launch, "earlier", templateRef={"name": "it"}, by="sam", parameters={"kept": "x", "outdated": "y"}
    )
    assert reusable_values(now, earlier, resume=False) == ({"kept": "x"}, {"outdated"})


def test_a_workflow_knows_which_parameters_choose_hosts():
    runs = template("runs", parameters=[{"name": "where", "as": "hosts", "optional": True}, {"name": "note"}])
    declared = [{"name": "where", "optional": True}, {"name": "note"}]
    for fixed, expected in (({}, ["where"]), ({"where": "web1"}, [])):
        workflow = template(steps=[step("a", "runs", parameters=fixed)], parameters=declared)
        assert validation.host_parameters(workflow, [runs]) == expected


def test_values_reach_only_their_own_fields_and_a_secret_none():
    declared = [
        {"name": "count", "type": "integer", "default": 0},
        {"name": "note", "optional": True},
        {"name": "pin", "type": "secret"},
        {"name": "where", "type": "list", "as": "hosts"},
        {"name": "part", "as": "tags"},
        {"name": "dry", "type": "boolean", "as": "check"},
        {"name": "code", "as": "ref", "pattern": "v.*"},
    ]
    values = {"pin": "1234", "where": ["a", "a"], "part": "x", "dry": True, "code": "v2"}
    source = {"git": FROM_GIT["source"]["git"] | {"ref": "v2"}}
    changed = {"parameters": {"count": 0}, "hosts": ["a"], "tags": ["x"], "check": True, "source": source}
    assert spec_for(declared, values, FROM_GIT | {"limit": "web"}) == JOB | changed | {"limit": "web"}
    with pytest.raises(ErrorWithReason, match=r"'where' must be .*one of b"):
        spec_for(declared, values, FROM_GIT | {"hosts": ["b"]})
    with pytest.raises(ErrorWithReason, match="must be a full commit"):
        spec_for(declared, values, FROM_GIT, approval={})
    with pytest.raises(ErrorWithReason, match="must fit in 128 KiB"):
        spec_for([{"name": "long", "type": "text"}], {"long": "x" * 2**17})


@given(
    st.sampled_from([*parameters.TYPE_DESCRIPTIONS]),
    st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=4),
)
def test_any_value_is_taken_as_it_is_or_refused_with_a_reason(kind, value):
    declared = template(parameters=[{"name": "it", "type": kind}]).parameters
    try:
        assert parameters.check_values(declared, {"it": value}, {}) == {"it": value}
    except ErrorWithReason as refusal:
        assert refusal.reason == "InvalidParameters"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"steps": [step("a", "plain", "b"), step("b", "plain", "a")]}, "cycle: a -> b -> a"),
        ({"steps": [step("a", "plain", "a")]}, "cycle: a -> a"),
        ({"steps": [step("a", "plain", "z")]}, "after 'z', and there is no such step"),
        ({"steps": [step("a", "plain")] * 2}, "two steps are named 'a'"),
        ({"steps": [step("a", "absent")]}, "'absent', which does not exist"),
        ({"steps": [step("a", "needy")]}, "'size' gets no value"),
        ({"steps": [step("a", "needy", parameters={"size": "big"})]}, "'size' must be a whole number"),
        ({"steps": [step("a", "plain", parameters={"size": 1})]}, "has no parameter 'size'"),
        (
            {"steps": [step("a", "plain")], "parameters": [{"name": "typo"}]},
            "no step's Template has the parameter 'typo'",
        ),
        (
            {"steps": [step("a", "dry"), step("b", "plain")], "parameters": [DRY | {"as": "var"}]},
            "the step 'b' would ignore it",
        ),
        ({"steps": [step("a", "needy")], "parameters": [{"name": "size"}]}, "has the type integer"),
        ({"steps": [step(f"g{n}", None, approval={"count": 10}) for n in range(7)]}, "more than 64 approvals"),
        ({"steps": [step("a", "plain")], "approval": {"preview": True}}, "a preview needs a job"),
        (
            {"parameters": [{"name": "a", "choices": ["x"], "default": "y"}]},
            "default that is not allowed: it must be one of x",
        ),
        ({"parameters": [{"name": "a", "choices": [True]}]}, "YAML may need quotes"),
        ({"parameters": [{"name": "a"}] * 2}, "two parameters are named"),
        ({"parameters": [{"name": "a", "type": "secret", "default": "word"}]}, "would be stored unencrypted"),
        ({"parameters": [{"name": "a", "pattern": "(?=x)"}]}, "RE2 does not take"),
        ({"parameters": [{"name": "a", "pattern": r"\pL{1000}"}]}, "too large"),
        ({"parameters": [{"name": "a", "patternMessage": "Use digits."}]}, "a patternMessage but no pattern"),
        ({"parameters": [{"name": "ansible_host"}]}, "needs choices or a pattern"),
        ({"parameters": [{"name": "troupe_by"}]}, "Troupe's own"),
        ({"parameters": [{"name": "a", "as": "ref"}], "job": FROM_GIT}, "needs choices or a pattern"),
        (
            {
                "parameters": [{"name": "a", "as": "ref", "pattern": ".*"}],
                "job": FROM_GIT,
                "approval": {"preview": True},
            },
            "before anyone has approved",
        ),
    ],
)
def test_a_template_says_what_is_wrong_with_it(spec, words):
    others = {
        "plain": template("plain"),
        "needy": template("needy", parameters=[{"name": "size", "type": "integer"}]),
        "dry": template("dry", parameters=[DRY]),
        "absent": None,
    }
    with pytest.raises(ErrorWithReason, match=re.escape(words)):
        validation.check(template(**spec), others)


def test_patterns_have_one_budget_for_a_whole_workflow():
    costly = {"name": "words", "type": "list", "pattern": "[ab]*a[ab]{1000}[ab]{1000}[ab]{1000}[ab]*"}
    flow = template(parameters=[{"name": "words", "type": "list"}], steps=[step(f"s{n}", "costly") for n in range(100)])
    words = ["a" + "".join(random.Random(seed).choices("ab", k=4000)) for seed in range(31)]
    with pytest.raises(ErrorWithReason, match="patterns take over"):
        draft_plan(flow, {"costly": template("costly", parameters=[costly])}, {"words": words})


def test_a_branch_that_the_template_itself_names_may_be_approved():
    declared = [{"name": "code", "as": "ref", "pattern": ".*", "default": "main"}]
    assert spec_for(declared, {}, FROM_GIT, approval={})["source"]["git"]["ref"] == "main"


def test_a_secret_decrypts_only_with_its_templates_key_and_for_its_own_launch():
    key = TemplateKey(CIPHER, "a", "reset")
    token = encrypt(key.public(), PLACE, "pässword")
    assert key.decrypt(token, PLACE) == "pässword" and "d" not in key.public()
    for field in ParameterScope._fields:
        assert key.decrypt(token, PLACE._replace(**{field: "other"})) is None
    assert (
        TemplateKey(CIPHER, "a", "other").decrypt(token, PLACE)
        is TemplateKey(CIPHER, "b", "reset").decrypt(token, PLACE)
        is None
    )
    longest = "x" * parameters.MAX_SECRET_BYTES
    assert key.decrypt(encrypt(key.public(), PLACE, longest), PLACE) == longest
    head, *rest = token.split(".")
    for wrong in (
        "pässword",
        7,
        {},
        [token],
        token[:-4],
        ".".join(["e30", *rest]),
        ".".join(["W10", *rest]),
        head + "....",
    ):
        assert key.decrypt(wrong, PLACE) is None
