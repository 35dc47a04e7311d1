"""Reconciles the History resources, of which each namespace gets one named `default`.

A History stands for the namespace's archive of finished Jobs and Launches in the database. A random id in its
annotation names that archive, and its status has the key that opens it. Users ask for a purge, or for a fact cache to
be cleared, by adding to lists in its spec. The controller removes each item when it is done.
"""

import contextlib
import secrets
from datetime import UTC, datetime
from uuid import UUID

from troupe_core import API_VERSION, ARCHIVE_ANNOTATION, LAUNCH_LABEL
from troupe_core.api.history import NAME, History, HistoryStatus
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Reason
from troupe_core.database import archives, facts, jobs, launches
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import NotUsableError, UnavailableError
from troupe_core.security.encryption import Cipher
from troupe_core.values.phrases import counted
from troupe_core.values.sizes import format_quantity
from troupe_operator.control.conditions import conditions, post_event
from troupe_operator.control.context import Component, Context
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.histories import resumed_launches
from troupe_operator.histories.policy_check import check_policy
from troupe_operator.jobs.status_writer import AT_ONCE

RESYNC_SECONDS = 60
PURGE_RETRY_SECONDS = 0.5


def derive_archive_key(cipher: Cipher, archive: UUID) -> str:
    """Returns the key that opens an archive on the operator's log port. Whoever may read the History sees it."""
    return cipher.derive(f"archive {archive}").hex()[:32]


