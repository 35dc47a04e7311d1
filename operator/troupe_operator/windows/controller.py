"""Reconciles MaintenanceWindows: copies those of a namespace into the database, and then writes each one's status.

The database always gets a fresh list from the API server, and never what the watch has cached. So a late or missed
event cannot leave it with a wrong set of windows, and one window never replaces another with a gap in between.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime

from troupe_core.api.job import Job
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.states import Reason
from troupe_core.database import windows
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import log
from troupe_operator.control.context import Component, Context
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.windows.status import build_status

# A timetable covers at least a day, and is worked out again this often.
REFRESH_SECONDS = 3600
# Together these outlast the 15 seconds for which the client keeps an idle connection.
EARLY_RETRY_SECONDS = (2, 5, 9)

Generations = dict[str, int]
"""Maps the uid of each window of a namespace to its generation."""


def _generations(listed: list[MaintenanceWindow]) -> Generations:
    return {window.uid: window.metadata.generation for window in listed}


class WindowController(Component):
    """Keeps the windows in the database equal to those in the cluster. `on_stored` then gets their Jobs advanced."""

    def __init__(self, context: Context, on_stored: Callable[[], None]) -> None:
        super().__init__(context)
        self._store, self._on_stored = self.stores[MaintenanceWindow], on_stored
        self._to_store, self._to_report = WorkQueue(self._refresh, workers=1), WorkQueue(self.report, workers=2)
        self._to_catch_up = WorkQueue(self._catch_up_with_new_jobs, workers=4)
        self._storing = asyncio.Lock()
        self._stored: dict[str, Generations] = {}
        """What this operator has last stored for each namespace."""
        self._catching_up: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._current_at: dict[str, int] = {}
        """For each namespace, a resourceVersion up to which the database has every change of its windows."""
        self._newest_jobs: dict[str, Job] = {}
        self._store.listeners.append(self._on_change)
        self.stores[Job].listeners.append(self._on_job_change)

    async def run(self) -> None:
        await asyncio.gather(self._to_store.run(), self._to_report.run(), self._to_catch_up.run())

    async def store_all(self) -> None:
        """Stores the windows of every namespace that is served, except those in which the operator has no rights."""
        for namespace in self.scope.namespaces:
            try:
                await self.store(namespace)
            except ApiError as error:
                if error.status != 403 or namespace in (None, self.scope.home):
                    raise
                log.warning("cannot list the MaintenanceWindows in %s: %s", namespace, error)

    async def store(self, namespace: str | None) -> None:
        """Makes the windows in the database and in the cache match those of one namespace or, with None, of all."""
        async with self._storing:
            stored = await windows.list_stored(self.db, namespace)
            unlisted_keys = {key for key, one in self._store.cached.items() if namespace in (None, one.namespace)}
            listed, _ = await self._list(namespace)
            await windows.replace(self.db, stored, listed, datetime.now(UTC))
            self._on_stored()
            self._stored = {name: known for name, known in self._stored.items() if namespace not in (None, name)}
            self._current_at.clear()  # A restore of etcd can set resourceVersions back.
            for window in listed:
                self._stored.setdefault(window.namespace, {})[window.uid] = window.metadata.generation
                self._store.remember(window)
                self._to_report.add(window.key)
                self._to_store.add_after(window.namespace, REFRESH_SECONDS)
        for key in unlisted_keys - {window.key for window in listed}:
            await self._store.read(key)

    async def catch_up(self, job: Job) -> None:
        """Returns once the database has every window that was applied before this Job was.

        Each kind has its own watch, so a Job may be reported before a window that is above it in the same file. Only a
        list can rule that out. One list serves all Jobs that are older than it, so a burst of Jobs needs few.
        """
        if job.spec.ignores_windows:
            return
        async with self._catching_up[job.namespace]:
            if self._current_at.get(job.namespace, 0) >= int(job.metadata.resource_version):
                return
            try:
                listed, version = await self._list_promptly(job.namespace)
            except ApiError as error:
                if error.status != 403:
                    raise
                raise NotUsableError(Reason.FORBIDDEN, f"the operator may not list windows: {error}") from None
            if _generations(listed) != self._stored.get(job.namespace, {}):
                await self.store(job.namespace)
            self._current_at[job.namespace] = version

    async def report(self, key: str) -> float | None:
        """Writes a window's status, and returns the seconds until it opens or closes."""
        window, now = self._store.cached.get(key), datetime.now(UTC)
        # A window that is `Ready` must be in force, so its status waits until the database has this generation.
        if not window or self._stored.get(window.namespace, {}).get(window.uid) != window.metadata.generation:
            return None
        status = build_status(window, now)
        if not await self._store.set_status(window, status):
            return 0
        next_change = status.next_close_time if status.open else status.next_open_time
        return (next_change - datetime.now(UTC)).total_seconds() if next_change else None

    async def _list(self, namespace: str | None) -> tuple[list[MaintenanceWindow], int]:
        """Returns the windows as they are now, and the resourceVersion of that list."""
        pages = [page async for page in self.kube.pages(path(MaintenanceWindow.plural, namespace))]
        listed = [MaintenanceWindow(body) for page in pages for body in page["items"]]
        return listed, int(pages[0]["metadata"]["resourceVersion"])

    async def _list_promptly(self, namespace: str) -> tuple[list[MaintenanceWindow], int]:
        """Tries again early, because new Jobs wait for this list and an open connection may have gone silent."""
        for seconds in EARLY_RETRY_SECONDS:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self._list(namespace), seconds)
        return await self._list(namespace)

    async def _refresh(self, namespace: str) -> None:
        await self.store(namespace)

    async def _catch_up_with_new_jobs(self, namespace: str) -> None:
        if job := self._newest_jobs.pop(namespace, None):
            with contextlib.suppress(NotUsableError):  # Admission shows that in the Job's status.
                await self.catch_up(job)

    def _on_change(self, change: Change[MaintenanceWindow]) -> None:
        if change.is_deletion or change.is_new_intent:
            self._to_store.add(change.resource.namespace)

    def _on_job_change(self, change: Change[Job]) -> None:
        """Starts the list for a new Job at once, so that it runs while admission gives the Job its row."""
        if change.is_new_intent and not change.is_deletion and (job := change.resource).status.phase is None:
            self._newest_jobs[job.namespace] = job
            self._to_catch_up.add(job.namespace)
