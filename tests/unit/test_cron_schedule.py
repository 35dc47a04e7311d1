"""Tests the times that a CronJob's cron expression yields, including across daylight saving changes."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from tests.support.database import resource
from tests.support.memory_cluster import state
from troupe_core.api.cronjob import CronJob
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.parsing import parse_schedule


@pytest.mark.parametrize(
    ("schedule", "now", "latest", "following"),
    [
        # On this day 2:30 does not exist, so the run is at 3:00.
        ("30 2 * * *", "2026-03-29T00:59Z", "2026-03-28T01:30Z", "2026-03-29T01:00Z"),
        ("30 2 * * *", "2026-03-29T01:00Z", "2026-03-29T01:00Z", "2026-03-30T00:30Z"),
        # On this day 2:30 comes twice, and only the first gets a run.
        ("30 2 * * *", "2026-10-25T00:45Z", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),
        ("30 2 * * *", "2026-10-25T01:45Z", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),
        ("@hourly", "2026-10-25T00:10Z", "2026-10-25T00:00Z", "2026-10-25T01:00Z"),
        ("@hourly", "2026-10-25T01:10Z", "2026-10-25T01:00Z", "2026-10-25T02:00Z"),
    ],
)
def test_daylight_saving_neither_drops_nor_repeats_a_run(schedule, now, latest, following):
    times, moment = parse_schedule(schedule, None, "Europe/Berlin"), datetime.fromisoformat(now)
    assert (times.last_until(moment), times.next_after(moment)) == (
        datetime.fromisoformat(latest),
        datetime.fromisoformat(following),
    )


def next_times(schedule):
    return list(islice(parse_schedule(schedule, None, "UTC").after(datetime(2026, 1, 1, tzinfo=UTC)), 14))


@pytest.mark.parametrize(
    ("wrapping", "listed"),
    [
        ("0 0 * * FRI-SUN", "0 0 * * 5,6,0"),
        ("0 0 * * 5-7", "0 0 * * 5,6,0"),
        ("0 0 * * 5-0", "0 0 * * 5,6,0"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * wed,sat-mon", "0 0 * * 3,6,0,1"),
        ("0 0 * * MON-SUN", "0 0 * * *"),
        ("0 0 * * FRI-TUE/2", "0 0 * * 5,0,2"),
        ("0 0 1 NOV-FEB *", "0 0 1 11,12,1,2 *"),
        ("0 0 30-2 * *", "0 0 30,31,1,2 * *"),
        ("50-10/10 22-2/2 * * *", "50,0,10 22,0,2 * * *"),
    ],
)
def test_a_range_that_wraps_around_equals_the_list_of_its_values(wrapping, listed):
    assert next_times(wrapping) == next_times(listed)


@pytest.mark.parametrize("days", ["8-2", "FRI-JAN", "FRI-SUN/0", "FRI-"])
def test_the_error_for_a_wrong_range_names_its_field(days):
    with pytest.raises(NotUsableError, match="Bad day-of-week"):
        next_times(f"0 0 * * {days}")


@pytest.mark.parametrize("rule", ["freq=daily", "DTSTART:20270105T220000\nRRULE:FREQ=MONTHLY;BYDAY=2TU"])
def test_the_error_for_a_recurrence_rule_names_the_field_that_takes_one(rule):
    with pytest.raises(NotUsableError, match="belongs in `rrule`"):
        next_times(rule)


@pytest.mark.parametrize(
    ("reason", "is_refused"), [("InvalidSchedule", True), ("InvalidTimeZone", True), ("Scheduled", False)]
)
def test_a_cron_job_that_is_not_valid_cannot_be_triggered(reason, is_refused):
    cron_job = resource(CronJob, "nightly", schedule="x", launch={"templateRef": {"name": "it"}})
    cron_job.body["status"] = state(reason)
    assert bool(cron_job.why_not_trigger) is is_refused
