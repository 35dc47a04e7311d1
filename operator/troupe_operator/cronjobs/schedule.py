"""Works out a CronJob's scheduled times from its cron expression, and which of them have gone by without a Job."""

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
HEALTHY_REASONS = (Reason.SCHEDULED, Reason.SUSPENDED, Reason.WAITING_FOR_JOB, Reason.TICK_MISSED)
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
    if len(parts := MACROS.get(schedule.strip(), schedule).upper().split()) != len(FIELD_VALUES):
        raise CronSimError("it needs five fields")
    fields = zip(FIELD_VALUES, parts, strict=True)
    return " ".join(",".join(_expand_wrapping_range(field, term) for term in part.split(",")) for field, part in fields)


def scheduled_times_around(spec: CronJobSpec, now: datetime) -> tuple[datetime | None, datetime]:
    """Returns the latest scheduled time up to `now`, and the next one. A wrong schedule raises NotUsableError."""
    try:
        zone = ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"'{spec.time_zone}' is not in the time zone database"
        raise NotUsableError(Reason.INVALID_TIME_ZONE, message) from None
    try:
        line = _normalize_schedule(spec.schedule)
        # cronsim treats daylight saving as cron does only when it goes forward. So going back merely finds a safe
        # starting point, from which the loop goes forward.
        earlier = CronSim(line, now.astimezone(zone), reverse=True)
        start = min(next(earlier), next(earlier)).astimezone(UTC) - timedelta(hours=2)
        latest = None
        for scheduled in (local.astimezone(UTC) for local in CronSim(line, start.astimezone(zone))):
            if scheduled > now:
                return latest, scheduled
            latest = scheduled
        raise CronSimError("it matches no date")
    except (CronSimError, StopIteration) as error:
        problem = str(error) or "it matches no date"
        raise NotUsableError(Reason.INVALID_SCHEDULE, f"'{spec.schedule}' is not a cron line: {problem}") from None


def describe_run(scheduled: datetime) -> str:
    return f"the run scheduled for {scheduled:%Y-%m-%dT%H:%M:%SZ}"


def find_missed_times(cron_job: CronJob, due: datetime | None, reason: str, message: str) -> Iterator[tuple[str, str]]:
    """Yields a key and a message for each scheduled time that has got no Job since the status was last written.

    `due` is the latest scheduled time, and `reason` and `message` are what the status is about to show. Notifiers
    report each key only once.
    """
    if cron_job.spec.suspend:
        return
    is_stalled = reason not in HEALTHY_REASONS
    if due is None:  # Without a valid schedule there is no time to wait for, so the problem is reported at once.
        if is_stalled:
            yield f"generation {cron_job.metadata.generation}", f"it starts nothing: {message}"
        return
    expected, (old_reason, old_message) = cron_job.status.next_schedule_time, cron_job.state
    if expected and cron_job.is_seen:
        was_waiting = old_reason == Reason.WAITING_FOR_JOB
        if due >= expected and was_waiting:
            # The status does not record the time that was waiting, so its key is the moment before the next one.
            why = f"{old_message.replace('waits', 'has waited', 1)} until the next one was due"
            yield (expected - timedelta(seconds=1)).isoformat(), why
        if due > expected:
            why = f"{describe_run(expected)} was skipped, since no operator was running until the next one was due"
            yield expected.isoformat(), why
        if reason == Reason.TICK_MISSED and (reason, message) != (old_reason, old_message):
            yield due.isoformat(), message
        is_new = due >= expected or was_waiting
    else:
        is_new = cron_job.is_after_last_run(due)
    if is_stalled and is_new:
        yield due.isoformat(), f"{describe_run(due)} has started nothing: {message}"
