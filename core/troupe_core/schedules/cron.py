"""Evaluates a cron expression in a time zone."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.schedule import Schedule

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# These are the five fields of a cron expression, in order, with the values that each can have.
FIELD_VALUES = {
    Field.MINUTE: range(60),
    Field.HOUR: range(24),
    Field.DAY: range(1, 32),
    Field.MONTH: range(1, 13),
    Field.DOW: range(7),
}
RANGE = re.compile(r"(?P<first>\w+)-(?P<last>\w+)(/(?P<step>0*[1-9][0-9]*))?")


def _expand_wrapping_range(field: Field, term: str) -> str:
    """Spells out a range that wraps around, such as FRI-SUN, which cronsim refuses."""
    if not (found := RANGE.fullmatch(term)):
        return term
    first, last, cycle = field.int(found["first"]), field.int(found["last"]), FIELD_VALUES[field]
    if first <= last:
        return term
    values = [*range(first, cycle.stop), *range(cycle.start, last + 1)]
    return ",".join(map(str, values[:: int(found["step"] or 1)]))


def _normalize_schedule(schedule: str) -> str:
    """Rewrites macros and wrapping ranges into the plain five fields that cronsim understands."""
    if "FREQ=" in schedule.upper():
        raise CronSimError("a recurrence rule belongs in `rrule`, and not in `schedule`")
    if len(parts := MACROS.get(schedule.strip(), schedule).upper().split()) != len(FIELD_VALUES):
        raise CronSimError("it needs five fields")
    fields = zip(FIELD_VALUES, parts, strict=True)
    return " ".join(",".join(_expand_wrapping_range(field, term) for term in part.split(",")) for field, part in fields)


class CronSchedule(Schedule):
    """The times of a cron expression. A wrong expression raises NotUsableError."""

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self.zone = zone
        try:
            self._line = _normalize_schedule(expression)
            # cronsim searches 50 years, in which every date falls on every weekday. So any start will do.
            next(CronSim(self._line, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, StopIteration) as error:
            problem = str(error) or "it matches no date"
            raise NotUsableError(Reason.INVALID_SCHEDULE, f"'{expression}' is not a cron line: {problem}") from None

    def after(self, moment: datetime) -> Iterator[datetime]:
        times = (local.astimezone(UTC) for local in CronSim(self._line, moment.astimezone(self.zone)))
        # In the second pass through a repeated hour, cronsim begins with times of the first pass.
        return (time for time in times if time > moment)

    def last_until(self, moment: datetime) -> datetime | None:
        # cronsim treats daylight saving as cron does only when it goes forward. So going back merely finds a safe
        # starting point, from which to go forward.
        earlier = islice(CronSim(self._line, moment.astimezone(self.zone), reverse=True), 2)
        start = min(earlier, default=moment).astimezone(UTC) - timedelta(hours=2)
        return max(self.between(start, moment), default=None)
