"""How the database's functions handle each race, lost reply, upgrade and restore, one case at a time.

The replicas, which normally run Ansible, are simulated. `test_transition_model.py` tests random sequences of the same calls.
"""

import asyncio
from datetime import timedelta
from uuid import uuid4

import psycopg
import pytest

from hack.postgres import create_database
from tests.support.books import CIPHER, lines, new_job, output, phase, with_books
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


async def wait_until_blocked(books, task):
    """Return once the task has finished or is waiting for a table lock."""
    waits = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    while not (task.done() or await books.db.value(waits)):
        await asyncio.sleep(0.01)


@with_books
async def test_a_claim_repeated_after_a_lost_reply_returns_the_same_run(books):
    _, uid = await books.submit()
    await books.submit()
    replica = await books.replica()
    lost = await books.link.claim(Claim(incarnation=replica.incarnation, ticket=1))
    await replica.beat()  # This heartbeat omits the run, but its ticket shows that the reply has not arrived.
    assert (await replica.claim()).run == lost.run and await phase(books, uid) == ("Running", None)
    assert await books.db.value("SELECT count(*) FROM run WHERE state = 'running'") == 1


@with_books
async def test_abort_ends_a_waiting_job_at_once_and_frees_a_running_jobs_lock_only_after_it_stops(books):
    (running, first), (waiting, second), (_, third) = [await books.submit(locks=["db"]) for _ in range(3)]
    replica = await books.replica()
    run = await replica.claim()
    for job in (waiting, running):
        await books.abort(job)
    assert [(await phase(books, uid))[0] for uid in (first, second)] == ["Running", "Aborted"]
    assert (await replica.beat()).stop == [run.run] and await replica.claim() is None
    await replica.finish(run, "Aborted")
    assert str((await replica.claim()).job) == third


@with_books
async def test_a_replaced_process_is_told_to_stop_and_its_late_output_changes_no_result(books):
    _, uid = await books.submit(locks=["db"])
    await books.submit(locks=["db"])
    old = await books.replica()
    run = await old.claim()
    new = await books.replica()
    reply = await old.beat()
    assert reply.superseded and reply.stop == [run.run] and await old.claim() is None
    await old.append(run, 1, lines("late\n"))
    await old.finish(run, events=1)
    assert await phase(books, uid) == ("Abandoned", "ReplicaRestarted") and await output(books, uid) == "late\n"
    assert await new.claim() is None  # The lock is held until the old process's lease has expired.
    await books.pass_time()
    assert await new.claim()


@with_books
async def test_output_stored_twice_appears_once_and_a_gap_is_marked(books):
    _, uid = await books.submit()
    replica = await books.replica()
    run = await replica.claim()
    for first, texts in ((1, "ab"), (1, "ab"), (2, "bc"), (1, "a"), (6, "f")):
        await replica.append(run, first, lines(*texts))
    assert await output(books, uid) == "abc[2 events are missing here: the database lost them]\nf"


@with_books
async def test_every_lease_restarts_after_a_database_outage(books):
    await books.replica()
    for table, column in (("replica", "heartbeat_at"), ("ledger", "steady_since"), ("ledger", "ticked_at")):
        await books.db.rows(f"UPDATE {table} SET {column} = now() - interval '1 day'")
    assert (await books.tick()).expired == []
    await books.db.rows("UPDATE ledger SET steady_since = now() - interval '601 seconds'")
    assert len((await books.tick()).expired) == 1


@with_books
async def test_claims_pause_when_the_tables_change_until_they_are_verified(books):
    await books.db.rows("TRUNCATE job CASCADE")
    await books.submit()
    replica = await books.replica()
    assert await replica.claim() is None
    await recovery.mark_verified(books.db, (await books.tick()).unverified_epoch)
    assert await replica.claim()


@with_books
async def test_a_heartbeat_abandons_a_job_whose_claim_or_result_the_database_has_lost(books):
    uids = [(await books.submit())[1] for _ in range(2)]
    replica = await books.replica()
    unclaimed, finished = await replica.claim(), await replica.claim()
    await books.db.rows("UPDATE run SET state = 'ready', incarnation = NULL WHERE id = :run", run=unclaimed.run)
    del replica.held[finished.run]
    assert (await replica.beat()).stop == [unclaimed.run]
    assert [await phase(books, uid) for uid in uids] == [("Abandoned", "LedgerLost")] * 2


