"""Reads an archive, a bounded page at a time."""

import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID

from troupe_core.api.common import UID
from troupe_core.api.job import playbook_name
from troupe_core.database import packs
from troupe_core.database.connection import Database, RawRow
from troupe_core.database.rows import ArchivedRecord
from troupe_core.protocol.history import (
    FAILURES_IN_A_ROW,
    Entry,
    EntryQuery,
    HostEntry,
    HostQuery,
    TaskEntry,
    requirements,
)

PAGE_HOSTS = 2000
PAGE_CHARS = 2**20
MAX_DIFF_CHARS = 256 * 1024
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
NAMESPACE = "(SELECT namespace FROM archive WHERE id = :archive)"
JOB_COLUMNS = """
    'job' AS kind, j.id, j.name, j.uid::text, j.finished_at AS ended, j.phase, j.created_by AS by, j.template,
    l.name AS launch, j.mode, j.about, j.revision, j.hosts_seen AS hosts, j.hosts_changed AS changed,
    j.hosts_drifted AS would_change, j.hosts_failed AS failed, j.deleted_at IS NOT NULL AS deleted
"""
LAUNCHES = f"""
SELECT 'launch' AS kind, name, uid, finished_at AS ended, phase, created_by AS by, template, NULL AS launch,
    NULL AS mode, NULL AS about, NULL AS revision, steps.*, deleted_at IS NOT NULL AS deleted
FROM launch j, LATERAL (
    SELECT count(DISTINCT host) AS hosts, count(DISTINCT host) FILTER (WHERE effect = 'changed') AS changed,
        count(DISTINCT host) FILTER (WHERE effect = 'drifted') AS would_change,
        count(DISTINCT host) FILTER (WHERE result IN ('failed', 'unreachable')) AS failed
    FROM job JOIN host_result ON job_id = job.id WHERE launch = j.uid AND job.archive = :archive
) steps
WHERE namespace = {NAMESPACE} AND finished_at IS NOT NULL AND phase IS NOT NULL
    AND troupe_archive_of(namespace, created_at) = :archive
"""
LABELLED = """NOT EXISTS (
    SELECT FROM jsonb_to_recordset(:labels) AS wanted (key text, among jsonb, is_negated boolean)
    WHERE (j.labels ? key AND coalesce(among ? (j.labels ->> key), true)) = is_negated
)"""
TASKS = """
SELECT job_id, number, kind, task, origin FROM task_result, unnest(array_positions(hosts, :host)) AS place,
    LATERAL (SELECT numbers[place] AS number) own
WHERE job_id = ANY (:jobs) ORDER BY job_id, number, kind = 'failed'
"""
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
    -- A check that passes says nothing of a real run that has failed.
    FROM host h, LATERAL (SELECT (failed_at > coalesce(succeeded_at, '-infinity')) IS TRUE AS still_fails) since,
    LATERAL (
        SELECT max(at) AS drifted,
            string_agg((SELECT name FROM job WHERE id = job_id), ' ' ORDER BY at DESC) AS drift_jobs
        FROM host_result r WHERE r.archive = h.archive AND r.host = h.name AND is_open_drift
    ) drift
    WHERE archive = :archive AND name > :after
) hosts WHERE {} ORDER BY host LIMIT {}
"""
DRIFT = """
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


def _plain(row: RawRow) -> dict[str, Any]:
    values = row._asdict().items()
    return {name: value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value for name, value in values}


async def _newest(
    db: Database, archive: UUID, asked: EntryQuery, source: str, ended: str, **tests: str
) -> list[RawRow]:
    """`tests` has the SQL for those parts of the query that differ between the sources."""
    tests = {"since": f"{ended} >= :since", "by": "j.created_by = :by", "selector": LABELLED} | tests
    tests |= {"name": "strpos(j.name, lower(btrim(:name))) > 0", "cron_job": "j.cron_job = :cron_job"}
    tests["before"] = f'{ended} <= :before AND ({ended} < :before OR j.uid::text COLLATE "C" < :before_uid)'
    clauses = "".join(f" AND {test}" for name, test in tests.items() if getattr(asked, name))
    labels = json.dumps([one._asdict() for one in requirements(asked.selector)])
    query = f'{source}{clauses} ORDER BY {ended} DESC, j.uid::text COLLATE "C" DESC LIMIT :most'
    return [*await db.rows(query, archive=archive, labels=labels, **asked.model_dump())]


def _entry(row: RawRow) -> Entry:
    fields = _plain(row)
    fields.pop("id", None)
    playbook = json.loads(about)["spec"]["playbook"] if (about := fields.pop("about")) else None
    fields["playbook"] = playbook and playbook_name(playbook)
    return cast(Entry, fields)


async def namespace_of(db: Database, archive: UUID) -> str | None:
    namespace: str | None = await db.value(f"SELECT {NAMESPACE}", archive=archive)
    return namespace


