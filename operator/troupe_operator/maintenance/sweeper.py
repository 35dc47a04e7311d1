"""The sweep, which periodically compares the database and the operator's caches with a full list of the resources.

Troupe sets no finalizers, so a resource may be deleted while no watch is running, and only the sweep finds that out.
The sweep also runs when the database may have been restored. It then verifies the rows, as `database/recovery.py`
describes, and no run can be claimed until it has finished.
"""

import contextlib
from dataclasses import dataclass

from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
from troupe_core.database import jobs, launches, recovery, runners
from troupe_core.database.migrate import migrate
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import log
from troupe_operator.control.context import Component
from troupe_operator.jobs.admission import OfferWork
from troupe_operator.jobs.controller import JobController
from troupe_operator.launches.controller import LaunchController
from troupe_operator.notifiers.controller import NotifierController
from troupe_operator.runners.controller import RunnerController
from troupe_operator.windows.controller import WindowController


@dataclass
class Sweeper(Component):
    """Runs the sweep, and hands each difference that it finds to the controller of that kind."""

    job_controller: JobController
    launch_controller: LaunchController
    runner_controller: RunnerController
    notifier_controller: NotifierController
    window_controller: WindowController
    offer_work: OfferWork

    async def sweep(self) -> None:
        if epoch := self.health.unverified_epoch:
            await migrate(self.db)  # A restored dump may be from an earlier release.
        for namespace in self.scope.namespaces:
            try:
                await self.window_controller.store(namespace)
                await self.notifier_controller.declare_all(namespace)
                await self._compare_templates(namespace)
                await self._compare_jobs(namespace, is_verifying=bool(epoch))
                await self._compare_launches(namespace)
            except ApiError as error:
                if error.status != 403 or namespace is None or namespace == self.scope.home:
                    raise
                # Deleting a namespace deletes the operator's Role in it. That must not block the other namespaces.
                log.warning("cannot list the Jobs in %s: %s", namespace, error)
                if epoch:
                    await recovery.abandon_namespace(self.db, namespace)
        self.stores[Job].is_listed = self.stores[Template].is_listed = True
        self.job_controller.waiters.keep_only(self.stores[Job].cached.keys())
        await self._compare_runners()
        if epoch:
            await recovery.finish_verification(self.db, epoch)
            log.info("the database agrees with the Jobs; runs may start")
            for pool in await runners.list_pools(self.db):
                self.offer_work(pool.id)

    async def _compare_templates(self, namespace: str | None) -> None:
        """Refresh the cached Templates, so that a deleted Template's webhooks stop accepting deliveries."""
        store = self.stores[Template]
        unlisted_keys = {key for key, template in store.cached.items() if namespace in (None, template.namespace)}
        async for template in self.kube.find_all(Template, namespace):
            unlisted_keys.discard(template.key)
            store.remember(template)
        for key in unlisted_keys:
            await store.read(key)

    async def _compare_jobs(self, namespace: str | None, *, is_verifying: bool) -> None:
        store = self.stores[Job]
        # The rows are read before the list, so that a Job which is created meanwhile does not look deleted.
        unlisted_rows = await jobs.list_undeleted(self.db, namespace)
        without_record = await jobs.list_without_record(self.db, namespace)
        unlisted_keys = {key for key, job in store.cached.items() if namespace in (None, job.namespace)}
        async for job in self.kube.find_all(Job, namespace):
            unlisted_keys.discard(job.key)
            if not is_verifying and unlisted_rows.get(job.uid) and self._is_held_and_unchanged(job):
                del unlisted_rows[job.uid]
                continue
            # This holds for a Job whose row is unfinished, and during verification for one whose row is missing.
            if unlisted_rows.pop(job.uid, is_verifying and recovery.needs_row(job)):
                with contextlib.suppress(RefusedError):
                    await recovery.reconcile_with_status(self.db, job)
            elif job.uid in without_record:
                with contextlib.suppress(RefusedError):
                    await jobs.ensure_row(self.db, job)
            if not job.is_final:
                store.remember(job)
                self.job_controller.admit_soon(job)
        for uid in unlisted_rows:
            await jobs.mark_deleted(self.db, uid)
        for key in unlisted_keys:
            await store.read(key)

    def _is_held_and_unchanged(self, job: Job) -> bool:
        """Thousands of Jobs may be held for weeks, so the sweep skips each one of which no change has been missed."""
        known = self.stores[Job].cached.get(job.key)
        return bool(known and job.status.hold and known.metadata.resource_version == job.metadata.resource_version)

    async def _compare_launches(self, namespace: str | None) -> None:
        store, unlisted_rows = self.stores[Launch], await launches.list_undeleted(self.db, namespace)
        unlisted_keys = {key for key, launch in store.cached.items() if namespace in (None, launch.namespace)}
        async for launch in self.kube.find_all(Launch, namespace):
            unlisted_keys.discard(launch.key)
            if unlisted_rows.pop(launch.uid, False) or not launch.is_final:
                store.remember(launch)
                self.launch_controller.to_reconcile.add(launch.key)
        for uid in unlisted_rows:
            await launches.mark_deleted(self.db, uid)
        for key in unlisted_keys:
            await store.read(key)

    async def _compare_runners(self) -> None:
        store, declared = self.stores[Runner], {pool.key: pool.generation for pool in await runners.list_pools(self.db)}
        for key in filter(self.scope.serves, declared.keys() | store.cached.keys()):
            with contextlib.suppress(ApiError):
                runner = await store.read(key)  # This also notices a deletion that the watch has missed.
                if runner and runner.metadata.generation > declared.get(key, runner.metadata.generation):
                    # The row is out of date, for example not suspended. It must be updated before claims resume.
                    await self.runner_controller.declare(key)
            self.runner_controller.to_declare.add(key)
