"""Connects changes of Jobs to the work queues that admit them, write their status, rerun them and handle deletion."""

import asyncio
from collections.abc import Iterable
from functools import partial

from troupe_core.api.job import Job
from troupe_core.database import jobs
from troupe_core.runtime.tasks import gather_all
from troupe_operator.control.context import Component, Context
from troupe_operator.control.definitions import on_definition_change
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import Waiters, WorkQueue
from troupe_operator.jobs import expiry, head_start
from troupe_operator.jobs.admission import (
    ANY_RUNNER,
    AddStepInputs,
    CheckReady,
    JobAdmission,
    OfferWork,
    definitions_in,
)
from troupe_operator.jobs.dependencies import Dependencies
from troupe_operator.jobs.reruns import Reruns
from troupe_operator.jobs.status_writer import JobStatusWriter


class JobController(Component):
    """Owns the work queues for Jobs. Admission passes each Job on to the status writer, and never the reverse."""

    def __init__(
        self, context: Context, offer_work: OfferWork, add_step_inputs: AddStepInputs, check_ready: CheckReady
    ) -> None:
        super().__init__(context)
        # Admission has a queue of its own, so that a backlog of status writes delays no start.
        self.to_admit = WorkQueue(self._admit, workers=4)
        # Thousands of Jobs may be held for weeks. After a restart, new Jobs must not wait until all those are checked.
        self._to_recheck = WorkQueue(self._admit, workers=1)
        self.waiters = Waiters(self.to_admit.add)
        self.dependencies = Dependencies(context, self.waiters)
        self.admission = JobAdmission(
            context, self.dependencies, self.waiters, offer_work, add_step_inputs, check_ready
        )
        self.status_writer = JobStatusWriter(context, self.dependencies)
        self.to_report = WorkQueue(self.status_writer.report, workers=6)
        self._to_delete = WorkQueue(partial(jobs.mark_deleted, self.db), workers=2)
        self._to_rerun = WorkQueue(Reruns(context).rerun_if_asked, workers=2)
        self._store = self.stores[Job]
        self._store.listeners.append(self._on_change)
        on_definition_change(self.stores, lambda namespace: self.waiters.wake(definitions_in(namespace)))

    async def run(self) -> None:
        queues = self.to_admit, self._to_recheck, self.to_report, self._to_delete, self._to_rerun
        await asyncio.gather(*(queue.run() for queue in queues))

    def admit_soon(self, job: Job) -> None:
        (self._to_recheck if job.status.hold and job.is_seen else self.to_admit).add(job.key)

    async def admit_before_listing(self, namespaces: Iterable[str | None]) -> None:
        watch = partial(head_start.watch_unfinished_jobs, self.kube, self._store)
        await gather_all(*(watch(namespace, self.admit_soon, self._to_delete.add) for namespace in namespaces))

    def routes_changed(self) -> None:
        """Wakes the Jobs that wait for a usable Runner."""
        self.waiters.wake(ANY_RUNNER)

    def report_all(self) -> None:
        for key in self._store.cached:
            self.to_report.add(key)

    async def _admit(self, key: str) -> float | None:
        retry_seconds = await self.admission.admit(key)
        if key in self._store.cached:
            self.to_report.add(key)
        return retry_seconds

    def _on_change(self, change: Change[Job]) -> None:
        job = change.resource
        if change.is_deletion:
            self._to_delete.add(job.uid)
        elif not job.is_final and change.is_new_intent:
            self.admit_soon(job)
        elif not job.is_final:
            self.to_report.add(job.key)
        elif (seconds := expiry.seconds_until_due(job)) is not None:
            self.to_report.add_after(job.key, seconds)
        if job.is_final and (request := job.run_request) and not request.has_expired:
            self._to_rerun.add(job.key)
        # Other Jobs may name this one in `dependsOn`.
        if change.is_deletion or job.is_final:
            self.waiters.wake(job.key)