async def entries(db: Database, archive: UUID, asked: EntryQuery) -> list[Entry]:
    """The newest first. An empty page means that there are no more."""
    launch, template = "LEFT JOIN launch l ON l.uid = j.launch", ":template IN (j.template, l.template)"
    if asked.host is not None:
        source = f"SELECT {JOB_COLUMNS}, r.result, r.message FROM host_result r JOIN job j ON j.id = job_id {launch}"
        source += " WHERE r.archive = :archive AND r.host = :host"
        changed, failed = "r.effect = 'changed'", "r.result IN ('failed', 'unreachable')"
        rows = await _newest(db, archive, asked, source, "r.at", template=template, changed=changed, failed=failed)
        return await _with_tasks(db, rows, asked.host)
    source, failed = (
        f"SELECT {JOB_COLUMNS} FROM job j {launch} WHERE j.archive = :archive",
        "j.phase IN ('Failed', 'Abandoned')",
    )
    rows = await _newest(
        db, archive, asked, source, "j.finished_at", template=template, changed="j.hosts_changed > 0", failed=failed
    )
    rows += await _newest(
        db,
        archive,
        asked,
        LAUNCHES,
        "j.finished_at",
        template="j.template = :template",
        changed="steps.changed > 0",
        failed=failed,
    )
    rows.sort(key=lambda row: (row.ended, row.uid), reverse=True)
    return [*map(_entry, rows[: asked.most])]


async def _with_tasks(db: Database, rows: list[RawRow], host: str) -> list[Entry]:
    by_job: defaultdict[int, list[RawRow]] = defaultdict(list)
    for result in await db.rows(TASKS, host=host, jobs=[row.id for row in rows]):
        by_job[result.job_id].append(result)
    page, room = [], PAGE_CHARS
    for row in rows:
        page.append(_entry(row) | {"tasks": (tasks := await _tasks(db, row, by_job[row.id]))})
        if (room := room - len(json.dumps(tasks))) < 0:
            break
    return page


async def _tasks(db: Database, job: RawRow, results: list[RawRow]) -> list[TaskEntry]:
    """Ansible prints a task's diff just before its result."""
    tasks: list[TaskEntry] = []
    diffs, room = defaultdict[str | None, str](str), MAX_DIFF_CHARS
    printed: dict[int, str] = {}
    # The entry of a loop's first changed item stands for the whole loop, until the loop's own result comes.
    loop: TaskEntry | None = None
    for result in results:
        if result.kind == "diff":
            if room > 0 and result.number not in printed:
                printed = {
                    one["number"]: one["stdout"] for one in await packs.first_after(db, job.id, result.number - 1)
                }
            text = COLOUR.sub("", printed.get(result.number, ""))
            cut = f"[diffs are cut here; see troupe logs {job.name}]\n"
            if loop and loop["task"] == result.task:
                diffs[result.task] = loop["diff"] or ""
            diffs[result.task] += text if 0 < room >= len(text) else cut * (cut not in diffs[result.task])
            if loop and loop["task"] == result.task:
                loop["diff"] = diffs.pop(result.task)
            room -= len(text)
            continue
        origin = result.origin or {}
        if not origin and tasks and (tasks[-1]["task"], tasks[-1]["result"]) == (result.task, result.kind):
            continue  # Another item of a loop, from protocol 1.
        # An older RTE says nothing of a task's own mode.
        is_predicted = result.kind == "predicted" or (result.kind == "changed" and not origin and job.mode == "check")
        entry = TaskEntry(
            task=result.task,
            result="would change" if is_predicted else result.kind,
            module=origin.get("module"),
            file=origin.get("file"),
            line=origin.get("line"),
            diff=diffs.pop(result.task, None) or None,
        )
        if loop and "item" not in origin and _outcome(entry) == _outcome(loop):
            loop["task"] = entry["task"]
        else:
            tasks.append(entry)
        loop = entry if "item" in origin else None
    return tasks


def _outcome(task: TaskEntry) -> tuple[object, ...]:
    return task["result"], task["file"], task["line"]


async def hosts(db: Database, archive: UUID, asked: HostQuery) -> list[HostEntry]:
    tests = {
        "failing": f"failures >= {FAILURES_IN_A_ROW}",
        "drifted": "drifted IS NOT NULL",
        "unreached_since": "coalesce(last_reached < :unreached_since, true)",
    }
    clauses = " AND ".join(["true", *(test for name, test in tests.items() if getattr(asked, name))])
    rows = await db.rows(HOSTS.format(clauses, PAGE_HOSTS), archive=archive, **asked.model_dump())
    return [cast(HostEntry, _plain(row)) for row in rows]


async def record(db: Database, archive: UUID, name: str, *, of_launch: bool) -> ArchivedRecord | None:
    """The latest with that name, or the one with that uid."""
    columns = "uid::text, namespace, name, created_at, about"
    source = f"SELECT {columns} FROM job WHERE archive = :archive"
    if of_launch:
        source = f"SELECT {columns}, progress FROM launch WHERE phase IS NOT NULL"
        source += " AND troupe_archive_of(namespace, created_at) = :archive"
    is_uid = re.fullmatch(UID, name)
    test = (
        f"(name = CAST(:name AS text) OR uid = CAST(:name AS {'text' if of_launch else 'uuid'}))"
        if is_uid
        else "name = :name"
    )
    query = f"{source} AND namespace = {NAMESPACE} AND {test} ORDER BY finished_at DESC LIMIT 1"
    return await db.first(ArchivedRecord, query, archive=archive, name=name)


async def has_job(db: Database, namespace: str, name: str) -> bool:
    """Whether a Job of this name exists, or has existed."""
    query = "SELECT 1 FROM job WHERE namespace = :namespace AND name = :name LIMIT 1"
    return bool(await db.rows(query, namespace=namespace, name=name))


async def drifted_hosts(db: Database, cron_jobs: list[tuple[str, str, datetime]]) -> dict[tuple[str, str], int]:
    """For each namespace, name and time of creation that has had a run in check mode."""
    namespaces, names, since = ([one[place] for one in cron_jobs] for place in range(3))
    return {
        (row.namespace, row.name): row.hosts
        for row in await db.rows(DRIFT, namespaces=namespaces, names=names, since=since)
    }
