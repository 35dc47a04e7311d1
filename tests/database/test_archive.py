"""Tests the archive of finished Jobs: compressed output, history queries, retention, purging and disk space.

No Ansible runs here. The tests play the replica themselves, through `db_harness`, which has a database of its own.
"""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from unittest import mock

from tests.support.database import CIPHER, lines, new_job, output, with_database
from tests.unit.test_task_results import CASES
from troupe_core.api.job import Job
from troupe_core.database import archives, disk_space, history, jobs, logs, maintenance, output_chunks
from troupe_core.protocol.history import EntryQuery, HostQuery
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import Event, HostResult, Progress

DAY = 86400


async def finish_job(db_harness, results=None, *events, metadata=None, **spec):
    """Submits and finishes a Job with these events, and returns its uid. `results` maps hosts to `ok`, `changed` and so on."""
    job = new_job(**spec)
    job = Job(job.body | {"metadata": job.body["metadata"] | (metadata or {})})
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, job), job, db_harness.runner, Inputs()
    )
    run = await (replica := await db_harness.replica()).claim()
    rows = [
        HostResult(host=host, result=word.replace("changed", "ok"), changed=word == "changed")
        for host, word in (results or {}).items()
    ]
    events = [*events, Event(kind="progress", at=0, progress=Progress(hosts=rows, listed=True))]
    for start in range(0, len(events), 1000):
        await replica.append(run, start + 1, events[start : start + 1000])
    await replica.finish(run, "Succeeded" if all(row.result == "ok" for row in rows) else "Failed", events=len(events))
    return job.uid


async def delete_job(db_harness, uid, days_ago=0):
    await jobs.mark_deleted(db_harness.db, uid)
    await db_harness.db.rows(
        "UPDATE job SET deleted_at = now() - :ago WHERE uid = :uid", uid=uid, ago=timedelta(days=days_ago)
    )


async def list_history(db_harness, archive, **query):
    """Archives the finished Jobs, and returns the uids that history lists, the newest first."""
    await archives.archive_finished_jobs(db_harness.db)
    return [entry["uid"] for entry in await history.list_entries(db_harness.db, archive, EntryQuery(**query))]


async def list_hosts(db_harness, archive, **query):
    await archives.archive_finished_jobs(db_harness.db)
    return {row["host"]: row for row in await history.list_hosts(db_harness.db, archive, HostQuery(**query))}


async def read_all_events(db, head, only, after=0):
    found = []
    while page := await logs.read_events(db, head, found[-1]["number"] if found else after, only):
        found += page
    return found


@with_database
async def test_output_reads_the_same_before_during_and_after_compression(db_harness):
    # With small pages and chunks, a few events cross the same boundaries as a large output does.
    with mock.patch.multiple(logs, PAGE_EVENTS=100, PAGE_BYTES=20_000), mock.patch.object(archives, "CHUNK_EVENTS", 8):
        await check_reads_across_compression(db_harness)


async def check_reads_across_compression(db_harness):
    rng = random.Random(1)
    texts = ("", "one\n", "é\x1b[0m\ntwo\n", "no end", "x" * 2000 + "\n")
    events = [
        Event(
            kind="runner_on_ok",
            at=datetime.now(UTC),
            stdout=rng.choice(texts),
            host=rng.choice("ab"),
            failed=rng.random() < 0.1,
            seconds=rng.random(),
        )
        for _ in range(130)
    ]
    head = await logs.load_head(db_harness.db, await finish_job(db_harness, {}, *events))
    filters = logs.EventFilter(), logs.EventFilter(host="a", failed=True), logs.EventFilter(attempt=2)

    async def read_in_every_way():
        tails = [
            await logs.find_tail_start(db_harness.db, head, count, only)
            for only in filters
            for count in (0, 1, 7, 45, 10**6)
        ]
        return tails, [await read_all_events(db_harness.db, head, only, after) for only in filters for after in (0, 37)]

    before = await read_in_every_way()
    for _ in range(3):
        await output_chunks.store_chunk(
            db_harness.db,
            head.id,
            await logs.read_uncompressed_events(db_harness.db, head, 0, logs.EventFilter(), 40, 2**30),
        )
        assert await read_in_every_way() == before
    archiving = asyncio.gather(
        archives.archive_finished_jobs(db_harness.db), archives.archive_finished_jobs(db_harness.db)
    )
    assert await read_in_every_way() == before
    await archiving
    assert await read_in_every_way() == before and not await db_harness.db.rows("SELECT 1 FROM event")


