"""Tests the archive of finished Jobs: compressed output, history queries, retention, purging and disk space.

No Ansible runs here. The tests play the replica themselves, through `books`, which has a database of its own.
"""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from unittest import mock

from tests.support.books import CIPHER, lines, new_job, output, with_books
from tests.unit.test_task_results import CASES
from troupe_core.api.job import Job
from troupe_core.database import archives, disk_space, history, jobs, logs, maintenance, output_chunks
from troupe_core.protocol.history import EntryQuery, HostQuery
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import Event, HostResult, Progress

DAY = 86400


async def finish_job(books, results=None, *events, metadata=None, **spec):
    """Submits and finishes a Job with these events, and returns its uid. `results` maps hosts to `ok`, `changed` and so on."""
    job = new_job(**spec)
    job = Job(job.body | {"metadata": job.body["metadata"] | (metadata or {})})
    await jobs.submit(books.db, CIPHER, await jobs.record(books.db, job), job, books.runner, Inputs())
    run = await (replica := await books.replica()).claim()
    rows = [
        HostResult(host=host, result=word.replace("changed", "ok"), changed=word == "changed")
        for host, word in (results or {}).items()
    ]
    events = [*events, Event(kind="progress", at=0, progress=Progress(hosts=rows, listed=True))]
    for start in range(0, len(events), 1000):
        await replica.append(run, start + 1, events[start : start + 1000])
    await replica.finish(run, "Succeeded" if all(row.result == "ok" for row in rows) else "Failed", events=len(events))
    return job.uid


async def delete_job(books, uid, days_ago=0):
    await jobs.retire(books.db, uid)
    await books.db.rows(
        "UPDATE job SET deleted_at = now() - :ago WHERE uid = :uid", uid=uid, ago=timedelta(days=days_ago)
    )


async def list_history(books, archive, **query):
    """Archives the finished Jobs, and returns the uids that history lists, the newest first."""
    await archives.file_ended(books.db)
    return [entry["uid"] for entry in await history.entries(books.db, archive, EntryQuery(**query))]


async def list_hosts(books, archive, **query):
    await archives.file_ended(books.db)
    return {row["host"]: row for row in await history.list_hosts(books.db, archive, HostQuery(**query))}


async def read_all_events(db, head, only, after=0):
    found = []
    while page := await logs.page(db, head, found[-1]["number"] if found else after, only):
        found += page
    return found


@with_books
async def test_output_reads_the_same_before_during_and_after_compression(books):
    # With small pages and chunks, a few events cross the same boundaries as a large output does.
    with mock.patch.multiple(logs, PAGE_EVENTS=100, PAGE_BYTES=20_000), mock.patch.object(archives, "CHUNK_EVENTS", 8):
        await check_reads_across_compression(books)


async def check_reads_across_compression(books):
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
    head = await logs.head(books.db, await finish_job(books, {}, *events))
    filters = logs.Filter(), logs.Filter(host="a", failed=True), logs.Filter(attempt=2)

    async def read_in_every_way():
        tails = [
            await logs.find_tail_start(books.db, head, count, only)
            for only in filters
            for count in (0, 1, 7, 45, 10**6)
        ]
        return tails, [await read_all_events(books.db, head, only, after) for only in filters for after in (0, 37)]

    before = await read_in_every_way()
    for _ in range(3):
        await output_chunks.store_chunk(
            books.db, head.id, await logs.read_uncompressed_events(books.db, head, 0, logs.Filter(), 40, 2**30)
        )
        assert await read_in_every_way() == before
    archiving = asyncio.gather(archives.file_ended(books.db), archives.file_ended(books.db))
    assert await read_in_every_way() == before
    await archiving
    assert await read_in_every_way() == before and not await books.db.rows("SELECT 1 FROM event")


@with_books
async def test_output_that_arrives_after_archiving_is_kept(books):
    _, uid = await books.submit()
    run = await (replica := await books.replica()).claim()
    await replica.append(run, 1, lines("early\n"))
    await books.expire(replica)
    await archives.file_ended(books.db)
    await replica.append(run, 2, lines("late\n"))
    assert await output(books, uid) == "early\nlate\n"
    await archives.file_ended(books.db)
    assert await output(books, uid) == "early\nlate\n" and not await books.db.rows("SELECT 1 FROM event")


@with_books
async def test_a_hosts_history_lists_the_tasks_of_the_shared_cases(books):
    """The cases in `tests/unit/page/task_cases.json` also test the Python and the JavaScript that find tasks."""
    archive = await books.archive()
    for case in CASES:
        names = {event["host"] for event in case["events"] if "host" in event}
        await finish_job(books, dict.fromkeys(names, "ok"), *(Event(at=0, **event) for event in case["events"]))
        await archives.file_ended(books.db)
        for host in names:
            (entry,) = await history.entries(books.db, archive, EntryQuery(host=host, most=1))
            tasks = [f"{task['result']}: {task['task']}" for task in entry["tasks"]]
            assert tasks == case["history"].get(host, []), case["name"]


