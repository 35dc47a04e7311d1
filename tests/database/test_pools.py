"""Pooled socket runners, disk, and the errands by which one runner fetches for another."""

import hashlib
from types import SimpleNamespace

import pytest

from tests.support.books import CIPHER, LOG, MEBI, TOKEN, phase, resource, with_books
from troupe_core.api.runner import Runner
from troupe_core.database import jobs, maintenance, runners
from troupe_core.database.replicas import Bounds, DatabaseLink
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.relay import NO_ROOM, Answer, Ask, Put, Read, Release, Take, Tell
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import fingerprint
from troupe_operator.jobs import status
from troupe_rte.prepare.relay import Courier, Relay

GIT = {
    "source": {"git": {"url": "https://git.example/it", "secretRef": {"name": "git"}}},
    "varsFrom": [{"secretRef": {"name": "pin"}}],
}
COMMIT, DIGEST = "c" * 40, hashlib.sha256(b"onetwo").hexdigest()


async def pool_of(books):
    return await runners.by_name(books.db, "a", "pool")


@with_books
async def test_all_of_a_pool_claim_and_a_lost_one_abandons_only_its_own(books):
    link = await books.socket(pooled=True)
    one, two = [await books.replica(name, slots=1, link=link) for name in ("one", "two")]
    uids = [(await books.submit())[1] for _ in range(3)]
    assert [bool(await replica.claim()) for replica in (one, one, two, two)] == [True, False, True, False]

    await runners.set_socket_error(books.db, books.runner, one.incarnation, "closed")
    pool = await pool_of(books)
    assert (pool.ready_replicas, pool.connection_error, [m.aside for m in pool.members]) == (
        1,
        None,
        ["Disconnected", None],
    )
    await runners.set_socket_error(books.db, books.runner, two.incarnation, "closed")
    assert (await pool_of(books)).is_disconnected
    await runners.set_socket_error(books.db, books.runner, two.incarnation, None)
    await books.expire(one)
    assert [(await phase(books, uid))[0] for uid in uids] == ["Abandoned", "Running", "Queued"]
    assert not (await pool_of(books)).is_disconnected


@with_books
async def test_without_a_pool_the_older_stands_by(books):
    link = await books.socket()
    old, new = [await books.replica(name, link=link) for name in ("1", "2")]
    await books.submit()
    assert not await old.claim() and await new.claim()
    assert [member.aside for member in (await pool_of(books)).members] == ["Standby", None]
    await new.beat(draining=True)
    await old.beat()
    assert [member.aside for member in (await pool_of(books)).members] == [None, "Draining"]


@with_books
async def test_disk_must_be_free_and_unreserved_and_a_big_run_is_not_starved(books):
    small, big = [await books.replica(f"rte-{size}", slots=9, disk=size * MEBI) for size in (100, 1000)]
    uids = [
        (await books.submit(**{"disk": size} if size else {}))[1] for size in ("2Gi", "600Mi", "600Mi", "200Mi", None)
    ]
    huge, first, second, little, plain = uids
    held = await big.claim()
    assert (str(held.job), str((await big.claim()).job)) == (first, plain)
    assert not await big.claim() and not await small.claim()
    await big.finish(held)
    assert [str((await big.claim()).job) for _ in range(2)] == [second, little]
    shown = status.of_row(await jobs.view(books.db, huge), LOG)
    assert (shown.reason, shown.message) == (
        "TooLarge",
        "needs 2Gi of disk, and no replica of the RTE 'pool' has more than 1000Mi free",
    )
    small.identity.disk = 3000 * MEBI
    assert str((await small.claim()).job) == huge


async def declare_fetcher(books, name="fetcher", **spec):
    await runners.declare(books.db, CIPHER, resource(Runner, name, "b", mode="Outbound", **spec), token=name + TOKEN)
    runner = (await runners.by_name(books.db, "b", name)).id
    link = DatabaseLink(books.db, CIPHER, fingerprint(name + TOKEN), bounds=Bounds(runner, 600, 2**30))
    return await books.replica(name, link=link)


async def relayed(books):
    """A replica in a zone, the run that it holds, and a replica that fetches."""
    fetcher = await declare_fetcher(books, allowedNamespaces=["a"])
    zone = await books.replica(link=await books.socket(pooled=True, sourcesFrom={"name": "fetcher", "namespace": "b"}))
    return zone, await another_run(books, zone), fetcher


async def another_run(books, zone, password=b"git's password"):
    await books.submit(Inputs(secrets={"git": {"password": password}, "pin": {"pin": b"1234"}}), **GIT)
    return await zone.claim()


def step(replica, kind, **fields):
    return replica.link.relay(kind(incarnation=replica.incarnation, **fields))


async def take(fetcher, *held):
    return (await step(fetcher, Take, held=list(held), has_room=True)).errand


async def deliver(fetcher, digest=DIGEST):
    errand = await take(fetcher)
    for number, content in enumerate((b"one", b"two")):
        await step(fetcher, Put, errand=errand.id, digest=digest, parts=2, number=number, content=content)
    await step(fetcher, Tell, errand=errand.id, answer=Answer(commit=COMMIT, digest=digest, parts=2))


async def stored(books):
    return await books.db.value("SELECT count(*) FROM bundle_part")