@with_books
async def test_a_replica_claims_only_jobs_whose_inputs_it_can_decrypt(books):
    await books.submit(Inputs(secrets={"pin": {"pin": b"1234"}}))
    other_key = DatabaseLink(books.db, Cipher("another-key-altogether"), books.link._fingerprint, url=books.link._url)
    assert await (await books.replica("stale", link=other_key)).claim() is None
    assert (await (await books.replica()).claim()).inputs.secrets == {"pin": {"pin": b"1234"}}


@with_books
async def test_a_replica_of_the_last_release_finishes_its_run_and_claims_no_more(books):
    link = await books.socket()
    (_, held), (_, queued) = await books.submit(), await books.submit()
    old = await books.replica("old", link=link)
    run = await old.claim()
    await books.db.rows("UPDATE replica SET protocol = protocol - 1")
    old.identity.protocol = PROTOCOL - 1
    assert await old.claim() is None and (await old.beat()).stop == []
    assert (await jobs.view(books.db, queued)).lacks_protocol
    await old.finish(run)
    assert await phase(books, held) == ("Succeeded", None)

    new = await books.replica("new", link=link)
    await books.replica("old", link=link, protocol=PROTOCOL - 1)  # A restart must not make it the active replica.
    assert not (await jobs.view(books.db, queued)).lacks_protocol and await new.claim()


@with_books
async def test_an_operator_of_the_last_release_stops_leading(books):
    old = {"operator": books.operator, "home": "a", "lead": timedelta(hours=1), "protocol": PROTOCOL - 1}
    assert (await books.tick()).leading and not (await books.db.call("tick", **old))["leading"]
    await books.db.rows("UPDATE ledger SET leader_until = now()")
    await books.db.call("tick", **old)
    books.operator = uuid4()
    assert (await books.tick()).leading


@with_books
async def test_the_socket_of_another_runner_can_neither_claim_nor_change_a_run(books):
    _, uid = await books.submit()
    await books.submit()
    replica = await books.replica()
    run = await replica.claim()
    other = await books.db.value(
        "INSERT INTO runner (namespace, name, mode) VALUES ('a', 'dmz', 'Outbound') RETURNING id"
    )
    replica.link = DatabaseLink(books.db, CIPHER, "theirs", limits=SocketLimits(other, 600, 2**30))
    assert not (await replica.beat(held=[])).accepted and await replica.claim() is None
    await replica.append(run, 1, lines("forged"))
    await replica.finish(run)
    assert await phase(books, uid) == ("Running", None) and await output(books, uid) == ""


@with_books
async def test_small_jobs_cannot_starve_a_big_one_and_only_one_replica_waits_for_it(books):
    replicas = [await books.replica(name, slots=9) for name in ("roomy", "busy")]
    for replica, memory in zip(replicas, ("300Mi", "400Mi"), strict=True):
        await books.submit(memory=memory)
        await replica.claim()
    roomy, busy = replicas
    _, big = await books.submit(memory="900Mi")
    for _ in range(3):
        await books.submit(memory="200Mi")
    assert await roomy.claim() is None and (await busy.claim()).spec.memory == "200Mi"
    await roomy.finish(*roomy.held.values())
    assert str((await roomy.claim()).job) == big


@with_books
async def test_a_job_that_waits_for_two_locks_is_not_overtaken_by_a_later_job(books):
    replica = await books.replica(slots=9)
    await books.submit(locks=["a"])
    holder = await replica.claim()
    _, both = await books.submit(locks=["b", "a"])
    await books.submit(locks=["b"])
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


