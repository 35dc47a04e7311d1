"""Reads the rows of the export for auditors: who launched, approved, overrode and aborted what, and on which hosts.

The rows come the oldest first, one page at a time. A page's cost does not depend on how many came before it.
"""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from troupe_core import ABORTED_BY, CONTINUED_BY, RESUMED_BY
from troupe_core.api.job import playbook_name
from troupe_core.api.launch import SKIPPED, Decision, LaunchStatus
from troupe_core.api.states import Phase
from troupe_core.database import history
from troupe_core.database.archive_records import remove_login
from troupe_core.database.archived_launches import ArchivedLaunch, load_launches
from troupe_core.database.connection import Database, RawRow
from troupe_core.protocol.history import ExportQuery
from troupe_core.protocol.history_export import SEPARATOR, UNKNOWN, ExportPage, ExportRow

PAGE_ROWS = 1000
# A page ends early once its records and host names take about this much memory.
PAGE_BYTES, BYTES_PER_HOST = 4 * 2**20, 40
ABORTED_BY_PREFIX = "aborted by "
OLDEST_FIRST = 'ORDER BY ended, uid COLLATE "C" LIMIT :page_rows'
# These select only what is needed to choose a page, since about half of what they return is left for the next one.
JOB_KEYS = f"""
SELECT 'job' AS kind, j.uid::text, j.finished_at AS ended, j.hosts_seen * {BYTES_PER_HOST}
    + coalesce(octet_length(j.about), 0) + coalesce(octet_length(l.about) + octet_length(l.progress), 0) AS bytes
FROM job j {history.JOIN_LAUNCH} WHERE j.archive = :archive
"""
LAUNCH_KEYS = f"""
SELECT 'launch' AS kind, uid, finished_at AS ended, coalesce(octet_length(about) + octet_length(progress), 0)
    + coalesce((SELECT sum(hosts_seen) FROM job WHERE launch = j.uid), 0) * {BYTES_PER_HOST} AS bytes
FROM launch j WHERE {history.LAUNCH_IN_ARCHIVE}
"""
HOST_NAMES = f"""
string_agg(host, '{SEPARATOR}' ORDER BY host) FILTER (WHERE is_touched) AS host_names,
string_agg(host, '{SEPARATOR}' ORDER BY host) FILTER (WHERE NOT is_touched) AS untouched_host_names
"""
IS_TOUCHED = "result NOT IN ('untouched', 'pending')"
JOBS = f"""
SELECT {history.JOB_COLUMNS}, j.created_at, j.started_at, j.reason, j.abort_message, j.inventory_revisions, names.*
FROM job j {history.JOIN_LAUNCH}, LATERAL (
    SELECT {HOST_NAMES} FROM (SELECT host, {IS_TOUCHED} AS is_touched FROM host_result WHERE job_id = j.id) results
) names WHERE j.uid = ANY (CAST(:uids AS uuid[])) AND j.archive = :archive
"""
LAUNCHES = f"""
SELECT {history.LAUNCH_COLUMNS}, created_at, names.* FROM launch j, {history.LAUNCH_COUNTS}, LATERAL (
    SELECT {HOST_NAMES} FROM (
        SELECT host, bool_or({IS_TOUCHED} AND mode IS DISTINCT FROM 'preview') AS is_touched
        FROM job JOIN host_result ON job_id = job.id WHERE launch = j.uid AND job.archive = :archive GROUP BY host
    ) results
) names WHERE uid = ANY (:uids)
"""
HAS_BACKLOG = """
SELECT 1 FROM feed JOIN job ON id = job_id
WHERE NOT filed AND namespace = :namespace AND finished_at < :until AND archive IS DISTINCT FROM :archive LIMIT 1
"""


async def fix_end(db: Database, query: ExportQuery) -> ExportQuery:
    """Makes the export end at the present time, so that Jobs which end while it is read cannot leave gaps in it."""
    now = await db.value("SELECT now()")
    return query.model_copy(update={"until": min(query.until or now, now)})


async def has_backlog(db: Database, archive: UUID, namespace: str, query: ExportQuery) -> bool:
    """Whether a Job that belongs in the export has ended but is not yet in the archive."""
    return bool(await db.rows(HAS_BACKLOG, archive=archive, namespace=namespace, until=query.until))


async def read_page(db: Database, archive: UUID, query: ExportQuery) -> ExportPage:
    if not (keys := await _choose_page(db, archive, query)):
        return ExportPage(rows=[], next=None)
    job_uids, launch_uids = ([key.uid for key in keys if key.kind == kind] for kind in ("job", "launch"))
    jobs = await db.rows(JOBS, archive=archive, uids=job_uids)
    launch_rows = await db.rows(LAUNCHES, archive=archive, uids=launch_uids) if launch_uids else []
    launches = await load_launches(db, [*launch_uids, *(job.launch_uid for job in jobs)])
    rows = {job.uid: _describe_job(job._asdict(), launches.get(job.launch_uid)) for job in jobs}
    rows |= {row.uid: _describe_launch(row._asdict(), launches[row.uid]) for row in launch_rows if row.uid in launches}
    following = query.model_copy(update={"after": keys[-1].ended, "after_uid": keys[-1].uid})
    # A row is missing if it was purged, or has expired, since the page was chosen.
    return ExportPage(rows=[rows[key.uid] for key in keys if key.uid in rows], next=following.as_parameters())


