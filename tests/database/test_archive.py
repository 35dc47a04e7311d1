"""Packed output, what a host's history shows, and what goes when."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.books import CIPHER, lines, new_job, output, with_books
from tests.unit.test_task_results import CASES
from troupe_core.api.job import Job
from troupe_core.database import archives, history, jobs, logs, maintenance
from troupe_core.protocol.history import EntryQuery, HostQuery
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import Event, HostResult, Progress

DAY = 86400


async def ended(books, results=None, *events, metadata=None, **spec):
    """Each result is a word, `changed` among them. Returns the job's uid."""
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


async def delete(books, uid, days_ago=0):
    await jobs.retire(books.db, uid)
    await books.db.rows(
        "UPDATE job SET deleted_at = now() - :ago WHERE uid = :uid", uid=uid, ago=timedelta(days=days_ago)
    )


async def listed(books, archive, **query):
    await archives.file_ended(books.db)
    return [entry["uid"] for entry in await history.entries(books.db, archive, EntryQuery(**query))]


async def hosts(books, archive, **query):
    await archives.file_ended(books.db)
    return {row["host"]: row for row in await history.hosts(books.db, archive, HostQuery(**query))}


async def read(db, head, only, after=0):
    found = []
    while page := await logs.page(db, head, found[-1]["number"] if found else after, only):
        found += page
    return found


@with_books
async def test_output_reads_the_same_before_while_and_after_it_is_packed(books):
    chance = random.Random(1)
    texts = ("", "one\n", "é\x1b[0m\ntwo\n", "no end", "x" * 9000 + "\n")
    events = [
        Event(
            kind="runner_on_ok",
            at=datetime.now(UTC),
            stdout=chance.choice(texts),
            host=chance.choice("ab"),
            failed=chance.random() < 0.01,
            seconds=chance.random(),
        )
        for _ in range(2600)
    ]
    head = await logs.head(books.db, await ended(books, {}, *events))
    filters = logs.Filter(), logs.Filter(host="a", failed=True), logs.Filter(attempt=2)

    async def all_views():
        tails = [
            await logs.before_tail(books.db, head, count, only) for only in filters for count in (0, 1, 7, 900, 10**6)
        ]
        return tails, [await read(books.db, head, only, after) for only in filters for after in (0, 777)]

    before = await all_views()
    for _ in range(3):
        await archives.packs.store(books.db, head.id, await logs.unpacked(books.db, head, 0, logs.Filter(), 800, 2**30))
        assert await all_views() == before
    filing = asyncio.gather(archives.file_ended(books.db), archives.file_ended(books.db))
    assert await all_views() == before
    await filing
    assert await all_views() == before and not await books.db.rows("SELECT 1 FROM event")


@with_books
async def test_output_that_comes_after_filing_is_kept(books):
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
        await ended(books, dict.fromkeys(names, "ok"), *(Event(at=0, **event) for event in case["events"]))
        await archives.file_ended(books.db)
        for host in names:
            (entry,) = await history.entries(books.db, archive, EntryQuery(host=host, most=1))
            tasks = [f"{task['result']}: {task['task']}" for task in entry["tasks"]]
            assert tasks == case["history"].get(host, []), case["name"]


