"""Reads a Job's output and its hosts' results, one bounded page at a time.

Output is a sequence of numbered events, one for each of Ansible's callbacks. Events start as rows of the table `event`,
and move into compressed chunks after the Job has ended. That may happen during a read, so readers look in both places.

Each Job has one row in the table `feed`, which holds the number of its latest event, and a `log_key`, which is the
secret that a reader must present. An event names its attempt and its slice, which is a share of the Job's hosts.
"""

import itertools
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import cast

from troupe_core.database import output_chunks
from troupe_core.database.connection import Database
from troupe_core.database.rows import LogHead
from troupe_core.protocol.log_pages import HostRow, LoggedEvent

PAGE_EVENTS = 2000
PAGE_BYTES = 2**20
PAGE_HOSTS = 2000
# This applies an `EventFilter` to rows, as its `matches` does to the events of a chunk.
MATCHES_FILTER = """
job_id = :job AND number <= :last AND (CAST(:host AS text) IS NULL OR host = :host) AND (failed OR NOT :failed)
AND (CAST(:attempt AS integer) IS NULL OR attempt = :attempt) AND (CAST(:slice AS integer) IS NULL OR slice = :slice)
"""


@dataclass(frozen=True)
class EventFilter:
    """Selects the events that a reader wants. The defaults select all."""

    host: str | None = None
    failed: bool = False
    attempt: int | None = None
    slice: int | None = None

    def matches(self, event: LoggedEvent) -> bool:
        pairs = (self.host, event["host"]), (self.attempt, event["attempt"]), (self.slice, event["slice"])
        return all(wanted in (None, actual) for wanted, actual in pairs) and (event["failed"] or not self.failed)


async def load_head(db: Database, uid: str) -> LogHead | None:
    """Returns the head of a Job's log: the number of its latest event, and whether the Job has ended."""
    columns = "id, namespace || '/' || name AS key, log_key, finished_at, last_event"
    return await db.first(LogHead, f"SELECT {columns} FROM job JOIN feed ON job_id = id WHERE uid = :uid", uid=uid)


class LogHeadWithOwner(LogHead):
    """The head of a Job's log, together with the facts that decide who may read it."""

    namespace: str
    created_at: datetime
    launch_template: str | None
    """If the Job is a step of a Launch, this is the Launch's Template. Rights on that allow reading the output.

    It is None for a Job that only lists hosts or was purged, since neither has a step's output to show.
    """
    step_template: str | None
    """This is the Template of the step itself. The right to approve it allows reading the whole of a preview."""
    is_preview: bool
    """Whether this is the check-mode Job that a Launch runs for a step's approvers."""
    is_check: bool
    """Whether this is any other Job in check mode."""
    has_artifacts: bool


async def load_head_with_owner(db: Database, uid: str) -> LogHeadWithOwner | None:
    query = """
    SELECT id, j.namespace || '/' || j.name AS key, log_key, j.finished_at, last_event, j.namespace, j.created_at,
        CASE WHEN mode IS NULL OR mode NOT IN ('listing', 'purged') THEN l.template END AS launch_template,
        j.template AS step_template, coalesce(mode = 'check', false) AS is_check, artifact_count > 0 AS has_artifacts,
        -- Rows from before schema 0005 have no mode, so only the name marks them as previews.
        j.launch IS NOT NULL AND coalesce(mode = 'preview', j.name ~ '-preview-[0-9a-f]{8}$') AS is_preview
    FROM job j JOIN feed ON job_id = id LEFT JOIN launch l ON l.uid = j.launch AND l.namespace = j.namespace
    WHERE j.uid = :uid
    """
    return await db.first(LogHeadWithOwner, query, uid=uid)


async def ran_in_namespace(db: Database, job: LogHeadWithOwner, created: datetime) -> bool:
    """Whether the Job belongs to the namespace that was created at `created`, and not to an earlier one of that name.

    A namespace that was restored from a backup counts as the same if its History, the resource that identifies its
    archive, was restored too. The table `era` maps each namespace and its creation time to an archive.
    """
    query = "SELECT 1 FROM era WHERE namespace = :name AND since = :created AND archive = troupe_archive_of(:name, :at)"
    values = {"name": job.namespace, "created": created, "at": job.created_at}
    return job.created_at >= created or bool(await db.rows(query, **values))


async def request_notify(db: Database, job: LogHead, seconds: float) -> None:
    """Makes new output of the Job send a NOTIFY for at least `seconds`.

    Commits that send a NOTIFY wait for one another, so Jobs that nobody follows send none. The extra minute saves
    a write on most of a follower's requests.
    """
    query = """
        UPDATE feed SET followed_until = now() + :wait + '1 minute'
        WHERE job_id = :job AND followed_until < now() + :wait
    """
    await db.rows(query, job=job.id, wait=timedelta(seconds=seconds))


