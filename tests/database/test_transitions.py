"""How the database's functions handle each race, lost reply, upgrade and restore, one case at a time.

The replicas, which normally run Ansible, are simulated. `test_transition_model.py` tests random sequences of the same calls.
"""

import asyncio
from datetime import timedelta
from uuid import uuid4

import psycopg
import pytest

from hack.postgres import create_database
from tests.support.database import CIPHER, lines, new_job, output, phase, with_database
from tests.support.dumps import dump_of, restore
from troupe_core.api.job import Job
from troupe_core.database import disk_space, jobs, recovery
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.migrate import migrate
from troupe_core.database.replicas import DatabaseLink, SocketLimits
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import PROTOCOL, Claim
from troupe_core.runtime.errors import UnavailableError
from troupe_core.security.encryption import Cipher


async def wait_until_blocked(db_harness, task):
    """Return once the task has finished or is waiting for a table lock."""
    waits = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    while not (task.done() or await db_harness.db.value(waits)):
        await asyncio.sleep(0.01)


@with_database
async def test_a_claim_repeated_after_a_lost_reply_returns_the_same_run(db_harness):
    _, uid = await db_harness.submit()
    await db_harness.submit()
    replica = await db_harness.replica()
    lost = await db_harness.link.claim(Claim(incarnation=replica.incarnation, ticket=1))
    await replica.beat()  # This heartbeat omits the run, but its ticket shows that the reply has not arrived.
    assert (await replica.claim()).run == lost.run and await phase(db_harness, uid) == ("Running", None)
    assert await db_harness.db.value("SELECT count(*) FROM run WHERE state = 'running'") == 1


@with_database
async def test_abort_ends_a_waiting_job_at_once_and_frees_a_running_jobs_lock_only_after_it_stops(db_harness):
    (running, first), (waiting, second), (_, third) = [await db_harness.submit(locks=["db"]) for _ in range(3)]
    replica = await db_harness.replica()
    run = await replica.claim()
    for job in (waiting, running):
        await db_harness.abort(job)
    assert [(await phase(db_harness, uid))[0] for uid in (first, second)] == ["Running", "Aborted"]
    assert (await replica.beat()).stop == [run.run] and await replica.claim() is None
    await replica.finish(run, "Aborted")
    assert str((await replica.claim()).job) == third


@with_database
async def test_a_replaced_process_is_told_to_stop_and_its_late_output_changes_no_result(db_harness):
    _, uid = await db_harness.submit(locks=["db"])
    await db_harness.submit(locks=["db"])
    old = await db_harness.replica()
    run = await old.claim()
    new = await db_harness.replica()
    reply = await old.beat()
    assert reply.superseded and reply.stop == [run.run] and await old.claim() is None
    await old.append(run, 1, lines("late\n"))
    await old.finish(run, events=1)
    assert (
        await phase(db_harness, uid) == ("Abandoned", "ReplicaRestarted") and await output(db_harness, uid) == "late\n"
    )
    assert await new.claim() is None  # The lock is held until the old process's lease has expired.
    await db_harness.pass_time()
    assert await new.claim()


@with_database
async def test_output_stored_twice_appears_once_and_a_gap_is_marked(db_harness):
    _, uid = await db_harness.submit()
    replica = await db_harness.replica()
    run = await replica.claim()
    for first, texts in ((1, "ab"), (1, "ab"), (2, "bc"), (1, "a"), (6, "f")):
        await replica.append(run, first, lines(*texts))
    assert await output(db_harness, uid) == "abc[2 events are missing here: the database lost them]\nf"


@with_database
async def test_every_lease_restarts_after_a_database_outage(db_harness):
    await db_harness.replica()
    for table, column in (("replica", "heartbeat_at"), ("ledger", "steady_since"), ("ledger", "ticked_at")):
        await db_harness.db.rows(f"UPDATE {table} SET {column} = now() - interval '1 day'")
    assert (await db_harness.tick()).expired == []
    await db_harness.db.rows("UPDATE ledger SET steady_since = now() - interval '601 seconds'")
    assert len((await db_harness.tick()).expired) == 1


@with_database
async def test_claims_pause_when_the_tables_change_until_they_are_verified(db_harness):
    await db_harness.db.rows("TRUNCATE job CASCADE")
    await db_harness.submit()
    replica = await db_harness.replica()
    assert await replica.claim() is None
    await recovery.mark_verified(db_harness.db, (await db_harness.tick()).unverified_epoch)
    assert await replica.claim()


