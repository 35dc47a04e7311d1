"""Tests which notifications are queued when Jobs start and end, and how they are delivered from that queue.

The destinations are paths on a local HTTP server, `inbox`, which records the requests and answers as a test says.
"""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest

from tests.support.database import CIPHER, new_job, resource, with_database
from tests.support.dumps import dump_of, restore
from tests.support.inboxes import Inbox
from tests.support.operator_context import operator_context
from troupe_core import API_VERSION
from troupe_core.api.job import Job
from troupe_core.api.notifier import EventType, Notifier
from troupe_core.database import jobs, notifications, recovery
from troupe_core.protocol.inputs import Inputs
from troupe_operator.notifiers import delivery_queue, destinations, json_webhook, payload
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.wording import Renderer, Wording

ALLOW_LOOPBACK = AddressFilter((ip_network("127.0.0.1"),))


async def declare_notifier(db_harness, name="all", namespace="a", age=0, **spec):
    body = resource(Notifier, name, namespace, **{"secretRef": {"name": "s"}, "when": [*EventType]} | spec).body
    body["metadata"]["creationTimestamp"] = (datetime.now(UTC) - timedelta(seconds=age)).replace(microsecond=0)
    await notifications.declare_notifier(db_harness.db, made := Notifier(body))
    return made


async def queued_event_types(db_harness, notifier):
    """Returns the event types of each notification that is queued for the Notifier, the oldest first."""
    return [
        payload.sort_events(one.occasions)
        for one in await notifications.list_unsent(db_harness.db, notifier.uid, "it", [], 100)
    ]


async def submit_job(db_harness, cron_job=None, labels=None, **spec):
    body = new_job(**spec).body
    owner = {"apiVersion": API_VERSION, "kind": "CronJob", "name": cron_job, "uid": "u"}
    body["metadata"] |= {"labels": labels or {}, "ownerReferences": [owner] if cron_job else []}
    row = await jobs.ensure_row(db_harness.db, job := Job(body))
    await jobs.submit(db_harness.db, CIPHER, row, job, db_harness.runner, Inputs())
    return job.uid


async def run_job(db_harness, replica, *final_phases, **options):
    uid = await submit_job(db_harness, **options)
    for phase in final_phases:
        await db_harness.pass_time()
        await replica.finish(await replica.claim(), phase)
    return uid


async def fail_jobs(db_harness, count):
    """Fails this many Jobs before they start, as an invalid spec would."""
    await db_harness.db.rows(
        "SELECT troupe_refuse_job(troupe_record_job(gen_random_uuid(), 'a', 'job-' || n, now(), '{}'), 'InvalidSpec', 'wrong', false)"
        " FROM generate_series(1, :count) AS n",
        count=count,
    )


@with_database
async def test_each_final_phase_is_queued_once_for_the_notifiers_that_subscribe_to_it(db_harness):
    replica, everything = await db_harness.replica(), await declare_notifier(db_harness)
    selective = await declare_notifier(
        db_harness, "selective", when=["Failed", "Recovered"], selector={"matchLabels": {"team": "db"}}
    )
    elsewhere = await declare_notifier(db_harness, namespace="b")
    nightly = {"cron_job": "nightly", "labels": {"team": "db"}}
    for phase in ("Succeeded", "Abandoned", "Aborted", "Succeeded", "Succeeded"):
        await run_job(db_harness, replica, phase, **nightly)
    await run_job(db_harness, replica, "Failed")
    await run_job(db_harness, replica, "Succeeded")
    await run_job(db_harness, replica, "Failed", listHosts=True)
    await run_job(db_harness, replica, "Failed", "Succeeded", retry={"maxRetries": 1}, **nightly)
    assert (
        await queued_event_types(db_harness, selective) == [["Failed"], ["Recovered"]]
        and await queued_event_types(db_harness, elsewhere) == []
    )
    assert (queued := await queued_event_types(db_harness, everything))[::2] == [["Started"]] * 8
    assert [" ".join(one) for one in queued[1::2]] == [
        *("Succeeded", "Failed", "Aborted", "Recovered Succeeded", "Succeeded", "Failed", "Succeeded", "Succeeded")
    ]


