"""The operator's transitions on archives: filing, expiry, purging and space."""

import math
import time
from datetime import datetime, timedelta
from uuid import UUID

from pydantic import Json

from troupe_core.api.history import History
from troupe_core.api.launch import LaunchStatus
from troupe_core.database import logs, packs
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.rows import ArchivedOutput, LogHead, Row
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import report_failure

# Small enough that a reader of one diff, or the operator's loop, does not wait for much else.
PACK_EVENTS = 500
PACK_BYTES = 256 * 1024
# So that one huge output holds up no other job's entry.
PACKS_IN_A_TURN = 20
JOBS_IN_A_TURN = 100
PAGE_BYTES = 8192
MOST_PAGES_MOVED = 512
# The tables whose rows are short-lived, and their large column.
PASSING = {"event": "stdout", "learned": "sealed"}
REWRITTEN_BYTES = 128 * 2**20
UNFILED = f"""
SELECT id, namespace || '/' || name AS key, log_key, finished_at, last_event FROM feed JOIN job ON id = job_id
WHERE NOT filed AND finished_at IS NOT NULL AND namespace = coalesce(:namespace, namespace)
ORDER BY job_id DESC LIMIT {JOBS_IN_A_TURN}
"""
DROPPABLE = "deleted_at IS NOT NULL AND NOT output_dropped AND (SELECT filed FROM feed WHERE job_id = job.id)"


class ResumingLaunch(Row):
    """A Launch that may hold copies of an earlier Launch's steps."""

    uid: str
    name: str
    version: int
    progress: Json[LaunchStatus] | None
    has_ended: bool


async def token_of(db: Database, namespace: str, since: datetime) -> str | None:
    query = "SELECT token FROM era JOIN archive ON id = archive WHERE era.namespace = :namespace AND since = :since"
    token: str | None = await db.value(query, namespace=namespace, since=since)
    return token


async def declare(db: Database, history: History, since: datetime) -> None:
    await db.call(
        "declare_archive",
        archive=history.archive,
        namespace=history.namespace,
        token=history.token,
        since=since,
        keep_records=timedelta(days=history.spec.record_days),
        keep_output=timedelta(days=history.spec.output_days),
    )


async def refile(db: Database, namespace: str) -> None:
    while await db.call("refile", namespace=namespace):
        pass


async def namespaces_without_archive(db: Database) -> list[str]:
    query = "SELECT namespace FROM job WHERE archive IS NULL AND deleted_at IS NOT NULL"
    query += " EXCEPT SELECT namespace FROM era"
    return [row.namespace for row in await db.rows(query)]


async def extent(db: Database, archive: UUID) -> tuple[int, datetime | None]:
    """Its bytes of output, and when its oldest job ended."""
    query = "SELECT coalesce(sum(output_bytes), 0) AS size, min(finished_at) AS oldest FROM job WHERE archive = :it"
    (row,) = await db.rows(query, it=archive)
    return int(row.size), row.oldest


async def file_ended(db: Database, namespace: str | None = None, seconds: float = math.inf) -> None:
    """The newest come first: people ask for those, and after an upgrade they lie at the end of the table of events."""
    deadline, has_more = time.monotonic() + seconds, True
    while has_more:
        unfiled = await db.all(LogHead, UNFILED, namespace=namespace)
        has_more = len(unfiled) == JOBS_IN_A_TURN
        for job in unfiled:
            if time.monotonic() > deadline:
                return
            try:
                if await _pack_some(db, job):
                    await db.call("file", job=job.id)
                else:
                    has_more = True
            except RefusedError as error:  # It would come again at every try, and hold up all older jobs.
                report_failure(f"the output of {job.key} stays unpacked", error)
                await db.call("file", job=job.id, unpacked=True)


async def _pack_some(db: Database, job: LogHead) -> bool:
    """True if none is left."""
    for _ in range(PACKS_IN_A_TURN):
        if events := await logs.unpacked(db, job, 0, logs.Filter(), PACK_EVENTS, PACK_BYTES):
            await packs.store(db, job.id, events)
        if not events or events[-1]["number"] >= job.last_event:
            return True
    return False


async def expired_output(db: Database, least_seconds: float) -> list[ArchivedOutput]:
    query = f"""
        SELECT due.* FROM archive a, LATERAL (
            SELECT id, namespace, output_bytes FROM job
            WHERE archive = a.id AND deleted_at < now() - greatest(:least, keep_output) AND {DROPPABLE} LIMIT 500
        ) due
    """
    return await db.all(ArchivedOutput, query, least=timedelta(seconds=least_seconds))


async def oldest_output(db: Database) -> list[ArchivedOutput]:
    query = f"SELECT id, namespace, output_bytes FROM job WHERE {DROPPABLE} ORDER BY finished_at LIMIT 2000"
    return await db.all(ArchivedOutput, query)


async def drop_output(db: Database, job: int, why: str) -> None:
    while not await db.call("drop_output", job=job, why=why):
        pass


