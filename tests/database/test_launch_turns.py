"""Tests Launches that wait, as for `maxConcurrent`, with real reconcilers. The test plays the part of the Jobs."""

import asyncio
from unittest.mock import patch

from tests.database.test_notification_queue import declare_notifier, queued_event_types
from tests.support.database import CIPHER, resource, with_database
from tests.support.launching import step
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from tests.support.templates import template
from tests.support.windows import OPEN, window_spec
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.template import Template
from troupe_core.database import jobs, launches
from troupe_operator.launches.controller import LaunchController
from troupe_operator.launches.status_writer import LaunchStatusWriter
from troupe_operator.launches.turns import Turns


class Operators:
    """Two operators on one database. All Launches are created in the same second."""

    def __init__(self, db, *templates):
        self.db, self.cluster = db, MemoryCluster()
        self.contexts = [operator_context(db=db, cipher=CIPHER, kube=self.cluster) for _ in range(2)]
        for one in templates:
            self.cluster.add(one)

    def update_caches(self):
        for context in self.contexts:
            for kind in (Template, Launch, Job, MaintenanceWindow):
                context.stores[kind].cached = {one.key: one for one in self.cluster.stored(kind) if not one.is_final}

    async def launch(self, name, runs="it", **spec):
        created = self.cluster.add(resource(Launch, name, templateRef={"name": runs}, by="sam", **spec))
        await launches.ensure_row(self.db, CIPHER, created)

    async def reconcile(self, name, operator=0):
        while await LaunchController(self.contexts[operator]).reconciler.reconcile(f"a/{name}") == 0:
            pass
        while await LaunchStatusWriter(self.contexts[operator]).report(f"a/{name}") == 0:
            pass

    async def settle(self):
        """Reconciles all Launches, the newest first. Returns the Launch of each unfinished Job."""
        for operator in (0, 1):
            for one in reversed(self.cluster.stored(Launch)):
                self.update_caches()
                await self.reconcile(one.name, operator)
            for job in self.cluster.stored(Job):
                await jobs.ensure_row(self.db, job)
        return sorted(job.launch.name for job in self.cluster.stored(Job) if not job.is_final)

    async def finish(self, name):
        job = next(job for job in self.cluster.stored(Job) if job.launch.name == name and not job.is_final)
        self.cluster.add(job, {"phase": "Succeeded"})
        return await self.settle()

    def status(self, name):
        return next(one.status for one in self.cluster.stored(Launch) if one.name == name)


@with_database
async def test_launches_and_steps_share_the_limit_in_order_of_arrival(db_harness):
    twice = template("twice", steps=[step("x", "it"), step("y", "it")])
    operators = Operators(db_harness.db, template(maxConcurrent=2), twice)
    for name, runs in (("d", "it"), ("c", "it"), ("b", "it"), ("a", "it"), ("flow", "twice")):
        await operators.launch(name, runs)
    assert await operators.settle() == ["c", "d"]
    assert operators.status("b").message == "the Template 'it' runs only 2 Launches at a time, so it waits for 'd'"
    assert operators.status("flow").reason == "WaitingForLock"
    assert await operators.finish("c") == ["b", "d"]
    assert await operators.finish("d") == ["a", "b"]
    assert await operators.finish("a") == ["b", "flow"]
    await operators.launch("last")
    # By its creation time, which the test has fixed, this Launch arrived before the second step.
    assert await operators.finish("b") == ["flow", "last"]
    assert await operators.finish("last") == ["flow", "flow"]


@with_database
async def test_two_operators_that_each_see_a_free_place_give_away_only_one(db_harness):
    operators, both_have_looked = Operators(db_harness.db, template(exclusive=True)), asyncio.Barrier(2)
    really_find, looks = Turns.find_launch_ahead, []

    async def find_nobody_at_first(*arguments):
        looks.append(None)
        if len(looks) > 2:
            return await really_find(*arguments)
        await both_have_looked.wait()

    await operators.launch("a")
    await operators.launch("b")
    operators.update_caches()
    with patch.object(Turns, "find_launch_ahead", find_nobody_at_first):
        await asyncio.gather(operators.reconcile("a", 0), operators.reconcile("b", 1))
    assert len(await operators.settle()) == 1


@with_database
async def test_a_launch_that_a_restored_database_has_forgotten_keeps_its_turn(db_harness):
    operators = Operators(db_harness.db, template(exclusive=True))
    await operators.launch("first")
    await operators.launch("second")
    assert await operators.settle() == ["first"]
    await db_harness.db.rows("DELETE FROM launch")
    assert await operators.settle() == ["first"]
    assert await operators.finish("first") == ["second"]


@with_database
async def test_a_launch_that_waits_for_its_time_or_a_window_delays_no_other(db_harness):
    operators = Operators(db_harness.db, template(exclusive=True))
    freeze = operators.cluster.add(resource(MaintenanceWindow, "freeze", **window_spec("Deny", OPEN)))
    await operators.launch("later", startAt="2190-01-01T00:00:00Z")
    await operators.launch("missed", startAt="2026-01-01T00:00:00Z", startingDeadlineSeconds=1)
    await operators.launch("mistyped", startAt="2025-01-01T00:00:00Z")
    for name in ("held-b", "held-a"):
        await operators.launch(name)
    await operators.launch("urgent", overrideWindows=True)
    assert await operators.settle() == ["urgent"] and operators.cluster.stored(Job)[0].spec.override_windows
    reasons = [operators.status(name).reason for name in ("later", "missed", "mistyped", "held-a")]
    assert reasons == ["WaitingForStartTime", "StartTimeMissed", "InvalidSpec", "OutsideWindow"]
    assert (operators.status("held-a").hold.window, operators.status("held-a").hold.until.year) == ("freeze", 2150)
    assert await operators.finish("urgent") == []
    await operators.cluster.delete(freeze.body)
    assert await operators.settle() == ["held-b"]


@with_database
async def test_a_launch_is_reported_as_started_only_once_its_held_job_runs(db_harness):
    operators, notifier = Operators(db_harness.db, template()), await declare_notifier(db_harness, age=60)
    await operators.launch("held")
    await operators.settle()
    (job,) = operators.cluster.stored(Job)
    operators.cluster.add(job, {"phase": "Pending", "reason": "OutsideWindow", "hold": {"window": "freeze"}})
    await operators.settle()
    assert operators.status("held").reason == "OutsideWindow" and await queued_event_types(db_harness, notifier) == []
    operators.cluster.add(job, {"phase": "Running"})
    await operators.settle()
    assert await queued_event_types(db_harness, notifier) == [["Started"]]