@with_books
async def test_each_side_gets_only_its_own_secrets_and_the_commit_is_pinned(books):
    zone, run, fetcher = await relayed(books)
    assert run.inputs.secrets.keys() == {"pin"} and run.relayed.runner == "b/fetcher"
    assert (await another_run(books, zone, b"another password")).relayed.login != run.relayed.login
    assert not (await fetcher.beat()).has_errands
    assert (await step(zone, Ask, run=run.run, wanted="commit")).answer is None
    assert (await fetcher.beat()).has_errands
    await books.db.rows("UPDATE errand SET asked_at = now() - interval '1 minute'")
    await step(zone, Ask, run=run.run, wanted="commit")
    assert "'b/fetcher' to fetch" in status.of_row(await jobs.view(books.db, run.job), LOG).message
    errand = await take(fetcher)
    assert errand.run.inputs.secrets.keys() == {"git"} and errand.run.revision is None
    assert (await take(fetcher)).id == errand.id and not await take(fetcher, errand.id)
    await step(fetcher, Tell, errand=errand.id, answer=Answer(commit=COMMIT))
    assert (await step(zone, Ask, run=run.run, wanted="commit")).answer.commit == COMMIT
    assert "running on" in status.of_row(await jobs.view(books.db, run.job), LOG).message

    await books.db.rows("UPDATE job SET revision = 'what the zone says'")
    await step(zone, Ask, run=run.run, wanted="source")
    assert (await take(fetcher)).run.revision == COMMIT


@with_books
async def test_a_bundle_is_only_for_who_holds_its_run_and_only_from_the_named_runner(books):
    zone, run, fetcher = await relayed(books)
    neighbour, stranger = (
        await books.replica("other", link=zone.link),
        await declare_fetcher(books, "x", allowedNamespaces=["*"]),
    )
    wish = {"run": run.run, "wanted": "source"}
    await step(zone, Ask, **wish)
    assert not await take(stranger) and not await take(zone)
    errand = await take(fetcher)
    stranger.incarnation = fetcher.incarnation
    assert (
        await step(stranger, Put, errand=errand.id, digest=DIGEST, parts=2, number=0, content=b"")
    ).next_part is None
    await step(stranger, Tell, errand=errand.id, answer=Answer())
    await deliver(fetcher)

    stranger.incarnation = zone.incarnation
    for other in (neighbour, stranger):
        assert "does not hold" in (await step(other, Ask, **wish)).answer.problem.message
        assert (await step(other, Read, **wish, number=0)).content is None
        await step(other, Release, **wish)
    assert (await step(zone, Read, **wish, number=1)).content == b"two"
    assert b"two" not in await books.db.value("SELECT sealed FROM bundle_part WHERE number = 1")
    await declare_fetcher(books)
    assert "takes no Jobs from 'a'" in (await step(zone, Ask, **wish)).answer.problem.message


@with_books
async def test_runs_share_a_bundle_which_leaves_with_the_last_and_is_fetched_anew_if_lost(books):
    zone, first, fetcher = await relayed(books)
    second = await another_run(books, zone)
    await step(zone, Ask, run=first.run, wanted="source")
    await deliver(fetcher)
    await step(zone, Ask, run=second.run, wanted="source")
    errand = await take(fetcher)
    assert (await step(fetcher, Put, errand=errand.id, digest=DIGEST, parts=2, number=0, content=b"one")).next_part == 2
    await step(zone, Release, run=first.run, wanted="source")
    assert await stored(books) == 2

    await books.expire(fetcher)
    await deliver(successor := await books.replica("successor", link=fetcher.link))
    await books.db.rows("DELETE FROM bundle_part WHERE number = 0")
    assert (await step(zone, Ask, run=second.run, wanted="source")).answer is None
    errand = await take(successor)
    await step(successor, Put, errand=errand.id, digest="0" * 64, parts=2, number=0, content=b"other")
    assert await stored(books) == 1
    await zone.finish(second, "Aborted")
    assert (await step(successor, Take, held=[errand.id], has_room=True)).stop == [errand.id]
    await maintenance.prune(books.db, 3600)
    assert await stored(books) == await books.db.value("SELECT count(*) FROM errand") == 0


@with_books
async def test_a_bundle_waits_until_its_zone_has_room_for_all_its_parts(books):
    zone, first, fetcher = await relayed(books)
    errands = []
    for run in (first, await another_run(books, zone)):
        await step(zone, Ask, run=run.run, wanted="source")
        errands.append((await take(fetcher, *errands)).id)

    async def begin(number):
        part = {"digest": str(number) * 64, "parts": 5000, "number": 0, "content": b"it"}
        return (await step(fetcher, Put, errand=errands[number], **part)).next_part

    assert [await begin(0), await begin(1)] == [1, NO_ROOM]
    await step(zone, Release, run=first.run, wanted="source")
    assert await begin(1) == 1


def test_a_bundle_that_does_not_match_its_digest_is_not_unpacked(postgres_url, tmp_path):
    @with_books
    async def run(books):
        zone, run, fetcher = await relayed(books)
        await step(zone, Ask, run=run.run, wanted="source")
        await deliver(fetcher, "0" * 64)
        space = SimpleNamespace(root=tmp_path, host=SimpleNamespace(settings=SimpleNamespace(rte_source_size=MEBI)))
        with pytest.raises(PermanentError, match="does not match its digest"):
            await Relay(Courier(zone.link, zone.incarnation), run.run, run.relayed, None, None).folder("source", space)

    run(postgres_url)
    assert not (tmp_path / "tree").exists()


@with_books
async def test_a_queued_job_follows_a_change_of_its_runners_fetcher(books):
    _, uid = await books.submit()
    await books.declare(sourcesFrom={"name": "fetcher"})
    assert (await jobs.view(books.db, uid)).awaits_admission