async def _choose_page(db: Database, archive: UUID, query: ExportQuery) -> list[RawRow]:
    after = 'j.finished_at >= :after AND (j.finished_at > :after OR j.uid::text COLLATE "C" > :after_uid)'
    keys: list[RawRow] = []
    for source, filters in ((JOB_KEYS, history.JOB_FILTERS), (LAUNCH_KEYS, history.LAUNCH_FILTERS)):
        clauses = history.join_filters(query, filters | history.time_filters("j.finished_at") | {"after": after})
        # If the Jobs fill the page, no later Launch can be on it.
        last = keys[-1].ended if len(keys) == PAGE_ROWS else None
        sql = f"SELECT * FROM ({source}{clauses}{' AND j.finished_at <= :last' if last else ''}) keys {OLDEST_FIRST}"
        keys += await db.rows(sql, archive=archive, last=last, page_rows=PAGE_ROWS, **history.query_values(query))
    page, bytes_left = [], PAGE_BYTES
    for key in sorted(keys, key=lambda key: (key.ended, key.uid))[:PAGE_ROWS]:
        page.append(key)
        if (bytes_left := bytes_left - key.bytes) < 0:
            break
    return page


def _format_time(time: datetime | None) -> str | None:
    return time.astimezone(UTC).isoformat() if time else None


def _join(texts: Iterable[str | None]) -> str | None:
    return SEPARATOR.join(dict.fromkeys(filter(None, texts))) or None


def _describe_shared(row: dict[str, Any], spec: dict[str, Any]) -> ExportRow:
    """Returns the fields that a Job and a Launch have in common. `spec` is the one in its record."""
    parameters = spec.get("parameters")
    return ExportRow(
        kind=row["kind"],
        name=row["name"],
        uid=row["uid"],
        phase=row["phase"],
        created=_format_time(row["created_at"]),
        ended=_format_time(row["ended"]),
        by=row["by"],
        # `overrideWindows` cannot change, so whoever created the resource has set it.
        overridden_by=(row["by"] or UNKNOWN) if spec.get("overrideWindows") else None,
        names_verified=row["names_verified"],
        parameters=json.dumps(parameters, ensure_ascii=False) if parameters else None,
        hosts=row["hosts"],
        changed=row["changed"],
        would_change=row["would_change"],
        failed=row["failed"],
        host_names=row["host_names"],
        untouched_host_names=row["untouched_host_names"],
        deleted=row["deleted"],
    )


def _describe_job(job: dict[str, Any], launch: ArchivedLaunch | None) -> ExportRow:
    about = json.loads(job["about"] or "{}")
    spec, annotations = about.get("spec", {}), about.get("metadata", {}).get("annotations", {})
    commits = job["inventory_revisions"] or {}
    inventories = (one["name"] for one in spec.get("inventory", {}).get("refs", []))
    found = _describe_shared(job, spec) | ExportRow(
        playbook=playbook_name(spec["playbook"]) if spec else None,
        mode=job["mode"],
        reason=job["reason"],
        started=_format_time(job["started_at"]),
        aborted_by=_find_job_aborter(job),
        resumed_by=annotations.get(RESUMED_BY),
        continued_by=annotations.get(CONTINUED_BY),
        repository=spec.get("source", {}).get("git", {}).get("url"),
        revision=job["revision"],
        inventories=_join(f"{name} at {commits[name]}" if commits.get(name) else name for name in inventories),
    )
    # Any Job can name a Launch and a Template. The operator queues it only if it really is that Launch's step.
    if launch and ((step := launch.find_step(job["uid"])) or job["started_at"]):
        approvers = _join(launch.list_approvers([job["uid"]]))
        found |= ExportRow(
            launch=launch.name, step=step.name if step else None, template=job["template"], approved_by=approvers
        )
        # Only an approval continues the Job of a step, whatever its annotation says.
        found["continued_by"] = _join(launch.list_continuers(job["uid"]))
    return found


def _find_job_aborter(job: dict[str, Any]) -> str | None:
    """The message is used and not the annotation, because it was stored when the abort took effect."""
    message: str = job["abort_message"] or ""
    if message.startswith(ABORTED_BY_PREFIX):
        return message.removeprefix(ABORTED_BY_PREFIX)
    return UNKNOWN if job["phase"] == Phase.ABORTED else None


def _describe_decision(decision: Decision) -> str:
    text = f"{decision.step}: {'approved' if decision.approve else 'rejected'} by {decision.by}"
    return f"{text} ({decision.comment})" if decision.comment else text


def _describe_launch(row: dict[str, Any], launch: ArchivedLaunch) -> ExportRow:
    about, status = launch.about or {}, (launch.progress or LaunchStatus()).as_archived()
    spec, annotations = about.get("spec", {}), about.get("metadata", {}).get("annotations", {})
    decisions, steps = launch.list_decisions(), [step for step in launch.steps if step.phase != SKIPPED]
    inventories = (one for step in steps for one in step.inventories or [])
    aborter = annotations.get(ABORTED_BY, UNKNOWN) if spec.get("abort") else None
    return _describe_shared(row, spec) | ExportRow(
        template=row["template"],
        playbook=_join(step.playbook for step in steps),
        reason=status.reason,
        started=_format_time(min(filter(None, (step.start_time for step in steps if step.template)), default=None)),
        approved_by=_join(one.by for one in decisions if one.approve),
        rejected_by=_join(one.by for one in decisions if not one.approve),
        aborted_by=aborter or (UNKNOWN if status.phase == Phase.ABORTED else None),
        continued_by=_join(launch.list_continuers()),
        # The operator plans a Launch's steps only while the admission policy is in force.
        names_verified=bool(status.steps) or row["names_verified"],
        decisions=_join(map(_describe_decision, decisions)),
        resumes=spec.get("resumes", {}).get("name"),
        repository=_join(step.repository_url and remove_login(step.repository_url) for step in steps),
        revision=_join(step.revision for step in steps),
        inventories=_join(f"{one.name} at {one.revision}" if one.revision else one.name for one in inventories),
    )
