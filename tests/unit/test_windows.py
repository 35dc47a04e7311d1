"""When a MaintenanceWindow is open, what it holds, and what its status says. Every time is passed in."""

from datetime import datetime

import pytest

from tests.support.database import new_job, resource
from tests.support.windows import window_spec
from troupe_core.api.cronjob import CronJob
from troupe_core.api.holds import INHERITED_LABELS
from troupe_core.api.job import Job
from troupe_core.api.maintenance_window import MaintenanceWindow, MaintenanceWindowSpec
from troupe_core.schedules.windows import find_hold, specs_by_name
from troupe_operator.windows.status import build_status

at = datetime.fromisoformat
SATURDAY_NIGHT = {"schedule": "0 22 * * 6", "duration": "6h", "timeZone": "Europe/Berlin"}
YEAR_END = {"start": "2027-12-20 18:00", "end": "2028-01-04T08:00:00+01:00", "timeZone": "Europe/Berlin"}
PRODUCTION = {"env": "production"}


def status_at(moment, **spec):
    status = build_status(resource(MaintenanceWindow, "it", type="Allow", **spec), at(moment))
    times = (one and f"{one:%m-%d %H:%M}" for one in (status.next_open_time, status.next_close_time))
    return status.conditions[0].reason, *times


@pytest.mark.parametrize(
    ("spec", "moment", "expected"),
    [
        (SATURDAY_NIGHT, "2027-03-06T20:59:59Z", ("Closed", "03-06 21:00", "03-07 03:00")),
        (SATURDAY_NIGHT, "2027-03-06T21:00:00Z", ("Open", "03-13 21:00", "03-07 03:00")),
        (SATURDAY_NIGHT, "2027-03-07T03:00:00Z", ("Closed", "03-13 21:00", "03-14 03:00")),
        # The clocks go forward in this night.
        (SATURDAY_NIGHT, "2027-03-28T02:30:00Z", ("Open", "04-03 20:00", "03-28 03:00")),
        (
            {"schedule": "0 8 * * 1-5", "duration": "1d1h"},
            "2027-03-02T12:00:00Z",
            ("Open", "03-08 08:00", "03-06 09:00"),
        ),
        ({"schedule": "@hourly", "duration": "60m"}, "2027-03-02T12:00:00Z", ("Open", None, None)),
        (
            {"rrule": "FREQ=MONTHLY;BYDAY=2TU;BYHOUR=20", "duration": "90s"},
            "2027-03-10T00:00:00Z",
            ("Closed", "04-13 20:00", "04-13 20:01"),
        ),
        (YEAR_END, "2027-12-24T00:00:00Z", ("Open", None, "01-04 07:00")),
        (YEAR_END, "2028-01-04T07:00:00Z", ("ScheduleEnded", None, None)),
        (YEAR_END | {"end": "2027-02-30 08:00"}, "2027-01-01T00:00:00Z", ("InvalidSchedule", None, None)),
        (YEAR_END | {"end": "2027-01-04 08:00"}, "2027-01-01T00:00:00Z", ("InvalidSchedule", None, None)),
        (SATURDAY_NIGHT | {"schedule": "0 25 * * 6"}, "2027-01-01T00:00:00Z", ("InvalidSchedule", None, None)),
        (SATURDAY_NIGHT | {"timeZone": "Berlin"}, "2027-01-01T00:00:00Z", ("InvalidTimeZone", None, None)),
    ],
)
def test_the_status_says_when_a_window_opens_and_closes(spec, moment, expected):
    assert status_at(moment, **spec) == expected


def test_a_deny_window_wins_and_the_hold_lasts_until_an_allow_window_opens_after_it():
    windows = {
        "night": MaintenanceWindowSpec(**window_spec("Allow", SATURDAY_NIGHT, **PRODUCTION)),
        "year-end": MaintenanceWindowSpec(**window_spec("Deny", YEAR_END)),
    }
    christmas = at("2027-12-25T22:00:00Z")
    held = "held by the MaintenanceWindow 'year-end' (Deny) until 2028-01-{} CET (UTC+01:00)"
    assert find_hold(windows, [PRODUCTION], christmas).describe() == held.format("08 22:00")
    assert find_hold(windows, [{}], christmas).describe() == held.format("04 08:00")
    assert find_hold(windows, [PRODUCTION], at("2027-12-18T22:00:00Z")) is None
    assert find_hold(windows, [PRODUCTION, {"env": "staging"}], at("2027-12-17T22:00:00Z")).window == "night"


def test_a_window_whose_selector_cannot_be_read_holds_everything():
    window = resource(MaintenanceWindow, "broken", **window_spec("Allow", SATURDAY_NIGHT, env="two words"))
    hold = find_hold(specs_by_name([window]), [{}], now := at("2027-03-06T22:00:00Z"))
    assert (hold.window, hold.invalid, hold.until) == ("broken", True, None)
    assert [(one.type, one.status, one.reason) for one in build_status(window, now).conditions] == [
        ("Ready", "False", "InvalidSpec"),
        ("Stalled", "True", "InvalidSpec"),
    ]


def test_a_cronjobs_job_is_selected_by_the_labels_of_its_cronjob():
    cron_job = resource(CronJob, "nightly", schedule="@daily", jobTemplate={"spec": new_job().body["spec"]})
    cron_job.metadata.labels = PRODUCTION
    child = cron_job.new_child({"name": "it"}, None)
    job = Job(child | {"metadata": new_job().body["metadata"] | child["metadata"]})
    assert job.label_sources == [PRODUCTION, {"troupe.run/cronjob": "nightly"}]
    job.metadata.annotations[INHERITED_LABELS] = '[{"env": "\\u0000"}]'
    assert job.label_sources == [job.metadata.labels]
