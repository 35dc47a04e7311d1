"""What goes into the outbox with each transition, and how an outlet takes it out."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest

from tests.support.books import CIPHER, new_job, resource, with_books
from tests.support.dumps import dump_of, restore
from tests.support.inboxes import Inbox
from troupe_core import API_VERSION
from troupe_core.api.job import Job
from troupe_core.api.notifier import Notifier, Occasion
from troupe_core.database import jobs, notices
from troupe_core.protocol.inputs import Inputs
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.metrics import Metrics
from troupe_operator.notifiers import destinations, news, outlet, plain
from troupe_operator.notifiers.addresses import Guard

OPEN = Guard((ip_network("127.0.0.1"),))


async def notifier(books, name="all", namespace="a", age=0, **spec):
    body = resource(Notifier, name, namespace, **{"secretRef": {"name": "s"}, "when": [*Occasion]} | spec).body
    body["metadata"]["creationTimestamp"] = (datetime.now(UTC) - timedelta(seconds=age)).replace(microsecond=0)
    await notices.declare(books.db, made := Notifier(body))
    return made


async def told(books, listener):
    return [news.in_order(one.occasions) for one in await notices.waiting(books.db, listener.uid, "it", [], 100)]


async def submit(books, cron_job=None, labels=None, **spec):
    body = new_job(**spec).body
    owner = {"apiVersion": API_VERSION, "kind": "CronJob", "name": cron_job, "uid": "u"}
    body["metadata"] |= {"labels": labels or {}, "ownerReferences": [owner] if cron_job else []}
    row = await jobs.record(books.db, job := Job(body))
    await jobs.submit(books.db, CIPHER, row, job, books.runner, Inputs())
    return job.uid


async def run(books, replica, *endings, **options):
    uid = await submit(books, **options)
    for ending in endings:
        await books.pass_time()
        await replica.finish(await replica.claim(), ending)
    return uid


async def fail(books, count):
    """Before they start, as when a source is wrong."""
    await books.db.rows(
        "SELECT troupe_refuse(troupe_record(gen_random_uuid(), 'a', 'job-' || n, now(), '{}'), 'InvalidSpec', 'wrong', false)"
        " FROM generate_series(1, :count) AS n",
        count=count,
    )


@with_books
async def test_each_ending_is_told_once_to_those_who_ask(books):
    replica, everything = await books.replica(), await notifier(books)
    usual = await notifier(books, "usual", when=["Failed", "Recovered"], selector={"matchLabels": {"team": "db"}})
    elsewhere = await notifier(books, namespace="b")
    nightly = {"cron_job": "nightly", "labels": {"team": "db"}}
    for ending in ("Succeeded", "Abandoned", "Aborted", "Succeeded", "Succeeded"):
        await run(books, replica, ending, **nightly)
    await run(books, replica, "Failed")
    await run(books, replica, "Succeeded")
    await run(books, replica, "Failed", listHosts=True)
    await run(books, replica, "Failed", "Succeeded", retry={"maxRetries": 1}, **nightly)
    assert await told(books, usual) == [["Failed"], ["Recovered"]] and await told(books, elsewhere) == []
    assert (heard := await told(books, everything))[::2] == [["Started"]] * 8
    assert [" ".join(one) for one in heard[1::2]] == [
        *("Succeeded", "Failed", "Aborted", "Recovered Succeeded", "Succeeded", "Failed", "Succeeded", "Succeeded")
    ]


@with_books
async def test_a_notifier_hears_what_ended_since_it_was_made_and_nothing_before(books):
    first = await notifier(books, "first", when=["Failed"])
    await fail(books, 2)
    await books.db.rows("DELETE FROM notice")
    await books.db.rows("UPDATE job SET finished_at = now() - interval '1 hour' WHERE name = 'job-1'")
    assert await told(books, await notifier(books, "new")) == []
    assert await told(books, await notifier(books, "made-while-no-operator-ran", age=60)) == [["Failed"]]
    assert await told(books, first) == []


@with_books
async def test_an_ending_that_a_restored_ledger_has_guessed_is_taken_back(books):
    listener, uid = await notifier(books), await submit(books)
    await jobs.force_ending(books.db, uid, "Abandoned", "LedgerLost", "", runs_started=1, started_at=None)
    assert await told(books, listener) == [["Failed"]]
    await jobs.force_ending(books.db, uid, "Succeeded", "Succeeded", "", runs_started=1, started_at=None)
    assert await told(books, listener) == [["Succeeded"]]
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    await jobs.force_ending(books.db, await submit(books), "Failed", "TaskFailed", "", 1, long_ago, long_ago)
    assert await told(books, listener) == [["Succeeded"]]
    await books.db.rows("UPDATE ledger SET verified_epoch = 'another'")
    assert await told(books, listener) == []


@with_books
async def test_a_runner_that_stays_down_is_told_once_to_the_namespaces_that_it_admits(books):
    await books.declare(allowedNamespaces=["b"])
    listeners = [await notifier(books, namespace=namespace) for namespace in "abc"]
    for cause, patience in (("gone", 60), (None, 60), ("gone", 0), ("gone", 0), (None, 0), ("gone", 0)):
        await notices.of_runner(books.db, books.runner, cause, {}, patience)
    assert [len(await told(books, one)) for one in listeners] == [2, 2, 0]


@with_books
async def test_a_notice_is_given_up_after_a_day(books):
    listener = await notifier(books)
    await fail(books, 3)
    await books.db.rows("UPDATE notice SET at = now() - interval '25 hours' WHERE name <> 'job-1'")
    assert await notices.expire(books.db) == {listener.uid: 2} and await notices.pending(books.db) == {listener.uid: 1}


@contextlib.asynccontextmanager
async def outlets(books, *urls):
    """They are woken as the controller would, and `done` waits for a condition."""
    listener, post = (
        await notifier(books),
        outlet.Post(books.db, OperatorHealth(leading=True), Metrics(), None, lambda *_: None),
    )
    with contextlib.ExitStack() as cleanup:
        inbox = Inbox(cleanup)
        async with plain.guarded_session(OPEN) as session:
            found = destinations.parse("s", "\n".join(urls).replace("{}", inbox.address), "", OPEN, session)
            names = [one.label for one in found]
            inbox.outlets = [outlet.Outlet(post, listener, one, one.label, names) for one in found]

            async def done(condition):
                async with asyncio.timeout(90):
                    while not (await result if asyncio.iscoroutine(result := condition()) else result):
                        for one in inbox.outlets:
                            one.wake()
                        await asyncio.sleep(0.02)

            async def is_empty():
                return not await notices.pending(books.db)

            inbox.done, inbox.is_empty = done, is_empty
            yield inbox
            for one in inbox.outlets:
                one.close()


@with_books
async def test_a_restore_between_two_messages_puts_no_older_state_in_the_second(books):
    async def end_both():
        for uid in uids:
            await jobs.refuse(books.db, uid, "InvalidSpec", "wrong", from_queue=False)

    def restore_once(_):
        if not inbox.requests:
            restore(books, dump)
        return 200, {}

    async with outlets(books, "http://{}/") as inbox:
        uids = [job.uid for job in (new_job(), new_job()) if await jobs.record(books.db, job)]
        dump, inbox.answers["/"] = dump_of(books), restore_once
        await books.db.rows("UPDATE ledger SET verified_epoch = NULL")  # So that both are taken out at once.
        await end_both()
        await books.verify()
        await inbox.done(lambda: inbox.outlets[0].delivered_at)
        await books.verify()
        await end_both()
        await inbox.done(inbox.is_empty)
    told = {(one.json["data"]["uid"], one.json["data"].get("phase")) for one in inbox.taken()}
    assert told == {(uid, "Failed") for uid in uids}


@pytest.mark.long
@with_books
async def test_a_thousand_failures_become_a_few_messages_in_chat_and_each_reaches_a_plain_webhook(books):
    async with outlets(books, "mmost://{}/chat/token", "http://{}/plain") as inbox:
        for count in (1, 2):
            await fail(books, 1)
            await inbox.done(lambda count=count: len(inbox.taken("/chat")) == count)
        await fail(books, 500)
        await inbox.done(lambda: len(inbox.taken("/chat")) == 3)
        await fail(books, 498)
        await inbox.done(lambda: len(inbox.taken("/plain")) == 1000)
        inbox.outlets[0]._not_before = 0  # As if the pause were over.
        await inbox.done(inbox.is_empty)
    texts = [one.json["text"] for one in inbox.taken("/chat")]
    assert [text.splitlines()[0] for text in texts] == [
        *["Job a/job-1 failed"] * 2,
        "Troupe in a: 500 Failed",
        "Troupe in a: 498 Failed",
    ]
    assert "These are 10 of 500" in texts[2] and "• Job a/job-500 failed: wrong" in texts[2]
    assert len({one.headers["webhook-id"] for one in inbox.taken("/plain")}) == 1000


@with_books
async def test_a_destination_that_is_down_or_hangs_holds_up_no_other_and_then_gets_all_in_order(books):
    async with outlets(books, "http://{}/down", "mmost://{}/hangs/token", "http://{}/sound") as inbox:
        inbox.answers = {"/down": lambda _: (503, {"Retry-After": 2}), "/hangs": inbox.hang}
        await fail(books, 3)
        await inbox.done(lambda: len(inbox.taken("/sound")) == 3 and inbox.outlets[0].problem)
        inbox.answers = {}
        inbox.released.set()
        await inbox.done(inbox.is_empty)
    *_, refused, first, second, third = (one for one in inbox.requests if one.path == "/down")
    assert first.at - refused.at >= 2 and first.headers["webhook-id"] == refused.headers["webhook-id"]
    assert [one.json["data"]["name"] for one in (first, second, third)] == ["job-1", "job-2", "job-3"]
    assert len(inbox.taken("/sound")) == 3 and inbox.outlets[0].problem is None


@with_books
async def test_a_message_that_is_refused_holds_up_no_later_one(books):
    async with outlets(books, "http://{}/picky") as inbox:
        inbox.answers = {"/picky": lambda request: (400 if b"job-1" in request.body else 200, {})}
        await fail(books, 3)
        await inbox.done(lambda: len(inbox.taken()) == 2)
        assert len(inbox.requests) == 3 and "400" in str(inbox.outlets[0].problem)