@with_books
async def test_output_or_a_result_abandons_a_job_whose_claim_the_database_has_lost(books):
    uids = [(await books.submit())[1] for _ in range(2)]
    replica = await books.replica()
    with_output, with_result = await replica.claim(), await replica.claim()
    await books.db.rows("UPDATE run SET state = 'ready', incarnation = NULL")
    await replica.append(with_output, 1, lines("x"))
    await replica.finish(with_result)
    assert [await phase(books, uid) for uid in uids] == [("Abandoned", "LedgerLost")] * 2


@with_books
async def test_a_runner_with_a_long_lock_queue_can_be_suspended_and_keeps_the_order(books):
    uids = [(await books.submit(locks=["db"]))[1] for _ in range(350)]
    replica = await books.replica()
    await books.declare(suspend=True)
    assert await replica.claim() is None
    await books.declare()
    assert str((await replica.claim()).job) == uids[0] and await replica.claim() is None


@with_books
async def test_connections_to_a_demoted_server_are_replaced(books):
    await books.db.rows("SET default_transaction_read_only = on")
    with pytest.raises(UnavailableError, match="read-only"):
        await books.tick()
    assert (await books.tick()).leading


@with_books
async def test_a_second_job_for_the_same_step_is_recorded_without_its_launch(books):
    first, second = new_job(), new_job()
    owner = {"apiVersion": "troupe.run/v1alpha1", "kind": "Launch", "name": "it", "uid": "its-uid"}
    for job, launch in ((first, "its-uid"), (second, None), (second, None)):
        job.body["metadata"]["ownerReferences"] = [owner]
        assert (await jobs.record(books.db, Job(job.body))).launch == launch


@with_books
async def test_a_job_that_a_restore_lost_does_not_run_again_even_if_its_replica_leaves_before_it_is_recorded(books):
    job, replica = new_job(), await books.replica()
    await jobs.submit(books.db, CIPHER, await jobs.record(books.db, job), job, books.runner, Inputs())
    await replica.finish(await replica.claim())
    await books.db.rows("DELETE FROM job")
    await books.db.rows("UPDATE ledger SET verified_epoch = 'an earlier one'")
    await replica.beat(leaving=True)
    await jobs.submit(books.db, CIPHER, await jobs.record(books.db, job), job, books.runner, Inputs())
    assert await phase(books, job.uid) == ("Abandoned", "LedgerLost")


@with_books
async def test_a_change_after_a_restore_is_reported_even_if_a_higher_version_was_reported_before(books):
    (job, uid), dump = await books.submit(), dump_of(books)
    for priority in (1, 2, 3):
        await books.change(job, priority)
    written = await jobs.view(books.db, uid)
    restore(books, dump)
    await jobs.reported(books.db, written)
    await books.abort(job)
    assert (await books.tick()).unreported == ["a/job"]


@with_books
async def test_a_job_never_gets_the_spec_of_one_that_had_its_id_before_a_restore(books):
    earlier, later = new_job(), new_job()
    await jobs.submit(books.db, CIPHER, await jobs.record(books.db, later), earlier, books.runner, Inputs())
    assert await phase(books, later.uid) == ("Pending", None)


@with_books
async def test_a_job_never_gets_the_spec_of_one_whose_id_it_reuses_during_the_submission(books):
    earlier, later, dump = new_job(), new_job(), dump_of(books)
    row = await jobs.record(books.db, earlier)
    restore(books, dump)
    # The table lock pauses the submission between its check of the row and its write.
    async with await psycopg.AsyncConnection.connect(books.database_url) as holder:
        await holder.execute("LOCK unrecorded_run")
        submitting = asyncio.create_task(jobs.submit(books.db, CIPHER, row, earlier, books.runner, Inputs()))
        await wait_until_blocked(books, submitting)
        assert (await jobs.record(books.db, later)).id == row.id
    await submitting
    assert await phase(books, later.uid) == ("Pending", None)


@with_books
async def test_measuring_the_database_raises_if_a_restore_drops_a_table_meanwhile(books):
    async with await psycopg.AsyncConnection.connect(books.database_url) as restorer:
        await restorer.execute("DROP TABLE bundle_part")
        measuring = asyncio.create_task(disk_space.measure_database(books.db))
        await wait_until_blocked(books, measuring)
    with pytest.raises(DatabaseRestoredError):
        await measuring
