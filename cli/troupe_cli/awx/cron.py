"""Converts an AWX schedule's recurrence rule (an iCalendar RRULE, RFC 5545) into a cron line.

A rule is converted only if cron runs at exactly the same times. The lines use the extensions of cronsim, the library
that Troupe's CronJobs use: `L` is the last day of the month, `LW` the last weekday, `5L` the last Friday and `2#3` the
third Tuesday.
"""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

DAYS = ("SU", "MO", "TU", "WE", "TH", "FR", "SA")
START = re.compile(r"DTSTART(?:;VALUE=DATE-TIME)?(?:;TZID=([^:;]+))?:(\d{8}T\d{6})(Z?)", re.IGNORECASE)
KNOWN_PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYSETPOS", "BYSECOND"}
KNOWN_PARTS |= {"BYMINUTE", "BYHOUR", "BYDAY", "BYMONTHDAY", "BYMONTH"}
# Cron repeats its fields with each day, week or year. So it can only express an INTERVAL that divides this number.
CYCLES = {"MINUTELY": 1440, "HOURLY": 24, "DAILY": 7, "WEEKLY": 1, "MONTHLY": 12, "YEARLY": 1}
# Clock changes are looked for in these years. They are fixed, so that the result does not depend on the day of the
# import, and long enough for each date to fall on every day of the week.
SAMPLE_YEARS = range(2026, 2038)
NEVER = "it never runs"


class NoCronError(Exception):
    """Cron cannot express the rule. The message says why, for the report."""


@dataclass
class CronSchedule:
    """A cron line, with the time zone and the start of the rule that it came from."""

    line: str
    zone: str
    start: datetime
    omissions: list[str] = field(default_factory=list)
    """What cron cannot reproduce, such as an end date. If there is any, the line is only an approximation."""
    hits_clock_gap: bool = False
    """Whether daylight saving skips one of its times. AWX then skips the run, and cron runs just after the jump."""


