"""Makes each namespace's History, ties it to its archive, and purges or clears what it asks for."""

import secrets
from datetime import UTC, datetime
from uuid import UUID

from troupe_core import API_VERSION, ARCHIVE_ANNOTATION, LAUNCH_LABEL
from troupe_core.api.history import NAME, History, HistoryStatus
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Reason
from troupe_core.database import archives, facts, jobs, launches
from troupe_core.database.connection import Database
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.security.encryption import Cipher
from troupe_core.values.sizes import memory_text
from troupe_core.values.wording import counted
from troupe_operator.control.conditions import conditions, post_event
from troupe_operator.control.health import Scope
from troupe_operator.control.store import Change, Stores
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.histories import resumed
from troupe_operator.jobs.reporting import AT_ONCE, LogService

USUAL_SECONDS = 60
PURGING_SECONDS = 0.5


def key_of(cipher: Cipher, archive: UUID) -> str:
    return cipher.derive(f"archive {archive}").hex()[:32]


class HistoryController:
    def __init__(
        self, db: Database, cipher: Cipher, kube: Kube, stores: Stores, scope: Scope, log_service: LogService
    ) -> None:
        self._db, self._cipher, self._kube, self._scope, self._log_service = db, cipher, kube, scope, log_service
        self._store = stores[History]
        self._queue = WorkQueue(self.review, workers=2)
        self._store.listeners.append(self._on_change)
        stores[Job].listeners.append(lambda change: self._expect(change.resource.namespace))
        stores[Launch].listeners.append(lambda change: self._expect(change.resource.namespace))

    async def run(self) -> None:
        await self._queue.run()

    def _expect(self, namespace: str) -> None:
        if (key := f"{namespace}/{NAME}") not in self._store.held:
            self._queue.add_unless_known(key)

    def _on_change(self, change: Change[History]) -> None:
        if change.is_deletion or change.is_new_intent:
            self._queue.add(change.resource.key)

    async def review_all(self) -> None:
        """Also in a namespace that has only deleted Jobs, and after the database has changed."""
        named = {*filter(None, self._scope.namespaces), *await archives.namespaces_without_archive(self._db)}
        for key in filter(self._scope.serves, {f"{namespace}/{NAME}" for namespace in named} | self._store.held.keys()):
            self._queue.add(key)

    async def ensure(self, namespace: str) -> None:
        """For a Job that is to read facts, which must be those of this very namespace."""
        for _ in range(3):
            if (await self._declared(namespace)) is not None:
                return
        raise NotUsableError(
            Reason.FORBIDDEN, f"its factCache needs the History '{NAME}', which the operator cannot make"
        )

    async def _declared(self, namespace: str) -> History | None:
        try:
            since = datetime.fromisoformat(
                (await self._kube.call("GET", path("namespaces", None, namespace)))["metadata"]["creationTimestamp"]
            )
            history = await self._kube.find(History, namespace, NAME)
            if not (history and history.token):
                # One that was deleted, or replaced from git, finds the archive of its namespace again.
                notes = {
                    ARCHIVE_ANNOTATION: await archives.token_of(self._db, namespace, since) or secrets.token_hex(16)
                }
                metadata = {"namespace": namespace, "name": NAME, "annotations": notes}
                new = {"apiVersion": API_VERSION, "kind": History.kind, "metadata": metadata, "spec": {}}
                written = (
                    self._kube.patch(history.body, {"metadata": {"annotations": notes}})
                    if history
                    else self._kube.create(new)
                )
                history = History(body) if (body := await written) else None
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None  # The namespace is being deleted.
        if history:
            await archives.declare(self._db, history, since)
        return history

    async def review(self, key: str) -> float | None:
        namespace, _, name = key.partition("/")
        if name != NAME:
            if other := await self._store.get(key):
                message = f"only the History named '{NAME}' counts"
                await self._write(
                    other, HistoryStatus(), {"Ready": False, "Stalled": True}, Reason.INVALID_SPEC, message
                )
            return None
        if (history := await self._declared(namespace)) is None:
            return USUAL_SECONDS if key in self._store.held else None
        await archives.refile(self._db, namespace)
        if history.spec.clear_facts:
            await self._clear_facts(history, history.spec.clear_facts)
            return AT_ONCE
        if purging := history.spec.purge:
            left = [uid for uid in purging if not await self._purge(history, uid)]
            if left != purging:
                await self._kube.patch(history.body, {"spec": {"purge": left or None}})
                return AT_ONCE
        size, oldest = await archives.extent(self._db, history.archive)
        access = self._log_service.access(key_of(self._cipher, history.archive))
        status = HistoryStatus(log=access, size=memory_text(size), oldest=oldest)
        if not await self._write(history, status, {"Ready": True}, Reason.READY, "troupe history reads it"):
            return AT_ONCE
        return PURGING_SECONDS if purging else USUAL_SECONDS

    async def _write(self, history: History, status: HistoryStatus, holding: dict[str, bool], *state: str) -> bool:
        status.observed_generation = history.metadata.generation
        status.conditions = conditions(history.status, holding, state[0], state[1], datetime.now(UTC))
        return bool(await self._store.set_status(history, status))

    async def _clear_facts(self, history: History, caches: list[str]) -> None:
        for cache in caches:
            if hosts := await facts.clear(self._db, history.archive, cache):
                message = f"the facts of {counted(hosts, 'host')} were removed from the factCache '{cache}'"
                await post_event(self._kube, history, "FactsCleared", message, warning=False)
        await self._kube.patch(history.body, {"spec": {"clearFacts": None}})

    async def _purge(self, history: History, uid: str) -> bool:
        """False if it has to be tried again."""
        for plural, name in await archives.names_to_purge(self._db, history, uid):
            if (body := await self._kube.get(path(plural, history.namespace, name))) and body["metadata"]["uid"] == uid:
                await post_event(
                    self._kube, history, "NotPurged", f"{plural}/{name} still exists; delete it first", warning=True
                )
                return True
            await (jobs if plural == Job.plural else launches).retire(self._db, uid)
            if plural == Launch.plural:
                await self._delete_steps(history.namespace, name, uid)
            if not await archives.purge(self._db, history.namespace, uid):
                return False
            if not await resumed.remove_copies(self._db, self._kube, history.namespace, uid):
                return False
            await post_event(
                self._kube, history, "Purged", f"{plural}/{name} was removed from the archive", warning=False
            )
        return True

    async def _delete_steps(self, namespace: str, name: str, uid: str) -> None:
        """Kubernetes may take its time, or have been told to leave them."""
        async for job in self._kube.find_all(Job, namespace, f"{LAUNCH_LABEL}={name}"):
            if (row := await jobs.view(self._db, job.uid)) and row.launch == uid:
                await self._kube.delete(job.body)
