"""Computes `status.progress`, the current play and task of a running Job, and limits how often it changes.

Each change costs a write to the API server, so the more runs there are, the less often each Job is updated.
"""

from troupe_core.api.job import JobProgress
from troupe_core.database.rows import JobView

# A Job that ends within this time never shows progress, and so costs no write for it.
MIN_INTERVAL_SECONDS = 5
MAX_WRITES_PER_SECOND = 10


def _interval_seconds(row: JobView) -> float:
    return max(MIN_INTERVAL_SECONDS, (row.running_everywhere or 0) / MAX_WRITES_PER_SECOND)


def _seconds_to_wait(current: JobProgress | None, row: JobView) -> float:
    since = current.update_time if current else row.started_at or row.now
    return _interval_seconds(row) - (row.now - since).total_seconds()


def next_progress(current: JobProgress | None, row: JobView) -> JobProgress | None:
    """Returns the progress to write. That is `current` as long as no update is due, or nothing has changed."""
    if not row.positions or _seconds_to_wait(current, row) > 0:
        return current if row.running else None
    first = row.positions[0]
    on_same_task = [one for one in row.positions if (one.play, one.task) == (first.play, first.task)]
    done, total = sum(one.done for one in on_same_task), sum(one.total for one in on_same_task)
    if current and (current.play, current.task, current.done, current.total) == (first.play, first.task, done, total):
        return current
    return JobProgress(play=first.play, task=first.task, done=done, total=total, update_time=row.now)


def seconds_until_due(current: JobProgress | None, row: JobView) -> float | None:
    """Returns when to look again. Progress is polled, because a NOTIFY for it would serialize all commits of output."""
    if not row.running:
        return None
    return wait if (wait := _seconds_to_wait(current, row)) > 0 else _interval_seconds(row)
