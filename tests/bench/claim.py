"""Measures whether a long queue slows down a claim, the query by which a replica takes its next run.

It compares a backlog of 100,000 runs that the claim must skip with a backlog of 100.
"""

import asyncio
import time

from tests.bench.report import Result, in_turns
from tests.support.database import DatabaseHarness

# Each of these specs gives a different reason why the claim must skip a run.
BACKLOGS = {
    "queued": {"priority": -1},
    "blocked by a lock": {"locks": ["taken"]},
    "too big": {"memory": "2Gi", "priority": 1},
}
# This copies the newest job `count` times. The planner's statistics are left stale on purpose, as after a burst.
COPY = """
WITH model AS (SELECT * FROM job ORDER BY id DESC LIMIT 1), copies AS (
    INSERT INTO job (uid, namespace, name, runner_id, spec, priority, memory, locks, blocker, slot_wait_since, created_at, queued_at)
    SELECT gen_random_uuid(), namespace, name, runner_id, spec, priority, memory, locks, blocker, slot_wait_since, created_at, queued_at
    FROM model, generate_series(1, :count) RETURNING *
), feeds AS (INSERT INTO feed (job_id) SELECT id FROM copies
), requests AS (INSERT INTO lock_request (job_id, namespace, name, priority) SELECT id, namespace, unnest(locks), priority FROM copies)
INSERT INTO run (job_id, state, runner_id, memory, priority, created_at)
SELECT id, CASE WHEN blocker IS NULL THEN 'ready' ELSE 'blocked' END, runner_id, memory, priority, created_at FROM copies
"""


async def prepare_backlog(url, backlog, count):
    """Create a database with a backlog of `count` runs, and return it with a replica that can claim."""
    db_harness = await DatabaseHarness(url).open()
    await db_harness.submit(locks=["taken"])
    await (await db_harness.replica("holder")).claim()
    await db_harness.submit(**backlog)
    await db_harness.db.rows(COPY, count=count - 1)
    return db_harness, await db_harness.replica()


async def time_claim(db_harness, replica):
    """Submit a Job that goes ahead of the backlog, and return the milliseconds that claiming it takes."""
    _, uid = await db_harness.submit()
    began = time.perf_counter()
    run = await replica.claim()
    took = time.perf_counter() - began
    assert str(run.job) == uid
    await replica.finish(run)
    return took * 1000


def measure(servers):
    for name, backlog in BACKLOGS.items():
        with asyncio.Runner() as runner:
            sides = [runner.run(prepare_backlog(servers.postgres_url, backlog, count)) for count in (100_000, 100)]
            many, few = in_turns(
                200, *(lambda side=side, run=runner.run: run(time_claim(*side)) for side in sides), warm_up=20
            )
            for db_harness, _ in sides:
                runner.run(db_harness.db.close())
        yield Result(f"Claim with 100,000 runs {name}", "ms", many, few, "with 100", at_most=2)
