"""An RTE (the program that runs Ansible) behind a socket is not trusted, so the database limits what it can do.

It cannot store unlimited output, hosts or rows, delay other runners for long, or end Jobs that were never its own.
"""

import asyncio
import contextlib
import json
from datetime import timedelta

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.database import (
    CIPHER,
    LOG,
    MEBI,
    DatabaseHarness,
    lines,
    new_job,
    output,
    phase,
    resource,
    with_database,
)
from troupe_core.api.runner import FINGERPRINT_ANNOTATION, Runner
from troupe_core.database import jobs, maintenance, recovery, runners
from troupe_core.protocol import wire
from troupe_core.protocol.link import Batch, Event, Finish, HostResult, Progress, StartedRun
from troupe_core.runtime.errors import RefusedError
from troupe_operator.jobs import status


@with_database
async def test_a_long_lease_is_shortened_to_the_operators_limit_and_the_reply_says_so(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket(lease_seconds=300), lease_seconds=86400)
    assert (await replica.beat()).lease_seconds == 300
    assert await db_harness.db.value("SELECT lease FROM replica") == timedelta(seconds=300)


@with_database
async def test_a_long_lease_does_not_prolong_the_locks_of_an_abandoned_job_in_another_namespace(db_harness):
    await db_harness.replica(link=await db_harness.socket(lease_seconds=86400), lease_seconds=86400)
    await jobs.ensure_row(db_harness.db, job := new_job("elsewhere", locks=["db"]))
    await recovery.force_final_phase(
        db_harness.db, job.uid, "Abandoned", "LedgerLost", "", runs_started=1, started_at=None
    )
    assert await db_harness.db.value("SELECT fenced_until - finished_at FROM job") == timedelta(minutes=2)


@with_database
async def test_a_long_lease_does_not_prolong_the_wait_for_heartbeats_after_a_database_restart(db_harness):
    await db_harness.replica(link=await db_harness.socket(lease_seconds=86400), lease_seconds=86400)
    assert await db_harness.db.value("SELECT troupe_ask_silent_replicas(now() + '1 second')")
    await db_harness.db.rows("UPDATE replica SET heartbeat_at = now() - interval '1 minute'")
    assert not await db_harness.db.value("SELECT troupe_ask_silent_replicas(now() - interval '20 seconds')")


@with_database
async def test_output_past_the_limit_is_cut_with_one_marker_and_the_result_is_kept(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket(output_bytes=MEBI))
    _, uid = await db_harness.submit()
    run = await replica.claim()
    for first in range(1, 6):
        await replica.append(run, first, lines("x" * 400_000))
    await replica.append(
        run, 1000, [Event(kind="p", at=0, progress=Progress(hosts=[HostResult(host="a", result="ok")]))]
    )
    await replica.finish(run, events=1000)
    page = await db_harness.db.rows("SELECT length(stdout), stdout FROM event ORDER BY number")
    assert [row.length for row in page[:-1]] == [400_000] * 3
    assert page[-1].stdout == "\n[output cut: it passed 1Mi (SOCKET_OUTPUT_SIZE)]\n"
    assert (
        await phase(db_harness, uid) == ("Succeeded", None) and (await jobs.load_view(db_harness.db, uid)).hosts_ok == 1
    )


@with_database
async def test_progress_events_count_towards_the_output_limit(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket(output_bytes=MEBI))
    _, uid = await db_harness.submit()
    run = await replica.claim()
    rows = [HostResult(host=f"h{number}", result="ok", message="x" * 2000) for number in range(600)]
    await replica.append(run, 1, [Event(kind="progress", at=0, progress=Progress(hosts=rows))])
    await replica.append(run, 2, lines("too late"))
    assert await output(db_harness, uid) == "\n[output cut: it passed 1Mi (SOCKET_OUTPUT_SIZE)]\n"


@with_database
async def test_the_lines_that_mark_gaps_count_towards_the_output_limit(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket(output_bytes=1000))
    await db_harness.submit()
    run = await replica.claim()
    for first in range(10, 500, 10):
        await replica.append(run, first, [])
    assert await db_harness.db.value("SELECT count(*) FROM event") == 7


@with_database
async def test_a_run_accepts_output_until_its_replica_sends_the_result_even_if_it_was_abandoned(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket())
    (_, finished), (_, lost) = await db_harness.submit(), await db_harness.submit()
    first, second = await replica.claim(), await replica.claim()
    await replica.finish(first)
    await db_harness.expire(replica)
    for run in (first, second):
        await replica.append(run, 1, lines("late"))
    await replica.finish(second, events=1)
    await replica.append(second, 2, lines(" and later"))
    assert (await output(db_harness, finished), await output(db_harness, lost)) == ("", "late")


@with_database
async def test_host_results_past_the_limit_on_hosts_are_refused(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket())
    job, _ = await db_harness.submit()
    run = await replica.claim()
    await db_harness.db.rows(
        f"INSERT INTO host_result (job_id, host, slice) SELECT {job}, generate_series(0, 100000), 0"
    )
    with contextlib.suppress(RefusedError):
        await replica.append(
            run, 1, [Event(kind="p", at=0, progress=Progress(hosts=[HostResult(host="a", result="ok")]))]
        )
    assert await db_harness.db.value("SELECT count(*) FROM host_result") == 100_001


