"""The latest seen state of each kind's objects, by `namespace/name`, and the guarded writes to them."""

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
    resource: ResourceT
    is_deletion: bool
    is_new_intent: bool
    """Otherwise it is most likely the echo of a write of our own."""


def _trim(resource: AnyResource) -> None:
    """These two are as large as the spec, and of no use here."""
    resource.body["metadata"].pop("managedFields", None)
    for notes in (resource.body["metadata"].get("annotations", {}), resource.metadata.annotations):
        notes.pop("kubectl.kubernetes.io/last-applied-configuration", None)


class Store(Generic[ResourceT]):
    """Holds those that are not final; the others are read from the API server when they are needed."""

    def __init__(self, kube: Kube, kind: type[ResourceT]) -> None:
        self._kube, self.kind = kube, kind
        self.held: dict[str, ResourceT] = {}
        self.is_listed = False
        """Until then, `held` may lack some."""
        self.listeners: list[Callable[[Change[ResourceT]], None]] = []
        self._heard: dict[str, object] = {}
        self._deleted: dict[str, None] = {}

    def hear(self, body: Body, is_deletion: bool) -> None:
        """From the watch."""
        _trim(resource := self.kind(body))
        is_new_intent = self._heard.pop(resource.key, None) != resource.intent
        if is_deletion:
            self._see_deleted(resource)
        else:
            self.see(resource)
            self._heard |= {} if resource.is_final else {resource.key: resource.intent}
        for listener in self.listeners:
            listener(Change(resource, is_deletion, is_new_intent))

    def see(self, resource: ResourceT) -> None:
        known = self.held.get(resource.key)
        # A watch may deliver a state that the answer to a write has already replaced.
        is_stale = known and int(known.metadata.resource_version) > int(resource.metadata.resource_version)
        if is_stale or self.was_deleted(resource):
            return
        _trim(resource)
        if resource.is_final:
            self.held.pop(resource.key, None)
        else:
            self.held[resource.key] = resource

    def _see_deleted(self, resource: ResourceT) -> None:
        if self.held.get(resource.key, resource).uid == resource.uid:
            self.held.pop(resource.key, None)
        self._deleted[resource.uid] = None
        if len(self._deleted) > DELETIONS_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    def was_deleted(self, resource: ResourceT) -> bool:
        """For a state that was read just before its deletion was told."""
        return resource.uid in self._deleted

    async def get(self, key: str) -> ResourceT | None:
        return self.held.get(key) or await self.read(key)

    async def read(self, key: str) -> ResourceT | None:
        namespace, _, name = key.partition("/")
        known = self.held.get(key)
        found = await self._kube.find(self.kind, namespace, name)
        # Only replaces: holding a first answer could bring back an object whose deletion the watch has just told.
        if known and self.held.get(key) is known:
            del self.held[key]
            if found:
                self.see(found)
        return found

    async def patch(self, seen: ResourceT, change: Body) -> ResourceT | None:
        """None if the object has changed since it was seen."""
        return await self._written(seen, await self._kube.patch(seen.body, change))

    async def set_status(self, seen: ResourceT, status: Status) -> ResourceT | None:
        """The same. It writes nothing if status says so already."""
        if seen.shows(status):
            return seen
        return await self._written(seen, await self._kube.set_status(seen.body, status.wire()))

    async def delete(self, seen: ResourceT) -> None:
        await self._kube.delete(seen.body)

    async def _written(self, seen: ResourceT, answer: Body | None) -> ResourceT | None:
        if answer is None:
            await self.read(seen.key)
            return None
        written = self.kind(answer)
        if seen.key in self.held:
            self.see(written)
        return written


class Stores:
    """One for each kind."""

    def __init__(self, kube: Kube) -> None:
        self._stores: dict[type, Store[Any]] = {kind: Store(kube, kind) for kind in KINDS}

    def __getitem__(self, kind: type[ResourceT]) -> Store[ResourceT]:
        return self._stores[kind]

    def __iter__(self) -> Iterator[Store[Any]]:
        return iter(self._stores.values())
