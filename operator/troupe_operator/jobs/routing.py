"""Finds the Runner that a Job goes to. If none is usable, the error tells the user what to do about it."""

from troupe_core.api.job import Job
from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.states import Reason
from troupe_core.database import runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import Route
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.phrases import own_pool_advice


async def find_runner(db: Database, job: Job) -> Route:
    wanted = job.spec.runner_ref
    runner = await runners.find_route(db, job.namespace, wanted)
    if runner is None and wanted:
        message = f"waiting for the Runner '{wanted.name}' in the namespace '{wanted.namespace or job.namespace}'"
        raise NotUsableError(Reason.RUNNER_MISSING, message)
    if runner is None:
        message = f"waiting for a default Runner: name one in spec.runnerRef, or {own_pool_advice(job.namespace)}"
        raise NotUsableError(Reason.RUNNER_MISSING, message)
    if not runner.admits:
        problem = f"the Runner '{runner.namespace}/{runner.name}' takes no Jobs from '{job.namespace}'"
        has_default = wanted and (default := await runners.find_route(db, job.namespace, None)) and default.admits
        advice = "leave out spec.runnerRef" if has_default else own_pool_advice(job.namespace)
        raise NotUsableError(Reason.RUNNER_NOT_ALLOWED, f"{problem}; {advice}")
    if runner.fingerprint is None:
        describe = f"kubectl -n {runner.namespace} describe runner {runner.name}"
        raise NotUsableError(Reason.RUNNER_NOT_READY, f"the Runner '{runner.name}' has no token yet: {describe}")
    if runner.sources_from and job.spec.may_download:
        await _check_fetcher(db, job, runner.name, runner.sources_from)
    return runner


async def _check_fetcher(db: Database, job: Job, runner_name: str, key: str) -> None:
    """Checks the Runner that fetches git and Galaxy content for the Job's own Runner, through `sourcesFrom`."""
    namespace, name = key.split("/")
    fetcher = await runners.find_route(db, job.namespace, RunnerRef(namespace=namespace, name=name))
    which = f"the Runner '{key}', which '{runner_name}' names in sourcesFrom"
    if fetcher is None:
        raise NotUsableError(Reason.RUNNER_MISSING, f"waiting for {which}")
    if not fetcher.admits:
        raise NotUsableError(Reason.RUNNER_NOT_ALLOWED, f"{which}, takes no Jobs from '{job.namespace}'")
    if fetcher.sources_from:
        raise NotUsableError(Reason.RUNNER_NOT_READY, f"{which}, has sourcesFrom itself, and so cannot fetch")
