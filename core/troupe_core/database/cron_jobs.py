"""Tells whether a CronJob's Job or Launch has been created before, even if it has since been deleted."""

from troupe_core.api.cronjob import CronJob
from troupe_core.database.connection import Database


async def was_created(db: Database, cron_job: CronJob, name: str, by: str) -> bool:
    """Whether `by` has created a Job or Launch for the CronJob under this name, with or without a number after it.

    The creator matters because users may add to a CronJob's Jobs under any name, and such a Job must not make
    the operator skip a scheduled time.
    """
    query = (
        f"SELECT 1 FROM {'launch' if cron_job.spec.launch else 'job'}"
        " WHERE namespace = :namespace AND name BETWEEN :name AND :name || '-99999'"
        " AND (name = :name OR starts_with(name, :name || '-')) AND cron_job = :cron_job AND created_by = :by"
    )
    return bool(await db.rows(query, namespace=cron_job.namespace, cron_job=cron_job.name, name=name, by=by))
