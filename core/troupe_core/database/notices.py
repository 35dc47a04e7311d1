"""The Notifiers' outbox: what goes in apart from the transitions, and what the operator takes out."""

import json
from collections.abc import Mapping
from datetime import timedelta

from troupe_core.api.cronjob import CronJob
from troupe_core.api.notifier import Notifier, Occasion
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.rows import HostNews, Notice, Subject

MAX_HOSTS_TOLD = 20
# After a restore, an ending may be one that the ledger has guessed, and that status will yet correct.
WAITING = """
SELECT id::text, occasions, at, kind, namespace, name, uid, detail, troupe_epoch() AS epoch FROM notice
WHERE notifier = :notifier AND NOT settled AND :destination <> ALL (served) AND id <> ALL (CAST(:left_out AS uuid[]))
    AND (SELECT verified_epoch FROM ledger) = troupe_epoch()
ORDER BY at LIMIT :most
"""
SUBJECTS = {
    "Job": """
SELECT ending AS phase, reason, message, created_by, nullif(cron_job, '') AS cron_job, about, revision, mode, (
    SELECT json_build_object(
        'total', count(*), 'ok', count(*) FILTER (WHERE result = 'ok'), 'changed', count(*) FILTER (WHERE changed > 0),
        'failed', count(*) FILTER (WHERE result = 'failed'),
        'unreachable', count(*) FILTER (WHERE result = 'unreachable'),
        'interrupted', nullif(count(*) FILTER (WHERE result = 'interrupted'), 0),
        'incomplete', nullif(count(*) FILTER (WHERE result = 'incomplete'), 0),
        'untouched', nullif(count(*) FILTER (WHERE result = 'untouched'), 0))
    FROM host_result WHERE job_id = job.id
) AS hosts FROM job WHERE uid = CAST(:uid AS uuid) AND mode IS DISTINCT FROM 'purged'
""",
    "Launch": """
SELECT phase, created_by, cron_job, template, scope, about, progress,
    (SELECT min(mode) FROM job WHERE launch = launch.uid AND mode <> 'preview') AS mode
FROM launch WHERE uid = :uid
""",
}
HOSTS = f"""
SELECT job.uid::text AS job, job.mode IN ('check', 'preview') AS is_check, told.* FROM job, LATERAL (
    (SELECT host, result, task, message FROM host_result
     WHERE job_id = job.id AND result IN ('failed', 'unreachable', 'interrupted')
     ORDER BY result = 'interrupted', host LIMIT {MAX_HOSTS_TOLD})
    UNION ALL (SELECT host, NULL, NULL, NULL FROM host_result WHERE job_id = job.id AND changed > 0
               ORDER BY host LIMIT {MAX_HOSTS_TOLD})
) told WHERE job.uid = ANY (CAST(:jobs AS uuid[]))
"""


async def declare(db: Database, notifier: Notifier) -> None:
    spec = notifier.spec
    await db.call(
        "declare_notifier",
        uid=notifier.uid,
        namespace=notifier.namespace,
        name=notifier.name,
        generation=notifier.metadata.generation,
        occasions=[*map(str, spec.when)],
        selector=json.dumps((spec.selector and spec.selector.match_labels) or {}),
        created_at=notifier.metadata.creation_timestamp,
    )


async def declared(db: Database, namespace: str | None) -> set[str]:
    rows = await db.rows("SELECT uid FROM notifier WHERE namespace = coalesce(:it, namespace)", it=namespace)
    return {row.uid for row in rows}


async def remove(db: Database, uid: str) -> None:
    await db.rows("DELETE FROM notifier WHERE uid = :uid", uid=uid)


async def of_missed_tick(db: Database, cron_job: CronJob, labels: Mapping[str, str], what: str, why: str) -> None:
    """A second notice with the same `what` is dropped, for a day."""
    await db.call(
        "notice",
        occasions=[str(Occasion.SCHEDULE_MISSED)],
        kind=cron_job.kind,
        namespace=cron_job.namespace,
        name=cron_job.name,
        uid=cron_job.uid,
        labels=json.dumps(labels),
        what=what,
        detail=why,
    )


async def of_runner(db: Database, runner: int, cause: str | None, labels: Mapping[str, str], patience: float) -> None:
    await db.call(
        "notice_runner", runner=runner, cause=cause, labels=json.dumps(labels), patience=timedelta(seconds=patience)
    )


async def pending(db: Database) -> dict[str, int]:
    """By the notifier's uid."""
    rows = await db.rows("SELECT notifier, count(*) FROM notice WHERE NOT settled GROUP BY notifier")
    return {uid: count for uid, count in rows}  # noqa: C416


async def waiting(db: Database, notifier: str, destination: str, left_out: list[str], most: int) -> list[Notice]:
    """The oldest first."""
    return await db.all(Notice, WAITING, notifier=notifier, destination=destination, left_out=left_out, most=most)


async def check_not_set_back(db: Database, notice: Notice) -> None:
    """What is read after a restore may be older than a notice that was taken out before it."""
    if await db.value("SELECT troupe_epoch()") != notice.epoch:
        raise DatabaseRestoredError


async def serve(db: Database, notifier: str, ids: list[str], destination: str, everyone: list[str]) -> None:
    await db.rows(
        "UPDATE notice SET served = served || CAST(:it AS text), settled = served || CAST(:it AS text) @> :everyone"
        " WHERE notifier = :notifier AND id = ANY (CAST(:ids AS uuid[]))",
        notifier=notifier,
        ids=ids,
        it=destination,
        everyone=everyone,
    )


async def settle(db: Database, notifier: str, everyone: list[str]) -> None:
    """Those that waited only for a destination which has been taken out."""
    query = "UPDATE notice SET settled = true WHERE notifier = :notifier AND NOT settled AND served @> :everyone"
    await db.rows(query, notifier=notifier, everyone=everyone)


async def expire(db: Database) -> dict[str, int]:
    """How many each notifier, by its uid, has had to give up."""
    rows = await db.rows(
        "WITH old AS (DELETE FROM notice WHERE at < now() - interval '1 day'"
        " OR (NOT settled AND notifier NOT IN (SELECT uid FROM notifier)) RETURNING notifier, settled)"
        " SELECT notifier, count(*) FROM old WHERE NOT settled GROUP BY notifier"
    )
    return {uid: count for uid, count in rows}  # noqa: C416


async def subject(db: Database, notice: Notice) -> Subject | None:
    """None for a CronJob or a Runner, and for a record that has been purged."""
    return await db.first(Subject, SUBJECTS[notice.kind], uid=notice.uid) if notice.kind in SUBJECTS else None


async def recovered_from(db: Database, notice: Notice) -> list[tuple[str | None, str | None]]:
    """The CronJob and the scope of each failed Launch from which the notice's Launch has recovered."""
    rows = await db.rows(
        "SELECT DISTINCT failure.cron_job, failure.scope"
        " FROM launch own JOIN launch failure USING (namespace, template)"
        " WHERE own.uid = :uid AND failure.recovered_by = own.uid AND failure.phase IN ('Failed', 'Abandoned')",
        uid=notice.uid,
    )
    return [(row.cron_job, row.scope) for row in rows]


async def hosts(db: Database, jobs: list[str]) -> list[HostNews]:
    return await db.all(HostNews, HOSTS, jobs=jobs)
