"""Says a recurrence rule as a cron line, where cron can say exactly that."""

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
# The steps of each frequency that fit into the next larger unit, so that cron's fields repeat them.
CYCLES = {"MINUTELY": 1440, "HOURLY": 24, "DAILY": 7, "WEEKLY": 1, "MONTHLY": 12, "YEARLY": 1}
# Fixed, so that the result does not depend on the day of the import. Every date falls on every weekday in them.
SAMPLE_YEARS = range(2026, 2038)


class NoCronError(Exception):
    pass


@dataclass
class Cron:
    line: str
    zone: str
    start: datetime
    misses: list[str] = field(default_factory=list)
    """With any, the line is only the nearest."""
    meets_gap: bool = False
    """A time that the clock skips: AWX then runs nothing, and cron runs when the clock has jumped."""


def to_cron(rrule: str) -> Cron:
    words = rrule.replace("\\n", " ").split()
    starts, rules = [*filter(None, map(START.fullmatch, words))], [word for word in words if not START.fullmatch(word)]
    if len(starts) != 1 or not (starts[0][1] or starts[0][3]):
        raise NoCronError("it has no start with a time zone")
    if len(rules) != 1 or not rules[0].upper().startswith(("RRULE:", "FREQ=")):
        raise NoCronError("it has several rules, or exceptions")
    zone = "UTC" if starts[0][3] else starts[0][1]
    try:
        gaps = _gaps(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise NoCronError("its time zone is not in the time zone database") from None
    try:
        start = datetime.strptime(starts[0][2].upper(), "%Y%m%dT%H%M%S")
        rule = _Rule(
            dict(part.split("=") for part in rules[0].upper().removeprefix("RRULE:").split(";") if part), start
        )
        cron = Cron(rule.line(has_gaps=bool(gaps)), zone, start, rule.misses())
        next(CronSim(cron.line, start))
    except (ValueError, KeyError):
        raise NoCronError("its rule cannot be read") from None
    except (CronSimError, StopIteration):
        raise NoCronError("it never comes round") from None
    for begin, end in gaps:
        ticks = CronSim(cron.line, begin - timedelta(seconds=1))
        cron.meets_gap |= next(ticks, end) < end and next(CronSim(cron.line, end - timedelta(seconds=1)), None) != end
    return cron


@cache
def _gaps(name: str) -> list[tuple[datetime, datetime]]:
    """The stretches that the zone's clocks skip."""
    zone, first = ZoneInfo(name), datetime(SAMPLE_YEARS[0], 1, 1, tzinfo=UTC)

    def jumps(moments: list[datetime]) -> list[tuple[datetime, datetime]]:
        offsets = {moment: moment.astimezone(zone).utcoffset() or timedelta() for moment in moments}
        return [(one, later) for one, later in pairwise(moments) if offsets[later] > offsets[one]]

    found = []
    for day, _ in jumps([first + timedelta(days=number) for number in range(365 * len(SAMPLE_YEARS))]):
        for before, after in jumps([day + timedelta(minutes=15 * number) for number in range(97)]):
            found.append(
                (
                    before.astimezone(zone).replace(tzinfo=None) + (after - before),
                    after.astimezone(zone).replace(tzinfo=None),
                )
            )
    return found


def _field(values: set[int], whole: range, *, may_star: bool = True) -> str:
    if not values:
        raise NoCronError("it never comes round")
    if not values <= {*whole}:
        raise ValueError
    ordered = sorted(values)
    steps = {later - one for one, later in pairwise(ordered)}
    if values == {*whole} and may_star:
        return "*"
    if len(ordered) > 3 and len(steps) == 1:
        return f"{ordered[0]}-{ordered[-1]}" + "".join(f"/{step}" for step in steps if step > 1)
    return ",".join(map(str, ordered))


class _Rule:
    def __init__(self, parts: dict[str, str], start: datetime) -> None:
        self._parts, self._start = parts, start
        self._frequency, self._interval = parts["FREQ"], int(parts.get("INTERVAL", 1))
        if unknown := parts.keys() - KNOWN_PARTS:
            raise NoCronError(f"cron has nothing like {min(unknown)[:20]}")
        if self._frequency not in CYCLES or self._interval < 1 or CYCLES[self._frequency] % self._interval:
            raise NoCronError(f"cron cannot count {self._frequency[:20]} in steps of {self._interval}")

    def _numbers(self, name: str) -> set[int]:
        return {*map(int, filter(None, self._parts.get(name, "").split(",")))}

    def misses(self) -> list[str]:
        found = {
            "it ends after a number of runs, and a CronJob goes on": "COUNT" in self._parts,
            "it ends on a date, and a CronJob goes on": "UNTIL" in self._parts,
            "it runs some seconds past the minute, and cron knows none": (
                self._numbers("BYSECOND") or {self._start.second}
            )
            != {0},
        }
        return [text for text, holds in found.items() if holds]

    def _stepping(self, first: int, cycle: int) -> set[int]:
        return {(first + step) % cycle for step in range(0, cycle, self._interval)}

    def _times(self) -> tuple[set[int], set[int]]:
        start, minutes, hours = self._start, self._numbers("BYMINUTE"), self._numbers("BYHOUR")
        if self._frequency == "HOURLY":
            return minutes or {start.minute}, self._stepping(start.hour, 24) & (hours or {*range(24)})
        if self._frequency != "MINUTELY":
            return minutes or {start.minute}, hours or {start.hour}
        times = {divmod(one, 60) for one in self._stepping(start.hour * 60 + start.minute, 1440)}
        times = {
            (hour, minute) for hour, minute in times if hour in (hours or {hour}) and minute in (minutes or {minute})
        }
        hours, minutes = {hour for hour, _ in times}, {minute for _, minute in times}
        if len(times) != len(hours) * len(minutes):
            raise NoCronError("its minutes differ from hour to hour")
        return minutes, hours

    def _weekdays(self) -> tuple[set[int], set[tuple[int, int]]]:
        """Those of every week, and those with their place in the month."""
        given = [
            (int(day[:-2] or 0), DAYS.index(day[-2:])) for day in filter(None, self._parts.get("BYDAY", "").split(","))
        ]
        has_places = self._frequency in ("MONTHLY", "YEARLY")
        return {day for place, day in given if not (place and has_places)}, {
            one for one in given if one[0] and has_places
        }

    def line(self, *, has_gaps: bool) -> str:
        start, frequency = self._start, self._frequency
        (minutes, hours), (weekdays, placed) = self._times(), self._weekdays()
        dates, months, own_weekday = self._numbers("BYMONTHDAY"), self._numbers("BYMONTH"), {start.isoweekday() % 7}
        is_bare = not (weekdays or placed or dates)
        if frequency == "DAILY" and self._interval == 7:
            if not (weekdays := own_weekday & (weekdays or own_weekday)):
                raise NoCronError("it never comes round")
        elif is_bare and frequency == "WEEKLY":
            weekdays = own_weekday
        elif is_bare and frequency in ("MONTHLY", "YEARLY"):
            dates, months = {start.day}, months or ({start.month} if frequency == "YEARLY" else set())
        if frequency == "YEARLY" and placed and not months:
            raise NoCronError("cron cannot count weekdays through a year")
        stepped = (
            {one + 1 for one in self._stepping(start.month - 1, 12)} if frequency == "MONTHLY" else {*range(1, 13)}
        )
        months, is_last_weekday = stepped & (months or stepped), False
        if places := self._numbers("BYSETPOS"):
            is_by_month = frequency == "MONTHLY" or (frequency == "YEARLY" and len(months) == 1)
            is_last_weekday = (weekdays, places) == ({*range(1, 6)}, {-1})
            if (
                not is_by_month
                or dates
                or placed
                or len(minutes) * len(hours) > 1
                or not (is_last_weekday or len(weekdays) in (1, 7))
            ):
                raise NoCronError("cron cannot pick among its days as BYSETPOS does here")
            dates = places if len(weekdays) == 7 else set()
            placed, weekdays = {(place, day) for place in places for day in weekdays if len(weekdays) == 1}, set()
        weekdays = set() if len(weekdays) == 7 and not placed else weekdays
        if sum(map(bool, (dates, weekdays, placed))) > 1:
            raise NoCronError("it needs a date and a weekday at once, and cron takes either")
        if any(date < -1 for date in dates) or any(place not in (-1, *range(1, 6)) for place, _ in placed):
            raise NoCronError("cron counts only the last day from the end of a month")
        by_date = [_field(dates - {-1}, range(1, 32), may_star=False)] if dates - {-1} else []
        by_place = [f"{day}L" if place == -1 else f"{day}#{place}" for place, day in sorted(placed)]
        # With a star, cron would run the hour twice that the clock repeats.
        return " ".join(
            (
                _field(minutes, range(60), may_star=not has_gaps),
                _field(hours, range(24), may_star=not has_gaps),
                "LW" if is_last_weekday else ",".join(by_date + ["L"] * (-1 in dates)) or "*",
                _field(months, range(1, 13)),
                ",".join(by_place) or (_field(weekdays, range(7)) if weekdays else "*"),
            )
        )
