"""Stores MaintenanceWindows in the database, where `sql/windows.sql` holds the jobs that they select."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from troupe_core.api.holds import Hold, label_sets
from troupe_core.api.job import Job
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.database.connection import Database
from troupe_core.database.rows import Row
from troupe_core.protocol.inputs import StepRequirements
from troupe_core.schedules.windows import FOREVER, build_timetable

IS_HELD = "blocker IN ('OutsideWindow', 'WaitingForStartTime')"


class StoredWindow(Row):
    """Which state of a window the database has."""

    uid: str
    generation: int
    known_until: datetime | None


class HeldCount(Row):
    """The number of a namespace's jobs that one window holds, or that wait for their start time, for the metrics."""

    namespace: str
    window: str
    reason: str
    jobs: int
    earliest: datetime | None
    """The first time at which one of them may start."""


def _build_row(window: MaintenanceWindow, now: datetime) -> dict[str, Any]:
    spec = window.effective_spec
    timetable = build_timetable(spec, now)
    is_invalid, allows = bool(timetable.error), spec.type == "Allow" and not timetable.error
    known_until = None if is_invalid or timetable.known_until == FOREVER else timetable.known_until
    ranges = ["(,)"] if is_invalid else [f"[{start.isoformat()},{end.isoformat()})" for start, end in timetable.periods]
    if known_until and not allows:
        ranges.append(f"[{known_until.isoformat()},)")
    hold = Hold(window=window.name, type=spec.type, invalid=is_invalid or None, time_zone=timetable.time_zone)
    return {
        "uid": window.uid,
        "namespace": window.namespace,
        "generation": window.metadata.generation,
        "selector": spec.match_labels,
        "allows": allows,
        "times": f"{{{','.join(ranges)}}}",
        "known_until": known_until,
        "hold": hold.wire(),
    }


async def list_stored(db: Database, namespace: str | None) -> list[StoredWindow]:
    """Return the windows of one namespace or, with None, of all."""
    columns = "uid::text, generation, known_until"
    query = f"SELECT {columns} FROM maintenance_window WHERE namespace = coalesce(:namespace, namespace)"
    return await db.all(StoredWindow, query, namespace=namespace)


async def replace(
    db: Database, stored: list[StoredWindow], windows: Iterable[MaintenanceWindow], now: datetime
) -> None:
    """Replace the `stored` windows with these, in one transaction, and write only what differs.

    `stored` must have been read first, so that a window which was created meanwhile does not look deleted.
    """
    rows = {window.uid: _build_row(window, now) for window in windows}
    states = {one.uid: (one.generation, one.known_until) for one in stored}
    changed = [row for uid, row in rows.items() if states.get(uid) != (row["generation"], row["known_until"])]
    removed = [uid for uid in states if uid not in rows]
    if changed or removed:
        await db.call("store_windows", windows=json.dumps(changed, default=datetime.isoformat), removed=removed)


def timing_columns(job: Job, step: StepRequirements | None) -> dict[str, Any]:
    """Return the columns of a job that decide when it may start. `step` is given for the Job of a Launch's step."""
    start_at, deadline = job.spec.start_at, job.spec.start_deadline
    is_exempt = job.spec.ignores_windows or bool(step and step.follows_failure)
    return {
        "window_labels": [] if is_exempt else label_sets((step and step.label_sources) or job.label_sources),
        "start_at": start_at and start_at.isoformat(),
        "start_deadline": deadline and deadline.isoformat(),
    }


async def count_held(db: Database) -> list[HeldCount]:
    query = f"""
        SELECT namespace, coalesce(hold ->> 'window', '') AS "window", blocker AS reason, count(*) AS jobs,
            min((hold ->> 'until')::timestamptz) AS earliest
        FROM job WHERE finished_at IS NULL AND {IS_HELD} GROUP BY 1, 2, 3
    """
    return await db.all(HeldCount, query)
