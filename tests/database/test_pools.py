"""Runners whose replicas connect through sockets: which replica claims, free disk, and fetching through another runner.

With `sourcesFrom`, a runner that cannot reach git (called `zone` here) sends a fetch request to one that can (`fetcher`).
The fetcher uploads the source as a bundle, in parts, and the zone downloads that from the database.
"""

import hashlib
from types import SimpleNamespace

import pytest

from tests.support.database import CIPHER, LOG, MEBI, TOKEN, phase, resource, with_database
from troupe_core.api.runner import Runner
from troupe_core.database import jobs, maintenance, runners
from troupe_core.database.replicas import DatabaseLink, SocketLimits
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.relay import (
    NO_ROOM,
    AnswerRequest,
    FetchAnswer,
    PutPart,
    ReadPart,
    ReleaseRequest,
    RequestFetch,
    TakeRequest,
)
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import fingerprint
from troupe_operator.jobs import status
from troupe_rte.prepare.relay import RelayClient, RelayedSource

GIT = {
    "source": {"git": {"url": "https://git.example/it", "secretRef": {"name": "git"}}},
    "varsFrom": [{"secretRef": {"name": "pin"}}],
}
COMMIT, DIGEST = "c" * 40, hashlib.sha256(b"onetwo").hexdigest()


async def load_pool(db_harness):
    return await runners.find_by_name(db_harness.db, "a", "pool")


@with_database
async def test_every_replica_of_a_pooled_runner_claims_and_losing_one_abandons_only_its_runs(db_harness):
    link = await db_harness.socket(pooled=True)
    one, two = [await db_harness.replica(name, slots=1, link=link) for name in ("one", "two")]
    uids = [(await db_harness.submit())[1] for _ in range(3)]
    assert [bool(await replica.claim()) for replica in (one, one, two, two)] == [True, False, True, False]

    await runners.set_socket_error(db_harness.db, db_harness.runner, one.incarnation, "closed")
    pool = await load_pool(db_harness)
    assert (pool.ready_replicas, pool.connection_error, [m.unavailable_reason for m in pool.members]) == (
        1,
        None,
        ["Disconnected", None],
    )
    await runners.set_socket_error(db_harness.db, db_harness.runner, two.incarnation, "closed")
    assert (await load_pool(db_harness)).is_disconnected
    await runners.set_socket_error(db_harness.db, db_harness.runner, two.incarnation, None)
    await db_harness.expire(one)
    assert [(await phase(db_harness, uid))[0] for uid in uids] == ["Abandoned", "Running", "Queued"]
    assert not (await load_pool(db_harness)).is_disconnected


@with_database
async def test_only_the_newest_replica_of_an_unpooled_runner_claims_until_it_drains(db_harness):
    link = await db_harness.socket()
    old, new = [await db_harness.replica(name, link=link) for name in ("1", "2")]
    await db_harness.submit()
    assert not await old.claim() and await new.claim()
    assert [member.unavailable_reason for member in (await load_pool(db_harness)).members] == ["Standby", None]
    await new.beat(draining=True)
    await old.beat()
    assert [member.unavailable_reason for member in (await load_pool(db_harness)).members] == [None, "Draining"]


@with_database
async def test_a_run_needs_free_and_unreserved_disk_and_small_runs_cannot_starve_a_big_one(db_harness):
    small, big = [await db_harness.replica(f"rte-{size}", slots=9, disk=size * MEBI) for size in (100, 1000)]
    uids = [
        (await db_harness.submit(**{"disk": size} if size else {}))[1]
        for size in ("2Gi", "600Mi", "600Mi", "200Mi", None)
    ]
    huge, first, second, little, plain = uids
    held = await big.claim()
    assert (str(held.job), str((await big.claim()).job)) == (first, plain)
    assert not await big.claim() and not await small.claim()
    await big.finish(held)
    assert [str((await big.claim()).job) for _ in range(2)] == [second, little]
    shown = status.build_status_from_row(await jobs.load_view(db_harness.db, huge), LOG)
    assert (shown.reason, shown.message) == (
        "TooLarge",
        "needs 2Gi of disk, and no replica of the RTE 'pool' has more than 1000Mi free",
    )
    small.identity.disk = 3000 * MEBI
    assert str((await small.claim()).job) == huge


