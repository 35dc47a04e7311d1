"""Connects changes of Launches, their Jobs and their Templates to the work queues that reconcile Launches."""

import asyncio
from functools import partial
from typing import Any

from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.project import Project
from troupe_core.api.template import Template
from troupe_core.database import launches
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import UnavailableError
from troupe_operator.control.context import Component, Context
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.jobs import expiry, status
from troupe_operator.launches.admission import LaunchAdmission
from troupe_operator.launches.reconciler import LaunchReconciler
from troupe_operator.launches.status_writer import LaunchStatusWriter
from troupe_operator.launches.step_jobs import StepJobs

# A step changes several times as it starts. Delaying the status merges those changes into one write, which leaves the
# API server free for the step's Job.
STATUS_DELAY_SECONDS = 0.3
# Each write holds all the steps, so a longer workflow is written less often. Otherwise the total cost would grow with
# the square of its length.
STATUS_DELAY_SECONDS_PER_STEP = 0.05


class LaunchController(Component):
    """Owns the work queues for Launches.

    The reconciler passes each Launch on to the status writer, never the reverse.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._store = self.stores[Launch]
        self.reconciler = LaunchReconciler(context, LaunchAdmission(context), StepJobs(context))
        self.to_reconcile = WorkQueue(self._reconcile, workers=4)
        self._to_report = WorkQueue(LaunchStatusWriter(context).report, workers=4)
        self._to_delete = WorkQueue(partial(launches.mark_deleted, self.db), workers=2)
        self._store.listeners.append(self._on_change)
        self.stores[Job].listeners.append(self._on_job_change)
        for store in (self.stores[Template], self.stores[Project], self.stores[Inventory]):
            store.listeners.append(self._wake_waiting)
        self.stores[MaintenanceWindow].listeners.append(self._wake_held)

    async def run(self) -> None:
        await asyncio.gather(self.to_reconcile.run(), self._to_report.run(), self._to_delete.run())

    async def _reconcile(self, key: str) -> float | None:
        try:
            retry_seconds = await self.reconciler.reconcile(key)
        except UnavailableError as error:
            if not isinstance(error, ApiError) and (launch := self._store.cached.get(key)) and not launch.status.phase:
                await self._store.set_status(launch, status.status_without_database(launch, error, LaunchStatus))
            raise
        finally:
            steps = len(held.body.get("status", {}).get("steps", ())) if (held := self._store.cached.get(key)) else 0
            self._to_report.add_after(key, max(STATUS_DELAY_SECONDS, steps * STATUS_DELAY_SECONDS_PER_STEP))
        if retry_seconds is None:
            self._to_report.add(key)
        return retry_seconds

    def _on_change(self, change: Change[Launch]) -> None:
        launch = change.resource
        if change.is_deletion:
            self._to_delete.add(launch.uid)
        elif not launch.is_final and change.is_new_intent:
            self.to_reconcile.add(launch.key)
        elif launch.is_final and launch.shows_log_keys:
            self._to_report.add(launch.key)
        elif launch.is_final and (seconds := expiry.seconds_until_due(launch)) is not None:
            self._to_report.add_after(launch.key, seconds)

    def _on_job_change(self, change: Change[Job]) -> None:
        job = change.resource
        is_relevant = change.is_deletion or job.status.phase
        if is_relevant and job.launch and (key := f"{job.namespace}/{job.launch.name}") in self._store.cached:
            self.to_reconcile.add(key)

    def _wake_waiting(self, change: Change[Any]) -> None:
        """Reconciles the Launches that have not begun, since they may have been waiting for this resource."""
        for launch in self._store.cached.values():
            if launch.namespace == change.resource.namespace and not launch.steps:
                self.to_reconcile.add(launch.key)

    def _wake_held(self, change: Change[MaintenanceWindow]) -> None:
        """Reconciles the Launches in which a window keeps a turn from being taken. A held Job wakes its own Launch."""
        for launch in self._store.cached.values() if change.is_deletion or change.is_new_intent else ():
            if launch.namespace == change.resource.namespace and launch.status.waiting_turns:
                self.to_reconcile.add(launch.key)
