"""Answers the queries of `troupe history` and `troupe hosts`, one bounded page at a time.

They read a namespace's archive: its finished Jobs and Launches, including the deleted ones. `archives.py` fills it.
"""

import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID

from troupe_core.api.common import UID
from troupe_core.api.job import playbook_name
from troupe_core.api.states import Result
from troupe_core.database import host_tasks
from troupe_core.database.archived_launches import ArchivedLaunch, load_launches
from troupe_core.database.connection import Database, RawRow
from troupe_core.database.rows import ArchivedRecord
from troupe_core.database.verified_names import IN_VERIFIED_PERIOD
from troupe_core.protocol import history as protocol
from troupe_core.protocol.history import Entry, EntryQuery, HostEntry, HostQuery

PAGE_HOSTS = 2000
PAGE_CHARS = 2**20
ARCHIVE_NAMESPACE = "(SELECT namespace FROM archive WHERE id = :archive)"
# Whoever creates a Job can name any Launch as its owner, even one in a namespace that they may not read.
JOIN_LAUNCH = "LEFT JOIN launch l ON l.uid = j.launch AND l.namespace = j.namespace"
# The operator queues a step's Job only for a Launch that it has admitted while the admission policy was in force.
JOB_COLUMNS = f"""
    'job' AS kind, j.id, j.name, j.uid::text, j.finished_at AS ended, j.phase, j.created_by AS by, j.template,
    l.name AS launch, l.uid AS launch_uid, j.mode, j.about, j.revision, j.hosts_seen AS hosts,
    j.hosts_changed AS changed, j.hosts_drifted AS would_change, j.hosts_failed AS failed,
    j.deleted_at IS NOT NULL AS deleted,
    (l.uid IS NOT NULL AND j.queued_at IS NOT NULL) OR {IN_VERIFIED_PERIOD} AS names_verified
"""
LAUNCH_COLUMNS = f"""
    'launch' AS kind, name, uid, finished_at AS ended, phase, created_by AS by, template, NULL AS launch,
    NULL AS mode, NULL AS about, NULL AS revision, steps.*, deleted_at IS NOT NULL AS deleted,
    {IN_VERIFIED_PERIOD} OR (SELECT count(queued_at) > 0 FROM job WHERE launch = j.uid) AS names_verified
"""
LAUNCH_COUNTS = """LATERAL (
    SELECT count(DISTINCT host) AS hosts, count(DISTINCT host) FILTER (WHERE effect = 'changed') AS changed,
        count(DISTINCT host) FILTER (WHERE effect = 'drifted') AS would_change,
        count(DISTINCT host) FILTER (WHERE result IN ('failed', 'unreachable')) AS failed
    FROM job JOIN host_result ON job_id = job.id WHERE launch = j.uid AND job.archive = :archive
) steps"""
LAUNCH_IN_ARCHIVE = f"""
namespace = {ARCHIVE_NAMESPACE} AND finished_at IS NOT NULL AND phase IS NOT NULL
    AND troupe_archive_of(namespace, created_at) = :archive
"""
# The next three queries are the sources of entries. Each calls its main table `j`, so that they can share filters.
JOBS = f"SELECT {JOB_COLUMNS} FROM job j {JOIN_LAUNCH} WHERE j.archive = :archive"
JOBS_OF_HOST = f"""
SELECT {JOB_COLUMNS}, r.result, r.message, l.deleted_at IS NOT NULL AS is_launch_deleted
FROM host_result r JOIN job j ON j.id = job_id {JOIN_LAUNCH}, LATERAL (SELECT j.id, r.at) own
WHERE r.archive = :archive AND r.host = :host
"""
LAUNCHES = f"SELECT {LAUNCH_COLUMNS} FROM launch j, {LAUNCH_COUNTS} WHERE {LAUNCH_IN_ARCHIVE}"
# Of a Launch's Jobs on the host that pass the filters in the braces, this keeps only the last.
IS_LAST_OF_LAUNCH = """ AND (l.uid IS NULL OR NOT EXISTS (
    SELECT FROM job j JOIN host_result r ON job_id = j.id
    WHERE j.launch = l.uid AND r.archive = :archive AND r.host = :host AND (r.at, j.id) > (own.at, own.id){}
))"""
# Each key is a field of `EntryQuery`, and its condition applies if that field is set.
JOB_FILTERS = {
    "by": "j.created_by = :by",
    "name": "strpos(j.name, lower(btrim(:name))) > 0",
    "cron_job": "j.cron_job = :cron_job",
    "template": ":template IN (j.template, l.template)",
    "changed": "j.hosts_changed > 0",
    "failed": "j.phase IN ('Failed', 'Abandoned')",
    "selector": """NOT EXISTS (
        SELECT FROM jsonb_to_recordset(:labels) AS wanted (key text, among jsonb, is_negated boolean)
        WHERE (j.labels ? key AND coalesce(among ? (j.labels ->> key), true)) = is_negated
    )""",
}
HOST_FILTERS = JOB_FILTERS | {"changed": "r.effect = 'changed'", "failed": "r.result IN ('failed', 'unreachable')"}
LAUNCH_FILTERS = JOB_FILTERS | {
    "template": "j.template = :template",
    "changed": "(SELECT sum(hosts_changed) FROM job WHERE launch = j.uid AND archive = :archive) > 0",
}
HOSTS = """
SELECT * FROM (
    SELECT h.name AS host, last_result, (SELECT name FROM job WHERE id = last_job) AS last_job,
        (SELECT uid::text FROM job WHERE id = last_job) AS last_job_uid, last_at AS last_run,
        reached_at AS last_reached, succeeded_at AS last_success, changed_at AS last_change,
        CASE WHEN last_result = 'ok' AND NOT still_fails THEN 0 ELSE (
            SELECT count(*) FROM host_result r WHERE r.archive = h.archive AND r.host = h.name
                AND at > coalesce(CASE WHEN still_fails THEN succeeded_at ELSE passed_at END, '-infinity')
                AND result IN ('failed', 'unreachable')
        ) END AS failures,
        drifted, system, drift_jobs
    -- Only a real success ends a series of real failures. A run in check mode that passes does not.
    FROM host h, LATERAL (SELECT (failed_at > coalesce(succeeded_at, '-infinity')) IS TRUE AS still_fails) since,
    LATERAL (
        SELECT max(at) AS drifted,
            string_agg((SELECT name FROM job WHERE id = job_id), ' ' ORDER BY at DESC) AS drift_jobs
        FROM host_result r WHERE r.archive = h.archive AND r.host = h.name AND is_open_drift
    ) drift
    WHERE archive = :archive AND name > :after
) hosts WHERE {} ORDER BY host LIMIT {}
"""
DRIFTED_HOSTS = """
SELECT wanted.namespace, wanted.name, (
    SELECT count(DISTINCT host) FROM host_result WHERE effect = 'drifted' AND job_id = ANY (
        latest.id || ARRAY(SELECT id FROM job WHERE launch = latest.launch))
) AS hosts
FROM unnest(CAST(:namespaces AS text[]), CAST(:names AS text[]), CAST(:since AS timestamptz[]))
    AS wanted (namespace, name, since),
LATERAL (
    SELECT id, launch FROM job
    WHERE namespace = wanted.namespace AND drift_of = wanted.name AND finished_at >= since AND hosts_seen > 0
    ORDER BY finished_at DESC LIMIT 1
) latest
"""