class HistoryController(Component):
    """Creates a History in each namespace that has Jobs or Launches, and keeps it up to date."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._store = self.stores[History]
        self._queue = WorkQueue(self.reconcile, workers=2)
        self._store.listeners.append(self._on_change)
        # These namespaces have had no change of a Job or a Launch since their admission policy was seen in force.
        self._checked: set[str] = set()
        self.stores[Job].listeners.append(lambda change: self._on_activity(change.resource.namespace))
        self.stores[Launch].listeners.append(lambda change: self._on_activity(change.resource.namespace))

    async def run(self) -> None:
        await self._queue.run()

    def _on_activity(self, namespace: str) -> None:
        self._checked.discard(namespace)
        if (key := f"{namespace}/{NAME}") not in self._store.cached:
            self._queue.add_unless_known(key)

    def _on_change(self, change: Change[History]) -> None:
        if change.is_deletion or change.is_new_intent:
            self._queue.add(change.resource.key)

    async def queue_all(self) -> None:
        """Queues every History, including those still to be created. After a restore, this declares them again."""
        named = {*filter(None, self.scope.namespaces), *await archives.list_namespaces_without_archive(self.db)}
        keys = {f"{namespace}/{NAME}" for namespace in named} | self._store.cached.keys()
        for key in filter(self.scope.serves, keys):
            self._queue.add(key)

    async def ensure_archive(self, namespace: str) -> None:
        """Makes sure that the namespace has its archive, before a Job with a fact cache starts there.

        Fact caches belong to an archive. Without this, the Job could read those of an earlier namespace of this name.
        """
        for _ in range(3):
            if (await self._declare_archive(namespace)) is not None:
                return
        raise NotUsableError(Reason.FORBIDDEN, f"its factCache needs the History '{NAME}', which cannot be created")

    async def _declare_archive(self, namespace: str) -> History | None:
        """Creates the History if it is missing, and stores its archive. Returns None if it could not be written."""
        try:
            found = await self.kube.call("GET", path("namespaces", None, namespace))
            since = datetime.fromisoformat(found["metadata"]["creationTimestamp"])
            history = await self.kube.find(History, namespace, NAME)
            if not (history and history.token):
                history = await self._assign_archive(namespace, since, history)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None  # The namespace is being deleted.
        if history:
            await archives.declare_archive(self.db, history, since)
        return history

    async def _assign_archive(self, namespace: str, since: datetime, history: History | None) -> History | None:
        """Writes the archive's id to the History. One that was deleted, or replaced from git, gets its old id back."""
        token = await archives.find_token(self.db, namespace, since) or secrets.token_hex(16)
        metadata = {"namespace": namespace, "name": NAME, "annotations": {ARCHIVE_ANNOTATION: token}}
        if history:
            body = await self.kube.patch(history.body, {"metadata": {"annotations": metadata["annotations"]}})
        else:
            new = {"apiVersion": API_VERSION, "kind": History.kind, "metadata": metadata, "spec": {}}
            body = await self.kube.create(new)
        return History(body) if body else None

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds until this History should be reconciled again, or None if it need not be."""
        namespace, _, name = key.partition("/")
        if name != NAME:
            if other := await self._store.get(key):
                states, message = {"Ready": False, "Stalled": True}, f"only the History named '{NAME}' is used"
                await self._write_status(other, HistoryStatus(), states, Reason.INVALID_SPEC, message)
            return None
        if (history := await self._declare_archive(namespace)) is None:
            return RESYNC_SECONDS if key in self._store.cached else None
        await archives.rearchive_namespace(self.db, namespace)
        if history.spec.clear_facts:
            await self._clear_facts(history, history.spec.clear_facts)
            return AT_ONCE
        if to_purge := history.spec.purge:
            remaining = [uid for uid in to_purge if not await self._purge(history, uid)]
            if remaining != to_purge:
                await self.kube.patch(history.body, {"spec": {"purge": remaining or None}})
                return AT_ONCE
        await self._check_policy_after_activity(namespace)
        size, oldest = await archives.measure_archive(self.db, history.archive)
        access = self.log_service.access(derive_archive_key(self.cipher, history.archive))
        status = HistoryStatus(log=access, size=format_quantity(size), oldest=oldest)
        if not await self._write_status(history, status, {"Ready": True}, Reason.READY, "troupe history reads it"):
            return AT_ONCE
        return PURGE_RETRY_SECONDS if to_purge else RESYNC_SECONDS

    async def _check_policy_after_activity(self, namespace: str) -> None:
        """A missing policy is looked for each time, so that the first Jobs after its installation count as checked."""
        if namespace in self._checked:
            return
        self._checked.add(namespace)
        with contextlib.suppress(UnavailableError):  # The next reconcile tries again, and this one goes on.
            if await check_policy(self.db, self.kube, namespace):
                return
        self._checked.discard(namespace)

    async def _write_status(
        self, history: History, status: HistoryStatus, states: dict[str, bool], reason: Reason, message: str
    ) -> bool:
        status.observed_generation = history.metadata.generation
        status.conditions = conditions(history.status, states, reason, message, datetime.now(UTC))
        return bool(await self._store.set_status(history, status))

    async def _clear_facts(self, history: History, caches: list[str]) -> None:
        for cache in caches:
            if hosts := await facts.clear_cache(self.db, history.archive, cache):
                message = f"the facts of {counted(hosts, 'host')} were removed from the factCache '{cache}'"
                await post_event(self.kube, history, "FactsCleared", message, warning=False)
        await self.kube.patch(history.body, {"spec": {"clearFacts": None}})

    async def _purge(self, history: History, uid: str) -> bool:
        """Purges one Job or Launch, or refuses if its resource still exists. Returns False if it must be retried."""
        for plural, name in await archives.find_purge_targets(self.db, history, uid):
            if (body := await self.kube.get(path(plural, history.namespace, name))) and body["metadata"]["uid"] == uid:
                message = f"{plural}/{name} still exists; delete it first"
                await post_event(self.kube, history, "NotPurged", message, warning=True)
                return True
            mark_deleted = jobs.mark_deleted if plural == Job.plural else launches.mark_deleted
            await mark_deleted(self.db, uid)
            if plural == Launch.plural:
                await self._delete_steps(history.namespace, name, uid)
            if not await archives.purge(self.db, history.namespace, uid):
                return False
            if not await resumed_launches.remove_copies(self.db, self.kube, history.namespace, uid):
                return False
            message = f"{plural}/{name} was removed from the archive"
            await post_event(self.kube, history, "Purged", message, warning=False)
        return True

    async def _delete_steps(self, namespace: str, name: str, uid: str) -> None:
        """Deletes a deleted Launch's Jobs. Garbage collection may be slow, or may have been told to orphan them."""
        async for job in self.kube.find_all(Job, namespace, f"{LAUNCH_LABEL}={name}"):
            if (row := await jobs.load_view(self.db, job.uid)) and row.launch == uid:
                await self.kube.delete(job.body)
