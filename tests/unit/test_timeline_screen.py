"""Tests what the console's Timeline shows of a fixed week, and to whom."""

from datetime import datetime

import pytest

from tests.support.memory_cluster import MemoryCluster, state
from tests.support.screens import add_job, ask, names
from tests.support.templates import JOB
from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.template import Template
from troupe_web.rows import build_row
from troupe_web.screens.listing import ListQuery
from troupe_web.screens.timeline import Timeline, get_timeline

# This is a Thursday. Berlin's clocks go forward on the Sunday after it.
NOW = datetime.fromisoformat("2027-03-25T12:10:00Z")
SOON, LATER = "2027-03-26T10:00:00Z", "2027-05-01T10:00:00Z"
PRODUCTION = {"labels": {"env": "production"}}
WEEKEND = {"schedule": "0 22 * * 6", "duration": "6h", "timeZone": "Europe/Berlin"}


@pytest.fixture
def cluster():
    made = MemoryCluster()
    spec = {"type": "Allow", "selector": {"matchLabels": PRODUCTION["labels"]}} | WEEKEND
    made.put(MaintenanceWindow, "weekend", **spec)
    covered = {"specs": {"weekend": spec}, "jobs": [{"labels": [PRODUCTION["labels"]], "checkParameter": "dry"}]}
    made.put(Template, "patch", {"windows": covered}, job=JOB)
    return made


def week(cluster, **query):
    rows = [
        build_row(one) for kind in (MaintenanceWindow, Template, CronJob, Launch, Job) for one in cluster.stored(kind)
    ]
    return {row["name"]: row for row in Timeline(rows, NOW).page(ListQuery(**query))["rows"]}


def add_schedule(cluster, name, next_time=SOON, metadata=None, **spec):
    runs = {} if "launch" in spec else {"jobTemplate": {"spec": JOB}}
    return cluster.put(CronJob, name, state("Scheduled", nextScheduleTime=next_time), metadata, **runs, **spec)


def holds(row):
    return [one["hold"] and (one["hold"]["window"], one["hold"].get("until")) for one in row["starts"]]


def test_a_window_shows_its_periods_its_next_opening_or_its_mistake(cluster):
    cluster.put(MaintenanceWindow, "freeze", type="Deny", start="2027-12-20 18:00", end="2028-01-03 06:00")
    cluster.put(MaintenanceWindow, "wrong", type="Allow", **WEEKEND | {"timeZone": "Berlin"})
    shown = week(cluster)
    assert shown["weekend"]["periods"] == [{"start": "2027-03-27T21:00:00+00:00", "end": "2027-03-28T03:00:00+00:00"}]
    assert (shown["freeze"]["periods"], shown["freeze"]["nextOpenTime"]) == ([], "2027-12-20T18:00:00+00:00")
    assert "'Berlin' is not in the time zone database" in shown["wrong"]["problem"]


def test_a_schedule_shows_its_times_and_which_of_them_a_window_holds(cluster):
    rule = "DTSTART;TZID=Europe/Berlin:20270326T230000 RRULE:FREQ=DAILY;COUNT=3"
    add_schedule(cluster, "nightly", rrule=rule, metadata=PRODUCTION)
    add_schedule(cluster, "free", rrule=rule)
    add_schedule(cluster, "launching", rrule=rule, launch={"templateRef": {"name": "patch"}})
    add_schedule(
        cluster, "checking", rrule=rule, launch={"templateRef": {"name": "patch"}, "parameters": {"dry": True}}
    )
    add_schedule(cluster, "minutely", schedule="* 9-10 * * *")
    add_schedule(cluster, "suspended", schedule="@daily", suspend=True)
    add_schedule(cluster, "yearly", LATER, schedule="0 10 1 5 *")
    shown = week(cluster)
    assert [*shown] == ["weekend", "checking", "free", "launching", "minutely", "nightly"]
    assert [one["time"][5:16] for one in shown["free"]["starts"]] == ["03-26T22:00", "03-27T22:00", "03-28T21:00"]
    expected = [("weekend", "2027-03-27T21:00:00Z"), None, ("weekend", "2027-04-03T20:00:00Z")]
    assert holds(shown["nightly"]) == holds(shown["launching"]) == expected
    assert holds(shown["free"]) == holds(shown["checking"]) == [None] * 3
    assert len(shown["minutely"]["starts"]) == 14 and shown["minutely"]["note"]
    assert [*week(cluster, search="env=production")] == ["nightly"]


def test_a_stalled_schedule_shows_its_problem_and_no_start(cluster):
    problem = "the parameter 'cert' is a file, which a CronJob cannot give"
    status = state("InvalidParameters", problem, "Stalled", nextScheduleTime=SOON)
    status["conditions"].append(status["conditions"][0] | {"type": "Ready", "status": "False"})
    cluster.put(CronJob, "renew", status, schedule="@daily", launch={"templateRef": {"name": "patch"}})
    shown = week(cluster)["renew"]
    assert (shown["problem"], shown["starts"]) == (problem, [])


def test_a_launch_or_job_with_a_start_time_is_shown_until_it_starts(cluster):
    launch, earlier = {"templateRef": {"name": "patch"}, "by": "sam"}, "2027-03-24T10:00:00Z"
    cluster.put(Launch, "timed", **launch, startAt=SOON)
    cluster.put(Launch, "urgent", **launch, startAt=SOON, overrideWindows=True)
    cluster.put(Launch, "aborted", **launch, startAt=SOON, abort=True)
    cluster.put(Launch, "untimed", **launch)
    add_job(cluster, "overdue", "Pending", {"reason": "OutsideWindow"}, PRODUCTION, startAt=earlier)
    add_job(cluster, "started", "Running", startAt=earlier)
    add_job(cluster, "distant", "Pending", startAt=LATER)
    shown = week(cluster)
    assert [*shown] == ["weekend", "overdue", "timed", "urgent"]
    assert holds(shown["timed"]) == holds(shown["overdue"]) == [("weekend", "2027-03-27T21:00:00Z")]
    assert holds(shown["urgent"]) == [None] and shown["timed"]["summary"] == "Launch of patch by sam"


def test_a_user_sees_nothing_of_a_kind_that_they_may_not_list(cluster):
    cluster.put(MaintenanceWindow, "always", type="Deny", schedule="@daily", duration="2d")
    add_schedule(cluster, "daily", "2020-01-01T00:00:00Z", schedule="@daily")
    assert holds(ask(cluster, get_timeline)["rows"][-1])[0][0] == "always"
    cluster.deny("list maintenancewindows")
    page = ask(cluster, get_timeline)
    assert names(page) == ["daily"] and not any(holds(page["rows"][0]))
    cluster.deny("list cronjobs")
    assert names(ask(cluster, get_timeline)) == ["always", "weekend"]