@with_database
async def test_a_heartbeat_abandons_a_job_whose_claim_or_result_the_database_has_lost(db_harness):
    uids = [(await db_harness.submit())[1] for _ in range(2)]
    replica = await db_harness.replica()
    unclaimed, finished = await replica.claim(), await replica.claim()
    await db_harness.db.rows("UPDATE run SET state = 'ready', incarnation = NULL WHERE id = :run", run=unclaimed.run)
    del replica.held[finished.run]
    assert (await replica.beat()).stop == [unclaimed.run]
    assert [await phase(db_harness, uid) for uid in uids] == [("Abandoned", "LedgerLost")] * 2


@with_database
async def test_a_replica_claims_only_jobs_whose_inputs_it_can_decrypt(db_harness):
    await db_harness.submit(Inputs(secrets={"pin": {"pin": b"1234"}}))
    other_key = DatabaseLink(
        db_harness.db, Cipher("another-key-altogether"), db_harness.link._fingerprint, url=db_harness.link._url
    )
    assert await (await db_harness.replica("stale", link=other_key)).claim() is None
    assert (await (await db_harness.replica()).claim()).inputs.secrets == {"pin": {"pin": b"1234"}}


@with_database
async def test_a_replica_of_the_last_release_finishes_its_run_and_claims_no_more(db_harness):
    link = await db_harness.socket()
    (_, held), (_, queued) = await db_harness.submit(), await db_harness.submit()
    old = await db_harness.replica("old", link=link)
    run = await old.claim()
    await db_harness.db.rows("UPDATE replica SET protocol = protocol - 1")
    old.identity.protocol = PROTOCOL - 1
    assert await old.claim() is None and (await old.beat()).stop == []
    assert (await jobs.load_view(db_harness.db, queued)).is_runner_outdated
    await old.finish(run)
    assert await phase(db_harness, held) == ("Succeeded", None)

    new = await db_harness.replica("new", link=link)
    await db_harness.replica("old", link=link, protocol=PROTOCOL - 1)  # A restart must not make it the active replica.
    assert not (await jobs.load_view(db_harness.db, queued)).is_runner_outdated and await new.claim()


@with_database
async def test_an_operator_of_the_last_release_stops_leading(db_harness):
    old = {"operator": db_harness.operator, "home": "a", "lead": timedelta(hours=1), "protocol": PROTOCOL - 1}
    assert (await db_harness.tick()).leading and not (await db_harness.db.call("tick", **old))["leading"]
    await db_harness.db.rows("UPDATE ledger SET leader_until = now()")
    await db_harness.db.call("tick", **old)
    db_harness.operator = uuid4()
    assert (await db_harness.tick()).leading


@with_database
async def test_the_socket_of_another_runner_can_neither_claim_nor_change_a_run(db_harness):
    _, uid = await db_harness.submit()
    await db_harness.submit()
    replica = await db_harness.replica()
    run = await replica.claim()
    other = await db_harness.db.value(
        "INSERT INTO runner (namespace, name, mode) VALUES ('a', 'dmz', 'Outbound') RETURNING id"
    )
    replica.link = DatabaseLink(db_harness.db, CIPHER, "theirs", limits=SocketLimits(other, 600, 2**30))
    assert not (await replica.beat(held=[])).accepted and await replica.claim() is None
    await replica.append(run, 1, lines("forged"))
    await replica.finish(run)
    assert await phase(db_harness, uid) == ("Running", None) and await output(db_harness, uid) == ""


@with_database
async def test_small_jobs_cannot_starve_a_big_one_and_only_one_replica_waits_for_it(db_harness):
    replicas = [await db_harness.replica(name, slots=9) for name in ("roomy", "busy")]
    for replica, memory in zip(replicas, ("300Mi", "400Mi"), strict=True):
        await db_harness.submit(memory=memory)
        await replica.claim()
    roomy, busy = replicas
    _, big = await db_harness.submit(memory="900Mi")
    for _ in range(3):
        await db_harness.submit(memory="200Mi")
    assert await roomy.claim() is None and (await busy.claim()).spec.memory == "200Mi"
    await roomy.finish(*roomy.held.values())
    assert str((await roomy.claim()).job) == big


@with_database
async def test_a_job_that_waits_for_two_locks_is_not_overtaken_by_a_later_job(db_harness):
    replica = await db_harness.replica(slots=9)
    await db_harness.submit(locks=["a"])
    holder = await replica.claim()
    _, both = await db_harness.submit(locks=["b", "a"])
    await db_harness.submit(locks=["b"])
    assert await replica.claim() is None
    await replica.finish(holder)
    assert str((await replica.claim()).job) == both


def test_operators_may_migrate_at_once_and_leave_a_newer_schema_alone(postgres_url):
    async def run():
        db = Database(create_database(postgres_url, f"at_once_{id(run)}"))
        await asyncio.gather(*(migrate(db) for _ in range(3)))
        await db.rows("UPDATE alembic_version SET version_num = '9999'")
        await db.rows("CREATE OR REPLACE FUNCTION troupe_epoch() RETURNS text LANGUAGE sql AS $$ SELECT 'newer' $$")
        await migrate(db)
        assert await db.value("SELECT troupe_epoch()") == "newer"
        await db.close()

    asyncio.run(run())


