"""Archives finished Jobs, and removes them from the archive when they expire or are purged. Only the operator does so.

An archive is what `troupe history` reads: the Jobs and Launches of one namespace, kept after their resources are
deleted. Archiving a Job compresses its output and updates the summary of each of its hosts. The rows stay in the same
tables, and gain the archive's id. A namespace that is deleted and created again gets a new archive, so the table `era`
maps each namespace and its creation time to an archive.
"""

import math
import time
from datetime import datetime, timedelta
from uuid import UUID

from pydantic import Json

from troupe_core.api.history import History
from troupe_core.api.launch import LaunchStatus
from troupe_core.database import logs, output_chunks
from troupe_core.database.connection import Database
from troupe_core.database.rows import ArchivedOutput, LogHead, Row
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import report_failure

# A chunk is small, so that reading one diff decompresses little else, and compressing one does not stall the operator.
CHUNK_EVENTS = 500
CHUNK_BYTES = 256 * 1024
# Jobs take turns of this many chunks, so that one huge output does not keep other Jobs out of the history.
CHUNKS_PER_TURN = 20
JOBS_PER_BATCH = 100
UNARCHIVED_JOBS = f"""
SELECT id, namespace || '/' || name AS key, log_key, finished_at, last_event FROM feed JOIN job ON id = job_id
WHERE NOT filed AND finished_at IS NOT NULL AND namespace = coalesce(:namespace, namespace)
ORDER BY job_id DESC LIMIT {JOBS_PER_BATCH}
"""
# Output may be dropped only after its Job has been both deleted and archived.
CAN_DROP_OUTPUT = "deleted_at IS NOT NULL AND NOT output_dropped AND (SELECT filed FROM feed WHERE job_id = job.id)"
STORED_BYTES = "output_bytes + (SELECT artifact_bytes FROM feed WHERE job_id = job.id)"
# A Launch's row has copies of its steps' messages and outputs, so a purge erases those too.
PURGE_LAUNCH = """
UPDATE launch SET progress = NULL, about = NULL, labels = '{}', phase = NULL
WHERE uid = :uid AND namespace = :namespace AND deleted_at IS NOT NULL
"""


class ResumingLaunch(Row):
    """A Launch that has resumed an earlier one, and so may hold copies of that one's steps."""

    uid: str
    name: str
    version: int
    progress: Json[LaunchStatus] | None
    has_ended: bool


async def find_token(db: Database, namespace: str, since: datetime) -> str | None:
    """Returns the random id that ties a History resource to the archive of the namespace created at `since`."""
    query = "SELECT token FROM era JOIN archive ON id = archive WHERE era.namespace = :namespace AND since = :since"
    token: str | None = await db.value(query, namespace=namespace, since=since)
    return token


async def declare_archive(db: Database, history: History, since: datetime) -> None:
    """Creates or updates the History's archive, and makes it the archive of the namespace created at `since`."""
    await db.call(
        "declare_archive",
        archive=history.archive,
        namespace=history.namespace,
        token=history.token,
        since=since,
        keep_records=timedelta(days=history.spec.record_days),
        keep_output=timedelta(days=history.spec.output_days),
    )


async def rearchive_namespace(db: Database, namespace: str) -> None:
    """Marks the namespace's Jobs to be archived again, if the namespace has got another archive."""
    while await db.call("rearchive_batch", namespace=namespace):
        pass


async def list_namespaces_without_archive(db: Database) -> list[str]:
    """Returns the namespaces that have deleted Jobs and still need a History to keep them."""
    query = "SELECT namespace FROM job WHERE archive IS NULL AND deleted_at IS NOT NULL"
    query += " EXCEPT SELECT namespace FROM era"
    return await db.column(query)


async def measure_archive(db: Database, archive: UUID) -> tuple[int, datetime | None]:
    """Returns the archive's bytes of compressed output and artifacts, and the time when its oldest Job ended."""
    query = f"SELECT coalesce(sum({STORED_BYTES}), 0) AS size, min(finished_at) AS oldest FROM job WHERE archive = :id"
    (row,) = await db.rows(query, id=archive)
    return int(row.size), row.oldest


async def archive_finished_jobs(db: Database, namespace: str | None = None, seconds: float = math.inf) -> None:
    """Archives the finished Jobs of one namespace or of all, for at most about `seconds`.

    The newest Jobs go first, since people ask for those. After an upgrade their events also lie at the end of the
    table, which can shrink only once they are gone.
    """
    deadline, has_more = time.monotonic() + seconds, True
    while has_more:
        batch = await db.all(LogHead, UNARCHIVED_JOBS, namespace=namespace)
        has_more = len(batch) == JOBS_PER_BATCH
        for job in batch:
            if time.monotonic() > deadline:
                return
            try:
                if await _compress_some_output(db, job):
                    await db.call("archive_job", job=job.id)
                else:
                    has_more = True
            except RefusedError as error:  # This error is permanent, and would block all older Jobs on every try.
                report_failure(f"the output of {job.key} stays uncompressed", error)
                await db.call("archive_job", job=job.id, uncompressed=True)


