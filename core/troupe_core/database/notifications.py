"""Reads and writes the queue of notifications, the table `notice`, from which the operator sends messages.

A Notifier is a resource that subscribes to event types, such as a failed Job, and has one or more destinations. A
queued notification records which destinations have received it (`served`). Once all have, it is `settled`, and its row
stays for a day so that it is not queued again. Jobs and Launches queue theirs in SQL; see `notifications.sql`.
"""

import json
from collections.abc import Mapping
from datetime import timedelta

from troupe_core.api.cronjob import CronJob
from troupe_core.api.notifier import EventType, Notifier
from troupe_core.database.connection import Database
from troupe_core.database.rows import NotificationSubject, NotifiedHost, QueuedNotification

# A message names at most this many failed hosts, and as many changed ones.
MAX_LISTED_HOSTS = 20
# Nothing is sent while the rows are unverified. See `recovery.py`.
UNSENT = """
SELECT id::text, occasions, at, kind, namespace, name, uid, detail, troupe_epoch() AS epoch FROM notice
WHERE notifier = :notifier AND NOT settled AND :destination <> ALL (served) AND id <> ALL (CAST(:skip AS uuid[]))
    AND troupe_is_verified()
ORDER BY at LIMIT :limit
"""
# For each kind of resource, this reads what a message says about it.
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
FAILED_AND_CHANGED_HOSTS = f"""
SELECT job.uid::text AS job, job.mode IN ('check', 'preview') AS is_check, listed.* FROM job, LATERAL (
    (SELECT host, result, task, message FROM host_result
     WHERE job_id = job.id AND result IN ('failed', 'unreachable', 'interrupted')
     ORDER BY result = 'interrupted', host LIMIT {MAX_LISTED_HOSTS})
    UNION ALL (SELECT host, NULL, NULL, NULL FROM host_result WHERE job_id = job.id AND changed > 0
               ORDER BY host LIMIT {MAX_LISTED_HOSTS})
) listed WHERE job.uid = ANY (CAST(:jobs AS uuid[]))
"""


async def declare_notifier(db: Database, notifier: Notifier) -> None:
    """Stores the event types and the labels that the Notifier subscribes to."""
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


async def list_notifier_uids(db: Database, namespace: str | None) -> set[str]:
    """Returns the uids of the stored Notifiers of one namespace, or of all."""
    return set(await db.column("SELECT uid FROM notifier WHERE namespace = coalesce(:only, namespace)", only=namespace))


async def remove_notifier(db: Database, uid: str) -> None:
    await db.rows("DELETE FROM notifier WHERE uid = :uid", uid=uid)


async def queue_missed_schedule(db: Database, cron_job: CronJob, labels: Mapping[str, str], key: str, why: str) -> None:
    """Queues a notification that the CronJob missed a scheduled time. For a day, a repeat of `key` is dropped."""
    await db.call(
        "queue_notification",
        event_types=[str(EventType.SCHEDULE_MISSED)],
        kind=cron_job.kind,
        namespace=cron_job.namespace,
        name=cron_job.name,
        uid=cron_job.uid,
        labels=json.dumps(labels),
        key=key,
        detail=why,
    )


async def record_runner_state(
    db: Database, runner: int, cause: str | None, labels: Mapping[str, str], seconds: float
) -> None:
    """Records that a Runner is down, or up if `cause` is None. An outage that lasts `seconds` gets a notification."""
    delay = timedelta(seconds=seconds)
    await db.call("queue_runner_notification", runner=runner, cause=cause, labels=json.dumps(labels), delay=delay)


async def count_unsent(db: Database) -> dict[str, int]:
    """Maps each Notifier's uid to the number of notifications that some destination has not yet received."""
    return await db.mapping("SELECT notifier, count(*) FROM notice WHERE NOT settled GROUP BY notifier")


async def list_unsent(
    db: Database, notifier: str, destination: str, skip_ids: list[str], limit: int
) -> list[QueuedNotification]:
    """Returns the notifications that this destination has not yet received, the oldest first."""
    return await db.all(
        QueuedNotification, UNSENT, notifier=notifier, destination=destination, skip=skip_ids, limit=limit
    )


async def mark_sent(db: Database, notifier: str, ids: list[str], destination: str, all_destinations: list[str]) -> None:
    """Records that one destination has received these notifications, and settles those that all now have."""
    query = """
        UPDATE notice SET served = served || CAST(:one AS text), settled = served || CAST(:one AS text) @> :all
        WHERE notifier = :notifier AND id = ANY (CAST(:ids AS uuid[]))
    """
    await db.rows(query, notifier=notifier, ids=ids, one=destination, all=all_destinations)


async def settle_fully_sent(db: Database, notifier: str, all_destinations: list[str]) -> None:
    """Settles the notifications that waited only for a destination which the Notifier no longer has."""
    query = "UPDATE notice SET settled = true WHERE notifier = :notifier AND NOT settled AND served @> :all"
    await db.rows(query, notifier=notifier, all=all_destinations)


async def delete_expired(db: Database) -> dict[str, int]:
    """Deletes notifications that are a day old or lack a Notifier. Maps each Notifier's uid to how many were unsent."""
    return await db.mapping(
        "WITH old AS (DELETE FROM notice WHERE at < now() - interval '1 day'"
        " OR (NOT settled AND notifier NOT IN (SELECT uid FROM notifier)) RETURNING notifier, settled)"
        " SELECT notifier, count(*) FROM old WHERE NOT settled GROUP BY notifier"
    )


async def load_subject(db: Database, notification: QueuedNotification) -> NotificationSubject | None:
    """Returns the Job or Launch that the notification is about. It is None for other kinds, and after a purge."""
    query = SUBJECTS.get(notification.kind)
    return await db.first(NotificationSubject, query, uid=notification.uid) if query else None


async def list_recovered_failures(
    db: Database, notification: QueuedNotification
) -> list[tuple[str | None, str | None]]:
    """Returns the CronJob and the scope of each failure from which the notification's Launch or rerun has recovered.

    A scope stands for a Launch's hosts, tags and check mode. The two identify the incident that a pager is to resolve.
    """
    query = """
        SELECT DISTINCT failure.cron_job, failure.scope FROM launch own JOIN launch failure USING (namespace, template)
        WHERE own.uid = :uid AND failure.recovered_by = own.uid AND failure.phase IN ('Failed', 'Abandoned')
    """
    if notification.kind == "Job":
        query = "SELECT cron_job, NULL AS scope FROM job WHERE uid = (SELECT rerun_of FROM job WHERE uid = :uid)"
    return [(row.cron_job, row.scope) for row in await db.rows(query, uid=notification.uid)]


async def list_failed_and_changed_hosts(db: Database, job_uids: list[str]) -> list[NotifiedHost]:
    """Returns the first few failed hosts and changed hosts of each Job, for a message to name."""
    return await db.all(NotifiedHost, FAILED_AND_CHANGED_HOSTS, jobs=job_uids)
