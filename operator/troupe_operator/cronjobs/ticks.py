"""When a schedule comes round."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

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
# With any other reason, a CronJob runs nothing until somebody acts.
HEALTHY = (Reason.SCHEDULED, Reason.SUSPENDED, Reason.WAITING_FOR_JOB, Reason.TICK_MISSED)
CYCLES = {
    Field.MINUTE: range(60),
    Field.HOUR: range(24),
    Field.DAY: range(1, 32),
    Field.MONTH: range(1, 13),
    Field.DOW: range(7),
}
RANGE = re.compile(r"(?P<first>\w+)-(?P<last>\w+)(/(?P<step>0*[1-9][0-9]*))?")


def _unwrapped(field: Field, term: str) -> str:
    """Spells out a range that wraps around, such as FRI-SUN, which the library refuses."""
    if not (found := RANGE.fullmatch(term)):
        return term
    first, last, cycle = field.int(found["first"]), field.int(found["last"]), CYCLES[field]
    if first <= last:
        return term
    values = [*range(first, cycle.stop), *range(cycle.start, last + 1)]
    return ",".join(map(str, values[:: int(found["step"] or 1)]))


def _for_library(schedule: str) -> str:
    if len(parts := MACROS.get(schedule.strip(), schedule).upper().split()) != len(CYCLES):
        raise CronSimError("it needs five fields")
    fields = zip(CYCLES, parts, strict=True)
    return " ".join(",".join(_unwrapped(field, term) for term in part.split(",")) for field, part in fields)


def ticks_around(spec: CronJobSpec, now: datetime) -> tuple[datetime | None, datetime]:
    """The latest tick up to now, and the next one."""
    try:
        zone = ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"'{spec.time_zone}' is not in the time zone database"
        raise NotUsableError(Reason.INVALID_TIME_ZONE, message) from None
    try:
        line = _for_library(spec.schedule)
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


def missed(cron_job: CronJob, due: datetime | None, reason: str, message: str) -> Iterator[tuple[str, str]]:
    """The ticks that have gone without a Job since status was written, each as a key and the cause.

    The reason and the message are those that status is to show now.
    """
    expected, earlier = cron_job.status.next_schedule_time, cron_job.state
    is_stalled = reason not in HEALTHY
    if cron_job.spec.suspend:
        return
    if due is None:  # Without a valid schedule there is no tick to wait for, so it is reported at once.
        yield from [(f"generation {cron_job.metadata.generation}", f"it starts nothing: {message}")] * is_stalled
        return
    if expected and cron_job.is_seen:
        if due >= expected and earlier[0] == Reason.WAITING_FOR_JOB:
            why = f"{earlier[1].replace('waits', 'has waited', 1)} until the next came"
            yield (expected - timedelta(seconds=1)).isoformat(), why
        if due > expected:
            yield (
                expected.isoformat(),
                f"{named(expected)} was skipped, since no operator was at work until after the next",
            )
        if reason == Reason.TICK_MISSED and (reason, message) != earlier:
            yield due.isoformat(), message
        is_new = due >= expected or earlier[0] == Reason.WAITING_FOR_JOB
    else:
        is_new = cron_job.is_unserved(due)
    if is_stalled and is_new:
        yield due.isoformat(), f"{named(due)} has started nothing: {message}"
