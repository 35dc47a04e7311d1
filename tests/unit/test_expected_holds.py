"""Tests that a launcher who may read only the Template learns when maintenance windows would hold its Launch."""

import pytest

from tests.support.commands import run
from tests.support.database import resource
from tests.support.launching import step
from tests.support.memory_cluster import state
from tests.support.screens import ask
from tests.support.templates import JOB, template
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.template import Template
from troupe_operator.control.store import Store
from troupe_operator.templates.windows import describe_windows
from troupe_web.screens import templates

PRODUCTION = {"selector": {"matchLabels": {"env": "production"}}}
NIGHTS = PRODUCTION | {"type": "Allow", "schedule": "0 22 * * *", "duration": "2h"}
FREEZE = {"type": "Deny", "start": "2127-03-01 00:00", "end": "2127-03-09 00:00"}
NOON, NIGHT = "2127-03-06 12:00 UTC", "2127-03-06 22:30 UTC"


def labelled(name, **spec):
    one = template(name, **spec)
    one.metadata.labels |= {"env": "production", "cost-centre": "7"}
    return one


def add(cluster, one, *step_templates, **windows):
    """Stores the Template with the status that the operator gives it, and returns that status's windows."""
    store = Store(cluster, MaintenanceWindow)
    store.cached = {name: resource(MaintenanceWindow, name, **spec) for name, spec in windows.items()}
    found = describe_windows(store, one, list(step_templates))
    cluster.put(Template, "it", state() | {"windows": found and found.wire()}, **one.body["spec"])
    cluster.allows = lambda verb, what, name: what != "maintenancewindows"
    return found


def warning(cluster, at, *flags):
    return "\n".join(run(cluster, "launch", "it", "--dry-run", "--at", at, *flags).stderr.splitlines()[1:])


def holds(cluster, at, **values):
    body = {"values": values, "start": {"time": at[:16], "zone": "UTC"}}
    return [
        (one["window"], one.get("until")) for one in ask(cluster, templates.validate_form, "it", body).get("holds", [])
    ]


def test_the_command_and_the_form_say_until_when_a_launch_would_be_held(cluster):
    assert add(cluster, template(), nights=NIGHTS) is None
    assert add(cluster, labelled("it"), nights=NIGHTS).jobs[0].labels == [{"env": "production"}]
    assert "it would be held by the MaintenanceWindow 'nights' (Allow) until 2127-03-0" in warning(cluster, NOON)
    assert (holds(cluster, NOON), holds(cluster, NIGHT)) == ([("nights", "2127-03-06T22:00:00Z")], [])
    assert warning(cluster, NIGHT) == warning(cluster, NOON, "--override-windows") == ""
    assert "too late for its starting deadline" in warning(cluster, NOON, "--starting-deadline", "9h")
    assert "too late" not in warning(cluster, NOON, "--starting-deadline", "11h")
    form = ask(cluster, templates.get_form, "it")
    assert (form["hasWindows"], form["canOverride"]) == (True, False)
    add(cluster, labelled("it"), nights=NIGHTS, freeze=FREEZE)
    assert holds(cluster, NIGHT) == [("freeze", "2127-03-09T22:00:00Z")]


def test_an_invalid_window_holds_and_none_holds_check_mode(cluster):
    dry = {"name": "dry", "type": "boolean", "as": "check", "default": False}
    add(cluster, labelled("it", parameters=[dry]), broken=NIGHTS | {"schedule": "often"})
    assert (holds(cluster, NOON), holds(cluster, NOON, dry=True)) == ([("broken", None)], [])
    add(cluster, template(job=JOB | {"check": True}), freeze=FREEZE)
    assert holds(cluster, NOON) == []


def test_a_default_chooses_check_mode_only_while_its_parameter_applies(cluster):
    dry = {"name": "dry", "type": "boolean", "as": "check", "default": True}
    declared = [{"name": "risky", "type": "boolean"}, dry | {"onlyIf": {"parameter": "risky", "in": [True]}}]
    add(cluster, labelled("it", parameters=declared), freeze=FREEZE)
    assert holds(cluster, NOON, risky=True) == []
    assert holds(cluster, NOON, risky=False) == [("freeze", "2127-03-09T00:00:00Z")]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step("gate", None), step("b", "inner", "gate")], "it: the step 'b.c' would be held"),
        ([step("a", "free"), step("b", "inner", "a")], "it: if it were due at the start, the step 'b.c' would be held"),
        ([step("a", "free"), step("b", "inner", "a Failed")], ""),
    ],
)
def test_a_workflow_names_the_step_that_a_window_selects(cluster, steps, expected):
    others = template("free"), template("inner", steps=[step("c", "covered")]), labelled("covered")
    add(cluster, template(steps=steps), *others, nights=NIGHTS)
    assert warning(cluster, NOON).partition(" by the")[0] == expected
