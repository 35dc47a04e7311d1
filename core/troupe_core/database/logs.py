"""Reads a job's output and host results, a bounded page at a time."""

import itertools
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import cast

from troupe_core.database import packs
from troupe_core.database.connection import Database
from troupe_core.database.rows import LogHead
from troupe_core.protocol.pages import HostRow, LoggedEvent

PAGE_EVENTS = 2000
PAGE_BYTES = 2**20
PAGE_HOSTS = 2000
MATCHING = """
job_id = :job AND number <= :last AND (CAST(:host AS text) IS NULL OR host = :host) AND (failed OR NOT :failed)
AND (CAST(:attempt AS integer) IS NULL OR attempt = :attempt) AND (CAST(:slice AS integer) IS NULL OR slice = :slice)
"""


@dataclass(frozen=True)
class Filter:
    host: str | None = None
    failed: bool = False
    attempt: int | None = None
    slice: int | None = None

    def passes(self, event: LoggedEvent) -> bool:
        asked = (self.host, event["host"]), (self.attempt, event["attempt"]), (self.slice, event["slice"])
        return all(wanted in (None, actual) for wanted, actual in asked) and (event["failed"] or not self.failed)


async def head(db: Database, uid: str) -> LogHead | None:
    columns = "id, namespace || '/' || name AS key, log_key, finished_at, last_event"
    return await db.first(LogHead, f"SELECT {columns} FROM job JOIN feed ON job_id = id WHERE uid = :uid", uid=uid)


class JobWithOwner(LogHead):
    """Adds what decides who may read a Job's output."""

    namespace: str
    created_at: datetime
    launch_template: str | None
    """The Template of the Launch through which its output can be read, if there is one."""
    step_template: str | None
    is_preview: bool
    is_check: bool


async def head_with_owner(db: Database, uid: str) -> JobWithOwner | None:
    query = """
    SELECT id, j.namespace || '/' || j.name AS key, log_key, j.finished_at, last_event, j.namespace, j.created_at,
        CASE WHEN mode IS NULL OR mode NOT IN ('listing', 'purged') THEN l.template END AS launch_template,
        j.template AS step_template, coalesce(mode = 'check', false) AS is_check,
        -- Rows from before schema 0005 have no mode.
        j.launch IS NOT NULL AND coalesce(mode = 'preview', j.name ~ '-preview-[0-9a-f]{8}$') AS is_preview
    FROM job j JOIN feed ON job_id = id LEFT JOIN launch l ON l.uid = j.launch AND l.namespace = j.namespace
    WHERE j.uid = :uid
    """
    return await db.first(JobWithOwner, query, uid=uid)


async def is_of_namespace(db: Database, job: JobWithOwner, created: datetime) -> bool:
    """Whether the Job ran in the namespace that was created then, or in one whose History was restored into it."""
    query = "SELECT 1 FROM era WHERE namespace = :name AND since = :created AND archive = troupe_archive_of(:name, :at)"
    return job.created_at >= created or bool(
        await db.rows(query, name=job.namespace, created=created, at=job.created_at)
    )


async def follow(db: Database, job: LogHead, seconds: float) -> None:
    """Have new output notified for at least so long. Notifying makes commits queue up, so it is not done for all."""
    await db.rows(
        "UPDATE feed SET followed_until = now() + :wait + '1 minute'"
        " WHERE job_id = :job AND followed_until < now() + :wait",
        job=job.id,
        wait=timedelta(seconds=seconds),
    )


async def page(db: Database, job: LogHead, after: int, only: Filter) -> list[LoggedEvent]:
    """The next events up to the head as it was read. An empty page means that there are no more."""
    # Events only ever move from rows into packs, so reading in this order misses none.
    rows = await unpacked(db, job, after, only)
    if rows and rows[0]["number"] == after + 1:
        return rows
    found: list[LoggedEvent] = []
    while after < job.last_event and (pack := await packs.first_after(db, job.id, after)):
        found += [event for event in pack if after < event["number"] <= job.last_event and only.passes(event)]
        after = pack[-1]["number"]
        if len(fitting := _fitting(found)) < len(found):
            return fitting
    return _fitting(found + [event for event in rows if event["number"] > after])


def _fitting(events: list[LoggedEvent]) -> list[LoggedEvent]:
    sizes_before = itertools.accumulate((len(event["stdout"]) for event in events), initial=0)
    return [event for event, size in zip(events[:PAGE_EVENTS], sizes_before, strict=False) if size < PAGE_BYTES]


async def unpacked(
    db: Database, job: LogHead, after: int, only: Filter, most_events: int = PAGE_EVENTS, most_bytes: int = PAGE_BYTES
) -> list[LoggedEvent]:
    rows = await db.rows(
        f"""
        SELECT {", ".join(LoggedEvent.__annotations__)} FROM (
            SELECT *, sum(octet_length(stdout)) OVER (ORDER BY number) - octet_length(stdout) AS bytes_before
            FROM (SELECT * FROM event WHERE {MATCHING} AND number > :after ORDER BY number LIMIT {most_events}) next
        ) sized WHERE bytes_before < {most_bytes} ORDER BY number
        """,
        job=job.id,
        last=job.last_event,
        after=after,
        **asdict(only),
    )
    return [cast(LoggedEvent, row._asdict() | {"at": row.at.isoformat()}) for row in rows]


async def before_tail(db: Database, job: LogHead, lines: int, only: Filter) -> int:
    """The event after which at least the last `lines` lines follow."""
    # The first row with more lines after it; or else the earliest, from which the packs go on.
    rows = await db.rows(
        f"""
        SELECT number, lines_after, lines_after + own AS lines_from FROM (
            SELECT number, own, earlier, sum(own) OVER (ORDER BY number DESC) - own AS lines_after FROM (
                SELECT number, length(stdout) - length(replace(stdout, chr(10), '')) AS own,
                    lead(number) OVER (ORDER BY number DESC) AS earlier
                FROM event WHERE {MATCHING}
            ) lined
        ) counted WHERE lines_after > :lines OR earlier IS NULL ORDER BY number DESC LIMIT 1
        """,
        job=job.id,
        last=job.last_event,
        lines=lines,
        **asdict(only),
    )
    if rows and rows[0].lines_after > lines:
        return int(rows[0].number)
    before, counted = (rows[0].number, rows[0].lines_from) if rows else (job.last_event + 1, 0)
    pack = await packs.first_after(db, job.id, before - 1) or await packs.last_before(db, job.id, before)
    while pack:
        for event in (event for event in reversed(pack) if event["number"] < before and only.passes(event)):
            if counted > lines:
                return event["number"]
            counted += event["stdout"].count("\n")
        pack = await packs.last_before(db, job.id, pack[0]["number"])
    return 0


async def hosts(db: Database, job: LogHead, after: str, only: str | None = None) -> list[HostRow]:
    rows = await db.rows(
        f"SELECT {', '.join(HostRow.__annotations__)}"
        f" FROM host_result WHERE job_id = :job AND host > :after {'' if only is None else 'AND host = :only'}"
        f" ORDER BY host LIMIT {PAGE_HOSTS}",
        job=job.id,
        only=only,
        after=after,
    )
    return [cast(HostRow, row._asdict()) for row in rows]
