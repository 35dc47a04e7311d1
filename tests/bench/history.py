"""Measures the archive of finished Jobs.

It reports the time to query one host's last month among 100,000 Jobs, the size of compressed output, and whether
archiving or pruning delays the heartbeats of replicas.
"""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

from tests.bench.report import Result, in_turns, seconds_of
from tests.bench.start import ROUNDS, SHIPPED_POLL, troupe_first_task
from tests.support.database import DatabaseHarness
from tests.support.job_harness import JobHarness
from tests.support.marked import play
from tests.support.plays import say
from tests.support.stack import Stack
from troupe_core.database import archives, history, maintenance
from troupe_core.protocol.history import EntryQuery

JOBS, HOSTS_IN_A_JOB, HOSTS = 100_000, 50, 5000
# This inserts about 250 Jobs per day, going back from now. A tenth as many still cover 40 days, so both archives have
# the same last month.
FILL = f"""
WITH made AS (
    INSERT INTO job (uid, namespace, name, created_at, finished_at, deleted_at, ending, mode, archive, hosts_seen, output_dropped, about)
    SELECT gen_random_uuid(), :namespace, 'job-' || n, at, at, at, 'Succeeded', 'apply', :archive, {HOSTS_IN_A_JOB}, true,
        '{{"spec": {{"playbook": {{"path": "site.yml"}}}}}}'
    FROM generate_series(:count, 1, -1) n, LATERAL (SELECT now() - n * interval '1 day' / 251 AS at) moment RETURNING id, finished_at
), placed AS (
    SELECT *, ARRAY(SELECT 'host-' || (id * {HOSTS_IN_A_JOB} + n) % {HOSTS} FROM generate_series(1, {HOSTS_IN_A_JOB}) n) AS hosts FROM made
), feeds AS (INSERT INTO feed (job_id, reported, counted, filed) SELECT id, 1, true, true FROM made
), tasks AS (
    INSERT INTO task_result SELECT id, n, 'changed', 'task ' || n, '{{"module": "copy"}}', hosts, array_fill(n, ARRAY[{HOSTS_IN_A_JOB}])
    FROM placed, generate_series(1, 2) n
)
INSERT INTO host_result (job_id, host, slice, result, changed, archive, at, effect)
SELECT id, unnest(hosts), 0, 'ok', 2, :archive, finished_at, 'changed' FROM placed
"""
SIZE = "SELECT sum(pg_total_relation_size(name))::bigint FROM unnest(CAST(:names AS regclass[])) name"


async def fill_archive(db_harness, count, namespace="a", archive=None):
    """Fill an archive with `count` Jobs, and return its id."""
    archive = archive or await db_harness.archive()
    await db_harness.db.rows(FILL, count=count, archive=archive, namespace=namespace)
    await db_harness.db.rows("VACUUM ANALYZE")
    return archive


async def query_month(db_harness, archive):
    query = EntryQuery(host="host-7", since=datetime.now(UTC) - timedelta(days=30))
    assert len(await history.list_entries(db_harness.db, archive, query)) > 70


