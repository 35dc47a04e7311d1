"""Caches the latest known state of each resource in memory, like a Kubernetes informer, and writes changes back.

Resources are looked up by their key, which is `namespace/name`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic

from troupe_core.api.common import Status
from troupe_core.api.kinds import KINDS
from troupe_core.api.resource import AnyResource, Body, ResourceT
from troupe_core.kube.client import Kube

DELETIONS_REMEMBERED = 10_000


@dataclass(frozen=True)
class Change(Generic[ResourceT]):
    """A watch event, as a Store passes it to its listeners."""

    resource: ResourceT
    is_deletion: bool
    is_new_intent: bool
    """Whether the resource is new or a user has edited it. If not, the event most likely echoes a status write."""


def _drop_unused_fields(resource: AnyResource) -> None:
    """Saves memory by dropping two fields that are each as large as the spec, and that the operator never reads."""
    resource.body["metadata"].pop("managedFields", None)
    for annotations in (resource.body["metadata"].get("annotations", {}), resource.metadata.annotations):
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)


class Store(Generic[ResourceT]):
    """The cache of one kind of resource.

    Finished Jobs and Launches are not cached, because there can be very many. They are read when they are needed.
    """

    def __init__(self, kube: Kube, kind: type[ResourceT]) -> None:
        self._kube, self.kind = kube, kind
        self.cached: dict[str, ResourceT] = {}
        self.is_listed = False
        """Whether a full list has completed. Until then, a resource may exist although it is not cached."""
        self.listeners: list[Callable[[Change[ResourceT]], None]] = []
        self.request_reconcile: Callable[[str], None] = lambda _: None
        """Queues a key although its resource has not changed. The kind's controller sets this, if others need it."""
        self._intents: dict[str, object] = {}
        self._deleted: dict[str, None] = {}
        """The uids of recently deleted resources. A dict serves as an ordered set, so that the oldest can go."""

    def on_watch_event(self, body: Body, is_deletion: bool) -> None:
        """Updates the cache from a watch event, and then calls the listeners."""
        _drop_unused_fields(resource := self.kind(body))
        is_new_intent = self._intents.pop(resource.key, None) != resource.intent
        if is_deletion:
            self._record_deletion(resource)
        else:
            self.remember(resource)
            self._intents |= {} if resource.is_final else {resource.key: resource.intent}
        for listener in self.listeners:
            listener(Change(resource, is_deletion, is_new_intent))

    def remember(self, resource: ResourceT) -> None:
        """Caches this state of a resource, unless a later state or its deletion is already known."""
        known = self.cached.get(resource.key)
        # The watch may deliver an older state after the response to a write has already brought a newer one.
        is_stale = known and int(known.metadata.resource_version) > int(resource.metadata.resource_version)
        if is_stale or self.was_deleted(resource):
            return
        _drop_unused_fields(resource)
        if resource.is_final:
            self.cached.pop(resource.key, None)
        else:
            self.cached[resource.key] = resource

    def _record_deletion(self, resource: ResourceT) -> None:
        if self.cached.get(resource.key, resource).uid == resource.uid:
            self.cached.pop(resource.key, None)
        self._deleted[resource.uid] = None
        if len(self._deleted) > DELETIONS_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    def was_deleted(self, resource: ResourceT) -> bool:
        """Whether the watch has reported the deletion, which can happen just after the resource was read."""
        return resource.uid in self._deleted

    async def get(self, key: str) -> ResourceT | None:
        """Returns the cached resource, or else asks the API server."""
        return self.cached.get(key) or await self.read(key)

    async def read(self, key: str) -> ResourceT | None:
        """Always asks the API server, and refreshes the cached resource if there is one."""
        namespace, _, name = key.partition("/")
        known = self.cached.get(key)
        found = await self._kube.find(self.kind, namespace, name)
        # A resource that is not cached is not added, because the watch may have reported its deletion meanwhile.
        if known and self.cached.get(key) is known:
            del self.cached[key]
            if found:
                self.remember(found)
        return found

    async def patch(self, seen: ResourceT, change: Body) -> ResourceT | None:
        """Applies a merge patch. Returns None, and changes nothing, if the resource is no longer as in `seen`."""
        return await self._cache_written(seen, await self._kube.patch(seen.body, change))

    async def set_status(self, seen: ResourceT, status: Status) -> ResourceT | None:
        """Replaces the status, unless it is equal already. Returns None if the resource is no longer as in `seen`."""
        if seen.has_status(status):
            return seen
        return await self._cache_written(seen, await self._kube.set_status(seen.body, status.wire()))

    async def delete(self, seen: ResourceT) -> None:
        await self._kube.delete(seen.body)

    async def _cache_written(self, seen: ResourceT, answer: Body | None) -> ResourceT | None:
        """Caches the result of a write. After a conflict it reads the resource, so that a retry can succeed."""
        if answer is None:
            await self.read(seen.key)
            return None
        written = self.kind(answer)
        if seen.key in self.cached:
            self.remember(written)
        return written


class Stores:
    """Has one Store for each kind of resource: `stores[Job]` is the Store of Jobs."""

    def __init__(self, kube: Kube) -> None:
        self._stores: dict[type, Store[Any]] = {kind: Store(kube, kind) for kind in KINDS}

    def __getitem__(self, kind: type[ResourceT]) -> Store[ResourceT]:
        return self._stores[kind]

    def __iter__(self) -> Iterator[Store[Any]]:
        return iter(self._stores.values())