@with_database
async def test_a_notifier_gets_only_the_jobs_that_ended_after_it_was_created(db_harness):
    first = await declare_notifier(db_harness, "first", when=["Failed"])
    await fail_jobs(db_harness, 2)
    await db_harness.db.rows("DELETE FROM notice")
    await db_harness.db.rows("UPDATE job SET finished_at = now() - interval '1 hour' WHERE name = 'job-1'")
    assert await queued_event_types(db_harness, await declare_notifier(db_harness, "new")) == []
    assert await queued_event_types(
        db_harness, await declare_notifier(db_harness, "made-while-no-operator-ran", age=60)
    ) == [["Failed"]]
    assert await queued_event_types(db_harness, first) == []


@with_database
async def test_a_final_phase_that_was_guessed_after_a_restore_is_withdrawn_when_corrected(db_harness):
    notifier, uid = await declare_notifier(db_harness), await submit_job(db_harness)
    await recovery.force_final_phase(db_harness.db, uid, "Abandoned", "LedgerLost", "", runs_started=1, started_at=None)
    assert await queued_event_types(db_harness, notifier) == [["Failed"]]
    await recovery.force_final_phase(db_harness.db, uid, "Succeeded", "Succeeded", "", runs_started=1, started_at=None)
    assert await queued_event_types(db_harness, notifier) == [["Succeeded"]]
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    await recovery.force_final_phase(
        db_harness.db, await submit_job(db_harness), "Failed", "TaskFailed", "", 1, long_ago, long_ago
    )
    assert await queued_event_types(db_harness, notifier) == [["Succeeded"]]
    await db_harness.db.rows("UPDATE ledger SET verified_epoch = 'another'")
    assert await queued_event_types(db_harness, notifier) == []


@with_database
async def test_a_runner_that_stays_down_is_reported_once_to_the_namespaces_that_may_use_it(db_harness):
    await db_harness.declare(allowedNamespaces=["b"])
    notifiers = [await declare_notifier(db_harness, namespace=namespace) for namespace in "abc"]
    for cause, delay in (("gone", 60), (None, 60), ("gone", 0), ("gone", 0), (None, 0), ("gone", 0)):
        await notifications.record_runner_state(db_harness.db, db_harness.runner, cause, {}, delay)
    assert [len(await queued_event_types(db_harness, one)) for one in notifiers] == [2, 2, 0]


@with_database
async def test_an_unsent_notification_expires_after_a_day(db_harness):
    notifier = await declare_notifier(db_harness)
    await fail_jobs(db_harness, 3)
    await db_harness.db.rows("UPDATE notice SET at = now() - interval '25 hours' WHERE name <> 'job-1'")
    assert await notifications.delete_expired(db_harness.db) == {notifier.uid: 2} and await notifications.count_unsent(
        db_harness.db
    ) == {notifier.uid: 1}


@contextlib.asynccontextmanager
async def open_destinations(db_harness, *urls):
    """Starts delivery to these URLs, in which `{}` stands for the inbox's address, and yields the inbox.

    `inbox.done(condition)` keeps waking the deliveries, as the controller would, until the condition holds.
    """
    notifier, context = await declare_notifier(db_harness), operator_context(db=db_harness.db, leading=True)
    with contextlib.ExitStack() as cleanup:
        inbox = Inbox(cleanup)
        async with json_webhook.filtered_session(ALLOW_LOOPBACK) as session:
            found = destinations.parse("s", "\n".join(urls).replace("{}", inbox.address), "", ALLOW_LOOPBACK, session)
            names, wording = [one.label for one in found], Wording(Renderer(), lambda: None)
            inbox.queues = [
                delivery_queue.DeliveryQueue(context, notifier, one, one.label, names, wording, lambda *_: None)
                for one in found
            ]

            async def done(condition):
                async with asyncio.timeout(90):
                    while not (await result if asyncio.iscoroutine(result := condition()) else result):
                        for one in inbox.queues:
                            one.wake()
                        await asyncio.sleep(0.02)

            async def is_empty():
                return not await notifications.count_unsent(db_harness.db)

            inbox.done, inbox.is_empty = done, is_empty
            yield inbox
            for one in inbox.queues:
                one.close()


