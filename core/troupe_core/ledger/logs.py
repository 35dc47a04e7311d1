"""Reads a job's output and host results, a bounded page at a time."""

import itertools
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import cast

from troupe_core.ledger import packs
from troupe_core.ledger.database import Database
from troupe_core.ledger.rows import LogHead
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
