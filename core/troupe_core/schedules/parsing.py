"""Turns a resource's `schedule` or `rrule`, and its `timeZone`, into a Schedule."""

from functools import lru_cache

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.cron import CronSchedule
from troupe_core.schedules.recurrence import Recurrence
from troupe_core.schedules.rrule_text import read_rule_set
from troupe_core.schedules.schedule import Schedule, find_zone


def parse_schedule(cron: str | None, rrule: str | None, time_zone: str) -> Schedule:
    """Returns the schedule of `rrule` if there is one, and otherwise of `cron`.

    Raises NotUsableError with the reason InvalidSchedule or InvalidTimeZone. Results and errors are both cached.
    """
    parsed = _parse(cron, rrule, time_zone)
    if isinstance(parsed, Schedule):
        return parsed
    raise NotUsableError(*parsed)


@lru_cache(maxsize=4096)
def _parse(cron: str | None, rrule: str | None, time_zone: str) -> Schedule | tuple[Reason, str]:
    try:
        zone = find_zone(time_zone)
        return Recurrence(read_rule_set(rrule, zone)) if rrule else CronSchedule(cron or "", zone)
    except NotUsableError as error:
        return error.reason, str(error)