@with_books
async def test_hosts_can_be_selected_as_failing_stale_or_drifted(books):
    archive = await books.archive()
    await finish_job(books, dict.fromkeys(("steady", "broken", "gone", "once", "fixed"), "changed"))
    await finish_job(
        books, {"steady": "ok", "broken": "failed", "gone": "unreachable", "fixed": "failed", "never": "untouched"}
    )
    await finish_job(books, {"drifted": "changed", "fixed": "changed", "once": "ok"}, check=True)
    moment = datetime.now(UTC)
    await finish_job(
        books, {"broken": "failed", "gone": "unreachable", "once": "failed", "drifted": "unreachable"}, check=True
    )
    await finish_job(books, {"fixed": "ok", "steady": "ok", "broken": "ok"}, check=True)
    await finish_job(books, {"steady": "changed"}, check=True, metadata={"labels": {"troupe.run/preview": "true"}})

    every = await list_hosts(books, archive)
    assert "never" not in every and every["drifted"]["last_change"] is None
    assert every["fixed"]["last_change"] == every["broken"]["last_success"] == every["steady"]["last_change"]
    assert {name: row["failures"] for name, row in (await list_hosts(books, archive, failing=True)).items()} == {
        "broken": 2,
        "gone": 2,
    }
    assert (await list_hosts(books, archive, drifted=True)).keys() == {"drifted"}
    assert (await list_hosts(books, archive, unreached_since=moment)).keys() == {"gone", "drifted"}
    assert (
        len(await list_history(books, archive, changed=True)) == 1
        and await list_history(books, archive, host="drifted", changed=True) == []
    )


@with_books
async def test_label_selectors_work_as_in_kubernetes(books):
    archive = await books.archive()
    labels = {"prod": {"env": "prod", "team": ""}, "test": {"env": "test"}, "bare": {}}
    uids = {name: await finish_job(books, metadata={"labels": labels[name]}) for name in labels}
    for selector, expected in {
        "env=prod": ["prod"],
        "env!=prod": ["bare", "test"],
        "env in (prod, test),!team": ["test"],
        "env notin (test)": ["bare", "prod"],
        "env": ["test", "prod"],
        "team=": ["prod"],
    }.items():
        assert await list_history(books, archive, selector=selector) == [uids[name] for name in expected], selector


@with_books
async def test_paging_misses_no_job_when_several_ended_at_the_same_time(books):
    archive = await books.archive()
    uids = {await finish_job(books, {"a": "ok"}) for _ in range(5)}
    await books.db.rows("UPDATE job SET finished_at = '2026-02-02'")
    await archives.file_ended(books.db)
    for query in ({}, {"host": "a"}):
        found, cursor = [], {}
        while page := await history.entries(books.db, archive, EntryQuery(most=2, **query, **cursor)):
            found, cursor = found + page, {"before": page[-1]["ended"], "before_uid": page[-1]["uid"]}
        assert sorted(entry["uid"] for entry in found) == sorted(uids)


@with_books
async def test_a_recreated_namespace_sees_the_old_archive_only_if_its_history_is_restored(books):
    first, elsewhere = await books.archive("first"), await books.archive("first", namespace="b")
    old = await finish_job(books, {"web": "ok"})
    # This Job ends, and is archived, before the operator has seen that the namespace is new.
    new = await finish_job(books, {"db": "ok"}, metadata={"creationTimestamp": "2026-07-01T00:00:00Z"})
    await archives.file_ended(books.db)
    second = await books.archive("second", since=datetime(2026, 6, 1, tzinfo=UTC))
    assert (
        await list_history(books, second),
        await list_history(books, first),
        await list_history(books, elsewhere),
    ) == (
        [new],
        [old],
        [],
    )
    assert (await list_hosts(books, second)).keys() == {"db"} and not await history.find_record(
        books.db, second, old, is_launch=False
    )
    assert await books.archive("first", since=datetime(2026, 6, 1, tzinfo=UTC)) == first
    assert await list_history(books, first) == [new, old]