def _to_json(row: RawRow) -> dict[str, Any]:
    values = row._asdict().items()
    return {name: value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value for name, value in values}


def _to_entry(row: RawRow) -> Entry:
    fields = _to_json(row)
    for name in ("id", "launch_uid", "is_launch_deleted"):
        fields.pop(name, None)
    playbook = json.loads(about)["spec"]["playbook"] if (about := fields.pop("about")) else None
    fields["playbook"] = playbook and playbook_name(playbook)
    return cast(Entry, fields)


def time_filters(ended: str) -> dict[str, str]:
    """Returns the filters on the end time. `ended` is the column of end times that a source has an index on."""
    return {"since": f"{ended} >= :since", "until": f"{ended} < :until"}


def join_filters(query: EntryQuery, filters: dict[str, str]) -> str:
    """Returns the conditions of those filters that the query sets, to append to a WHERE clause."""
    return "".join(f" AND {condition}" for field, condition in filters.items() if getattr(query, field))


def query_values(query: EntryQuery) -> dict[str, Any]:
    """Returns the values of the parameters in the filters' conditions."""
    labels = json.dumps([one._asdict() for one in protocol.parse_selector(query.selector)])
    return query.model_dump() | {"labels": labels}


async def _select_newest(
    db: Database,
    archive: UUID,
    query: EntryQuery,
    source: str,
    filters: dict[str, str],
    ended: str = "j.finished_at",
    uid: str = "j.uid::text",
) -> list[RawRow]:
    """Reads one page from a source of entries. `ended` and `uid` are the expressions for those fields of an entry."""
    # The uid breaks ties between equal times. It sorts by bytes, as it does in Python, which merges the sources.
    before = f'{ended} <= :before AND ({ended} < :before OR {uid} COLLATE "C" < :before_uid)'
    clauses = join_filters(query, filters | time_filters(ended) | {"before": before})
    sql = f'{source}{clauses} ORDER BY {ended} DESC, {uid} COLLATE "C" DESC LIMIT :most'
    return [*await db.rows(sql, archive=archive, **query_values(query))]


