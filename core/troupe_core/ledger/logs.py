"""Reads a job's output and host results, a bounded page at a time."""

from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import cast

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
    rows = await db.rows(
        f"""
        SELECT {", ".join(LoggedEvent.__annotations__)} FROM (
            SELECT *, sum(octet_length(stdout)) OVER (ORDER BY number) - octet_length(stdout) AS bytes_before
            FROM (SELECT * FROM event WHERE {MATCHING} AND number > :after ORDER BY number LIMIT {PAGE_EVENTS}) next
        ) sized WHERE bytes_before < {PAGE_BYTES} ORDER BY number
        """,
        job=job.id,
        last=job.last_event,
        after=after,
        **asdict(only),
    )
    return [cast(LoggedEvent, row._asdict() | {"at": row.at.isoformat()}) for row in rows]


async def before_tail(db: Database, job: LogHead, lines: int, only: Filter) -> int:
    """The event after which at least the last `lines` lines follow."""
    number: int | None = await db.value(
        f"""
        SELECT number FROM (
            SELECT number, coalesce(sum(length(stdout) - length(replace(stdout, chr(10), '')))
                OVER (ORDER BY number DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS lines_after
            FROM event WHERE {MATCHING}
        ) counted WHERE lines_after > :lines ORDER BY number DESC LIMIT 1
        """,
        job=job.id,
        last=job.last_event,
        lines=lines,
        **asdict(only),
    )
    return number or 0


async def hosts(db: Database, job: LogHead, after: str) -> list[HostRow]:
    rows = await db.rows(
        f"SELECT {', '.join(HostRow.__annotations__)}"
        f" FROM host_result WHERE job_id = :job AND host > :after ORDER BY host LIMIT {PAGE_HOSTS}",
        job=job.id,
        after=after,
    )
    return [cast(HostRow, row._asdict()) for row in rows]