def to_cron(rrule: str) -> CronSchedule:
    """Convert a rule such as `DTSTART:20270101T043000Z RRULE:FREQ=DAILY`, or raise NoCronError."""
    words = rrule.replace("\\n", " ").split()
    starts, rules = [*filter(None, map(START.fullmatch, words))], [word for word in words if not START.fullmatch(word)]
    if len(starts) != 1 or not (starts[0][1] or starts[0][3]):
        raise NoCronError("it has no start with a time zone")
    if len(rules) != 1 or not rules[0].upper().startswith(("RRULE:", "FREQ=")):
        raise NoCronError("it has several rules, or exceptions")
    zone = "UTC" if starts[0][3] else starts[0][1]
    try:
        gaps = _find_clock_gaps(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise NoCronError("its time zone is not in the time zone database") from None
    try:
        start = datetime.strptime(starts[0][2].upper(), "%Y%m%dT%H%M%S")
        parts = filter(None, rules[0].upper().removeprefix("RRULE:").split(";"))
        rule = _Rule(dict(part.split("=") for part in parts), start)
        cron = CronSchedule(rule.to_line(has_gaps=bool(gaps)), zone, start, rule.omissions())
        # This raises if the line is invalid or never matches a date.
        next(CronSim(cron.line, start))
    except (ValueError, KeyError):
        raise NoCronError("its rule cannot be read") from None
    except (CronSimError, StopIteration):
        raise NoCronError(NEVER) from None
    for begin, end in gaps:
        # If the line also runs at the end of the gap, the skipped run merges with that one, and nothing differs.
        times = CronSim(cron.line, begin - timedelta(seconds=1))
        runs_at_end = next(CronSim(cron.line, end - timedelta(seconds=1)), None) == end
        cron.hits_clock_gap |= next(times, end) < end and not runs_at_end
    return cron


@cache
def _find_clock_gaps(name: str) -> list[tuple[datetime, datetime]]:
    """Return the start and end of each span of local time that the zone's clocks skip in the sample years."""
    zone, first = ZoneInfo(name), datetime(SAMPLE_YEARS[0], 1, 1, tzinfo=UTC)

    def jumps(moments: list[datetime]) -> list[tuple[datetime, datetime]]:
        offsets = {moment: moment.astimezone(zone).utcoffset() or timedelta() for moment in moments}
        return [(one, later) for one, later in pairwise(moments) if offsets[later] > offsets[one]]

    found = []
    # Find the days on which the clock jumps forward, and then the quarter of an hour within each.
    for day, _ in jumps([first + timedelta(days=number) for number in range(365 * len(SAMPLE_YEARS))]):
        for before, after in jumps([day + timedelta(minutes=15 * number) for number in range(97)]):
            begin, end = (moment.astimezone(zone).replace(tzinfo=None) for moment in (before, after))
            found.append((begin + (after - before), end))
    return found


def _format_field(values: set[int], allowed: range, *, allow_star: bool = True) -> str:
    """Format one field of a cron line. `allowed` is the field's full range, which is written `*` if `allow_star`."""
    if not values:
        raise NoCronError(NEVER)
    if not values <= {*allowed}:
        raise ValueError
    ordered = sorted(values)
    steps = {later - one for one, later in pairwise(ordered)}
    if values == {*allowed} and allow_star:
        return "*"
    if len(ordered) > 3 and len(steps) == 1:
        return f"{ordered[0]}-{ordered[-1]}" + "".join(f"/{step}" for step in steps if step > 1)
    return ",".join(map(str, ordered))


class _Rule:
    """One RRULE. `parts` maps names such as FREQ and BYDAY to their values. What they omit is taken from `start`."""

    def __init__(self, parts: dict[str, str], start: datetime) -> None:
        self._parts, self._start = parts, start
        self._frequency, self._interval = parts["FREQ"], int(parts.get("INTERVAL", 1))
        if unknown := parts.keys() - KNOWN_PARTS:
            raise NoCronError(f"cron has no equivalent of {min(unknown)[:20]}")
        if self._frequency not in CYCLES or self._interval < 1 or CYCLES[self._frequency] % self._interval:
            raise NoCronError(f"cron cannot count {self._frequency[:20]} in steps of {self._interval}")

    def _numbers(self, name: str) -> set[int]:
        return {*map(int, filter(None, self._parts.get(name, "").split(",")))}

    def omissions(self) -> list[str]:
        """Describe the parts of the rule that the cron line leaves out."""
        seconds = self._numbers("BYSECOND") or {self._start.second}
        found = {
            "it ends after a number of runs, but a CronJob never ends": "COUNT" in self._parts,
            "it ends on a date, but a CronJob never ends": "UNTIL" in self._parts,
            "it runs some seconds past the minute, but cron has no seconds": seconds != {0},
        }
        return [text for text, holds in found.items() if holds]

    def _interval_steps(self, first: int, cycle: int) -> set[int]:
        """Return the values below `cycle` that steps of INTERVAL reach from `first`, wrapping around."""
        return {(first + step) % cycle for step in range(0, cycle, self._interval)}

    def _times(self) -> tuple[set[int], set[int]]:
        """Return the minutes and the hours at which the rule runs."""
        start, minutes, hours = self._start, self._numbers("BYMINUTE"), self._numbers("BYHOUR")
        if self._frequency == "HOURLY":
            return minutes or {start.minute}, self._interval_steps(start.hour, 24) & (hours or {*range(24)})
        if self._frequency != "MINUTELY":
            return minutes or {start.minute}, hours or {start.hour}
        times = {divmod(one, 60) for one in self._interval_steps(start.hour * 60 + start.minute, 1440)}
        times = {(hour, minute) for hour, minute in times if not hours or hour in hours}
        times = {(hour, minute) for hour, minute in times if not minutes or minute in minutes}
        hours, minutes = {hour for hour, _ in times}, {minute for _, minute in times}
        if len(times) != len(hours) * len(minutes):
            raise NoCronError("its minutes differ from hour to hour")
        return minutes, hours

    def _weekdays(self) -> tuple[set[int], set[tuple[int, int]]]:
        """Split BYDAY into plain weekdays (`MO`) and (position, weekday) pairs (`2TU`, the month's second Tuesday)."""
        days = filter(None, self._parts.get("BYDAY", "").split(","))
        given = {(int(day[:-2] or 0), DAYS.index(day[-2:])) for day in days}
        # At other frequencies the position is ignored.
        numbered = {one for one in given if one[0] and self._frequency in ("MONTHLY", "YEARLY")}
        return {day for _, day in given - numbered}, numbered

    def _days(self) -> tuple[set[int], set[int], set[tuple[int, int]], set[int]]:
        """Return the days of the month, the weekdays, the numbered weekdays and the months, before BYSETPOS."""
        start, frequency, (weekdays, numbered) = self._start, self._frequency, self._weekdays()
        dates, months, start_weekday = self._numbers("BYMONTHDAY"), self._numbers("BYMONTH"), {start.isoweekday() % 7}
        names_no_day = not (weekdays or numbered or dates)
        if frequency == "DAILY" and self._interval == 7:
            if not (weekdays := start_weekday & (weekdays or start_weekday)):
                raise NoCronError(NEVER)
        elif names_no_day and frequency == "WEEKLY":
            weekdays = start_weekday
        elif names_no_day and frequency in ("MONTHLY", "YEARLY"):
            dates, months = {start.day}, months or ({start.month} if frequency == "YEARLY" else set())
        if frequency == "YEARLY" and numbered and not months:
            raise NoCronError("cron cannot count weekdays through a year")
        steps = self._interval_steps(start.month - 1, 12) if frequency == "MONTHLY" else range(12)
        reached = {one + 1 for one in steps}
        return dates, weekdays, numbered, reached & (months or reached)

    def to_line(self, *, has_gaps: bool) -> str:
        """Return the cron line. `has_gaps` says that the time zone has daylight saving."""
        (minutes, hours), (dates, weekdays, numbered, months) = self._times(), self._days()
        is_last_weekday = False
        # BYSETPOS picks the nth of the times that the rule matches in a month. Cron can only pick the nth day, the
        # nth of one weekday, or the last of Monday to Friday.
        if positions := self._numbers("BYSETPOS"):
            is_by_month = self._frequency == "MONTHLY" or (self._frequency == "YEARLY" and len(months) == 1)
            is_last_weekday = (weekdays, positions) == ({*range(1, 6)}, {-1})
            is_simple = is_by_month and not (dates or numbered) and len(minutes) * len(hours) <= 1
            if not (is_simple and (is_last_weekday or len(weekdays) in (1, 7))):
                raise NoCronError("cron cannot pick among its days as BYSETPOS does here")
            dates = positions if len(weekdays) == 7 else set()
            numbered, weekdays = {(nth, day) for nth in positions for day in weekdays if len(weekdays) == 1}, set()
        weekdays = set() if len(weekdays) == 7 and not numbered else weekdays
        if sum(map(bool, (dates, weekdays, numbered))) > 1:
            raise NoCronError("it needs both a date and a weekday to match, but cron runs when either does")
        if any(date < -1 for date in dates) or any(nth not in (-1, *range(1, 6)) for nth, _ in numbered):
            raise NoCronError("cron counts only the last day from the end of a month")
        by_date = [_format_field(dates - {-1}, range(1, 32), allow_star=False)] if dates - {-1} else []
        by_position = [f"{day}L" if nth == -1 else f"{day}#{nth}" for nth, day in sorted(numbered)]
        # With `*` as its minute or hour, cron would run twice in the hour that repeats when daylight saving ends.
        fields = (
            _format_field(minutes, range(60), allow_star=not has_gaps),
            _format_field(hours, range(24), allow_star=not has_gaps),
            "LW" if is_last_weekday else ",".join(by_date + ["L"] * (-1 in dates)) or "*",
            _format_field(months, range(1, 13)),
            ",".join(by_position) or (_format_field(weekdays, range(7)) if weekdays else "*"),
        )
        return " ".join(fields)