@with_books
async def test_output_expires_before_the_record_and_neither_while_the_job_exists(books):
    archive = await books.archive(recordDays=10, outputDays=5)
    change = Event(kind="runner_on_ok", at=0, host="a", task="write", changed=True, stdout="changed\n")
    uids = {days: await finish_job(books, {"a": "changed", f"only-{days}": "ok"}, change) for days in (None, 4, 6, 11)}
    await books.db.rows("UPDATE job SET finished_at = finished_at - interval '1 year'")
    await archives.file_ended(books.db)
    for days in (4, 6, 11):
        await delete_job(books, uids[days], days)
    await maintenance.prune(books.db, DAY)
    for job in await archives.list_expired_output(books.db, DAY):
        await archives.drop_output(books.db, job.id, "its time was up")
    assert await list_history(books, archive) == [
        uids[6],
        uids[4],
        uids[None],
    ] and not await archives.list_expired_output(books.db, DAY)
    assert [await output(books, uids[days]) for days in (None, 4)] == ["changed\n"] * 2
    assert (await output(books, uids[6])).startswith("[the output was removed on ")
    entries = await history.entries(books.db, archive, EntryQuery(host="a"))
    assert [[task["task"] for task in entry["tasks"]] for entry in entries] == [["write"]] * 3
    assert (await list_hosts(books, archive)).keys() == {"a", "only-None", "only-4", "only-6"}


@with_books
async def test_a_purge_erases_the_job_and_reverts_its_hosts_summaries(books):
    archive = await books.archive()
    kept = await finish_job(books, {"a": "ok"})
    before = await list_hosts(books, archive)
    change = Event(kind="runner_on_ok", at=0, host="a", task="leaked", changed=True, stdout="leaked\n")
    uid = await finish_job(books, {"a": "failed", "leaked": "ok"}, change, parameters={"word": "leaked"})
    await archives.file_ended(books.db)
    assert not await archives.purge(books.db, "a", uid) and await output(books, uid) == "leaked\n"
    await delete_job(books, uid)
    assert await archives.purge(books.db, "a", uid)
    assert (await list_history(books, archive), await list_hosts(books, archive), await output(books, uid)) == (
        [kept],
        before,
        "",
    )
    for table in ("job", "host", "host_result", "task_result", "run"):
        assert "leaked" not in str(await books.db.rows(f"SELECT t::text FROM {table} t"))


@with_books
async def test_dropped_output_gives_its_space_back_to_the_disk(books):
    await books.archive()
    rng = random.Random(1)
    uids = [await finish_job(books, {}, *lines(*(rng.randbytes(5000).hex() for _ in range(20)))) for _ in range(10)]
    await archives.file_ended(books.db)
    size = "SELECT pg_relation_size('packed_output')"
    full, texts = await books.db.value(size), [await output(books, uid) for uid in uids[::2]]
    for uid in uids[1::2]:
        await delete_job(books, uid)
    for job in await archives.list_oldest_output(books.db):
        await archives.drop_output(books.db, job.id, "no room")
    await disk_space.shrink_tables(books.db)
    assert await books.db.value(size) < 0.56 * full and [await output(books, uid) for uid in uids[::2]] == texts


@with_books
async def test_the_event_table_shrinks_after_compression_while_another_job_runs(books):
    rng = random.Random(1)
    await finish_job(books, {}, *lines(*(rng.randbytes(500).hex() for _ in range(1500))))
    _, uid = await books.submit()
    await (replica := await books.replica("other")).append(await replica.claim(), 1, lines("at the end of the table\n"))
    await archives.file_ended(books.db)
    assert (
        await disk_space.shrink_tables(books.db)
        < 2**17
        > await books.db.value("SELECT pg_total_relation_size('event')")
    )
    assert await output(books, uid) == "at the end of the table\n"


@with_books
async def test_output_that_cannot_be_compressed_keeps_no_job_out_of_the_archive(books):
    archive, odd = await books.archive(), Event(kind="verbose", at="9999-12-31T23:59:59-12:00", stdout="late\n")
    uids = [await finish_job(books, {}, odd) for _ in range(2)]
    await books.db.rows("UPDATE event SET at = 'infinity' WHERE job_id = (SELECT max(id) FROM job)")
    assert await list_history(books, archive) == uids[::-1] and await output(books, uids[0]) == "late\n"


@with_books
async def test_a_loop_that_an_early_release_stored_is_one_changed_task(books):
    """That release set no `changed` flag and no `origin` on its events."""
    archive = await books.archive()
    item = Event(kind="runner_item_on_ok", at=0, host="a", task="loop", stdout="\x1b[0;33mchanged: [a] => (item=1)\n")
    await finish_job(books, {"a": "changed"}, item, item, Event(kind="runner_on_ok", at=0, host="a", task="loop"))
    await archives.file_ended(books.db)
    (entry,) = await history.entries(books.db, archive, EntryQuery(host="a"))
    assert [(task["task"], task["result"]) for task in entry["tasks"]] == [("loop", "changed")]