async def find_namespace(db: Database, archive: UUID) -> str | None:
    namespace: str | None = await db.value(f"SELECT {ARCHIVE_NAMESPACE}", archive=archive)
    return namespace


async def list_entries(db: Database, archive: UUID, query: EntryQuery) -> list[Entry]:
    """Returns Jobs and Launches, the newest first. A page may be short, so only an empty one marks the end."""
    if query.host is not None:
        return await _list_host_entries(db, archive, query, query.host)
    rows = await _select_newest(db, archive, query, JOBS, JOB_FILTERS)
    rows += await _select_newest(db, archive, query, LAUNCHES, LAUNCH_FILTERS)
    rows.sort(key=lambda row: (row.ended, row.uid), reverse=True)
    return [*map(_to_entry, rows[: query.most])]


async def _select_jobs_of_host(db: Database, archive: UUID, query: EntryQuery) -> list[list[RawRow]]:
    """Returns the Jobs of each entry on the page, the oldest first. Only a Launch's entry has more than one."""
    if not query.by_launch:
        return [[job] for job in await _select_newest(db, archive, query, JOBS_OF_HOST, HOST_FILTERS, "r.at")]
    clauses = join_filters(query, HOST_FILTERS | time_filters("r.at"))
    source, uid = JOBS_OF_HOST + IS_LAST_OF_LAUNCH.format(clauses), "coalesce(l.uid, j.uid::text)"
    last_jobs = await _select_newest(db, archive, query, source, HOST_FILTERS, "r.at", uid)
    by_launch: defaultdict[str, list[RawRow]] = defaultdict(list)
    if launches := [job.launch_uid for job in last_jobs if job.launch_uid]:
        sql = f"{JOBS_OF_HOST}{clauses} AND j.launch = ANY (:launches) ORDER BY r.at, j.id"
        for job in await db.rows(sql, archive=archive, launches=launches, **query_values(query)):
            by_launch[job.launch_uid].append(job)
    return [by_launch.get(job.launch_uid, [job]) for job in last_jobs]


async def _list_host_entries(db: Database, archive: UUID, query: EntryQuery, host: str) -> list[Entry]:
    """Returns entries with the tasks that changed or failed on the host, until the page is full."""
    groups = await _select_jobs_of_host(db, archive, query)
    results = await host_tasks.load_results(db, [job.id for jobs in groups for job in jobs], host)
    page, chars_left = [], PAGE_CHARS
    for jobs in groups:
        # Once a step has really run, what the previews predicted is of no interest.
        shown = [job for job in jobs if job.mode != "preview"] or jobs
        tasks = [task for job in shown for task in await host_tasks.build_tasks(db, job, results[job.id])]
        # Launches are read one at a time, because each may be large.
        launch = (await load_launches(db, [jobs[0].launch_uid])).get(jobs[0].launch_uid) if query.by_launch else None
        entry = _merge_steps(launch, shown) if launch else _to_entry(jobs[0])
        page.append(entry | {"ended": _to_json(jobs[-1])["ended"], "tasks": tasks})
        if (chars_left := chars_left - len(json.dumps(tasks))) < 0:
            break
    return page