@with_books
async def test_hosts_that_fail_are_stale_or_have_drifted(books):
    archive = await books.archive()
    await ended(books, dict.fromkeys(("steady", "broken", "gone", "once", "mended"), "changed"))
    await ended(
        books, {"steady": "ok", "broken": "failed", "gone": "unreachable", "mended": "failed", "never": "untouched"}
    )
    await ended(books, {"drifted": "changed", "mended": "changed", "once": "ok"}, check=True)
    moment = datetime.now(UTC)
    await ended(
        books, {"broken": "failed", "gone": "unreachable", "once": "failed", "drifted": "unreachable"}, check=True
    )
    await ended(books, {"mended": "ok", "steady": "ok", "broken": "ok"}, check=True)
    await ended(books, {"steady": "changed"}, check=True, metadata={"labels": {"troupe.run/preview": "true"}})

    every = await hosts(books, archive)
    assert "never" not in every and every["drifted"]["last_change"] is None
    assert every["mended"]["last_change"] == every["broken"]["last_success"] == every["steady"]["last_change"]
    assert {name: row["failures"] for name, row in (await hosts(books, archive, failing=True)).items()} == {
        "broken": 2,
        "gone": 2,
    }
    assert (await hosts(books, archive, drifted=True)).keys() == {"drifted"}
    assert (await hosts(books, archive, unreached_since=moment)).keys() == {"gone", "drifted"}
    assert (
        len(await listed(books, archive, changed=True)) == 1
        and await listed(books, archive, host="drifted", changed=True) == []
    )


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("env=prod", "p"),
        ("env!=prod", "ts"),
        ("env in (prod, test),!team", "t"),
        ("env notin (test)", "ps"),
        ("env", "pt"),
        ("team=", "p"),
    ],
)
def test_labels_select_as_in_kubernetes(postgres_url, selector, expected):
    async def check(books):
        archive, labels = await books.archive(), {"p": {"env": "prod", "team": ""}, "t": {"env": "test"}, "s": {}}
        uids = {name: await ended(books, metadata={"labels": labels[name]}) for name in labels}
        assert await listed(books, archive, selector=selector) == [uids[name] for name in reversed(expected)]

    with_books(check)(postgres_url)


@with_books
async def test_pages_miss_no_entry_even_among_those_that_ended_together(books):
    archive = await books.archive()
    uids = {await ended(books, {"a": "ok"}) for _ in range(5)}
    await books.db.rows("UPDATE job SET finished_at = '2026-02-02'")
    await archives.file_ended(books.db)
    for query in ({}, {"host": "a"}):
        found, cursor = [], {}
        while page := await history.entries(books.db, archive, EntryQuery(most=2, **query, **cursor)):
            found, cursor = found + page, {"before": page[-1]["ended"], "before_uid": page[-1]["uid"]}
        assert sorted(entry["uid"] for entry in found) == sorted(uids)


@with_books
async def test_a_new_namespace_of_the_same_name_sees_nothing_and_a_restored_one_all(books):
    first, elsewhere = await books.archive("first"), await books.archive("first", namespace="b")
    old = await ended(books, {"web": "ok"})
    # It ends, and is filed, before the operator has seen that the namespace is new.
    new = await ended(books, {"db": "ok"}, metadata={"creationTimestamp": "2026-07-01T00:00:00Z"})
    await archives.file_ended(books.db)
    second = await books.archive("second", since=datetime(2026, 6, 1, tzinfo=UTC))
    assert (await listed(books, second), await listed(books, first), await listed(books, elsewhere)) == (
        [new],
        [old],
        [],
    )
    assert (await hosts(books, second)).keys() == {"db"} and not await history.record(
        books.db, second, old, of_launch=False
    )
    assert await books.archive("first", since=datetime(2026, 6, 1, tzinfo=UTC)) == first
    assert await listed(books, first) == [new, old]


@with_books
async def test_output_goes_before_the_record_and_neither_while_the_job_exists(books):
    archive = await books.archive(recordDays=10, outputDays=5)
    change = Event(kind="runner_on_ok", at=0, host="a", task="write", changed=True, stdout="changed\n")
    uids = {days: await ended(books, {"a": "changed", f"only-{days}": "ok"}, change) for days in (None, 4, 6, 11)}
    await books.db.rows("UPDATE job SET finished_at = finished_at - interval '1 year'")
    await archives.file_ended(books.db)
    for days in (4, 6, 11):
        await delete(books, uids[days], days)
    await maintenance.prune(books.db, DAY)
    for job in await archives.expired_output(books.db, DAY):
        await archives.drop_output(books.db, job.id, "its time was up")
    assert await listed(books, archive) == [uids[6], uids[4], uids[None]] and not await archives.expired_output(
        books.db, DAY
    )
    assert [await output(books, uids[days]) for days in (None, 4)] == ["changed\n"] * 2
    assert (await output(books, uids[6])).startswith("[the output was removed on ")
    entries = await history.entries(books.db, archive, EntryQuery(host="a"))
    assert [[task["task"] for task in entry["tasks"]] for entry in entries] == [["write"]] * 3
    assert (await hosts(books, archive)).keys() == {"a", "only-None", "only-4", "only-6"}


