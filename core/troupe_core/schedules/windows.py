"""Works out when MaintenanceWindows are open, and whether they hold something that has certain labels. It does no I/O.

The operator stores each window's timetable in the database, where `sql/windows.sql` applies the same rules to Jobs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from troupe_core.api.holds import Hold, LabelSources, label_sets
from troupe_core.api.maintenance_window import DURATION, MaintenanceWindow, MaintenanceWindowSpec
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.parsing import parse_schedule
from troupe_core.schedules.schedule import Schedule, find_zone
from troupe_core.values.durations import UNITS

# A timetable ends after this many openings, or with the first opening that is further ahead than this.
MAX_OPENINGS, LOOK_AHEAD = 2000, timedelta(days=400)
FOREVER = datetime(9000, 1, 1, tzinfo=UTC)

Windows = Mapping[str, MaintenanceWindowSpec]
"""The windows of one namespace, by name."""


class Period(NamedTuple):
    """The time from `start` up to, but not including, `end`."""

    start: datetime
    end: datetime


@dataclass(frozen=True)
class Timetable:
    """When one window is open. An invalid window has an `error`, and nothing is known of its times."""

    periods: tuple[Period, ...]
    """In order, with a gap between each two. The first may be over already."""
    known_until: datetime
    """From here on, the window holds what it selects, since its times have not been worked out."""
    time_zone: str = "UTC"
    error: NotUsableError | None = None

    def current_or_next(self, moment: datetime) -> Period | None:
        return next((period for period in self.periods if period.end > moment), None)

    def is_open(self, moment: datetime) -> bool:
        return bool((period := self.current_or_next(moment)) and period.start <= moment)


def specs_by_name(windows: Iterable[MaintenanceWindow]) -> dict[str, MaintenanceWindowSpec]:
    return {window.name: window.effective_spec for window in windows}


def build_timetable(spec: MaintenanceWindowSpec, since: datetime) -> Timetable:
    """Returns a window's timetable from `since` on. It covers at least a day, and for a daily window over a year."""
    since = since.astimezone(UTC).replace(minute=0, second=0, microsecond=0)  # This lets the cache work.
    try:
        if spec.start and spec.end:
            zone = find_zone(spec.time_zone)
            period = Period(_read_time("start", spec.start, zone), _read_time("end", spec.end, zone))
            if period.end <= period.start:
                raise NotUsableError(Reason.INVALID_SCHEDULE, "its end must be later than its start")
            return Timetable((period,), FOREVER, zone.key)
        duration = _read_duration(spec.duration or "")
        return _repeat(parse_schedule(spec.schedule, spec.rrule, spec.time_zone), duration, since)
    except NotUsableError as error:
        return Timetable((), since, error=error)


def _read_time(field: str, text: str, zone: ZoneInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise NotUsableError(Reason.INVALID_SCHEDULE, f"its {field} '{text}' is not a time: {error}") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def _read_duration(text: str) -> timedelta:
    parts = found.groups("0s") if (found := re.fullmatch(DURATION, text)) else ()
    if not (seconds := sum(int(part[:-1]) * dict(UNITS)[part[-1]] for part in parts)):
        raise NotUsableError(Reason.INVALID_SPEC, "it needs a duration such as 45m, 6h or 2d12h")
    return timedelta(seconds=seconds)


@lru_cache(maxsize=256)
def _repeat(schedule: Schedule, duration: timedelta, since: datetime) -> Timetable:
    # All openings last equally long, so of those before `since` only the latest matters.
    periods = [Period(latest, latest + duration)] if (latest := schedule.last_until(since)) else []
    known_until = FOREVER
    for count, start in enumerate(islice(schedule.after(since), MAX_OPENINGS), 1):
        periods.append(Period(start, start + duration))
        if count == MAX_OPENINGS or start > since + LOOK_AHEAD:
            known_until = start + duration
            break
    return Timetable(tuple(_merge(periods)), known_until, schedule.zone.key)


def _merge(periods: Iterable[Period]) -> list[Period]:
    """Sorts the periods, and joins those that touch or overlap."""
    merged: list[Period] = []
    for period in sorted(periods):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


def _gaps(periods: Iterable[Period], since: datetime) -> list[Period]:
    """Returns the times from `since` on that are in none of the periods."""
    gaps = []
    for period in _merge([*periods, Period(FOREVER, FOREVER)]):
        gaps += [Period(since, period.start)] if since < period.start else []
        since = max(since, period.end)
    return gaps


class _HeldTimes(NamedTuple):
    """The times at which these windows hold a Job: one `Deny` window, or all the `Allow` windows that select it."""

    names: list[str]
    periods: list[Period]


def _list_held_times(
    windows: Windows, timetables: Mapping[str, Timetable], labels: Mapping[str, str], since: datetime
) -> Iterable[_HeldTimes]:
    allowing = []
    for name in (name for name in timetables if windows[name].selects(labels)):
        timetable = timetables[name]
        if windows[name].type == "Deny" or timetable.error:
            yield _HeldTimes([name], [*timetable.periods, Period(timetable.known_until, FOREVER)])
        else:
            allowing.append(name)
    if allowing:
        yield _HeldTimes(allowing, _gaps((one for name in allowing for one in timetables[name].periods), since))


def find_hold(windows: Windows, sources: LabelSources, at: datetime) -> Hold | None:
    """Returns what would hold a Job that is to start at this time, or None if it could start.

    The caller must leave out what no window holds: Jobs with `check`, `listHosts` or `overrideWindows`.
    """
    return next(find_holds(windows, sources, [at]))


def find_holds(windows: Windows, sources: LabelSources, times: Iterable[datetime]) -> Iterator[Hold | None]:
    """Yields what `find_hold` returns for each of these ascending times, which mostly share their timetables."""
    sets, known_until = label_sets(sources), None
    selecting = {name: spec for name, spec in windows.items() if any(map(spec.selects, sets))}
    for at in times:
        if known_until is None or at >= known_until:
            timetables = {name: build_timetable(spec, at) for name, spec in selecting.items()}
            known_until = min((one.known_until for one in timetables.values() if not one.error), default=FOREVER)
            held = [one for labels in sets for one in _list_held_times(windows, timetables, labels, at)]
            free = _gaps((period for one in held for period in one.periods), at)
        until = next((gap.start for gap in free if gap.end > at), None)
        if until and until <= at:
            yield None
        else:
            holding = {
                name for one in held if any(start <= at < end for start, end in one.periods) for name in one.names
            }
            yield _name_hold(windows, {name: timetables[name] for name in holding}, until)


def _name_hold(windows: Windows, timetables: Mapping[str, Timetable], until: datetime | None) -> Hold:
    """Chooses which window to name, among those that hold a Job."""

    def rank(name: str) -> tuple[bool, bool, bool, str]:
        """An invalid window is named first, then a `Deny` window, and then the `Allow` window that will let it go."""
        timetable, allows = timetables[name], windows[name].type == "Allow"
        return not timetable.error, allows, not (allows and until and timetable.is_open(until)), name

    timetable = timetables[name := min(timetables, key=rank)]
    invalid = bool(timetable.error) or None
    return Hold(window=name, type=windows[name].type, invalid=invalid, until=until, time_zone=timetable.time_zone)