@with_database
async def test_a_restore_between_two_messages_does_not_put_outdated_state_into_the_second(db_harness):
    async def end_both():
        for uid in uids:
            await jobs.refuse(db_harness.db, uid, "InvalidSpec", "wrong", from_queue=False)

    def restore_once(_):
        if not inbox.requests:
            restore(db_harness, dump)
        return 200, {}

    async with open_destinations(db_harness, "http://{}/") as inbox:
        uids = [job.uid for job in (new_job(), new_job()) if await jobs.ensure_row(db_harness.db, job)]
        dump, inbox.answers["/"] = dump_of(db_harness), restore_once
        await db_harness.db.rows(
            "UPDATE ledger SET verified_epoch = NULL"
        )  # This pauses delivery, so both go in one batch.
        await end_both()
        await db_harness.verify()
        await inbox.done(lambda: inbox.queues[0].delivered_at)
        await db_harness.verify()
        await end_both()
        await inbox.done(inbox.is_empty)
    received = {(one.json["data"]["uid"], one.json["data"].get("phase")) for one in inbox.taken()}
    assert received == {(uid, "Failed") for uid in uids}


@pytest.mark.long
@with_database
async def test_a_thousand_failures_become_a_few_messages_in_chat_and_each_reaches_a_plain_webhook(db_harness):
    async with open_destinations(db_harness, "mmost://{}/chat/token", "http://{}/plain") as inbox:
        for count in (1, 2):
            await fail_jobs(db_harness, 1)
            await inbox.done(lambda count=count: len(inbox.taken("/chat")) == count)
        await fail_jobs(db_harness, 500)
        await inbox.done(lambda: len(inbox.taken("/chat")) == 3)
        await fail_jobs(db_harness, 498)
        await inbox.done(lambda: len(inbox.taken("/plain")) == 1000)
        inbox.queues[0]._not_before = 0  # This skips the pause between two chat messages.
        await inbox.done(inbox.is_empty)
    texts = [one.json["text"] for one in inbox.taken("/chat")]
    assert [text.splitlines()[0] for text in texts] == [
        *["Job a/job-1 failed"] * 2,
        "Troupe in a: 500 Failed",
        "Troupe in a: 498 Failed",
    ]
    assert "These are 10 of 500" in texts[2] and "• Job a/job-500 failed: wrong" in texts[2]
    assert len({one.headers["webhook-id"] for one in inbox.taken("/plain")}) == 1000


@with_database
async def test_a_destination_that_is_down_or_hangs_delays_no_other_and_later_gets_everything_in_order(db_harness):
    async with open_destinations(db_harness, "http://{}/down", "mmost://{}/hangs/token", "http://{}/healthy") as inbox:
        inbox.answers = {"/down": lambda _: (503, {"Retry-After": 2}), "/hangs": inbox.hang}
        await fail_jobs(db_harness, 3)
        await inbox.done(lambda: len(inbox.taken("/healthy")) == 3 and inbox.queues[0].problem)
        inbox.answers = {}
        inbox.released.set()
        await inbox.done(inbox.is_empty)
    *_, refused, first, second, third = (one for one in inbox.requests if one.path == "/down")
    assert first.at - refused.at >= 2 and first.headers["webhook-id"] == refused.headers["webhook-id"]
    assert [one.json["data"]["name"] for one in (first, second, third)] == ["job-1", "job-2", "job-3"]
    assert len(inbox.taken("/healthy")) == 3 and inbox.queues[0].problem is None


@with_database
async def test_a_refused_message_does_not_block_later_ones(db_harness):
    async with open_destinations(db_harness, "http://{}/picky") as inbox:
        inbox.answers = {"/picky": lambda request: (400 if b"job-1" in request.body else 200, {})}
        await fail_jobs(db_harness, 3)
        await inbox.done(lambda: len(inbox.taken()) == 2)
        assert len(inbox.requests) == 3 and "400" in str(inbox.queues[0].problem)