@with_database
async def test_output_that_arrives_after_archiving_is_kept(db_harness):
    _, uid = await db_harness.submit()
    run = await (replica := await db_harness.replica()).claim()
    await replica.append(run, 1, lines("early\n"))
    await db_harness.expire(replica)
    await archives.archive_finished_jobs(db_harness.db)
    await replica.append(run, 2, lines("late\n"))
    assert await output(db_harness, uid) == "early\nlate\n"
    await archives.archive_finished_jobs(db_harness.db)
    assert await output(db_harness, uid) == "early\nlate\n" and not await db_harness.db.rows("SELECT 1 FROM event")


@with_database
async def test_a_hosts_history_lists_the_tasks_of_the_shared_cases(db_harness):
    """The cases in `tests/unit/page/task_cases.json` also test the Python and the JavaScript that find tasks."""
    archive = await db_harness.archive()
    for case in CASES:
        names = {event["host"] for event in case["events"] if "host" in event}
        await finish_job(db_harness, dict.fromkeys(names, "ok"), *(Event(at=0, **event) for event in case["events"]))
        await archives.archive_finished_jobs(db_harness.db)
        for host in names:
            (entry,) = await history.list_entries(db_harness.db, archive, EntryQuery(host=host, most=1))
            tasks = [f"{task['result']}: {task['task']}" for task in entry["tasks"]]
            assert tasks == case["history"].get(host, []), case["name"]


@with_database
async def test_hosts_can_be_selected_as_failing_stale_or_drifted(db_harness):
    archive = await db_harness.archive()
    await finish_job(db_harness, dict.fromkeys(("steady", "broken", "gone", "once", "fixed"), "changed"))
    await finish_job(
        db_harness, {"steady": "ok", "broken": "failed", "gone": "unreachable", "fixed": "failed", "never": "untouched"}
    )
    await finish_job(db_harness, {"drifted": "changed", "fixed": "changed", "once": "ok"}, check=True)
    moment = datetime.now(UTC)
    await finish_job(
        db_harness, {"broken": "failed", "gone": "unreachable", "once": "failed", "drifted": "unreachable"}, check=True
    )
    await finish_job(db_harness, {"fixed": "ok", "steady": "ok", "broken": "ok"}, check=True)
    await finish_job(db_harness, {"steady": "changed"}, check=True, metadata={"labels": {"troupe.run/preview": "true"}})

    every = await list_hosts(db_harness, archive)
    assert "never" not in every and every["drifted"]["last_change"] is None
    assert every["fixed"]["last_change"] == every["broken"]["last_success"] == every["steady"]["last_change"]
    assert {name: row["failures"] for name, row in (await list_hosts(db_harness, archive, failing=True)).items()} == {
        "broken": 2,
        "gone": 2,
    }
    assert (await list_hosts(db_harness, archive, drifted=True)).keys() == {"drifted"}
    assert (await list_hosts(db_harness, archive, unreached_since=moment)).keys() == {"gone", "drifted"}
    assert (
        len(await list_history(db_harness, archive, changed=True)) == 1
        and await list_history(db_harness, archive, host="drifted", changed=True) == []
    )


