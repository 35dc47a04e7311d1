"""Finds the scheduled times of a CronJob that have gone by without a Job."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from troupe_core.api.cronjob import CronJob
from troupe_core.api.states import Reason

# With any other reason, a CronJob runs nothing until somebody acts.
HEALTHY_REASONS = (
    Reason.SCHEDULED,
    Reason.SCHEDULE_ENDED,
    Reason.SUSPENDED,
    Reason.WAITING_FOR_JOB,
    Reason.OUTSIDE_WINDOW,
    Reason.TICK_MISSED,
)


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
