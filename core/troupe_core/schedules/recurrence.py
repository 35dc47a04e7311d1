"""Combines the lines of a recurrence rule into one schedule, and turns its local times into UTC."""

from collections.abc import Iterable, Iterator
from datetime import MAXYEAR, UTC, date, datetime, time, timedelta

from dateutil.tz import datetime_exists

from troupe_core.schedules.rrule import WHOLE_DAY, Days, minute_of, to_minutes
from troupe_core.schedules.rrule_text import RuleSet, invalid
from troupe_core.schedules.schedule import Schedule

# A search gives up after this many years without a time. Two leap days are at most this far apart.
SEARCH_YEARS = 8
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


class Recurrence(Schedule):
    """The times of a recurrence rule. A rule that has none raises NotUsableError."""

    def __init__(self, lines: RuleSet) -> None:
        self.zone, self._lines = lines.zone, lines
        seconds = {one.second for one in (*lines.rules, *lines.excluding_rules)} | {one.second for one in lines.times}
        if len(seconds) > 1:
            raise invalid("all of its times must be at the same second of the minute")
        self._second = seconds.pop()
        self._first_year = min([rule.start for rule in lines.rules] + lines.times).year
        # A COUNT must not be exceeded, so a rule with one never runs twice in the hour that daylight saving repeats.
        self._keeps_pace = not lines.times and all(rule.names_every_hour and not rule.count for rule in lines.rules)
        self._years: dict[int, Days] = {}
        if next(self._days_from(date(self._first_year, 1, 1)), None) is None:
            raise invalid(f"it matches no time within {SEARCH_YEARS} years of its start")

    def after(self, moment: datetime) -> Iterator[datetime]:
        # A time that daylight saving skips just before midnight moves into the first minute of the next day.
        for day, bits in self._days_from((moment - MINUTE).astimezone(self.zone).date()):
            for one in self._times_on(day, bits, moment):
                if one > moment:
                    yield (moment := one)

    def last_until(self, moment: datetime) -> datetime | None:
        today = moment.astimezone(self.zone).date()
        for year in range(today.year, today.year - SEARCH_YEARS - 1, -1):
            for day, bits in reversed(self._days_in(year).items()):
                if day <= today and (times := [one for one in self._times_on(day, bits) if one <= moment]):
                    return times[-1]
        return None

    def _days_from(self, first: date) -> Iterator[tuple[date, int]]:
        year = latest_match = max(first.year, self._first_year)
        while year <= min(latest_match + SEARCH_YEARS, MAXYEAR - 2):
            if days := self._days_in(year):
                latest_match = year
                yield from ((day, bits) for day, bits in days.items() if day >= first)
            year += 1

    def _days_in(self, year: int) -> Days:
        """Returns the days of a year that have times, in order."""
        if year not in self._years:
            days = self._included_days(year)
            if days:
                self._remove_excluded(days, year)
            # Most days have the same times, and one integer for all of them takes far less memory.
            shared = {bits: bits for bits in days.values()}
            self._years[year] = {day: shared[bits] for day, bits in sorted(days.items()) if bits}
        return self._years[year]

    def _included_days(self, year: int) -> Days:
        days: Days = {}
        single = [(one.date(), 1 << minute_of(one)) for one in self._lines.times if one.year == year]
        for day, bits in (*single, *(item for rule in self._lines.rules for item in rule.days_in(year).items())):
            days[day] = days.get(day, 0) | bits
        return days

    def _remove_excluded(self, days: Days, year: int) -> None:
        excluded = [item for rule in self._lines.excluding_rules for item in rule.days_in(year).items()]
        excluded += [(one.date(), 1 << minute_of(one)) for one in self._lines.excluded_times]
        excluded += [(day, WHOLE_DAY) for day in self._lines.excluded_days]
        for day, bits in excluded:
            if day in days:
                days[day] &= ~bits

    def _times_on(self, day: date, bits: int, since: datetime | None = None) -> Iterable[datetime]:
        """Returns a day's times in UTC, in order. It may leave out those before `since`."""
        midnight = datetime.combine(day, time(second=self._second), self.zone)
        if midnight.utcoffset() == (midnight + DAY).replace(fold=1).utcoffset():
            start = midnight.astimezone(UTC)
            passed = max((since - start) // MINUTE, 0) if since else 0
            return (start + minute * MINUTE for minute in to_minutes(bits >> passed << passed))
        times, local = set(), midnight
        for minute in to_minutes(bits):
            if self._keeps_pace:
                if datetime_exists(local := midnight + minute * MINUTE):
                    times |= {local.astimezone(UTC), local.replace(fold=1).astimezone(UTC)}
            else:
                local = max(local, midnight + minute * MINUTE)
                while not datetime_exists(local):
                    local += MINUTE
                times.add(local.astimezone(UTC))
        return sorted(times)