@with_books
async def test_a_purge_leaves_nothing_of_the_job_and_the_hosts_as_before_it(books):
    archive = await books.archive()
    kept = await ended(books, {"a": "ok"})
    before = await hosts(books, archive)
    change = Event(kind="runner_on_ok", at=0, host="a", task="leaked", changed=True, stdout="leaked\n")
    uid = await ended(books, {"a": "failed", "leaked": "ok"}, change, parameters={"word": "leaked"})
    await archives.file_ended(books.db)
    assert not await archives.purge(books.db, "a", uid) and await output(books, uid) == "leaked\n"
    await delete(books, uid)
    assert await archives.purge(books.db, "a", uid)
    assert (await listed(books, archive), await hosts(books, archive), await output(books, uid)) == ([kept], before, "")
    for table in ("job", "host", "host_result", "task_result", "run"):
        assert "leaked" not in str(await books.db.rows(f"SELECT t::text FROM {table} t"))


@with_books
async def test_dropped_output_gives_its_space_back_to_the_disk(books):
    await books.archive()
    chance = random.Random(1)
    uids = [await ended(books, {}, *lines(*(chance.randbytes(5000).hex() for _ in range(40)))) for _ in range(10)]
    await archives.file_ended(books.db)
    size = "SELECT pg_relation_size('packed_output')"
    full, texts = await books.db.value(size), [await output(books, uid) for uid in uids[::2]]
    for uid in uids[1::2]:
        await delete(books, uid)
    for job in await archives.oldest_output(books.db):
        await archives.drop_output(books.db, job.id, "no room")
    await archives.shrink(books.db)
    assert await books.db.value(size) < 0.56 * full and [await output(books, uid) for uid in uids[::2]] == texts


@with_books
async def test_the_space_of_packed_events_is_given_back_while_another_job_runs(books):
    chance = random.Random(1)
    await ended(books, {}, *lines(*(chance.randbytes(500).hex() for _ in range(5000))))
    _, uid = await books.submit()
    await (replica := await books.replica("other")).append(await replica.claim(), 1, lines("at the end of the table\n"))
    await archives.file_ended(books.db)
    assert await archives.shrink(books.db) < 2**17 > await books.db.value("SELECT pg_total_relation_size('event')")
    assert await output(books, uid) == "at the end of the table\n"


@with_books
async def test_output_that_cannot_be_read_holds_up_no_other_job(books):
    archive, odd = await books.archive(), Event(kind="verbose", at="9999-12-31T23:59:59-12:00", stdout="late\n")
    uids = [await ended(books, {}, odd) for _ in range(2)]
    await books.db.rows("UPDATE event SET at = 'infinity' WHERE job_id = (SELECT max(id) FROM job)")
    assert await listed(books, archive) == uids[::-1] and await output(books, uids[0]) == "late\n"


@with_books
async def test_a_loop_that_the_release_has_recorded_is_one_changed_task(books):
    archive = await books.archive()
    item = Event(kind="runner_item_on_ok", at=0, host="a", task="loop", stdout="\x1b[0;33mchanged: [a] => (item=1)\n")
    await ended(books, {"a": "changed"}, item, item, Event(kind="runner_on_ok", at=0, host="a", task="loop"))
    await archives.file_ended(books.db)
    (entry,) = await history.entries(books.db, archive, EntryQuery(host="a"))
    assert [(task["task"], task["result"]) for task in entry["tasks"]] == [("loop", "changed")]
