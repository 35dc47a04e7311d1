"""Each controller's pass, called by hand: no watch, no queue and no operator."""

import asyncio

from tests.support.books import SEAL, TOKEN, URL, Books
from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.runner import Runner
from troupe_core.kube.client import Kube, path
from troupe_core.ledger import runners
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores
from troupe_operator.cronjobs.controller import CronJobController
from troupe_operator.jobs.controller import JobController
from troupe_operator.jobs.reporting import LogService
from troupe_operator.runners.controller import RunnerController


def test_a_tick_becomes_a_job_that_is_admitted_run_and_reported(stack):
    stack.declare_runner(url=f"{URL}/declared", token=TOKEN)
    template = {"spec": {"playbook": {"inline": "[]"}}}
    stack.create("CronJob", "tick", spec={"schedule": "@yearly", "jobTemplate": template})
    missed = {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
    stack.api.call("PATCH", path("cronjobs", stack.namespace, "tick", "status"), missed)
    odd = stack.job(limit="\u00a0")

    async def passes():
        books, kube = await Books(None, url=stack.database_url).open(), await Kube.connect(str(stack.kubeconfig))
        db, stores, metrics, offered = books.db, Stores(kube), Metrics(), []
        jobs = JobController(db, SEAL, kube, stores[Job], metrics, LogService("logs", "a"), offered.append)
        pools = RunnerController(db, SEAL, kube, stores[Runner], metrics, stack.namespace, jobs.routes_changed)

        async def settle(name):
            await jobs.admission.admit(key := f"{stack.namespace}/{name}")
            while await jobs.reporting.report(key) == 0:
                pass
            return stack.status(name)

        assert (
            await CronJobController(db, kube, stores[CronJob], stores[Job], bool).schedule(f"{stack.namespace}/tick")
            > 0
        )
        (name,) = {job["metadata"]["name"] for job in stack.list()} - {odd}
        assert (await settle(name))["reason"] == "RunnerMissing" and offered == []

        await pools.declare(f"{stack.namespace}/declared")
        await settle(name)
        assert offered == [(await runners.by_name(db, stack.namespace, "declared")).id]
        books.link._url = f"{URL}/declared"
        replica = await books.replica()
        await replica.finish(await replica.claim())
        assert (await settle(name))["phase"] == "Succeeded"
        assert (await settle(odd))["message"].startswith("spec.limit: ")
        await kube.close()
        await db.close()

    asyncio.run(passes())
