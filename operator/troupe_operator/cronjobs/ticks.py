"""When a schedule comes round."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from troupe_core.api.cronjob import CronJobSpec
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def ticks_around(spec: CronJobSpec, now: datetime) -> tuple[datetime | None, datetime]:
    """The latest tick up to now, and the next one."""
    try:
        zone = ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"'{spec.time_zone}' is not in the time zone database"
        raise NotUsableError(Reason.INVALID_TIME_ZONE, message) from None
    line = MACROS.get(spec.schedule.strip(), spec.schedule)
    try:
        if len(line.split()) != 5:
            raise CronSimError("it needs five fields")
        # Only going forward does the library treat daylight saving as cron does, so going back just finds a start.
        earlier = CronSim(line, now.astimezone(zone), reverse=True)
        start = min(next(earlier), next(earlier)).astimezone(UTC) - timedelta(hours=2)
        latest = None
        for tick in (local.astimezone(UTC) for local in CronSim(line, start.astimezone(zone))):
            if tick > now:
                return latest, tick
            latest = tick
        raise CronSimError("it never comes round")
    except (CronSimError, StopIteration) as error:
        problem = str(error) or "it never comes round"
        raise NotUsableError(Reason.INVALID_SCHEDULE, f"'{spec.schedule}' is not a cron line: {problem}") from None