@with_database
async def test_output_or_a_result_abandons_a_job_whose_claim_the_database_has_lost(db_harness):
    uids = [(await db_harness.submit())[1] for _ in range(2)]
    replica = await db_harness.replica()
    with_output, with_result = await replica.claim(), await replica.claim()
    await db_harness.db.rows("UPDATE run SET state = 'ready', incarnation = NULL")
    await replica.append(with_output, 1, lines("x"))
    await replica.finish(with_result)
    assert [await phase(db_harness, uid) for uid in uids] == [("Abandoned", "LedgerLost")] * 2


@with_database
async def test_a_runner_with_a_long_lock_queue_can_be_suspended_and_keeps_the_order(db_harness):
    uids = [(await db_harness.submit(locks=["db"]))[1] for _ in range(350)]
    replica = await db_harness.replica()
    await db_harness.declare(suspend=True)
    assert await replica.claim() is None
    await db_harness.declare()
    assert str((await replica.claim()).job) == uids[0] and await replica.claim() is None


@with_database
async def test_connections_to_a_demoted_server_are_replaced(db_harness):
    await db_harness.db.rows("SET default_transaction_read_only = on")
    with pytest.raises(UnavailableError, match="read-only"):
        await db_harness.tick()
    assert (await db_harness.tick()).leading


@with_database
async def test_a_second_job_for_the_same_step_is_recorded_without_its_launch(db_harness):
    first, second = new_job(), new_job()
    owner = {"apiVersion": "troupe.run/v1alpha1", "kind": "Launch", "name": "it", "uid": "its-uid"}
    for job, launch in ((first, "its-uid"), (second, None), (second, None)):
        job.body["metadata"]["ownerReferences"] = [owner]
        assert (await jobs.ensure_row(db_harness.db, Job(job.body))).launch == launch


@with_database
async def test_a_job_that_a_restore_lost_does_not_run_again_even_if_its_replica_leaves_before_it_is_recorded(
    db_harness,
):
    job, replica = new_job(), await db_harness.replica()
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, job), job, db_harness.runner, Inputs()
    )
    await replica.finish(await replica.claim())
    await db_harness.db.rows("DELETE FROM job")
    await db_harness.db.rows("UPDATE ledger SET verified_epoch = 'an earlier one'")
    await replica.beat(leaving=True)
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, job), job, db_harness.runner, Inputs()
    )
    assert await phase(db_harness, job.uid) == ("Abandoned", "LedgerLost")


@with_database
async def test_a_change_after_a_restore_is_reported_even_if_a_higher_version_was_reported_before(db_harness):
    (job, uid), dump = await db_harness.submit(), dump_of(db_harness)
    for priority in (1, 2, 3):
        await db_harness.change(job, priority)
    written = await jobs.load_view(db_harness.db, uid)
    restore(db_harness, dump)
    await jobs.mark_reported(db_harness.db, written)
    await db_harness.abort(job)
    assert (await db_harness.tick()).unreported == ["a/job"]


@with_database
async def test_a_job_never_gets_the_spec_of_one_that_had_its_id_before_a_restore(db_harness):
    earlier, later = new_job(), new_job()
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, later), earlier, db_harness.runner, Inputs()
    )
    assert await phase(db_harness, later.uid) == ("Pending", None)


@with_database
async def test_a_job_never_gets_the_spec_of_one_whose_id_it_reuses_during_the_submission(db_harness):
    earlier, later, dump = new_job(), new_job(), dump_of(db_harness)
    row = await jobs.ensure_row(db_harness.db, earlier)
    restore(db_harness, dump)
    # The table lock pauses the submission between its check of the row and its write.
    async with await psycopg.AsyncConnection.connect(db_harness.database_url) as holder:
        await holder.execute("LOCK unrecorded_run")
        submitting = asyncio.create_task(jobs.submit(db_harness.db, CIPHER, row, earlier, db_harness.runner, Inputs()))
        await wait_until_blocked(db_harness, submitting)
        assert (await jobs.ensure_row(db_harness.db, later)).id == row.id
    await submitting
    assert await phase(db_harness, later.uid) == ("Pending", None)


@with_database
async def test_measuring_the_database_raises_if_a_restore_drops_a_table_meanwhile(db_harness):
    async with await psycopg.AsyncConnection.connect(db_harness.database_url) as restorer:
        await restorer.execute("DROP TABLE bundle_part")
        measuring = asyncio.create_task(disk_space.measure_database(db_harness.db))
        await wait_until_blocked(db_harness, measuring)
    with pytest.raises(DatabaseRestoredError):
        await measuring
