"""Where a running Job is. Each change is a write to the API server, so it shows late and moves in steps."""

from troupe_core.api.job import JobProgress
from troupe_core.database.rows import JobView

# A shorter Job gets no write for it.
LEAST_SECONDS = 5
WRITES_A_SECOND = 10


def _pause(row: JobView) -> float:
    return max(LEAST_SECONDS, (row.running_everywhere or 0) / WRITES_A_SECOND)


def _seconds_to_wait(shown: JobProgress | None, row: JobView) -> float:
    since = shown.update_time if shown else row.started_at or row.now
    return _pause(row) - (row.now - since).total_seconds()


def to_show(shown: JobProgress | None, row: JobView) -> JobProgress | None:
    if not row.positions or _seconds_to_wait(shown, row) > 0:
        return shown if row.running else None
    first = row.positions[0]
    alike = [one for one in row.positions if (one.play, one.task) == (first.play, first.task)]
    done, total = sum(one.done for one in alike), sum(one.total for one in alike)
    if shown and (shown.play, shown.task, shown.done, shown.total) == (first.play, first.task, done, total):
        return shown
    return JobProgress(play=first.play, task=first.task, done=done, total=total, update_time=row.now)


def seconds_until_due(shown: JobProgress | None, row: JobView) -> float | None:
    """The ledger does not tell of progress, since that would make the commits of all output queue up."""
    if not row.running:
        return None
    return wait if (wait := _seconds_to_wait(shown, row)) > 0 else _pause(row)