async def names_to_purge(db: Database, history: History, uid: str) -> list[tuple[str, str]]:
    """The plural and the name of whatever has that uid in the archive."""
    query = """
        SELECT 'jobs', name, created_at FROM job WHERE uid = CAST(:uid AS uuid) AND namespace = :namespace
        UNION ALL
        SELECT 'launches', name, created_at FROM launch WHERE uid = CAST(:uid AS text) AND namespace = :namespace
    """
    query = f"SELECT * FROM ({query}) found (plural, name, at) WHERE troupe_archive_of(:namespace, at) = :archive"
    return [
        (row.plural, row.name)
        for row in await db.rows(query, uid=uid, namespace=history.namespace, archive=history.archive)
    ]


async def purge(db: Database, namespace: str, uid: str) -> bool:
    """A job, or a launch with its jobs. False while one of those has not been deleted, or has not ended."""
    query = "SELECT id, deleted_at IS NOT NULL AND finished_at IS NOT NULL AS is_gone FROM job"
    query += " WHERE (uid = CAST(:uid AS uuid) OR launch = CAST(:uid AS text)) AND namespace = :namespace"
    found = await db.rows(query, uid=uid, namespace=namespace)
    for row in found:
        await db.call("purge", job=row.id)
    # A copy of what its steps have said stands in the launch.
    await db.rows(
        "UPDATE launch SET progress = NULL, about = NULL, labels = '{}', phase = NULL"
        " WHERE uid = :uid AND namespace = :namespace AND deleted_at IS NOT NULL",
        uid=uid,
        namespace=namespace,
    )
    return all(row.is_gone for row in found)


async def jobs_of_launch(db: Database, uid: str) -> set[str]:
    return {row.uid for row in await db.rows("SELECT uid::text FROM job WHERE launch = :uid", uid=uid)}


async def launches_resuming(db: Database, namespace: str, uid: str) -> list[ResumingLaunch]:
    """The Launch that has resumed this one, and each later one that shows any of its Jobs."""
    query = """
        SELECT uid, name, version, progress, finished_at IS NOT NULL AS has_ended FROM launch
        WHERE namespace = :namespace AND uid <> :uid AND (
            uid = (SELECT resumed_by FROM launch WHERE uid = :uid)
            OR progress LIKE ANY (ARRAY(SELECT '%' || job.uid || '%' FROM job WHERE job.launch = :uid)))
    """
    return await db.all(ResumingLaunch, query, uid=uid, namespace=namespace)


async def replace_progress(db: Database, seen: ResumingLaunch, progress: LaunchStatus) -> None:
    """Changes nothing if the row has changed since it was read."""
    await db.rows(
        "UPDATE launch SET progress = :progress, version = version + 1"
        " WHERE uid = :uid AND version = :version AND progress IS NOT NULL",
        uid=seen.uid,
        version=seen.version,
        progress=progress.model_dump_json(exclude_none=True),
    )


async def ledger_bytes(db: Database) -> int:
    """Without bundles: they pass, and no archived output is to go for them."""
    size = await db.value("SELECT pg_database_size(current_database()) - pg_total_relation_size('bundle_part')")
    if size is None:
        raise DatabaseRestoredError
    return int(size)


async def _pages_of_packs(db: Database) -> int:
    return int(await db.value(f"SELECT pg_relation_size('packed_output') / {PAGE_BYTES}"))


async def shrink(db: Database) -> int:
    """Gives free space back to the disk. Returns the bytes that are free and could not be, as while a backup runs."""
    await db.rows(f"VACUUM {', '.join(PASSING)}, packed_output")
    return sum([await _shrink_passing(db, table) for table in PASSING]) + await _shrink_packs(db)


async def _shrink_passing(db: Database, table: str) -> int:
    """One row at its end keeps the whole file, and its index never shrinks."""
    in_use = await db.value(f"SELECT coalesce(sum(pg_column_size({PASSING[table]}) + 250), 0) FROM {table}")
    size = f"SELECT pg_total_relation_size('{table}')"
    if in_use < REWRITTEN_BYTES and await db.value(size) > 2 * in_use + 2**20:
        await db.call("rewrite", table=table)
    return int(max(await db.value(size) - in_use, 0))


async def _shrink_packs(db: Database) -> int:
    """Without holding up a reader or a writer."""
    in_use = await db.value("SELECT count(DISTINCT (ctid::text::point)[0]) FROM packed_output")
    end = pages = await _pages_of_packs(db)
    needed, step = in_use + in_use // 100 + 1, 1
    # The table grows if the vacuum has freed nothing, so it starts with small steps.
    while end > needed and await _pages_of_packs(db) <= pages:
        await db.call("move_packs", **{"from": max(end - step, needed), "to": end})
        end, step = end - step, min(2 * step, MOST_PAGES_MOVED)
    if pages > needed:
        await db.rows("VACUUM packed_output")
    return int(max(await _pages_of_packs(db) - needed, 0) * PAGE_BYTES)
