"""Carries out the console's "Rerun": creates a copy of a finished Job, as an annotation on that Job requests.

The console's own account may not create Jobs, so the operator does it in the name of the user who asked.
"""

from functools import partial

from troupe_core import CREATED_BY, PROJECT_PREFIX
from troupe_core.api.job import RERUN_FAILED, Job
from troupe_core.api.run_request import RunRequest, is_open
from troupe_core.client import rerun
from troupe_core.client.session import Session
from troupe_core.database import history, logs
from troupe_core.kube import policy
from troupe_core.kube.client import path
from troupe_core.protocol.log_pages import HostRow
from troupe_core.runtime.errors import DeclinedError
from troupe_operator.control.context import Component
from troupe_operator.control.run_requests import answer_run_request


class Reruns(Component):
    """Creates the rerun that a Job's annotation asks for, at most once for each request."""

    async def rerun_if_asked(self, key: str) -> float | None:
        job = await self.stores[Job].read(key)
        if not (job and (request := job.run_request) and is_open(job, request, name := job.name_for(request))):
            return None
        await answer_run_request(self.kube, job, name, job.spec_error, partial(self._create, job, request, name))
        return 0

    async def _create(self, job: Job, request: RunRequest, name: str) -> None:
        if await history.has_job(self.db, job.namespace, name):  # The copy may have run and been deleted since.
            return
        if not await policy.checks_reruns(self.kube, job):
            raise DeclinedError(policy.MISSING_FOR_RERUNS)
        rerun.check_repeatable(job)
        project = job.spec.source and job.spec.source.config_map_ref
        is_uploaded = project and project.name.startswith(PROJECT_PREFIX)
        if project and is_uploaded and not await self.kube.get(path("configmaps", job.namespace, project.name)):
            raise DeclinedError("the files that troupe run sent for it are gone; run that command again")
        hosts = None
        if request.annotation == RERUN_FAILED:
            hosts = rerun.select_unfinished_hosts(await self._read_host_results(job), job, with_unknown=False)
        copy = await rerun.build_rerun(Session(self.kube, job.namespace), job, hosts)
        del copy["metadata"]["generateName"]
        copy["metadata"]["name"] = name
        copy["metadata"]["annotations"][CREATED_BY] = request.by
        await self.kube.create(copy)

    async def _read_host_results(self, job: Job) -> list[HostRow]:
        head = await logs.load_head(self.db, job.uid)
        found: list[HostRow] = []
        while head and (page := await logs.read_hosts(self.db, head, found[-1]["host"] if found else "")):
            found += page
        return found
