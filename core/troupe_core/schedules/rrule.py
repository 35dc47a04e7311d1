"""Evaluates one RRULE or EXRULE, a year at a time, in local time.

dateutil searches a rule from its start, and until the year 9999 if nothing matches, and cannot be interrupted. So it
is asked only which days of one year match. The times of a day are the bits of an integer, one for each minute, so
that a rule for every minute costs no more than a daily one, however old it is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import MAXYEAR, date, datetime, time
from functools import cache, cached_property, lru_cache
from itertools import groupby, islice

from dateutil import rrule

DAY_MINUTES = 24 * 60
WHOLE_DAY = (1 << DAY_MINUTES) - 1
# This is the length in minutes of the frequencies that are shorter than a day.
SHORT_PERIODS = {"MINUTELY": 1, "HOURLY": 60}
FREQUENCIES = ("YEARLY", "MONTHLY", "WEEKLY", "DAILY", *SHORT_PERIODS)
DAY_PARTS = ("BYMONTH", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO")
# A COUNT has to be followed from the rule's start, so it ends after this many years at the latest.
MAX_COUNTED_YEARS = 100

Days = dict[date, int]
"""Maps each day to its times. Bit 0 is 00:00, bit 1 is 00:01, and so on."""


def minute_of(local: datetime) -> int:
    return local.hour * 60 + local.minute


def to_bits(minutes: Iterable[int]) -> int:
    return sum(1 << minute for minute in set(minutes))


def to_minutes(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


@cache
def _multiples(step: int) -> int:
    return to_bits(range(0, DAY_MINUTES, step))


@lru_cache(maxsize=64)
def _search_year(
    year: int, week_start: int, weekdays: tuple[rrule.weekday, ...], *numbers: tuple[int, ...]
) -> frozenset[date]:
    """Returns the days of a year that have one of the weekdays, and match the `numbers` of the DAY_PARTS."""
    months, dates, days_of_year, weeks = (one or None for one in numbers)
    midnights = rrule.rrule(
        rrule.YEARLY,
        datetime.combine(date(year, 1, 1), time()),
        interval=MAXYEAR,  # The search ends after this one year.
        wkst=week_start,
        byweekday=weekdays,
        bymonth=months,
        bymonthday=dates,
        byyearday=days_of_year,
        byweekno=weeks,
    )
    return frozenset(midnight.date() for midnight in midnights)


@dataclass
class Rule:
    """One RRULE or EXRULE. Its times are local, and have no time zone."""

    frequency: str
    start: datetime
    interval: int = 1
    count: int | None = None
    until: datetime | None = None
    week_start: int = 0
    weekdays: list[rrule.weekday] = field(default_factory=list)
    by: dict[str, list[int]] = field(default_factory=dict)
    """The parts that list numbers, such as BYMONTH, each in ascending order."""
    _counts: dict[int, int] = field(default_factory=dict)
    """How many times each year has, before COUNT is applied."""

    @property
    def second(self) -> int:
        return self.by.get("BYSECOND", [self.start.second])[0]

    @property
    def names_days(self) -> bool:
        return bool(self.weekdays or self.by.keys() & {"BYMONTHDAY", "BYYEARDAY", "BYWEEKNO"})

    @property
    def step_minutes(self) -> int | None:
        """The minutes from one period to the next, for a frequency that is shorter than a day."""
        return SHORT_PERIODS[self.frequency] * self.interval if self.frequency in SHORT_PERIODS else None

    @property
    def names_every_hour(self) -> bool:
        return (self.step_minutes or DAY_MINUTES) <= 60 and "BYHOUR" not in self.by

    def days_in(self, year: int) -> Days:
        """Returns the rule's times in one year."""
        if self.count is None:
            return self._uncounted_days(year)
        if year > self.start.year + MAX_COUNTED_YEARS:
            return {}
        left = self.count
        for earlier in range(self.start.year, year):
            if earlier not in self._counts:
                self._counts[earlier] = sum(map(int.bit_count, self._uncounted_days(earlier).values()))
            if (left := left - self._counts[earlier]) <= 0:
                return {}
        days = {}
        for day, bits in self._uncounted_days(year).items():
            days[day] = bits if bits.bit_count() <= left else to_bits(islice(to_minutes(bits), left))
            if (left := left - bits.bit_count()) <= 0:
                break
        return days

    def _uncounted_days(self, year: int) -> Days:
        """Returns the times of a year from the start until UNTIL, in the order of their days."""
        first, last = self.start.date(), (self.until or datetime.max).date()
        if not first.year <= year <= last.year:
            return {}
        days = {day: bits for day, bits in self._unbounded_days(year).items() if first <= day <= last}
        if first in days:
            days[first] &= WHOLE_DAY << minute_of(self.start) + (self.second < self.start.second)
        if self.until and last in days:
            days[last] &= (1 << minute_of(self.until) + (self.second <= self.until.second)) - 1
        return days

    def _unbounded_days(self, year: int) -> Days:
        if step := self.step_minutes:
            return {day: self._times_in_steps(day, step) for day in self._matching_days(year)}
        # BYSETPOS counts through a whole week, which may begin or end in another year.
        years = (year - 1, year, year + 1) if self.frequency == "WEEKLY" and "BYSETPOS" in self.by else (year,)
        first_period = self._period(self.start.date())
        days: Days = {}
        for period, its_days in groupby((day for one in years for day in self._matching_days(one)), self._period):
            if (period - first_period) % self.interval == 0:
                days |= self._times_in_period(list(its_days))
        return {day: bits for day, bits in days.items() if day.year == year}

    def _period(self, day: date) -> int:
        """Numbers the years, months, weeks or days, as the frequency says."""
        match self.frequency:
            case "YEARLY":
                return day.year
            case "MONTHLY":
                return day.year * 12 + day.month
            case "WEEKLY":
                return (day.toordinal() - 1 - self.week_start) // 7  # Day 1 was a Monday.
        return day.toordinal()

    def _matching_days(self, year: int) -> list[date]:
        """Returns the days of a year that the BY parts allow. What they leave open is taken from the start."""
        implied: dict[str, list[int]] = {}
        weekdays = self.weekdays or [*map(rrule.weekday, range(7))]
        if self.frequency == "MONTHLY":
            implied["BYMONTH"] = [*range(1, 13)]  # With months, dateutil counts 2TU in each month and not in the year.
        if not self.names_days and self.frequency == "WEEKLY":
            weekdays = [rrule.weekday(self.start.weekday())]
        elif not self.names_days and self.frequency in ("MONTHLY", "YEARLY"):
            implied = {"BYMONTH": [self.start.month], "BYMONTHDAY": [self.start.day]} | implied
        numbers = [tuple((implied | self.by).get(name, ())) for name in DAY_PARTS]
        # Given both MO and 2TU, dateutil would look for days that are both. RFC 5545 means days that are either.
        kinds = tuple(day for day in weekdays if day.n), tuple(day for day in weekdays if not day.n)
        return sorted({day for kind in kinds if kind for day in _search_year(year, self.week_start, kind, *numbers)})

    def _positions(self, size: int) -> list[int]:
        """Returns the indexes that BYSETPOS picks among the `size` times of a period."""
        return [one - 1 if one > 0 else size + one for one in self.by["BYSETPOS"] if abs(one) <= size]

    @cached_property
    def _minutes(self) -> list[int]:
        """The minutes of the day that the BY parts allow. BYSETPOS is applied if a period is at most a day."""
        hours = self.by.get("BYHOUR") or (range(24) if self.step_minutes else [self.start.hour])
        minutes = self.by.get("BYMINUTE") or (range(60) if self.frequency == "MINUTELY" else [self.start.minute])
        allowed = [hour * 60 + minute for hour in hours for minute in minutes]
        size = {"MINUTELY": 1, "HOURLY": len(minutes), "DAILY": len(allowed)}.get(self.frequency)
        if not size or "BYSETPOS" not in self.by:
            return allowed
        picked = set(self._positions(size))
        return [minute for index, minute in enumerate(allowed) if index % size in picked]

    @cached_property
    def _bits(self) -> int:
        return to_bits(self._minutes)

    def _times_in_period(self, days: list[date]) -> Days:
        if self.frequency == "DAILY" or "BYSETPOS" not in self.by:
            return dict.fromkeys(days, self._bits)
        picked = dict.fromkeys(days, 0)
        for position in self._positions(len(days) * len(self._minutes)):
            day, minute = divmod(position, len(self._minutes))
            picked[days[day]] |= 1 << self._minutes[minute]
        return picked

    def _times_in_steps(self, day: date, step: int) -> int:
        """Returns the day's times in those minutes or hours that steps from the start reach."""
        length = SHORT_PERIODS[self.frequency]
        since_midnight = minute_of(self.start) // length * length
        first = (since_midnight - (day - self.start.date()).days * DAY_MINUTES) % step
        if first >= DAY_MINUTES:
            return 0
        # The product turns the first minute of each period into all of its minutes.
        return (_multiples(min(step, DAY_MINUTES)) << first) * ((1 << length) - 1) & self._bits
