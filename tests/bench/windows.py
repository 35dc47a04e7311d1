"""Measures what 10,000 Jobs cost while a maintenance window holds them, and how soon a Job starts when it opens."""

import asyncio
import time
from uuid import uuid4

from tests.bench.claim import time_claim
from tests.bench.etcd_copies import store_copies
from tests.bench.report import Result, in_turns
from tests.bench.scale import wait_until_idle
from tests.bench.start import PLAYBOOK, SHIPPED_POLL, first_task_time, troupe_first_task
from tests.bench.writes import WRITE
from tests.support.database import DatabaseHarness
from tests.support.stack import Stack
from tests.support.windows import CLOSED, store_windows, window_spec

HELD = 10_000
LABELS = {"env": "production"}
COLUMNS = """namespace, runner_id, log_key, generation, spec, labels, window_labels, about, mode, cron_job, blocker, hold,
    wake_at, paused_since, created_at, queued_at"""
# This copies the oldest job once for each uid.
COPY = f"""
WITH copies AS (
    INSERT INTO job (uid, name, {COLUMNS})
    SELECT copy, 'held-' || copy, {COLUMNS} FROM (SELECT * FROM job ORDER BY id LIMIT 1) model, unnest(CAST(:uids AS uuid[])) AS copy
    RETURNING id
), feeds AS (INSERT INTO feed (job_id, reported) SELECT id, 1 FROM copies)
INSERT INTO run (job_id) SELECT id FROM copies
"""
# This moves the opening in the database alone. An edit of the window would change the status of every held Job.
OPEN_SOON = """
WITH opened AS (UPDATE maintenance_window SET times = tstzmultirange(tstzrange(now() + '5 seconds', NULL))),
    woken AS (UPDATE job SET wake_at = now() + '5 seconds' WHERE hold IS NOT NULL)
SELECT extract(epoch FROM now())::float + 5
"""


async def prepare_held(url, count):
    """Create a database with `count` held jobs, and return it with a replica that can claim."""
    db_harness = await DatabaseHarness(url).open()
    await store_windows(db_harness.db, night=window_spec("Allow", CLOSED, **LABELS))
    await db_harness.submit(labels=LABELS)
    await db_harness.db.rows(COPY, uids=[uuid4() for _ in range(count - 1)])
    return db_harness, await db_harness.replica()


def measure_claim(servers):
    with asyncio.Runner() as runner:
        sides = [runner.run(prepare_held(servers.postgres_url, count)) for count in (HELD, 1)]
        many, one = in_turns(200, *(lambda side=side: runner.run(time_claim(*side)) for side in sides), warm_up=20)
        for db_harness, _ in sides:
            runner.run(db_harness.db.close())
    return Result(f"Claim with {HELD:,} Jobs held by a window", "ms", many, one, "with one", at_most=1.5)


def hold_jobs(servers, stack, count):
    """Give a stack `count` held Jobs, and return the name of the one that is first in the queue.

    The others go straight into etcd and the database. Through the API server it would take half an hour under qemu.
    """
    stack.start(operator=SHIPPED_POLL)
    stack.create("MaintenanceWindow", "night", spec=window_spec("Allow", CLOSED, **LABELS))
    stack.wait(first := stack.job(playbook=PLAYBOOK, metadata={"labels": LABELS}), reason="OutsideWindow")
    uids = [str(uuid4()) for _ in range(count - 1)]
    stack.sql(COPY.replace(":uids", "%s"), uids)
    store_copies(servers.plane.etcd_url, stack.get(first), {f"held-{uid}": uid for uid in uids})
    return first


def count_writes(stack):
    return sum(map(float, WRITE.findall(stack.api.call("GET", "/metrics"))))


def time_opening(stack, first):
    """Open the window, and return the seconds from then until the first Job's first task."""
    ((opens,),) = stack.sql(OPEN_SOON)
    time.sleep(10)  # Watching the Job would take CPU from what is being measured.
    stack.succeeded(first, 600)
    return first_task_time(stack.events(first)) - opens


def measure(servers):
    yield measure_claim(servers)
    with Stack.open(servers) as alone, Stack.open(servers) as full:
        firsts = hold_jobs(servers, alone, 1), hold_jobs(servers, full, HELD)
        # A restart makes the operator look at every Job, so it is when needless writes are most likely.
        before = count_writes(full)
        full.operator.stop()
        full.operator.start()
        wait_until_idle(full.operator)
        title = f"API writes for {HELD:,} held Jobs, while they wait and the operator restarts"
        yield Result(title, "writes", count_writes(full) - before, at_most=0)
        beside, usual = in_turns(11, *(lambda stack=stack: troupe_first_task(stack) for stack in (full, alone)))
        yield Result(f"Create to first task beside {HELD:,} held Jobs", "s", beside, usual, "beside one", at_most=1.5)
        for stack, first, held in zip((alone, full), firsts, ("one held Job", f"{HELD:,} held Jobs"), strict=True):
            yield Result(f"Window's opening to first task, with {held}", "s", time_opening(stack, first), at_most=1)
