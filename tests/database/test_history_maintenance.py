"""Tests how the operator keeps a namespace's History: creating it, purging from it, and making room in the database."""

import pytest

from tests.database.test_archive import delete_job, finish_job
from tests.support.database import CIPHER, lines, new_job, output, resource, with_database
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from tests.support.templates import SimulatedLaunch
from troupe_core import API_VERSION, LAUNCH_LABEL
from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.database import archives, launches
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.histories.controller import HistoryController
from troupe_operator.histories.database_size import DatabaseSize
from troupe_operator.histories.resumed_launches import PURGED_MESSAGE


def context_for(db_harness, cluster):
    return operator_context(db=db_harness.db, cipher=CIPHER, kube=cluster, leading=True)


async def settle(db_harness, cluster, **spec):
    """Edits the History's spec, lets the operator carry that out, and returns the History."""
    if spec:
        await cluster.patch(cluster.stored(History)[0].body, {"spec": spec})
    controller = HistoryController(context_for(db_harness, cluster))
    for _ in range(3):
        await controller.reconcile("a/default")
    return await cluster.find(History, "a", "default")


@with_database
async def test_a_history_that_is_replaced_keeps_its_archive_and_only_the_default_one_is_used(db_harness):
    first = await settle(db_harness, cluster := MemoryCluster())
    cluster.add(resource(History, "default"))
    second = await settle(db_harness, cluster, clearFacts=["web"])
    assert (second.token, second.status.log.key) == (first.token, first.status.log.key)
    assert second.spec.clear_facts is None

    cluster.add(resource(History, "other"))
    controller = HistoryController(context_for(db_harness, cluster))
    await controller.reconcile("a/other")
    conditions = (await cluster.find(History, "a", "other")).status.conditions
    assert {one.message for one in conditions} == {"only the History named 'default' is used"}
    await controller.ensure_archive("a")
    with pytest.raises(NotUsableError, match="which cannot be created"):
        await controller.ensure_archive("deleted")


@with_database
async def test_a_policy_that_is_installed_later_is_noticed_before_the_next_job(db_harness):
    controller = HistoryController(context_for(db_harness, cluster := MemoryCluster()))
    for has_policy in (False, True):
        cluster.has_policy = has_policy
        await controller.reconcile("a/default")
        assert bool(await db_harness.db.rows("SELECT 1 FROM verified_period WHERE until = 'infinity'")) == has_policy


@with_database
async def test_a_job_is_purged_only_once_it_has_been_deleted(db_harness):
    await settle(db_harness, cluster := MemoryCluster())
    uid = await finish_job(db_harness, {"web": "ok"}, *lines("leaked"))
    job = cluster.add(new_job(), uid=uid)
    assert (await settle(db_harness, cluster, purge=[uid])).spec.purge is None
    assert "leaked" in await output(db_harness, uid)
    await cluster.delete(job.body)
    assert (await settle(db_harness, cluster, purge=[uid])).spec.purge is None
    assert [event["reason"] for event in cluster.events] == ["NotPurged", "Purged"]
    assert await db_harness.db.value("SELECT count(*) FROM event WHERE stdout LIKE '%leaked%'") == 0


@with_database
async def test_purging_a_launch_deletes_its_jobs_and_erases_their_text_from_one_that_resumed_it(db_harness):
    db = db_harness.db
    await settle(db_harness, cluster := MemoryCluster())
    simulated = SimulatedLaunch(
        {"name": "one", "templateRef": {"name": "plain"}},
        {"name": "two", "templateRef": {"name": "plain"}, "after": [{"step": "one"}]},
    )
    purged = simulated.end("one").end("two", "Failed").launch
    await launches.ensure_row(db, CIPHER, purged)
    owners = [{"apiVersion": API_VERSION, "kind": "Launch", "name": purged.name, "uid": purged.uid}]
    uid = await finish_job(db_harness, {"web": "ok"}, metadata={"ownerReferences": owners})
    await delete_job(db_harness, uid)
    cluster.add(new_job(), uid=uid, labels={LAUNCH_LABEL: purged.name})

    status = purged.status.model_copy(deep=True)
    one, two = status.steps
    one.uid, one.message, one.has_outputs, two.parameters = uid, "leaked", True, {"pin": "leaked"}
    status.message, status.outputs = "the step 'one' said: leaked", {"pin": "leaked"}
    later = cluster.add(resource(Launch, "later", templateRef={"name": "it"}, by="sam"), status.wire())
    assert await launches.update(db, later, await launches.ensure_row(db, CIPHER, later), status, {}, None, None)

    assert (await settle(db_harness, cluster, purge=[purged.uid])).spec.purge is None
    assert cluster.stored(Job) == []
    for cleaned in (cluster.stored(Launch)[0].status, (await launches.load_view(db, later.uid)).progress):
        assert "leaked" not in cleaned.model_dump_json()
        assert cleaned.message == f"the step 'one' said: {PURGED_MESSAGE}"
        assert [step.phase for step in cleaned.steps] == ["Succeeded", "Failed"]


@with_database
async def test_a_full_database_holds_new_jobs_and_drops_only_the_output_of_deleted_ones(db_harness):
    await settle(db_harness, cluster := MemoryCluster())
    expired, deleted, existing = [await finish_job(db_harness, {"web": "ok"}, *lines("hello")) for _ in range(3)]
    await delete_job(db_harness, expired, days_ago=100)
    await delete_job(db_harness, deleted)
    await archives.archive_finished_jobs(db_harness.db)

    roomy = DatabaseSize(context_for(db_harness, cluster), limit=2**40)
    await roomy.check_room()
    await roomy.make_room()
    await roomy.drop_expired_output(0)
    assert "it had expired (outputDays)" in await output(db_harness, expired)
    assert "hello" in await output(db_harness, deleted)

    full = DatabaseSize(context_for(db_harness, cluster), limit=1024)
    with pytest.raises(NotUsableError, match="so new Jobs wait"):
        await full.check_room()
    await full.make_room()
    assert "the database was nearly full" in await output(db_harness, deleted)
    assert "hello" in await output(db_harness, existing)
    (event,) = cluster.events
    assert event["message"].endswith("deleted Jobs that have lost their output early: 1")