async def read_events(db: Database, job: LogHead, after: int, wanted: EventFilter) -> list[LoggedEvent]:
    """Returns a page of the events after number `after`, up to `job.last_event`. An empty page marks the end."""
    # Events only ever move from rows into chunks, so reading the rows first misses none.
    rows = await read_uncompressed_events(db, job, after, wanted, PAGE_EVENTS, PAGE_BYTES)
    # Compression starts at the first event. So if the very next event is still a row, no chunk has a later one.
    if rows and rows[0]["number"] == after + 1:
        return rows
    found: list[LoggedEvent] = []
    while after < job.last_event and (chunk := await output_chunks.read_chunk_after(db, job.id, after)):
        found += [event for event in chunk if after < event["number"] <= job.last_event and wanted.matches(event)]
        after = chunk[-1]["number"]
        if len(full_page := _cut_to_page(found)) < len(found):
            return full_page
    return _cut_to_page(found + [event for event in rows if event["number"] > after])


def _cut_to_page(events: list[LoggedEvent]) -> list[LoggedEvent]:
    sizes_before = itertools.accumulate((len(event["stdout"]) for event in events), initial=0)
    return [event for event, size in zip(events[:PAGE_EVENTS], sizes_before, strict=False) if size < PAGE_BYTES]


async def read_uncompressed_events(
    db: Database, job: LogHead, after: int, wanted: EventFilter, max_events: int, max_bytes: int
) -> list[LoggedEvent]:
    """Reads only the table `event`. The last event may pass `max_bytes`, so that a huge one still gets read."""
    query = f"""
        SELECT {", ".join(LoggedEvent.__annotations__)} FROM (
            SELECT *, sum(octet_length(stdout)) OVER (ORDER BY number) - octet_length(stdout) AS bytes_before
            FROM (SELECT * FROM event WHERE {MATCHES_FILTER} AND number > :after ORDER BY number LIMIT {max_events}) e
        ) sized WHERE bytes_before < {max_bytes} ORDER BY number
    """
    rows = await db.rows(query, job=job.id, last=job.last_event, after=after, **asdict(wanted))
    return [cast(LoggedEvent, row._asdict() | {"at": row.at.isoformat()}) for row in rows]


async def find_tail_start(db: Database, job: LogHead, lines: int, wanted: EventFilter) -> int:
    """Returns the event number to read after, in order to get at least the last `lines` lines, as for `--tail`."""
    # This finds the last row with more than `lines` lines after it. Failing that, it finds the earliest row.
    query = f"""
        SELECT number, lines_after, lines_after + event_lines AS lines_from_here FROM (
            SELECT *, sum(event_lines) OVER (ORDER BY number DESC) - event_lines AS lines_after FROM (
                SELECT number, length(stdout) - length(replace(stdout, chr(10), '')) AS event_lines,
                    lead(number) OVER (ORDER BY number DESC) AS previous_number
                FROM event WHERE {MATCHES_FILTER}
            ) matching
        ) counted WHERE lines_after > :lines OR previous_number IS NULL ORDER BY number DESC LIMIT 1
    """
    rows = await db.rows(query, job=job.id, last=job.last_event, lines=lines, **asdict(wanted))
    if rows and rows[0].lines_after > lines:
        return int(rows[0].number)
    # The rows have too few lines, so the count goes on backwards through the chunks.
    before, counted = (rows[0].number, rows[0].lines_from_here) if rows else (job.last_event + 1, 0)
    # The event `before` may have been compressed since the query, into a chunk that also holds earlier events.
    chunk = await output_chunks.read_chunk_after(db, job.id, before - 1)
    chunk = chunk or await output_chunks.read_chunk_before(db, job.id, before)
    while chunk:
        for event in (event for event in reversed(chunk) if event["number"] < before and wanted.matches(event)):
            if counted > lines:
                return event["number"]
            counted += event["stdout"].count("\n")
        chunk = await output_chunks.read_chunk_before(db, job.id, chunk[0]["number"])
    return 0


async def read_hosts(db: Database, job: LogHead, after: str, host: str | None = None) -> list[HostRow]:
    """Returns a page of results, for the hosts whose names sort after `after`, or only for `host`."""
    query = f"""
        SELECT {", ".join(HostRow.__annotations__)} FROM host_result
        WHERE job_id = :job AND host > :after {"" if host is None else "AND host = :host"}
        ORDER BY host LIMIT {PAGE_HOSTS}
    """
    return [cast(HostRow, row._asdict()) for row in await db.rows(query, job=job.id, host=host, after=after)]
