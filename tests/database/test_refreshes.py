"""Tests when the operator refreshes an Inventory or a Template's hosts. The test plays the part of the Jobs."""

import pytest

from tests.support.database import CIPHER, resource, with_database
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from tests.support.templates import JOB, template
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.project import Project
from troupe_core.api.template import Template
from troupe_core.database import definitions, refreshes
from troupe_core.launching.definitions import Definitions
from troupe_core.runtime.errors import PermanentError
from troupe_operator.launches.admission import LaunchAdmission
from troupe_operator.sources.controller import SourceController
from troupe_operator.sources.refresher import Refresher
from troupe_operator.templates.controller import TemplateController


@with_database
async def test_a_refresh_waits_for_its_time_and_only_a_request_wakes_an_idle_pool(db_harness):
    cluster, db = MemoryCluster(), db_harness.db
    context = operator_context(db=db, cipher=CIPHER, kube=cluster)
    inventory = cluster.add(resource(Inventory, "it", inline="a", runnerRef={"name": "pool"}))

    async def starts_after(seconds, phase="Succeeded"):
        """Lets time pass, and ends the Job that two operators then start, if any."""
        earlier = "UPDATE refresh SET started_at = started_at - make_interval(secs => :it), requested_at = requested_at - make_interval(secs => :it)"
        await db.rows(earlier, it=seconds)
        for _ in range(2):
            await SourceController(context).reconcile(Inventory, "a/it")
        if not (started := [job for job in cluster.stored(Job) if not job.is_final]):
            return False
        assert len(cluster.stored(Job)) == 1
        cluster.add(started[0], {"phase": phase, "reason": "InventoryError", "message": "no such plugin"})
        while await SourceController(context).reconcile(Inventory, "a/it") == 0:
            pass
        return True

    assert await starts_after(0) and not cluster.stored(Job)
    await Refresher(context).request(inventory)
    assert not await starts_after(0) and await starts_after(5)
    assert not await starts_after(7200)
    await db_harness.replica()
    assert await starts_after(0, "Failed")
    assert cluster.stored(Inventory)[0].state[0] == "InventoryError"
    assert await starts_after(120, "Failed") and not await starts_after(120) and await starts_after(120)
    assert cluster.stored(Inventory)[0].state[0] == "Ready" and not await starts_after(1000)

    await refreshes.keep_only(db, None, [inventory.uid])
    assert await refreshes.load(db, inventory)
    await refreshes.keep_only(db, None, [])
    assert not await refreshes.load(db, inventory)


@with_database
async def test_an_operator_does_not_repeat_a_refresh_that_another_has_just_collected(db_harness):
    cluster = MemoryCluster()
    slow, quick = (operator_context(db=db_harness.db, cipher=CIPHER, kube=cluster) for _ in range(2))
    cluster.add(resource(Inventory, "it", inline="a"))
    await SourceController(quick).reconcile(Inventory, "a/it")
    cluster.add(*cluster.stored(Job), {"phase": "Succeeded"})

    async def get_after_the_other_operator(key):
        await SourceController(quick).reconcile(Inventory, "a/it")
        return await slow.stores[Job].read(key)

    slow.stores[Job].get = get_after_the_other_operator
    await SourceController(slow).reconcile(Inventory, "a/it")
    assert not cluster.stored(Job)


@with_database
async def test_a_template_reports_why_its_own_hosts_could_not_be_listed(db_harness):
    cluster = MemoryCluster()

    async def no_webhooks(_template):
        return []

    async def message():
        context = operator_context(db=db_harness.db, cipher=CIPHER, kube=cluster)
        await TemplateController(context, no_webhooks).reconcile("a/it")
        return cluster.stored(Template)[0].state[1]

    offering = cluster.add(template(parameters=[{"name": "host", "as": "hosts", "choicesFrom": {"hosts": {}}}]))
    assert (await message()).endswith("is listing them")
    cluster.add(*cluster.stored(Job), {"phase": "Failed", "reason": "InventoryError", "message": "no inventory"})
    assert "they could not be listed: no inventory" in await message()
    cluster.add(offering, generation=2)
    cluster.refuses = lambda method, _body: method == "POST"
    assert (await message()).endswith("the API server refused the Job that reads it: too large")


@with_database
async def test_a_launch_does_not_wait_for_hosts_that_can_never_be_listed(db_harness):
    cluster = MemoryCluster()
    cluster.add(resource(Project, "ops", source={"local": {"path": "a"}}))
    job = JOB | {"projectRef": {"name": "ops", "ref": "main"}}
    cluster.add(template(job=job, parameters=[{"name": "host", "as": "hosts", "choicesFrom": {"hosts": {}}}]))
    launch = resource(Launch, "one", templateRef={"name": "it"}, by="sam", parameters={"host": "a"})
    admission = LaunchAdmission(operator_context(db=db_harness.db, cipher=CIPHER, kube=cluster))
    with pytest.raises(PermanentError, match="'ops' is not a git repository"):
        await admission.admit(launch, LaunchStatus(), launch.metadata.creation_timestamp)


@with_database
async def test_a_job_keeps_its_first_definitions_until_it_is_gone(db_harness):
    db, (_, uid) = db_harness.db, await db_harness.submit()
    first, second = (Definitions(projects={"ops": {"local": {"path": name}}}) for name in "ab")
    assert [await definitions.store(db, uid, one, replace=False) for one in (first, second)] == [first, first]
    await definitions.prune(db)
    assert await definitions.load(db, uid) == first
    await db.rows("SELECT troupe_mark_job_deleted(id) FROM job")
    await definitions.prune(db)
    assert await definitions.load(db, uid) is None
