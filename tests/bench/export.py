"""Measures the CPU time of the export for auditors, in the database, the operator and the client together.

A tenth of the Jobs are steps of approved Launches. The time for one row must not grow with the size of the archive.
"""

import asyncio
import json
import os
import time

import psutil

from tests.bench.report import Result
from tests.support.database import DatabaseHarness
from tests.support.exports import LocalArchive
from troupe_core.client.history_export import export_csv

JOBS, FEW_JOBS, HOSTS_IN_A_JOB = int(os.environ.get("EXPORT_JOBS", "100000")), 2000, 5
NOON = "2026-01-01T12:00:00Z"
APPROVAL = {"count": 1, "openTime": NOON, "deadline": NOON, "approvedBy": ["bob"]}
PROGRESS = {"phase": "Succeeded", "steps": [{"name": "it", "template": "t", "uid": "UID", "approval": APPROVAL}]}
RECORD = {"spec": {"playbook": {"path": "site.yml"}, "source": {"git": {"url": "https://git.example.com/ops.git"}}}}
FILL = f"""
WITH made AS (
    INSERT INTO job (uid, namespace, name, created_at, started_at, finished_at, ending, mode, archive, hosts_seen, about, created_by, revision, launch)
    SELECT gen_random_uuid(), 'a', 'job-' || n, at, at, at, 'Succeeded', 'apply', :archive, {HOSTS_IN_A_JOB}, :record, 'alice',
        md5(n::text), CASE WHEN n % 10 = 0 THEN gen_random_uuid()::text END
    FROM generate_series(:count, 1, -1) n, LATERAL (SELECT now() - n * interval '1 minute' AS at) moment RETURNING *
), launches AS (
    INSERT INTO launch (uid, namespace, name, salt, template, created_by, phase, created_at, finished_at, about, progress)
    SELECT launch, 'a', name, '', 't', 'alice', 'Succeeded', created_at, finished_at, '{{}}', replace(:progress, 'UID', uid::text)
    FROM made WHERE launch IS NOT NULL
)
INSERT INTO host_result (job_id, host, slice, result) SELECT id, 'host-' || n, 0, 'ok' FROM made, generate_series(1, {HOSTS_IN_A_JOB}) n
"""


async def time_export(postgres_url, count):
    """Returns the CPU seconds that this process and the database take to export `count` Jobs."""
    db_harness = await DatabaseHarness(postgres_url, connections=1).open()
    db, archive = db_harness.db, await LocalArchive.open(db_harness)
    await db.rows(FILL, count=count, archive=archive.id, record=json.dumps(RECORD), progress=json.dumps(PROGRESS))
    await db.rows("ANALYZE")
    backend = psutil.Process(await db.value("SELECT pg_backend_pid()"))
    python, database = time.process_time(), sum(backend.cpu_times()[:2])
    lines = sum([piece.count("\n") async for piece in export_csv([archive], {})])
    seconds = time.process_time() - python, sum(backend.cpu_times()[:2]) - database
    await db.close()
    assert lines == 1 + count + count // 10
    return seconds


def measure(servers):
    few, many = (asyncio.run(time_export(servers.postgres_url, count)) for count in (FEW_JOBS, JOBS))
    yield Result(f"CPU to export {JOBS:,} Jobs, in Python", "s", many[0])
    yield Result("The same, in PostgreSQL", "s", many[1])
    each, each_of_few = 1e6 * sum(many) / JOBS, 1e6 * sum(few) / FEW_JOBS
    yield Result("CPU for each of those Jobs", "µs", each, each_of_few, f"among {FEW_JOBS:,}", at_most=1.5)