@with_database
async def test_label_selectors_work_as_in_kubernetes(db_harness):
    archive = await db_harness.archive()
    labels = {"prod": {"env": "prod", "team": ""}, "test": {"env": "test"}, "bare": {}}
    uids = {name: await finish_job(db_harness, metadata={"labels": labels[name]}) for name in labels}
    for selector, expected in {
        "env=prod": ["prod"],
        "env!=prod": ["bare", "test"],
        "env in (prod, test),!team": ["test"],
        "env notin (test)": ["bare", "prod"],
        "env": ["test", "prod"],
        "team=": ["prod"],
    }.items():
        assert await list_history(db_harness, archive, selector=selector) == [uids[name] for name in expected], selector


@with_database
async def test_paging_misses_no_job_when_several_ended_at_the_same_time(db_harness):
    archive = await db_harness.archive()
    uids = {await finish_job(db_harness, {"a": "ok"}) for _ in range(5)}
    await db_harness.db.rows("UPDATE job SET finished_at = '2026-02-02'")
    await archives.archive_finished_jobs(db_harness.db)
    for query in ({}, {"host": "a"}):
        found, cursor = [], {}
        while page := await history.list_entries(db_harness.db, archive, EntryQuery(most=2, **query, **cursor)):
            found, cursor = found + page, {"before": page[-1]["ended"], "before_uid": page[-1]["uid"]}
        assert sorted(entry["uid"] for entry in found) == sorted(uids)


@with_database
async def test_a_recreated_namespace_sees_the_old_archive_only_if_its_history_is_restored(db_harness):
    first, elsewhere = await db_harness.archive("first"), await db_harness.archive("first", namespace="b")
    old = await finish_job(db_harness, {"web": "ok"})
    # This Job ends, and is archived, before the operator has seen that the namespace is new.
    new = await finish_job(db_harness, {"db": "ok"}, metadata={"creationTimestamp": "2026-07-01T00:00:00Z"})
    await archives.archive_finished_jobs(db_harness.db)
    second = await db_harness.archive("second", since=datetime(2026, 6, 1, tzinfo=UTC))
    assert (
        await list_history(db_harness, second),
        await list_history(db_harness, first),
        await list_history(db_harness, elsewhere),
    ) == (
        [new],
        [old],
        [],
    )
    assert (await list_hosts(db_harness, second)).keys() == {"db"} and not await history.find_record(
        db_harness.db, second, old, is_launch=False
    )
    assert await db_harness.archive("first", since=datetime(2026, 6, 1, tzinfo=UTC)) == first
    assert await list_history(db_harness, first) == [new, old]


@with_database
async def test_output_expires_before_the_record_and_neither_while_the_job_exists(db_harness):
    archive = await db_harness.archive(recordDays=10, outputDays=5)
    change = Event(kind="runner_on_ok", at=0, host="a", task="write", changed=True, stdout="changed\n")
    uids = {
        days: await finish_job(db_harness, {"a": "changed", f"only-{days}": "ok"}, change) for days in (None, 4, 6, 11)
    }
    await db_harness.db.rows("UPDATE job SET finished_at = finished_at - interval '1 year'")
    await archives.archive_finished_jobs(db_harness.db)
    for days in (4, 6, 11):
        await delete_job(db_harness, uids[days], days)
    await maintenance.prune(db_harness.db, DAY)
    for job in await archives.list_expired_output(db_harness.db, DAY):
        await archives.drop_output(db_harness.db, job.id, "its time was up")
    assert await list_history(db_harness, archive) == [
        uids[6],
        uids[4],
        uids[None],
    ] and not await archives.list_expired_output(db_harness.db, DAY)
    assert [await output(db_harness, uids[days]) for days in (None, 4)] == ["changed\n"] * 2
    assert (await output(db_harness, uids[6])).startswith("[the output was removed on ")
    entries = await history.list_entries(db_harness.db, archive, EntryQuery(host="a"))
    assert [[task["task"] for task in entry["tasks"]] for entry in entries] == [["write"]] * 3
    assert (await list_hosts(db_harness, archive)).keys() == {"a", "only-None", "only-4", "only-6"}