async def declare_fetcher(db_harness, name="fetcher", **spec):
    await runners.declare(
        db_harness.db, CIPHER, resource(Runner, name, "b", mode="Outbound", **spec), token=name + TOKEN
    )
    runner = (await runners.find_by_name(db_harness.db, "b", name)).id
    link = DatabaseLink(db_harness.db, CIPHER, fingerprint(name + TOKEN), limits=SocketLimits(runner, 600, 2**30))
    return await db_harness.replica(name, link=link)


async def start_relayed_run(db_harness):
    """Return a replica that cannot fetch, the run that it holds, and a replica that fetches for it."""
    fetcher = await declare_fetcher(db_harness, allowedNamespaces=["a"])
    zone = await db_harness.replica(
        link=await db_harness.socket(pooled=True, sourcesFrom={"name": "fetcher", "namespace": "b"})
    )
    return zone, await another_run(db_harness, zone), fetcher


async def another_run(db_harness, zone, password=b"git's password"):
    await db_harness.submit(Inputs(secrets={"git": {"password": password}, "pin": {"pin": b"1234"}}), **GIT)
    return await zone.claim()


def relay_call(replica, kind, **fields):
    return replica.link.relay(kind(incarnation=replica.incarnation, **fields))


async def take_request(fetcher, *held):
    """Return the fetcher's next fetch request, given the ids of those that it is already working on."""
    return (await relay_call(fetcher, TakeRequest, held=list(held), has_room=True)).errand


async def deliver_bundle(fetcher, digest=DIGEST):
    """Answer the fetcher's next request with a bundle of two parts."""
    request = await take_request(fetcher)
    for number, content in enumerate((b"one", b"two")):
        await relay_call(fetcher, PutPart, errand=request.id, digest=digest, parts=2, number=number, content=content)
    await relay_call(
        fetcher, AnswerRequest, errand=request.id, answer=FetchAnswer(commit=COMMIT, digest=digest, parts=2)
    )


async def count_parts(db_harness):
    return await db_harness.db.value("SELECT count(*) FROM bundle_part")


@with_database
async def test_each_side_gets_only_its_own_secrets_and_the_commit_is_pinned(db_harness):
    zone, run, fetcher = await start_relayed_run(db_harness)
    assert run.inputs.secrets.keys() == {"pin"} and run.relayed.runner == "b/fetcher"
    assert (await another_run(db_harness, zone, b"another password")).relayed.login != run.relayed.login
    assert not (await fetcher.beat()).has_fetch_requests
    assert (await relay_call(zone, RequestFetch, run=run.run, wanted="commit")).answer is None
    assert (await fetcher.beat()).has_fetch_requests
    await db_harness.db.rows("UPDATE errand SET asked_at = now() - interval '1 minute'")
    await relay_call(zone, RequestFetch, run=run.run, wanted="commit")
    assert (
        "'b/fetcher' to fetch"
        in status.build_status_from_row(await jobs.load_view(db_harness.db, run.job), LOG).message
    )
    request = await take_request(fetcher)
    assert request.run.inputs.secrets.keys() == {"git"} and request.run.revision is None
    assert (await take_request(fetcher)).id == request.id and not await take_request(fetcher, request.id)
    await relay_call(fetcher, AnswerRequest, errand=request.id, answer=FetchAnswer(commit=COMMIT))
    assert (await relay_call(zone, RequestFetch, run=run.run, wanted="commit")).answer.commit == COMMIT
    assert "running on" in status.build_status_from_row(await jobs.load_view(db_harness.db, run.job), LOG).message

    await db_harness.db.rows("UPDATE job SET revision = 'what the zone says'")
    await relay_call(zone, RequestFetch, run=run.run, wanted="source")
    assert (await take_request(fetcher)).run.revision == COMMIT