def store_realistic_output(harness):
    """Store the output of a typical role on 40 hosts: most results ok, some skipped, and some changed with a diff."""
    write = {
        "copy": {
            "content": "{% for n in range(12) %}option_{{ n }} = {{ 9999 | random }}\n{% endfor %}",
            "dest": "{{ playbook_dir }}/{{ inventory_hostname }}",
        }
    }
    tasks = [{"name": f"Check the setting number {n}", "assert": {"that": "true", "quiet": True}} for n in range(12)]
    tasks += [say("no", name=f"Only on another system, {n}", when=False) for n in range(6)]
    tasks += [
        say("{{ item }} on {{ inventory_hostname }}", name="Report the packages", loop=["nginx", "redis", "curl"]),
        write,
    ]
    hosts = 'web[01:40].example.com ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"'
    job = harness.run(
        harness.project("fleet", {"site.yml": json.dumps([play("all", *tasks)]), "hosts": hosts}) | {"diff": True}
    )
    assert job.phase == "Succeeded", job.message
    # Copy the Job until there are 200, so that the tables' fixed overhead does not distort the sizes.
    harness.sql(
        "INSERT INTO job (uid, namespace, name, created_at, finished_at, ending) SELECT gen_random_uuid(), 'a', 'copy', now(), now(), 'Succeeded' FROM generate_series(1, 199)"
    )
    harness.sql(
        "INSERT INTO feed (job_id, last_event) SELECT id, (SELECT max(number) FROM event) FROM job WHERE name = 'copy'"
    )
    columns = "number, at, slice, attempt, seconds, failed, changed, kind, host, task, stdout, origin"
    harness.sql(
        f"INSERT INTO event (job_id, {columns}) SELECT id, {columns} FROM event, (SELECT id FROM job WHERE name = 'copy') copies"
    )


async def slowest_heartbeat(replica, work):
    """Send heartbeats until `work` is done, and return the seconds that the slowest took."""
    working, times = asyncio.ensure_future(work), []
    while not working.done():
        began = time.perf_counter()
        await replica.beat()
        times.append(time.perf_counter() - began)
        await asyncio.sleep(0.02)
    await working
    return max(times)


def measure(servers):
    with JobHarness.open(servers.postgres_url) as harness:
        run, db_harness = harness.loop.run, harness.db_harness
        run(db_harness.archive())
        store_realistic_output(harness)
        rows = harness.sql(SIZE, names=["event"])[0][0]
        while_archiving = run(slowest_heartbeat(harness.replica, archives.archive_finished_jobs(db_harness.db)))
        packed = harness.sql(SIZE, names=["packed_output", "task_result"])[0][0]
        yield Result(
            "Finished output of a Job on 40 hosts, with its changed tasks",
            "kB",
            packed / 200e3,
            rows / 200e3,
            "as rows",
            at_most=0.25,
        )

    with asyncio.Runner() as loop, Stack.open(servers) as large, Stack.open(servers) as empty:
        for stack in (large, empty):
            stack.start(2, operator=SHIPPED_POLL).wait("default", "histories", log=bool)
        whole, tenth = (
            DatabaseHarness(None, url=large.database_url),
            loop.run(DatabaseHarness(servers.postgres_url).open()),
        )
        archive = loop.run(fill_archive(whole, JOBS, large.namespace, large.sql("SELECT id FROM archive")[0][0]))
        pairs = (whole, archive), (tenth, loop.run(fill_archive(tenth, JOBS // 10)))
        ours, small = in_turns(
            9, *(lambda pair=pair: seconds_of(lambda: loop.run(query_month(*pair))) for pair in pairs)
        )
        yield Result("A host's month among 100,000 Jobs and 5 million results", "s", ours, at_most=0.3)
        yield Result("The same", "s", ours, small, "among a tenth", at_most=2)
        results = large.sql("SELECT pg_total_relation_size('host_result')")[0][0]
        yield Result("A host's result in the archive", "bytes", results / JOBS / HOSTS_IN_A_JOB)
        ours, bare = in_turns(ROUNDS, lambda: troupe_first_task(large), lambda: troupe_first_task(empty), warm_up=3)
        yield Result("Create to first task, with that archive", "s", ours, bare, "with none", at_most=1.1)

        loop.run(tenth.archive(recordDays=0))
        while_pruning = loop.run(slowest_heartbeat(loop.run(tenth.replica()), maintenance.prune(tenth.db, 0)))
        yield Result(
            "The slowest heartbeat while 200 such Jobs are packed, or 10,000 pruned",
            "s",
            max(while_archiving, while_pruning),
            at_most=0.1,
        )
        for db_harness in (whole, tenth):
            loop.run(db_harness.db.close())
