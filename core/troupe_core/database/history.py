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
from troupe_core.database import output_chunks
from troupe_core.database.connection import Database, RawRow
from troupe_core.database.rows import ArchivedRecord
from troupe_core.protocol import history as protocol
from troupe_core.protocol.history import Entry, EntryQuery, HostEntry, HostQuery, TaskEntry
from troupe_core.protocol.task_results import strip_colours

PAGE_HOSTS = 2000
PAGE_CHARS = 2**20
# This bounds the diffs of one Job on one host.
MAX_DIFF_CHARS = 256 * 1024
ARCHIVE_NAMESPACE = "(SELECT namespace FROM archive WHERE id = :archive)"
JOB_COLUMNS = """
    'job' AS kind, j.id, j.name, j.uid::text, j.finished_at AS ended, j.phase, j.created_by AS by, j.template,
    l.name AS launch, j.mode, j.about, j.revision, j.hosts_seen AS hosts, j.hosts_changed AS changed,
    j.hosts_drifted AS would_change, j.hosts_failed AS failed, j.deleted_at IS NOT NULL AS deleted
"""
# The next three queries are the sources of entries. Each calls its main table `j`, so that they can share filters.
JOBS = f"SELECT {JOB_COLUMNS} FROM job j LEFT JOIN launch l ON l.uid = j.launch WHERE j.archive = :archive"
JOBS_OF_HOST = f"""
SELECT {JOB_COLUMNS}, r.result, r.message
FROM host_result r JOIN job j ON j.id = job_id LEFT JOIN launch l ON l.uid = j.launch
WHERE r.archive = :archive AND r.host = :host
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
WHERE namespace = {ARCHIVE_NAMESPACE} AND finished_at IS NOT NULL AND phase IS NOT NULL
    AND troupe_archive_of(namespace, created_at) = :archive
"""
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
LAUNCH_FILTERS = JOB_FILTERS | {"template": "j.template = :template", "changed": "steps.changed > 0"}
# A row of `task_result` lists many hosts, each with the number of its event. This query picks out one host.
TASKS_OF_HOST = """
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
    fields.pop("id", None)
    playbook = json.loads(about)["spec"]["playbook"] if (about := fields.pop("about")) else None
    fields["playbook"] = playbook and playbook_name(playbook)
    return cast(Entry, fields)


async def _select_newest(
    db: Database, archive: UUID, query: EntryQuery, source: str, filters: dict[str, str], ended: str = "j.finished_at"
) -> list[RawRow]:
    """Reads one page from a source of entries. `ended` is the column of end times that the source has an index on."""
    # The uid breaks ties between equal times. It sorts by bytes, as it does in Python, which merges the sources.
    before = f'{ended} <= :before AND ({ended} < :before OR j.uid::text COLLATE "C" < :before_uid)'
    filters = filters | {"since": f"{ended} >= :since", "before": before}
    clauses = "".join(f" AND {condition}" for field, condition in filters.items() if getattr(query, field))
    labels = json.dumps([one._asdict() for one in protocol.parse_selector(query.selector)])
    sql = f'{source}{clauses} ORDER BY {ended} DESC, j.uid::text COLLATE "C" DESC LIMIT :most'
    return [*await db.rows(sql, archive=archive, labels=labels, **query.model_dump())]


async def find_namespace(db: Database, archive: UUID) -> str | None:
    namespace: str | None = await db.value(f"SELECT {ARCHIVE_NAMESPACE}", archive=archive)
    return namespace


async def list_entries(db: Database, archive: UUID, query: EntryQuery) -> list[Entry]:
    """Returns Jobs and Launches, the newest first. A page may be short, so only an empty one marks the end."""
    if query.host is not None:
        rows = await _select_newest(db, archive, query, JOBS_OF_HOST, HOST_FILTERS, "r.at")
        return await _add_tasks(db, rows, query.host)
    rows = await _select_newest(db, archive, query, JOBS, JOB_FILTERS)
    rows += await _select_newest(db, archive, query, LAUNCHES, LAUNCH_FILTERS)
    rows.sort(key=lambda row: (row.ended, row.uid), reverse=True)
    return [*map(_to_entry, rows[: query.most])]


async def _add_tasks(db: Database, jobs: list[RawRow], host: str) -> list[Entry]:
    """Returns each Job's entry with the tasks that changed or failed on the host, until the page is full."""
    by_job: defaultdict[int, list[RawRow]] = defaultdict(list)
    for result in await db.rows(TASKS_OF_HOST, host=host, jobs=[job.id for job in jobs]):
        by_job[result.job_id].append(result)
    page, chars_left = [], PAGE_CHARS
    for job in jobs:
        task_list = _TaskList(db, job)
        for result in by_job[job.id]:
            if result.kind == "diff":
                await task_list.add_diff(result)
            else:
                task_list.add_result(result)
        page.append(_to_entry(job) | {"tasks": task_list.tasks})
        if (chars_left := chars_left - len(json.dumps(task_list.tasks))) < 0:
            break
    return page


class _TaskList:
    """Builds the tasks of one Job on one host from that host's rows of `task_result`, taken in the order of events."""

    def __init__(self, db: Database, job: RawRow) -> None:
        self.tasks: list[TaskEntry] = []
        self._db, self._job, self._chars_left = db, job, MAX_DIFF_CHARS
        # Ansible prints a diff just before its result, so each waits here under its task's name.
        self._pending_diffs = defaultdict[str | None, str](str)
        # This is the text of each event in the chunk of output that was read last, by the event's number.
        self._stdout: dict[int, str] = {}
        # The entry of a loop's first changed item stands for the whole loop, until the loop's own result comes.
        self._open_loop: TaskEntry | None = None

    async def add_diff(self, row: RawRow) -> None:
        if self._chars_left > 0 and row.number not in self._stdout:
            chunk = await output_chunks.read_chunk_after(self._db, self._job.id, row.number - 1)
            self._stdout = {event["number"]: event["stdout"] for event in chunk}
        text = strip_colours(self._stdout.get(row.number, ""))
        loop = self._open_loop if self._open_loop and self._open_loop["task"] == row.task else None
        diff = (loop["diff"] or "") if loop else self._pending_diffs[row.task]
        if self._chars_left > 0 and len(text) <= self._chars_left:
            diff += text
        elif (marker := f"[diffs are cut here; see troupe logs {self._job.name}]\n") not in diff:
            diff += marker
        self._chars_left -= len(text)
        if loop:
            loop["diff"] = diff
        else:
            self._pending_diffs[row.task] = diff

    def add_result(self, row: RawRow) -> None:
        # `origin` has the task's module, file and line. Rows that early releases stored lack it. Such a Job has a row
        # for each item of a loop, and only the Job's mode says whether a change was real.
        origin = row.origin or {}
        if not origin and self.tasks and (self.tasks[-1]["task"], self.tasks[-1]["result"]) == (row.task, row.kind):
            return
        is_predicted = row.kind == "predicted" or (row.kind == "changed" and not origin and self._job.mode == "check")
        entry = TaskEntry(
            task=row.task,
            result="would change" if is_predicted else row.kind,
            module=origin.get("module"),
            file=origin.get("file"),
            line=origin.get("line"),
            diff=self._pending_diffs.pop(row.task, None) or None,
        )
        if self._open_loop and "item" not in origin and _result_and_place(entry) == _result_and_place(self._open_loop):
            self._open_loop["task"] = entry["task"]
        else:
            self.tasks.append(entry)
        self._open_loop = entry if "item" in origin else None


def _result_and_place(task: TaskEntry) -> tuple[object, ...]:
    return task["result"], task["file"], task["line"]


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