@with_database
async def test_only_the_named_runner_can_upload_a_bundle_and_only_the_runs_replica_can_read_it(db_harness):
    zone, run, fetcher = await start_relayed_run(db_harness)
    neighbour, stranger = (
        await db_harness.replica("other", link=zone.link),
        await declare_fetcher(db_harness, "x", allowedNamespaces=["*"]),
    )
    wanted = {"run": run.run, "wanted": "source"}
    await relay_call(zone, RequestFetch, **wanted)
    assert not await take_request(stranger) and not await take_request(zone)
    request = await take_request(fetcher)
    stranger.incarnation = fetcher.incarnation
    assert (
        await relay_call(stranger, PutPart, errand=request.id, digest=DIGEST, parts=2, number=0, content=b"")
    ).next_part is None
    await relay_call(stranger, AnswerRequest, errand=request.id, answer=FetchAnswer())
    await deliver_bundle(fetcher)

    stranger.incarnation = zone.incarnation
    for other in (neighbour, stranger):
        assert "does not hold" in (await relay_call(other, RequestFetch, **wanted)).answer.problem.message
        assert (await relay_call(other, ReadPart, **wanted, number=0)).content is None
        await relay_call(other, ReleaseRequest, **wanted)
    assert (await relay_call(zone, ReadPart, **wanted, number=1)).content == b"two"
    assert b"two" not in await db_harness.db.value("SELECT sealed FROM bundle_part WHERE number = 1")
    await declare_fetcher(db_harness)
    assert "takes no Jobs from 'a'" in (await relay_call(zone, RequestFetch, **wanted)).answer.problem.message


@with_database
async def test_runs_share_a_bundle_which_is_fetched_again_if_lost_and_deleted_after_the_last_run(db_harness):
    zone, first, fetcher = await start_relayed_run(db_harness)
    second = await another_run(db_harness, zone)
    await relay_call(zone, RequestFetch, run=first.run, wanted="source")
    await deliver_bundle(fetcher)
    await relay_call(zone, RequestFetch, run=second.run, wanted="source")
    request = await take_request(fetcher)
    assert (
        await relay_call(fetcher, PutPart, errand=request.id, digest=DIGEST, parts=2, number=0, content=b"one")
    ).next_part == 2
    await relay_call(zone, ReleaseRequest, run=first.run, wanted="source")
    assert await count_parts(db_harness) == 2

    await db_harness.expire(fetcher)
    await deliver_bundle(successor := await db_harness.replica("successor", link=fetcher.link))
    await db_harness.db.rows("DELETE FROM bundle_part WHERE number = 0")
    assert (await relay_call(zone, RequestFetch, run=second.run, wanted="source")).answer is None
    request = await take_request(successor)
    await relay_call(successor, PutPart, errand=request.id, digest="0" * 64, parts=2, number=0, content=b"other")
    assert await count_parts(db_harness) == 1
    await zone.finish(second, "Aborted")
    assert (await relay_call(successor, TakeRequest, held=[request.id], has_room=True)).stop == [request.id]
    await maintenance.prune(db_harness.db, 3600)
    assert await count_parts(db_harness) == await db_harness.db.value("SELECT count(*) FROM errand") == 0


@with_database
async def test_a_bundle_waits_until_its_zone_has_room_for_all_its_parts(db_harness):
    zone, first, fetcher = await start_relayed_run(db_harness)
    requests = []
    for run in (first, await another_run(db_harness, zone)):
        await relay_call(zone, RequestFetch, run=run.run, wanted="source")
        requests.append((await take_request(fetcher, *requests)).id)

    async def begin(number):
        part = {"digest": str(number) * 64, "parts": 5000, "number": 0, "content": b"it"}
        return (await relay_call(fetcher, PutPart, errand=requests[number], **part)).next_part

    assert [await begin(0), await begin(1)] == [1, NO_ROOM]
    await relay_call(zone, ReleaseRequest, run=first.run, wanted="source")
    assert await begin(1) == 1


def test_a_bundle_that_does_not_match_its_digest_is_not_unpacked(postgres_url, tmp_path):
    @with_database
    async def run(db_harness):
        zone, run, fetcher = await start_relayed_run(db_harness)
        await relay_call(zone, RequestFetch, run=run.run, wanted="source")
        await deliver_bundle(fetcher, "0" * 64)
        space = SimpleNamespace(root=tmp_path, machine=SimpleNamespace(settings=SimpleNamespace(rte_source_size=MEBI)))
        with pytest.raises(PermanentError, match="does not match its digest"):
            await RelayedSource(
                RelayClient(zone.link, zone.incarnation), run.run, run.relayed, None, None
            ).fetch_folder("source", space)

    run(postgres_url)
    assert not (tmp_path / "tree").exists()


@with_database
async def test_a_queued_job_is_admitted_again_when_its_runners_sources_from_changes(db_harness):
    _, uid = await db_harness.submit()
    await db_harness.declare(sourcesFrom={"name": "fetcher"})
    assert (await jobs.load_view(db_harness.db, uid)).awaits_admission
