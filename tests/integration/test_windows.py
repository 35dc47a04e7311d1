"""Maintenance windows and start times through the API server: who may override, what is refused, and what is held."""

from datetime import UTC, datetime, timedelta

import pytest

from hack.processes import fetch, until
from tests.support.launching import RBAC, refusal
from tests.support.plays import playbook, say
from tests.support.windows import CLOSED, OPEN, window_spec
from troupe_core import CREATED_BY

WINDOWS = "maintenancewindows"
HELLO = {"playbook": playbook(say("hello"))}


def window_state(user, name, reason):
    return user.wait(name, WINDOWS, conditions=lambda found: found and found[0]["reason"] == reason)


def grant(team, name, *rules):
    rules = [{"apiGroups": ["troupe.run"], "resources": [plural], "verbs": verbs} for plural, verbs in rules]
    team.create("Role", name, f"{RBAC}/v1", rules=rules)
    return team.bind(name, name, "Role").await_right(rules[0]["verbs"][0], rules[0]["resources"][0])


def test_a_job_right_after_its_window_is_held_until_that_opens(pool):
    labelled = {"labels": {"env": "night"}}
    pool.create("MaintenanceWindow", "night", spec=window_spec("Allow", CLOSED, env="night"))
    held = pool.job(metadata=labelled)
    status = pool.wait(held, phase="Pending", reason="OutsideWindow")
    assert status["hold"] == {"window": "night", "type": "Allow", "until": "2140-01-01T00:00:00Z", "timeZone": "UTC"}
    assert status["message"] == "held by the MaintenanceWindow 'night' (Allow) until 2140-01-01 00:00 UTC"
    window = window_state(pool, "night", "Closed")
    assert (window["open"], window["nextOpenTime"]) == (False, "2140-01-01T00:00:00Z")
    labels = f'namespace="{pool.namespace}",reason="OutsideWindow",window="night"'
    until(
        lambda: f"troupe_jobs_held{{{labels}}} 1.0" in fetch(f"http://127.0.0.1:{pool.operator.port}/metrics")[1],
        "the gauge",
    )

    pool.patch(held, metadata={"labels": {"env": None}})
    pool.patch("night", WINDOWS, timeZone="Mars/Olympus")
    assert (
        "holds the Jobs that it selects" in window_state(pool, "night", "InvalidTimeZone")["conditions"][0]["message"]
    )
    pool.wait(held, hold=lambda hold: hold and hold.get("invalid"))
    pool.patch("night", WINDOWS, timeZone="UTC", **OPEN)
    assert "hold" not in pool.succeeded(held)


def test_overriding_needs_its_own_right_and_is_not_possible_in_a_template_or_a_cronjob(team):
    team.create("MaintenanceWindow", "freeze", spec=window_spec("Deny", OPEN, env="frozen"))
    frozen, template = {"labels": {"env": "frozen"}}, team.template()
    author, launcher = grant(team, "author", ("jobs", ["create"])), team.launcher("launcher")
    assert "may not override" in refusal(
        author.job, metadata={"annotations": {CREATED_BY: "author"}}, overrideWindows=True
    )
    assert "may not override" in refusal(launcher.launch, template, overrideWindows=True)
    overriding = HELLO | {"overrideWindows": True}
    assert "only on a Job or a Launch" in refusal(team.template, job=overriding)
    assert "only on a Job or a Launch" in refusal(
        team.create, "CronJob", "always", spec={"schedule": "@daily", "jobTemplate": {"spec": overriding}}
    )

    held = author.job(name="held", metadata=frozen)
    assert "overrideWindows cannot change" in refusal(team.patch, held, overrideWindows=True)
    stopper = grant(team, "stopper", ("jobs", ["patch"]))
    assert "needs the right to create Jobs" in refusal(stopper.patch, held, metadata={"labels": {"env": None}})
    assert "add the annotation troupe.run/created-by: owner" in refusal(team.job, metadata=frozen, overrideWindows=True)
    team.succeeded(
        team.job(name="urgent", metadata=frozen | {"annotations": {CREATED_BY: "owner"}}, overrideWindows=True)
    )
    team.wait(held, reason="OutsideWindow")
    stopper.patch(held, abort=True)
    team.wait(held, phase="Aborted")


def test_mistakes_are_refused_when_they_are_applied(team):
    weekly = {"type": "Allow", "schedule": "0 22 * * 6"}
    for spec, expected in (
        (weekly, "need a duration"),
        (weekly | {"duration": "6 hours"}, "a duration such as 45m"),
        (weekly | {"duration": "0h"}, "a duration such as 45m"),
        (weekly | OPEN, "exactly one of"),
        ({"type": "Deny", "start": "2027-12-20", "end": OPEN["end"]}, "a time such as"),
        ({"type": "Deny", "start": OPEN["start"]}, "start and end together"),
    ):
        assert expected in refusal(team.create, "MaintenanceWindow", "wrong", spec=spec)
    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    assert "startAt is in the past" in refusal(team.job, name="late", startAt=yesterday)
    assert "startAt is in the past" in refusal(team.launch, "any", startAt=yesterday)
    assert "before the year 2200" in refusal(team.job, name="far", startAt="9999-12-31T23:59:59-01:00")
    assert "needs startAt" in refusal(team.job, name="vague", startingDeadlineSeconds=60)


def test_a_job_that_is_not_ready_by_its_deadline_fails(pool):
    start_at = f"{datetime.now(UTC) - timedelta(seconds=2):%Y-%m-%dT%H:%M:%SZ}"
    late = pool.job(startAt=start_at, startingDeadlineSeconds=1, varsFrom=[{"secretRef": {"name": "missing"}}])
    assert pool.ended(late)["reason"] == "StartTimeMissed"


@pytest.mark.long
def test_a_freeze_from_while_no_operator_ran_holds_what_becomes_due_and_outlives_a_lost_table(stack):
    stack.start()
    due = stack.job(startAt="2140-01-01T00:00:00Z")
    stack.wait(due, phase="Pending", reason="WaitingForStartTime")
    stack.operator.stop()
    stack.sql("UPDATE job SET start_at = now(), wake_at = now()")
    stack.create("MaintenanceWindow", "freeze", spec=window_spec("Deny", OPEN))
    new = stack.job()
    stack.operator.start()
    for name in (due, new):
        stack.wait(name, reason="OutsideWindow")

    # This is what a restore of a backup from before the freeze leaves behind.
    stack.sql(
        "DELETE FROM maintenance_window; UPDATE job SET wake_at = now(); UPDATE ledger SET verified_epoch = 'earlier'"
    )
    until(lambda: stack.sql("SELECT 1 FROM job WHERE troupe_is_verified() HAVING min(wake_at) > now()"), "the sweep")
    assert stack.sql("SELECT blocker, started_at FROM job") == [("OutsideWindow", None)] * 2
    stack.delete("freeze", WINDOWS)
    stack.succeeded(due), stack.succeeded(new)
