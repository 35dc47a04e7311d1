"""Tests the handlers of the Schedules screen."""

import pytest

from tests.support.memory_cluster import state
from tests.support.screens import NOON, add_job, answer_requests, archived, ask, serve
from tests.support.templates import JOB
from troupe_core import CRON_LABEL, TRIGGER_ANNOTATION
from troupe_core.api.cronjob import CronJob
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import DeclinedError
from troupe_web import run_requests
from troupe_web.screens import schedules

EVENING = "2026-01-01T18:00:00Z"


def add_schedule(cluster, name="nightly", status=None):
    return cluster.put(CronJob, name, status or state(), schedule="@daily", jobTemplate={"spec": JOB})


@pytest.mark.parametrize(
    ("status", "last"),
    [
        ({"phase": "Running"}, ("kept", "jobs")),
        ({"completionTime": EVENING}, ("kept", "jobs")),
        ({"completionTime": "2026-01-01T06:00:00Z"}, ("deleted", "launches")),
    ],
)
def test_a_schedule_shows_its_latest_run_even_if_that_was_deleted(cluster, status, last):
    add_schedule(cluster)
    add_job(cluster, "kept", "Succeeded", status, {"labels": {CRON_LABEL: "nightly"}})
    add_job(cluster, "unrelated", "Running")
    serve(cluster, [archived("deleted", "Failed", NOON, "launch")])
    (row,) = ask(cluster, schedules.list_schedules)["rows"]
    assert (row["last"]["name"], row["last"]["plural"]) == last


def test_a_single_schedule_shows_how_many_runs_ended_in_each_phase(cluster):
    add_schedule(cluster)
    add_schedule(cluster, "weekly")
    serve(cluster, [archived(str(n), phase, NOON) for n, phase in enumerate(["Failed", "Aborted", "Failed"])])
    (row,) = ask(cluster, schedules.list_schedules, name="nightly")["rows"]
    assert (row["counts"], row["canChange"]) == ({"Failed": 2, "Aborted": 1}, True)


def test_schedules_are_listed_while_the_operator_is_down(cluster):
    add_schedule(cluster)
    serve(cluster)
    cluster.is_operator_down = True
    assert [(row["name"], row["last"]) for row in ask(cluster, schedules.list_schedules)["rows"]] == [("nightly", None)]


def test_a_schedule_can_be_suspended_and_resumed(cluster):
    schedule = add_schedule(cluster)
    for suspend in (True, False):
        ask(cluster, schedules.set_suspended, "nightly", {"suspend": suspend})
        assert schedule["spec"]["suspend"] is suspend


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (state("InvalidSchedule", "it is InvalidSchedule", "Stalled"), "it is InvalidSchedule"),
        ({"active": ["one"]}, "'one' has not ended"),
    ],
)
def test_run_now_is_declined_for_a_stalled_or_busy_schedule(cluster, status, message):
    schedule = add_schedule(cluster, status=status)
    with pytest.raises(DeclinedError, match=message):
        ask(cluster, schedules.run_now, "nightly")
    assert schedule["metadata"]["annotations"] == {}


def test_run_now_reports_why_the_operator_refused(cluster):
    add_schedule(cluster)
    answer_requests(cluster, CronJob, state="Refused", message="the quota is used up")
    with pytest.raises(DeclinedError, match="nothing was started: the quota is used up"):
        ask(cluster, schedules.run_now, "nightly")


def test_run_now_asks_to_try_again_if_the_schedule_has_just_changed(cluster):
    add_schedule(cluster)
    cluster.answers["PATCH", "/nightly"] = ApiError(409, "the object has been modified")
    with pytest.raises(DeclinedError, match="has just changed, and nothing was started"):
        ask(cluster, schedules.run_now, "nightly")


def test_a_request_that_the_operator_does_not_answer_is_withdrawn(cluster, monkeypatch):
    monkeypatch.setattr(run_requests, "OPERATOR_TIMEOUT_SECONDS", -1)
    schedule = add_schedule(cluster)
    with pytest.raises(DeclinedError, match="withdrawn and nothing will run"):
        ask(cluster, schedules.run_now, "nightly")
    assert TRIGGER_ANNOTATION not in schedule["metadata"]["annotations"]


def test_an_accepted_request_stays_in_place_and_holds_back_a_second_one(cluster, monkeypatch):
    monkeypatch.setattr(run_requests, "OPERATOR_TIMEOUT_SECONDS", -1)
    add_schedule(cluster)
    answer_requests(cluster, CronJob, state="Accepted")
    with pytest.raises(DeclinedError, match="it has not started yet, but may within"):
        ask(cluster, schedules.run_now, "nightly")
    with pytest.raises(DeclinedError, match="sam has just asked for a run of it"):
        ask(cluster, schedules.run_now, "nightly")
