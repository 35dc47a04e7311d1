"""Replicas whose engine cannot run Ansible, and what the Runner and its Jobs then show."""

from tests.support.database import LOG, phase, resource, with_database
from troupe_core.api.runner import Runner
from troupe_core.database import jobs, runners
from troupe_operator.jobs.status import build_status_from_row
from troupe_operator.runners import engine_errors, queue_limit
from troupe_operator.runners.status import build_status, state_for_pool

TOO_OLD = "found ansible-core 2.14.3, and Troupe needs 2.15 or later"


async def runner_status(db_harness):
    """Does what the operator does for each pool, and returns the Runner's status."""
    await engine_errors.record(db_harness.db, await runners.list_pools(db_harness.db))
    (pool,) = await runners.list_pools(db_harness.db)
    runner = resource(Runner, "pool", url="http://pool")
    return build_status(runner, pool, state_for_pool(runner, pool))


async def job_status(db_harness, uid):
    return build_status_from_row(await jobs.load_view(db_harness.db, uid), LOG)


@with_database
async def test_a_replica_claims_nothing_until_its_engine_works_and_the_job_says_why(db_harness):
    _, uid = await db_harness.submit()
    replica = await db_harness.replica(engine_error=TOO_OLD)
    assert not await replica.claim()
    version = (await jobs.load_view(db_harness.db, uid)).version
    runner, job = await runner_status(db_harness), await job_status(db_harness, uid)
    ready = runner.conditions[0]
    assert (ready.type, ready.status, ready.reason) == ("Ready", "False", "EngineUnavailable")
    assert (job.phase, job.reason) == ("Queued", "EngineUnavailable")
    assert TOO_OLD in ready.message and TOO_OLD in job.message
    assert (await jobs.load_view(db_harness.db, uid)).version > version, "the Job's status must be written again"
    assert [(one.draining, one.unavailable_reason) for one in runner.members] == [(False, "EngineUnavailable")]

    await replica.beat(engine_error=None, ansible="2.16.14", python="3.12.1")
    assert await replica.claim()
    runner, job = await runner_status(db_harness), await job_status(db_harness, uid)
    assert (runner.conditions[0].reason, runner.engine_error) == ("Ready", None)
    assert [(one.ansible, one.python) for one in runner.members] == [("2.16.14", "3.12.1")]
    assert (job.reason, job.ansible) == ("Running", "2.16.14")


@with_database
async def test_a_new_replica_with_a_wrong_image_leaves_the_work_to_the_old_one(db_harness):
    link = await db_harness.socket()
    old = await db_harness.replica("old", link=link)
    new = await db_harness.replica("new", link=link, engine_error=TOO_OLD)
    await db_harness.submit()
    assert not await new.claim() and await old.claim()
    runner = await runner_status(db_harness)
    assert (runner.conditions[0].reason, runner.engine_error) == ("Ready", None)
    assert [one.engine_error for one in runner.members] == [TOO_OLD, None]


@with_database
async def test_the_error_outlasts_the_replica_and_fails_a_job_that_has_waited_too_long(db_harness):
    _, uid = await db_harness.submit()
    replica = await db_harness.replica(engine_error=TOO_OLD)
    await runner_status(db_harness)
    await replica.beat(leaving=True)
    runner = await runner_status(db_harness)
    (condition,) = runner.conditions
    assert (condition.reason, runner.engine_error) == ("NoReplicas", TOO_OLD) and TOO_OLD in condition.message

    await queue_limit.enforce(db_harness.db, minutes=0)
    assert await phase(db_harness, uid) == ("Failed", "EngineUnavailable")
    assert TOO_OLD in (await job_status(db_harness, uid)).message
