"""Tests which Runner a Job goes to, why it fails after too long in the queue, and which hosts its rerun gets."""

import time

import pytest

from tests.database.test_archive import finish_job
from tests.support.database import CIPHER, new_job, phase, resource, with_database
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from tests.support.templates import FROM_GIT, STEP_TEMPLATES, SimulatedLaunch
from troupe_core import PROJECT_PREFIX
from troupe_core.api.job import RERUN_FAILED, Job
from troupe_core.api.runner import Runner
from troupe_core.database import jobs, runners
from troupe_core.kube import policy
from troupe_core.launching.plan import draft_plan
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_operator.jobs.reruns import Reruns
from troupe_operator.jobs.routing import find_runner
from troupe_operator.launches import resume
from troupe_operator.runners import queue_limit


@with_database
async def test_a_job_without_a_usable_runner_is_told_what_is_missing(db_harness):
    async def why(**spec):
        with pytest.raises(NotUsableError) as raised:
            await find_runner(db_harness.db, new_job(**spec))
        return str(raised.value)

    async def declare(name, namespace="a", token=None, **spec):
        runner = resource(Runner, name, namespace, url=f"http://{name}", **spec)
        await runners.declare(db_harness.db, CIPHER, runner, token=token)

    assert (await why()).startswith("waiting for a default Runner")
    assert await why(runnerRef={"name": "typo"}) == "waiting for the Runner 'typo' in the namespace 'a'"
    await declare("new")
    assert "has no token yet" in await why(runnerRef={"name": "new"})
    await declare("private", "b", "private-token")
    await db_harness.declare(default=True)
    private = {"namespace": "b", "name": "private"}
    assert (await why(runnerRef=private)).endswith("takes no Jobs from 'a'; leave out spec.runnerRef")

    await declare("chained", token="chained-token", sourcesFrom={"name": "new"})
    for fetcher, problem in (
        ({"name": "typo"}, "waiting for the Runner 'a/typo', which 'pool' names in sourcesFrom"),
        (private, "names in sourcesFrom, takes no Jobs from 'a'"),
        ({"name": "chained"}, "has sourcesFrom itself, and so cannot fetch"),
    ):
        await db_harness.declare(default=True, sourcesFrom=fetcher)
        assert (await why(**FROM_GIT)).endswith(problem)
    # A Job that downloads nothing needs no fetcher.
    assert (await find_runner(db_harness.db, new_job())).name == "pool"


@with_database
async def test_a_job_fails_with_the_cause_once_it_has_waited_too_long_for_a_slot(db_harness):
    db = db_harness.db

    async def after_waiting(minutes):
        job, uid = await db_harness.submit()
        query = "UPDATE job SET slot_wait_since = now() - :minutes * interval '1 minute' WHERE id = :job"
        await db.rows(query, job=job, minutes=minutes)
        await db.rows("UPDATE ledger SET verified_at = now() - interval '1 day'")
        await queue_limit.enforce(db, 60)
        return await jobs.load_view(db, uid)

    await db_harness.socket()
    assert (await after_waiting(90)).message.endswith("60 minutes (RTE_QUEUE_MINUTES): is it connected?")
    await db_harness.declare()
    await db_harness.replica()
    recent, overdue = await after_waiting(5), await after_waiting(90)
    assert (overdue.phase, overdue.reason) == ("Failed", "RunnerBusy")
    assert (await phase(db_harness, recent.uid))[0] == "Queued"


@with_database
async def test_the_consoles_rerun_runs_the_failed_hosts_once_in_the_users_name_or_says_why_not(db_harness):
    uid = await finish_job(db_harness, {"web1": "ok", "web2": "failed"})

    async def ask(has_policy=True, **spec):
        cluster = MemoryCluster()
        cluster.has_policy = has_policy
        request = {RERUN_FAILED: f"{uid} {int(time.time())} kim"}
        cluster.add(new_job(**spec), {"phase": "Failed"}, uid=uid, annotations=request)
        reruns = Reruns(operator_context(db=db_harness.db, kube=cluster))
        assert [await reruns.rerun_if_asked("a/job") for _ in range(2)] == [0, None]
        job, *copies = cluster.stored(Job)
        return job.status.run_request, copies

    answer, (copy,) = await ask()
    assert (answer.state, answer.name, copy.by, copy.spec.hosts) == ("Created", copy.name, "kim", ["web2"])
    answer, copies = await ask(has_policy=False)
    assert (answer.state, answer.message, copies) == ("Refused", policy.MISSING_FOR_RERUNS, [])
    answer, copies = await ask(source={"configMapRef": {"name": f"{PROJECT_PREFIX}gone"}})
    assert (answer.state, copies) == ("Refused", [])
    assert answer.message.endswith("are gone; run that command again")


@with_database
async def test_a_step_that_is_resumed_on_its_failed_hosts_gets_only_those(db_harness):
    async def resumed(**results):
        simulated = SimulatedLaunch({"name": "one", "templateRef": {"name": "plain"}}).end("one", "Failed")
        simulated["one"].uid = await finish_job(db_harness, results)
        draft = draft_plan(simulated.template, STEP_TEMPLATES, {})
        resume.reuse_results(simulated.launch, draft)
        await resume.limit_to_failed_hosts(db_harness.db, simulated.launch, draft)
        return draft

    draft = await resumed(web1="ok", web2="failed", web3="unreachable")
    assert (draft.specs[0]["hosts"], draft.steps[0].rerun_hosts) == (["web2", "web3"], 2)
    assert "changesFrom" not in draft.specs[0]
    with pytest.raises(PermanentError, match="it is not known on which hosts the step 'one' failed"):
        await resumed(web1="ok")
