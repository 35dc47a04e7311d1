"""When a schedule comes round."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from troupe_core.api.cronjob import CronJob, CronJobSpec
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


def named(tick: datetime) -> str:
    return f"the tick at {tick:%Y-%m-%dT%H:%M:%SZ}"


def missed(cron_job: CronJob, due: datetime | None, reason: Reason, message: str) -> Iterator[tuple[datetime, str]]:
    """The ticks that have gone without a Job since status was written, and why. The state is what it is to show now."""
    expected, earlier = cron_job.status.next_schedule_time, cron_job.state
    if not (due and expected and cron_job.is_seen) or cron_job.spec.suspend:
        return
    if due >= expected and earlier[0] == Reason.WAITING_FOR_JOB:
        yield expected - timedelta(seconds=1), f"{earlier[1].replace('waits', 'has waited', 1)} until the next came"
    if due > expected:
        yield expected, f"{named(expected)} was skipped, since no operator was at work until after the next"
    if reason == Reason.TICK_MISSED and (reason, message) != earlier:
        yield due, message
    elif reason not in (Reason.SCHEDULED, Reason.WAITING_FOR_JOB, Reason.TICK_MISSED) and (
        due >= expected or earlier[0] == Reason.WAITING_FOR_JOB
    ):
        yield due, f"{named(due)} has started nothing: {message}"
