"""Tests the handlers of the Templates screen and of the launch form."""

import pytest

from tests.support.memory_cluster import state
from tests.support.screens import ask, names
from tests.support.templates import JOB, SimulatedLaunch
from troupe_core.api.launch import Launch
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import DeclinedError
from troupe_web.screens import template_list, templates

SIZE = {"name": "size", "type": "integer", "default": 1, "max": 9}


def add_template(cluster, *parameters, name="it", reason="Ready"):
    return cluster.put(Template, name, state(reason, f"it is {reason}"), job=JOB, parameters=list(parameters))


def add_earlier_launch(cluster, phase="Failed", template="it", **values):
    simulated = SimulatedLaunch({"name": "one", "templateRef": {"name": "plain"}}).end("one", phase)
    status = simulated.launch.body["status"] | {"parameters": values}
    return cluster.put(Launch, "earlier", status, templateRef={"name": template}, by="sam", parameters=values)


@pytest.mark.parametrize("may_list", [True, False])
def test_only_the_templates_that_the_user_may_launch_are_listed(cluster, may_list):
    add_template(cluster, name="mine")
    add_template(cluster, name="theirs")
    cluster.named_in_roles = ["mine"]
    cluster.allows = lambda verb, what, name: what != "templates" or name == "mine" or (may_list and verb == "list")
    assert names(ask(cluster, template_list.list_templates)) == ["mine"]


def test_no_template_is_listed_for_a_user_who_may_not_create_launches(cluster):
    add_template(cluster)
    assert names(ask(cluster, template_list.list_templates)) == ["it"]
    cluster.allows = lambda verb, what, name: verb != "create"
    assert names(ask(cluster, template_list.list_templates)) == []


def test_a_form_sends_numbers_as_text_so_that_the_browser_cannot_round_them(cluster):
    add_template(cluster, {"name": "serial", "type": "integer", "default": 2**60, "choices": [1, 2**60]}, SIZE)
    form = ask(cluster, templates.get_form, "it")
    serial, size = form["fields"]
    assert (serial["default"], serial["choices"]) == (str(2**60), ["1", str(2**60)])
    assert (size["bounds"], size["isRequired"], form["canLaunch"]) == ("at most 9", False, True)


def test_the_form_of_an_invalid_template_has_no_fields_and_cannot_be_sent(cluster):
    add_template(cluster, {"name": "size", "type": "colour"})
    form = ask(cluster, templates.get_form, "it")
    assert (form["fields"], form["canLaunch"]) == ([], False)


def test_launching_again_offers_the_earlier_values_and_names_removed_parameters(cluster):
    add_template(cluster, SIZE)
    add_earlier_launch(cluster, size=5, gone="x")
    form = ask(cluster, templates.get_form, "it", earlier="earlier")
    assert (form["earlierValues"], form["removed"], form["fields"][0]["isLocked"]) == ({"size": "5"}, ["gone"], False)


@pytest.mark.parametrize(("earlier", "field"), [(5, ("5", True, False)), (50, (None, False, True))])
def test_resuming_locks_an_earlier_value_unless_it_is_no_longer_allowed(cluster, earlier, field):
    add_template(cluster, SIZE)
    add_earlier_launch(cluster, size=earlier)
    (size,) = ask(cluster, templates.get_form, "it", earlier="earlier", how="resume")["fields"]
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
        ask(cluster, templates.get_form, "it", earlier="earlier", how="resume")


def test_a_resuming_form_creates_a_launch_for_the_failed_hosts_and_is_not_offered_twice(cluster):
    add_template(cluster, SIZE)
    earlier, origin = add_earlier_launch(cluster, size=5), {"earlier": "earlier", "how": "resume"}
    sent = origin | {"values": {"size": "5"}, "suffix": "abc123", "failedHostsOnly": True}
    assert ask(cluster, templates.launch_template, "it", sent)["launch"]["name"] == "it-abc123"
    created = cluster.objects[path("launches", "a", "it-abc123")]
    assert created["spec"]["resumes"] == {"name": "earlier", "failedHostsOnly": True}
    created["status"] = earlier["status"]
    with pytest.raises(DeclinedError, match="has been resumed already, as it-abc123"):
        ask(cluster, templates.get_form, "it", **origin)


def test_checking_a_form_reports_each_mistake_and_launches_nothing(cluster):
    add_template(cluster, SIZE, {"name": "ticket"}, {"name": "force", "type": "boolean"})
    answer = ask(cluster, templates.validate_form, "it", {"values": {"size": "10", "force": True}})
    assert answer["errors"].keys() == {"size", "ticket"}
    assert "at most 9" in answer["errors"]["size"]
    assert cluster.stored(Launch) == []


def test_a_template_that_is_not_ready_cannot_be_launched(cluster):
    add_template(cluster, reason="InvalidTemplate")
    with pytest.raises(DeclinedError, match="cannot be launched: it is InvalidTemplate"):
        ask(cluster, templates.validate_form, "it", {"values": {}})


@pytest.mark.parametrize("by", ["sam", "kim"])
def test_a_form_that_loses_a_race_gets_the_winning_launch_only_if_that_is_its_users(cluster, by):
    def get_there_first(body):
        cluster.put(Launch, body["metadata"]["name"], **body["spec"] | {"by": by})
        raise ApiError(409, "already exists")

    add_template(cluster, SIZE)
    cluster.answers["POST", "/launches"] = get_there_first
    sent = {"values": {"size": "5"}, "suffix": "abc123"}
    if by == "sam":
        assert ask(cluster, templates.launch_template, "it", sent)["launch"]["name"] == "it-abc123"
    else:
        with pytest.raises(ApiError, match="already exists"):
            ask(cluster, templates.launch_template, "it", sent)


def test_a_form_converts_a_fraction_and_refuses_a_common_word_as_a_secret(cluster):
    add_template(cluster, {"name": "ratio", "type": "number", "max": 1}, {"name": "password", "type": "secret"})
    errors = ask(cluster, templates.validate_form, "it", {"values": {"ratio": "0.5", "password": "None"}})["errors"]
    assert list(errors) == ["password"]
    assert "very common word" in errors["password"]