@with_database
async def test_a_purge_erases_the_job_and_reverts_its_hosts_summaries(db_harness):
    archive = await db_harness.archive()
    kept = await finish_job(db_harness, {"a": "ok"})
    before = await list_hosts(db_harness, archive)
    change = Event(kind="runner_on_ok", at=0, host="a", task="leaked", changed=True, stdout="leaked\n")
    uid = await finish_job(db_harness, {"a": "failed", "leaked": "ok"}, change, parameters={"word": "leaked"})
    await archives.archive_finished_jobs(db_harness.db)
    assert not await archives.purge(db_harness.db, "a", uid) and await output(db_harness, uid) == "leaked\n"
    await delete_job(db_harness, uid)
    assert await archives.purge(db_harness.db, "a", uid)
    assert (
        await list_history(db_harness, archive),
        await list_hosts(db_harness, archive),
        await output(db_harness, uid),
    ) == (
        [kept],
        before,
        "",
    )
    for table in ("job", "host", "host_result", "task_result", "run"):
        assert "leaked" not in str(await db_harness.db.rows(f"SELECT t::text FROM {table} t"))


@with_database
async def test_dropped_output_gives_its_space_back_to_the_disk(db_harness):
    await db_harness.archive()
    rng = random.Random(1)
    uids = [
        await finish_job(db_harness, {}, *lines(*(rng.randbytes(5000).hex() for _ in range(20)))) for _ in range(10)
    ]
    await archives.archive_finished_jobs(db_harness.db)
    size = "SELECT pg_relation_size('packed_output')"
    full, texts = await db_harness.db.value(size), [await output(db_harness, uid) for uid in uids[::2]]
    for uid in uids[1::2]:
        await delete_job(db_harness, uid)
    for job in await archives.list_oldest_output(db_harness.db):
        await archives.drop_output(db_harness.db, job.id, "no room")
    await disk_space.shrink_tables(db_harness.db)
    assert (
        await db_harness.db.value(size) < 0.56 * full and [await output(db_harness, uid) for uid in uids[::2]] == texts
    )


@with_database
async def test_the_event_table_shrinks_after_compression_while_another_job_runs(db_harness):
    rng = random.Random(1)
    await finish_job(db_harness, {}, *lines(*(rng.randbytes(500).hex() for _ in range(1500))))
    _, uid = await db_harness.submit()
    await (replica := await db_harness.replica("other")).append(
        await replica.claim(), 1, lines("at the end of the table\n")
    )
    await archives.archive_finished_jobs(db_harness.db)
    assert (
        await disk_space.shrink_tables(db_harness.db)
        < 2**17
        > await db_harness.db.value("SELECT pg_total_relation_size('event')")
    )
    assert await output(db_harness, uid) == "at the end of the table\n"


@with_database
async def test_output_that_cannot_be_compressed_keeps_no_job_out_of_the_archive(db_harness):
    archive, odd = await db_harness.archive(), Event(kind="verbose", at="9999-12-31T23:59:59-12:00", stdout="late\n")
    uids = [await finish_job(db_harness, {}, odd) for _ in range(2)]
    await db_harness.db.rows("UPDATE event SET at = 'infinity' WHERE job_id = (SELECT max(id) FROM job)")
    assert await list_history(db_harness, archive) == uids[::-1] and await output(db_harness, uids[0]) == "late\n"


@with_database
async def test_a_loop_that_an_early_release_stored_is_one_changed_task(db_harness):
    """That release set no `changed` flag and no `origin` on its events."""
    archive = await db_harness.archive()
    item = Event(kind="runner_item_on_ok", at=0, host="a", task="loop", stdout="\x1b[0;33mchanged: [a] => (item=1)\n")
    await finish_job(db_harness, {"a": "changed"}, item, item, Event(kind="runner_on_ok", at=0, host="a", task="loop"))
    await archives.archive_finished_jobs(db_harness.db)
    (entry,) = await history.list_entries(db_harness.db, archive, EntryQuery(host="a"))
    assert [(task["task"], task["result"]) for task in entry["tasks"]] == [("loop", "changed")]
