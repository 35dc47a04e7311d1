"""Tests the times of recurrence rules, against dateutil's own search and against cron."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from dateutil.rrule import rrulestr

from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.parsing import parse_schedule

at = datetime.fromisoformat
BERLIN = "Europe/Berlin"


def times(rule, after="2027-01-01T00:00Z", count=4, zone=BERLIN):
    return [f"{one:%m-%d %H:%M}" for one in islice(parse_schedule(None, rule, zone).after(at(after)), count)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("FREQ=MONTHLY;BYDAY=2TU;BYHOUR=22", ["01-12 21:00", "02-09 21:00", "03-09 21:00", "04-13 20:00"]),
        (
            "DTSTART:20270306T220000 RRULE:FREQ=WEEKLY;INTERVAL=2",
            ["03-06 21:00", "03-20 21:00", "04-03 20:00", "04-17 20:00"],
        ),
        (
            "DTSTART:20270104T060000 RRULE:FREQ=DAILY;UNTIL=20270108 EXDATE:20270105 EXDATE:20270107T050000Z",
            ["01-04 05:00", "01-06 05:00", "01-08 05:00"],
        ),
        (
            "DTSTART:20270101T060000 RRULE:FREQ=DAILY;COUNT=4 EXRULE:FREQ=WEEKLY;BYDAY=SA,SU RDATE:20270601",
            ["01-01 05:00", "01-04 05:00", "06-01 04:00"],
        ),
        ("FREQ=MONTHLY;BYDAY=1MO,FR", ["01-03 23:00", "01-07 23:00", "01-14 23:00", "01-21 23:00"]),
        ("DTSTART:20400306T220000", ["03-06 21:00"]),
        ("DTSTART:20200306T220000 RRULE:FREQ=DAILY;COUNT=1", []),
        (
            "DTSTART:19700101T000000 RRULE:FREQ=MINUTELY;UNTIL=99991231T235959Z",
            ["01-01 00:01", "01-01 00:02", "01-01 00:03", "01-01 00:04"],
        ),
    ],
)
def test_a_rule_has_the_times_that_it_names(rule, expected):
    assert times(rule) == expected


@pytest.mark.parametrize(
    "rule",
    [
        "DTSTART;TZID=America/New_York:20270102T220000 RRULE:FREQ=WEEKLY;INTERVAL=2",
        "\ufeffDTSTART;TZID=America/New_York:20270102T220000\r\nRRULE:FREQ=WEEKLY;INTER\r\n VAL=2\r\n",
        "dtstart;tzid=America/New_York:20270102t220000\n  rrule:interval=2;freq=weekly;",
        r"DTSTART;TZID=America/New_York:20270102T220000\nRRULE:FREQ=WEEKLY;INTERVAL=2",
    ],
)
def test_each_way_to_write_a_rule_gives_the_same_times_in_the_zone_of_its_start(rule):
    assert times(rule, count=2, zone="UTC") == ["01-03 03:00", "01-17 03:00"]


@pytest.mark.parametrize("zone", [BERLIN, "America/Santiago", "America/Nuuk"])
@pytest.mark.parametrize(
    ("rule", "cron"),
    [("FREQ=DAILY;BYHOUR=0,2,23;BYMINUTE=0,30", "0,30 0,2,23 * * *"), ("FREQ=HOURLY;BYMINUTE=30", "30 * * * *")],
)
def test_daylight_saving_is_treated_as_cron_treats_it(rule, cron, zone):
    ours, crons = parse_schedule(None, rule, zone), parse_schedule(cron, None, zone)
    for day in ("03-27", "04-03", "09-04", "10-30"):
        start = at(f"2027-{day}T20:00Z")
        assert list(ours.between(start, start + timedelta(days=1))) == [
            *crons.between(start, start + timedelta(days=1))
        ]
        for moment in (start + timedelta(minutes=45 * step) for step in range(12)):
            assert ours.last_until(moment) == crons.last_until(moment)
            assert ours.next_after(moment) == crons.next_after(moment)


def random_rule(rng, name):
    frequency = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY"])
    is_long = frequency in ("YEARLY", "MONTHLY")
    # Every combination of these matches soon, since dateutil would otherwise search for seconds.
    parts = [
        ["INTERVAL=7", "INTERVAL=11"] if frequency in ("HOURLY", "MINUTELY") else ["INTERVAL=2", "INTERVAL=5"],
        ["BYDAY=SA,SU", "BYMONTHDAY=1,-1"] + ["BYDAY=2TU,-1FR", "BYYEARDAY=-1,32,70,100", "BYWEEKNO=1,-1"] * is_long,
        ["BYHOUR=0,12,23"],
        ["BYMINUTE=0,45"],
        ["WKST=SU"],
        ["COUNT=9", "COUNT=30", "UNTIL=20280229T120000Z"],
        # dateutil counts BYSETPOS in the first week from DTSTART, and RFC 5545 from the week's first day.
        ["BYSETPOS=-1"] + ["BYSETPOS=1,3,-2"] * (frequency != "WEEKLY"),
    ]
    return f"{name}:FREQ={frequency}" + "".join(f";{rng.choice(part)}" for part in parts if rng.random() < 0.4)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.endurance)])
def test_random_rules_have_the_times_that_dateutil_finds(count):
    rng = random.Random(count)
    for _ in range(count):
        start = datetime(2027, 12, rng.randint(1, 31), rng.choice([0, 12, 17]), rng.choice([0, 20]), 7, tzinfo=UTC)
        rule = f"DTSTART:{start:%Y%m%dT%H%M%SZ} {random_rule(rng, 'RRULE')}"
        rule += rng.choice(["", "", " EXRULE:FREQ=DAILY;INTERVAL=3;COUNT=20", f" {random_rule(rng, 'RRULE')}"])
        expected = list(islice(rrulestr(rule, forceset=True), 40))
        try:
            schedule = parse_schedule(None, rule, "UTC")
        except NotUsableError:
            assert not expected or expected[0].year > 2035, rule
            continue
        found = list(islice(schedule.after(start - timedelta(days=400)), 40))
        assert found == expected[: len(found)], rule
        assert len(found) == len(expected) or expected[len(found)].year > min(found[-1].year + 8, 2127), rule
        assert schedule.last_until(found[-1]) == found[-1], rule
        assert schedule.last_until(found[0] - timedelta(seconds=1)) is None, rule


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ("FREQ=MINUTELY;BYMONTH=2;BYMONTHDAY=30", "matches no time"),
        ("FREQ=MINUTELY;BYSETPOS=2", "matches no time"),
        ("RRULE:FREQ=MINUTELY EXRULE:FREQ=MINUTELY", "matches no time"),
        ("DTSTART:20270101T000000 RRULE:FREQ=HOURLY;INTERVAL=2;BYHOUR=1", "matches no time"),
        ("DTSTART:20270101T000000 RRULE:FREQ=DAILY;UNTIL=20260101", "matches no time"),
        ("DTSTART:19700101T000000 RRULE:FREQ=SECONDLY", "at most one time in each minute"),
        ("FREQ=DAILY;BYSECOND=1,2", "at most one time in each minute"),
        ("RRULE:FREQ=DAILY RDATE:20270101T000001", "same second"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL takes numbers from 1"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "but not 0"),
        ("FREQ=MONTHLY;BYDAY=9TU", "BYDAY takes numbers from -5 to 5"),
        ("FREQ=WEEKLY;BYDAY=2TU", "needs BYDAY with FREQ=MONTHLY"),
        ("FREQ=WEEKLY;BYDAY=TUE", "BYDAY takes MO, TU, WE, TH, FR, SA, SU, and has 'TUE'"),
        ("FREQ=MONTHLY;BYDAY=2TUE", "with a position, such as 2TU or -1FR, and has '2TUE'"),
        ("FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", "needs a line such as DTSTART"),
        ("FREQ=MONTHLY", "needs a line such as DTSTART"),
        ("FREQ=DAILY;BYHOURS=2", "'BYHOURS' is not a part"),
        ("FREQ=DAILY;FREQ=DAILY", "FREQ twice"),
        ("BYHOUR=2", "needs a FREQ"),
        ("FREQ=DAILY;COUNT=1;UNTIL=20270101", "not both"),
        ("0 22 * * 6", "'0' is not a line"),
        (" ", "needs an RRULE"),
        ("DTSTART:20270230T000000", "is not a date"),
        ("DTSTART:00010101T000000", "must be in the years"),
        ("DTSTART:20270101 DTSTART:20270102", "more than one DTSTART"),
        ("DTSTART;TZID=Mars/Olympus:20270101T000000", "not in the time zone database"),
        ("DTSTART;TZID=Asia/Tokyo:20270101T000000", "is in Asia/Tokyo, but timeZone is Europe/Berlin"),
        ("RDATE;VALUE=PERIOD:20270101T000000/PT1H", "does not take 'VALUE=PERIOD'"),
        pytest.param("FREQ=DAILY " * 21, "more than 20 RRULE", id="many"),
        pytest.param("FREQ=DAILY;COUNT=1 " * 13, "more than 12 lines with a COUNT", id="counts"),
        pytest.param("x" * 5000, "more than 4096 characters", id="long"),
    ],
)
def test_a_wrong_rule_is_refused_with_the_cause(rule, problem):
    with pytest.raises(NotUsableError, match=problem):
        parse_schedule(None, rule, BERLIN)
