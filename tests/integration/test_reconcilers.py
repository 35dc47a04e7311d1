"""Calls the controllers' reconcile functions directly, against a real API server and database.

No operator process runs and no work queue is involved, so each test decides the order of events itself.
"""

import asyncio
import base64

from hack.processes import until
from tests.support.database import CIPHER, TOKEN, URL, DatabaseHarness
from tests.support.operator_context import operator_context
from tests.support.stack import Stack
from troupe_core.api.job import Job
from troupe_core.api.runner import Runner
from troupe_core.database import runners
from troupe_core.kube.client import Kube, path
from troupe_operator import bootstrap
from troupe_operator.control.store import Store
from troupe_operator.cronjobs.controller import CronJobController
from troupe_operator.jobs import head_start
from troupe_operator.jobs.controller import JobController
from troupe_operator.launches.step_inputs import StepInputs
from troupe_operator.runners.autoscaler import Autoscaler
from troupe_operator.runners.controller import RunnerController


def test_a_due_cronjob_creates_a_job_that_is_admitted_run_and_reported(stack):
    stack.declare_runner(url=f"{URL}/declared", token=TOKEN)
    template = {"spec": {"playbook": {"inline": "[]"}}}
    stack.create("CronJob", "yearly", spec={"schedule": "@yearly", "jobTemplate": template})
    missed = {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
    stack.api.call("PATCH", path("cronjobs", stack.namespace, "yearly", "status"), missed)
    invalid = stack.job(limit="\u00a0")  # The CRD accepts this no-break space, and the operator's model does not.

    async def reconcile():
        db_harness, kube = (
            await DatabaseHarness(None, url=stack.database_url).open(),
            await Kube.connect(str(stack.kubeconfig)),
        )
        db, offered = db_harness.db, []
        context = operator_context(db=db, cipher=CIPHER, kube=kube, home=stack.namespace)
        jobs = JobController(context, offered.append, StepInputs(context).add_to, lambda _: asyncio.sleep(0))
        pools = RunnerController(context, jobs.routes_changed, lambda: None)

        async def admit_and_report(name):
            await jobs.admission.admit(key := f"{stack.namespace}/{name}")
            while await jobs.status_writer.report(key) == 0:
                pass
            return stack.status(name)

        assert await CronJobController(context, bool).reconcile(f"{stack.namespace}/yearly") > 0
        (name,) = {job["metadata"]["name"] for job in stack.list()} - {invalid}
        assert (await admit_and_report(name))["reason"] == "RunnerMissing" and offered == []

        await pools.declare(f"{stack.namespace}/declared")
        await admit_and_report(name)
        assert offered == [(await runners.find_by_name(db, stack.namespace, "declared")).id]
        db_harness.link._url = f"{URL}/declared"
        replica = await db_harness.replica()
        await replica.finish(await replica.claim())
        assert (await admit_and_report(name))["phase"] == "Succeeded"
        assert (await admit_and_report(invalid))["message"].startswith("spec.limit: ")
        await kube.close()
        await db.close()

    asyncio.run(reconcile())


def create_deployment(stack, name, replicas):
    """Creates a Deployment, and returns a function that reads its replica count."""
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "rte", "image": "none"}]}}
    stack.create(
        "Deployment",
        name,
        "apps/v1",
        spec={"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    )
    return lambda: stack.get(name, "deployments")["spec"]["replicas"]


def test_only_the_leader_scales_a_pool_up_with_its_queue_and_down_after_a_wait(stack):
    size = create_deployment(stack, "rte", 0)
    stack.declare_runner(url=URL, token=TOKEN, autoscaling={"deploymentRef": {"name": "rte"}, "maxReplicas": 3})

    async def reconcile():
        db_harness, kube = (
            await DatabaseHarness(None, url=stack.database_url).open(),
            await Kube.connect(str(stack.kubeconfig)),
        )
        context = operator_context(db=db_harness.db, kube=kube)
        store, health, autoscaler = context.stores[Runner], context.health, Autoscaler(context)
        await runners.remove(db_harness.db, db_harness.runner)
        await runners.declare(db_harness.db, CIPHER, await store.get(f"{stack.namespace}/declared"), token=TOKEN)
        db_harness.runner = (await runners.find_by_name(db_harness.db, stack.namespace, "declared")).id

        async def scaled(more_jobs=0):
            for _ in range(more_jobs):
                await db_harness.submit(namespace=stack.namespace)
            store.remember(Runner(stack.get("declared", "runners")))
            await autoscaler.scale_all(await runners.list_pools(db_harness.db))
            return size()

        assert await scaled(more_jobs=3) == 0
        health.leading = True
        assert await scaled() == 1  # No replica has reported its size yet, so one is started.
        replica = await db_harness.replica("rte-pod-8080", slots=2)
        assert [await scaled(), await scaled(more_jobs=4)] == [2, 3]
        while run := await replica.claim():
            await replica.finish(run)
        assert await scaled() == 3
        stack.patch("declared", "runners", autoscaling={"scaleDownSeconds": 0})
        assert await scaled() == 0
        await kube.close()
        await db_harness.db.close()

    asyncio.run(reconcile())


def test_the_charts_hook_adds_what_is_missing_and_replaces_no_value(servers, stack, monkeypatch):
    size = create_deployment(stack, "rte", 5)
    stack.secret("kept", {"token": "the user's own"})
    wanted = {"kept": {"keys": ["token", "key"]}, "tls": {"hosts": ["troupe.example"]}}
    team = stack.cleanup.enter_context(Stack.open(servers))
    team.secret("pool", {"ca.crt": "an earlier authority"})
    setups = {
        team.namespace: bootstrap.NamespaceSetup(secrets={"pool": {"keys": ["token"], "trusts": "tls"}}, replicas={}),
        stack.namespace: bootstrap.NamespaceSetup(secrets=wanted, replicas={"rte": 2, "absent": 1}),
    }
    monkeypatch.setenv("KUBECONFIG", str(stack.kubeconfig))

    def install():
        asyncio.run(bootstrap.prepare_namespaces(setups))
        return {name: stack.get(name, "secrets")["data"] for name in wanted}

    first = install()
    assert base64.b64decode(first["kept"]["token"]) == b"the user's own" and first["kept"]["key"]
    assert first["tls"].keys() == {"tls.crt", "tls.key", "ca.crt"} and size() == 2
    copy = team.get("pool", "secrets")["data"]
    assert copy.keys() == {"token", "ca.crt"} and copy["ca.crt"] == first["tls"]["ca.crt"]
    assert install() == first


def test_a_starting_operator_sees_unfinished_jobs_and_their_deletion_before_its_full_list(stack):
    def end(name):
        stack.api.call("PATCH", path("jobs", stack.namespace, name, "status"), {"status": {"phase": "Succeeded"}})

    end(stack.job(name="kept"))
    cached = f"{path('jobs', stack.namespace)}?resourceVersion=0&fieldSelector=status.phase=Succeeded"
    until(lambda: stack.api.call("GET", cached)["items"], "the API server's cache")
    uid = stack.get(stack.job(name="deleted"))["metadata"]["uid"]

    async def watch():
        kube, calls = await Kube.connect(str(stack.kubeconfig)), asyncio.Queue()
        record = calls.put_nowait

        def next_call():
            return asyncio.wait_for(calls.get(), 60)

        following = asyncio.create_task(
            head_start.watch_unfinished_jobs(
                kube, Store(kube, Job), stack.namespace, lambda job: record(job.key), record
            )
        )
        found = [await next_call()]
        end(stack.job(name="ends"))
        stack.delete("deleted")
        found += [await next_call(), await next_call()]
        following.cancel()
        await kube.close()
        return found

    assert asyncio.run(watch()) == [f"{stack.namespace}/deleted", f"{stack.namespace}/ends", uid]