@with_database
async def test_replicas_and_requests_to_join_leave_few_rows(db_harness):
    link = await db_harness.socket()
    for _ in range(120):
        await (await db_harness.replica(link=link)).beat(leaving=True)
    await maintenance.prune(db_harness.db, 86400)
    assert await db_harness.db.value("SELECT count(*) FROM replica") == 100
    crowd = [await db_harness.replica(f"rte{number}", link=link) for number in range(52)]
    assert [(await replica.beat()).accepted for replica in crowd] == [True] * 50 + [False] * 2

    stranger = resource(
        Runner, "stranger", annotations={FINGERPRINT_ANNOTATION: "0" * 32}, mode="Outbound", approved=False
    )
    await runners.declare(db_harness.db, CIPHER, stranger)
    await runners.remove(db_harness.db, (await runners.find_by_name(db_harness.db, "a", "stranger")).id)
    assert await db_harness.db.rows("SELECT name FROM runner") == [("pool",)]


EDGE_CASES = st.sampled_from(
    ["", "\0", "\ud800", "é" * 512, "=", "0001-01-01T00:00+23:59", -1, 0, 2**31 - 1, 2**62 - 1, 1e-300, 1e308, 10**400]
)
VALUES = st.recursive(
    EDGE_CASES | st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def walk_json(node, path=()):
    """Yield the container, the key and the path of every value in a JSON document."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key, (*path, key)
        yield from walk_json(node[key], (*path, key))


def valid_calls(replica, run):
    """Return a valid heartbeat, append and finish for the run, with most optional fields set."""
    host, ids = {"host": "a", "result": "ok", "task": "t"}, {"run": run.run, "incarnation": replica.incarnation}
    progress = Progress(hosts=[host], unmatched=["b"], listed=True, checkpoint="AAAA")
    events = [Event(kind="k", at=0, stdout="é", seconds=1), Event(kind="p", at=0, progress=progress)]
    outcome = {"ending": "Succeeded", "reason": "", "message": "", "outputs": {"n": 1}}
    outcome |= {"slices": [{"hosts": ["a"], "scope": {}}], "exact_outputs": "AAAA"}
    return [
        wire.HeartbeatCall(id=1, body=replica.identity.model_copy(update={"held": [run.run], "ran": replica.ran})),
        wire.AppendCall(id=2, body=Batch(**ids, first=1, events=events, revision="r")),
        wire.FinishCall(id=3, body=Finish(**ids, events=2, outcome=outcome)),
    ]


def test_any_valid_message_is_stored_or_refused_and_the_jobs_status_can_still_be_written(postgres_url):
    async def send_changed_calls(db_harness, link, changes):
        await db_harness.db.rows("TRUNCATE replica")
        await db_harness.db.rows("DELETE FROM job")
        replica = await db_harness.replica(link=link)
        _, uid = await db_harness.submit(slices={"size": 1} if len(changes) % 2 else None)
        calls = [call.model_dump(mode="json") for call in valid_calls(replica, await replica.claim())]
        for pick, value in changes:
            node, key, _ = (found := [place for place in walk_json(calls) if len(place[2]) > 2])[pick % len(found)]
            node[key] = value
        for call in calls:
            with contextlib.suppress(wire.ProtocolError, RefusedError):
                message = wire.decode(wire.FROM_RTE, json.dumps(call))
                await getattr(link, message.type)(message.body)
        shown = status.build_status(new_job(), await jobs.load_view(db_harness.db, uid), LOG).wire()
        assert json.dumps(shown, allow_nan=False) and shown["phase"] != "Pending"

    with asyncio.Runner() as loop:
        db_harness = loop.run(DatabaseHarness(postgres_url).open())
        link = loop.run(db_harness.socket())

        @settings(max_examples=100)
        @example([])
        @given(st.lists(st.tuples(st.integers(0, 999), EDGE_CASES | VALUES), min_size=1, max_size=2))
        def check(changes):
            loop.run(send_changed_calls(db_harness, link, changes))

        check()
        loop.run(db_harness.db.close())


@with_database
async def test_a_replica_that_says_it_ran_an_unqueued_job_ends_it_only_after_a_restore_and_in_its_namespace(db_harness):
    replica = await db_harness.replica(link=await db_harness.socket())
    waiting = [new_job(namespace) for namespace in ("a", "elsewhere")]
    for job in waiting:
        await jobs.ensure_row(db_harness.db, job)
    ran = [StartedRun(job=job.uid, slice=0, attempt=1) for job in waiting]
    for restored, expected in ((False, "Pending"), (True, "Abandoned")):
        await db_harness.db.rows("UPDATE ledger SET verified_epoch = NULL WHERE :restored", restored=restored)
        await replica.beat(ran=ran)
        assert [(await phase(db_harness, job.uid))[0] for job in waiting] == [expected, "Pending"]