def _merge_steps(launch: ArchivedLaunch, jobs: list[RawRow]) -> Entry:
    """Returns one entry for a Launch's Jobs on a host. Its result and counts are those of the Job that did worst."""
    # A step that left the host alone must not hide that another has run there.
    touching = [job for job in jobs if job.result != Result.UNTOUCHED] or jobs
    entry = _to_entry(min(reversed(touching), key=lambda job: [*Result].index(job.result)))
    merged: Entry = entry | {
        "kind": "launch",
        "name": launch.name,
        "uid": launch.uid,
        "phase": launch.phase or entry["phase"],
        "template": launch.template,
        "launch": launch.name,
        "mode": "apply" if any(job.mode == "apply" for job in jobs) else entry["mode"],
        "revision": " ".join(dict.fromkeys(job.revision for job in jobs if job.revision)) or None,
        "deleted": jobs[0].is_launch_deleted,
        "approved_by": launch.list_approvers([job.uid for job in jobs]),
    }
    return merged


async def list_hosts(db: Database, archive: UUID, query: HostQuery) -> list[HostEntry]:
    """Returns a page of the hosts that Jobs have run on, sorted by name."""
    filters = {
        "failing": f"failures >= {protocol.FAILURES_IN_A_ROW}",
        "drifted": "drifted IS NOT NULL",
        "names": "host = ANY(CAST(:names AS text[]))",
        "unreached_since": "coalesce(last_reached < :unreached_since, true)",
    }
    clauses = " AND ".join(["true", *(condition for field, condition in filters.items() if getattr(query, field))])
    rows = await db.rows(HOSTS.format(clauses, PAGE_HOSTS), archive=archive, **query.model_dump())
    return [cast(HostEntry, _to_json(row)) for row in rows]


async def find_record(db: Database, archive: UUID, name: str, *, is_launch: bool) -> ArchivedRecord | None:
    """Returns the latest archived Job or Launch of this name. `name` may also be a uid."""
    columns = "uid::text, namespace, name, created_at, about"
    source = f"SELECT {columns} FROM job WHERE archive = :archive"
    if is_launch:
        source = f"SELECT {columns}, progress FROM launch WHERE phase IS NOT NULL"
        source += " AND troupe_archive_of(namespace, created_at) = :archive"
    matches = "name = CAST(:name AS text)"
    if re.fullmatch(UID, name):
        matches += f" OR uid = CAST(:name AS {'text' if is_launch else 'uuid'})"
    query = f"{source} AND namespace = {ARCHIVE_NAMESPACE} AND ({matches}) ORDER BY finished_at DESC LIMIT 1"
    return await db.first(ArchivedRecord, query, archive=archive, name=name)


async def has_job(db: Database, namespace: str, name: str) -> bool:
    """Whether a Job of this name exists, or has existed."""
    query = "SELECT 1 FROM job WHERE namespace = :namespace AND name = :name LIMIT 1"
    return bool(await db.rows(query, namespace=namespace, name=name))


async def count_drifted_hosts(db: Database, cron_jobs: list[tuple[str, str, datetime]]) -> dict[tuple[str, str], int]:
    """Counts the hosts that each CronJob's latest run in check mode would change. One without such a run is left out.

    A CronJob is given by namespace, name and creation time, so that an earlier CronJob of that name does not count.
    """
    namespaces, names, since = ([one[column] for one in cron_jobs] for column in range(3))
    rows = await db.rows(DRIFTED_HOSTS, namespaces=namespaces, names=names, since=since)
    return {(row.namespace, row.name): row.hosts for row in rows}
