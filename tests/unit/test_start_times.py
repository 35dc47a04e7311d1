"""Tests how the command and the console's form read a start time."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.support.commands import refusal, run
from tests.support.memory_cluster import state
from tests.support.screens import ask
from tests.support.templates import template
from troupe_core.api.launch import Launch
from troupe_core.client.start_times import parse_start_time
from troupe_core.runtime.errors import DeclinedError
from troupe_web.screens import templates


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-03-06 22:00", "2027-03-06 21:00"),
        ("2027-07-03T22:00:30", "2027-07-03 20:00:30"),
        ("2027-03-06 22:00 America/New_York", "2027-03-07 03:00"),
        ("2027-03-06T22:00:00Z", "2027-03-06 22:00"),
        ("2027-03-06 22:00 UTC", "2027-03-06 22:00"),
        ("2027-03-06 22:00 UTC+05:30", "2027-03-06 16:30"),
        ("2027-10-31 02:30+02:00", "2027-10-31 00:30"),
    ],
)
def test_a_time_is_local_unless_it_names_a_zone_or_an_offset(text, utc):
    assert parse_start_time(text) == datetime.fromisoformat(utc).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2027-03-28 02:30", "does not exist in this machine's time zone"),
        ("2027-03-14 02:30 America/New_York", "does not exist in America/New_York"),
        ("2027-10-31 02:30", r"occurs twice .* give \+02:00 as its zone for the first, or \+01:00 for the second"),
        ("2027-10-31 01:30 Europe/Dublin", "occurs twice"),
        ("2027-03-06", "write the time as"),
        ("2027-02-30 22:00", "is not a time"),
        ("9999-12-31 23:59 -12:00", "is not a time"),
        ("2027-03-06 22:00 EST", "is not a zone"),
        ("2027-03-06 22:00 Europe/Berlim", "not in the time zone database"),
    ],
)
def test_a_time_that_is_wrong_or_ambiguous_is_refused(text, message):
    with pytest.raises(DeclinedError, match=message):
        parse_start_time(text)


def test_the_command_shows_the_time_with_its_zone_and_refuses_the_past(cluster):
    cluster.add(template(), state())
    flags = "--at", "2127-03-06 22:00", "--starting-deadline", "30m", "--override-windows"
    result = run(cluster, "launch", "it", *flags, "--dry-run", "-o", "json")
    assert "2127-03-06 22:00 CET (UTC+01:00) in this machine's time zone" in result.stderr
    expected = {"startAt": "2127-03-06T21:00:00Z", "startingDeadlineSeconds": 1800, "overrideWindows": True}
    assert json.loads(result.stdout)["spec"].items() >= expected.items()
    assert "in the past" in refusal(cluster, "launch", "it", "--at", "2020-03-06 22:00")
    assert "needs --at" in refusal(cluster, "launch", "it", "--starting-deadline", "5m")


def test_the_form_needs_a_whole_future_time_and_is_not_sent_twice_with_another(cluster):
    def submit(time, zone="Asia/Tokyo"):
        start = {"time": time, "zone": zone, "deadlineSeconds": 300}
        return ask(cluster, templates.launch_template, "it", {"values": {}, "suffix": "abc123", "start": start})

    cluster.add(template(), state())
    for refused in (submit(""), submit("2127-03-06T22:00", ""), submit("2020-03-06T22:00")):
        assert list(refused["errors"]) == ["troupe_start"]
    assert submit("2127-03-06T22:00") == submit("2127-03-06T22:00")
    (launch,) = cluster.stored(Launch)
    assert (launch.body["spec"]["startAt"], launch.spec.starting_deadline_seconds) == ("2127-03-06T13:00:00Z", 300)
    with pytest.raises(DeclinedError, match="sent already"):
        submit("2127-03-07T22:00")