async def _compress_some_output(db: Database, job: LogHead) -> bool:
    """Takes one turn at compressing the Job's output, and returns True if all of it is done."""
    for _ in range(CHUNKS_PER_TURN):
        if events := await logs.read_uncompressed_events(db, job, 0, logs.EventFilter(), CHUNK_EVENTS, CHUNK_BYTES):
            await output_chunks.store_chunk(db, job.id, events)
        if not events or events[-1]["number"] >= job.last_event:
            return True
    return False


async def list_expired_output(db: Database, min_keep_seconds: float) -> list[ArchivedOutput]:
    """Returns a batch of Jobs that were deleted longer ago than both their History's `outputDays` and the minimum."""
    query = f"""
        SELECT due.* FROM archive a, LATERAL (
            SELECT id, namespace, {STORED_BYTES} AS output_bytes FROM job
            WHERE archive = a.id AND deleted_at < now() - greatest(:keep, keep_output) AND {CAN_DROP_OUTPUT} LIMIT 500
        ) due
    """
    return await db.all(ArchivedOutput, query, keep=timedelta(seconds=min_keep_seconds))


async def list_oldest_output(db: Database) -> list[ArchivedOutput]:
    """Returns a batch of the deleted Jobs that lose their output first when the database is nearly full."""
    query = f"SELECT id, namespace, {STORED_BYTES} AS output_bytes FROM job WHERE {CAN_DROP_OUTPUT}"
    query += " ORDER BY finished_at LIMIT 2000"
    return await db.all(ArchivedOutput, query)


async def drop_output(db: Database, job: int, why: str) -> None:
    """Replaces a deleted Job's output and artifacts with one line that says why they are gone. Its record stays."""
    while not await db.call("drop_output", job=job, why=why):
        pass


async def find_purge_targets(db: Database, history: History, uid: str) -> list[tuple[str, str]]:
    """Returns the plural and the name of the Job or Launch with this uid, if it belongs to the History's archive."""
    query = """
        SELECT plural, name FROM (
            SELECT 'jobs', name, created_at FROM job WHERE uid = CAST(:uid AS uuid) AND namespace = :namespace
            UNION ALL
            SELECT 'launches', name, created_at FROM launch WHERE uid = CAST(:uid AS text) AND namespace = :namespace
        ) found (plural, name, at) WHERE troupe_archive_of(:namespace, at) = :archive
    """
    rows = await db.rows(query, uid=uid, namespace=history.namespace, archive=history.archive)
    return [(row.plural, row.name) for row in rows]


async def purge(db: Database, namespace: str, uid: str) -> bool:
    """Erases a Job, or a Launch with its Jobs. Returns False while any of those Jobs still exists or is running."""
    query = "SELECT id, deleted_at IS NOT NULL AND finished_at IS NOT NULL AS is_gone FROM job"
    query += " WHERE (uid = CAST(:uid AS uuid) OR launch = CAST(:uid AS text)) AND namespace = :namespace"
    found = await db.rows(query, uid=uid, namespace=namespace)
    for row in found:
        await db.call("purge_job", job=row.id)
    await db.rows(PURGE_LAUNCH, uid=uid, namespace=namespace)
    return all(row.is_gone for row in found)


async def list_job_uids(db: Database, launch_uid: str) -> set[str]:
    return set(await db.column("SELECT uid::text FROM job WHERE launch = :uid", uid=launch_uid))


async def list_resuming_launches(db: Database, namespace: str, uid: str) -> list[ResumingLaunch]:
    """Returns the Launch that has resumed this one, and each later Launch whose status shows any of its Jobs."""
    query = """
        SELECT uid, name, version, progress, finished_at IS NOT NULL AS has_ended FROM launch
        WHERE namespace = :namespace AND uid <> :uid AND (
            uid = (SELECT resumed_by FROM launch WHERE uid = :uid)
            OR progress LIKE ANY (ARRAY(SELECT '%' || job.uid || '%' FROM job WHERE job.launch = :uid)))
    """
    return await db.all(ResumingLaunch, query, uid=uid, namespace=namespace)


async def replace_progress(db: Database, launch: ResumingLaunch, progress: LaunchStatus) -> None:
    """Overwrites the Launch's stored status, unless its row has changed since it was read."""
    query = """
        UPDATE launch SET progress = :progress, version = version + 1
        WHERE uid = :uid AND version = :version AND progress IS NOT NULL
    """
    await db.rows(query, uid=launch.uid, version=launch.version, progress=progress.model_dump_json(exclude_none=True))
