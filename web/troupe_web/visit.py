"""What a screen's handler is given: one viewer's request, and what all viewers share."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel

from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import AnyResource, ResourceT
from troupe_core.api.template import Template
from troupe_core.client import archive
from troupe_core.client.session import ExecutionT
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import MissingError
from troupe_core.runtime.tasks import log
from troupe_web.memo import Memo
from troupe_web.mirror import Mirror
from troupe_web.rows import Row
from troupe_web.viewer import Viewer

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)
READ_SECONDS = 0.5
DISCOVERY_SECONDS = 30


class Cluster:
    """It reads with the server's own account, so a right must be checked before anything of it is shown."""

    def __init__(
        self, kube: Kube, scopes: list[str | None], explain: Callable[[ApiError], str], selector: str | None = None
    ) -> None:
        """A scope is a namespace, or None for all. The selector is for Jobs."""
        self.kube, self.scopes, self.explain, self._selector = kube, scopes, explain, selector
        self.mirrors: dict[tuple[type[AnyResource], str | None], Mirror] = {}
        self._memos: dict[float, Memo[Any]] = {}

    def mirror(self, kind: type[AnyResource], namespace: str | None) -> Mirror:
        scope = None if None in self.scopes else namespace
        if (kind, scope) not in self.mirrors:
            self.mirrors[kind, scope] = Mirror(self.kube, kind, scope, self._selector if kind is Job else None)
        return self.mirrors[kind, scope]

    async def shared(self, seconds: float, key: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        answer: T = await self._memos.setdefault(seconds, Memo(seconds)).get(key, ask)
        return answer

    async def find(self, kind: type[ResourceT], namespace: str, name: str) -> ResourceT | None:
        return await self.shared(
            READ_SECONDS, (kind.kind, namespace, name), lambda: self.kube.find(kind, namespace, name)
        )

    def forget(self, one: AnyResource) -> None:
        self._memos.get(READ_SECONDS, Memo(0)).forget((one.kind, one.namespace, one.name))

    async def close(self) -> None:
        for mirror in self.mirrors.values():
            mirror.following.cancel()
        await asyncio.gather(*(mirror.following for mirror in self.mirrors.values()), return_exceptions=True)


@dataclass(frozen=True)
class Visit:
    request: web.Request
    viewer: Viewer
    """Within the namespace that the address names."""
    cluster: Cluster

    @property
    def name(self) -> str:
        return self.request.match_info["name"]

    def query(self, model: type[ModelT]) -> ModelT:
        return model.model_validate(dict(self.request.query))

    async def body(self, model: type[ModelT]) -> ModelT:
        return model.model_validate_json(await self.request.read())

    async def remembered(self, seconds: float, key: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """For this viewer and namespace alone."""
        return await self.cluster.shared(seconds, (self.viewer.identity, self.viewer.namespace, key), ask)

    async def note(self, deed: str, one: AnyResource) -> None:
        """The cluster's audit log has only the console's name."""
        self.cluster.forget(one)
        if self.viewer.is_guest:
            log.info("%s %s the %s %s", await self.viewer.me(), deed, one.kind, one.key)

    async def namespaces(self) -> list[str]:
        """Those in which the viewer has some right."""
        anywhere = Visit(self.request, self.viewer.within(None), self.cluster)
        return await anywhere.remembered(
            DISCOVERY_SECONDS if None in self.cluster.scopes else 0, "", anywhere._discover
        )

    async def _discover(self) -> list[str]:
        names = {*filter(None, self.cluster.scopes)}
        for kind in (History, Template, CronJob) if None in self.cluster.scopes else ():
            if self.viewer.is_guest or await self.viewer.may("list", kind.plural):
                names |= {name for name, rows in (await self.cluster.mirror(kind, None).rows()).items() if rows}

        async def has_right(viewer: Viewer) -> bool:
            return await viewer.may("get", Launch.plural) or await viewer.may("get", Job.plural)

        if None in self.cluster.scopes and await has_right(self.viewer):
            return sorted(names)
        allowed = await asyncio.gather(*(has_right(self.viewer.within(name)) for name in sorted(names)))
        return [name for name, is_allowed in zip(sorted(names), allowed, strict=True) if is_allowed]

    async def chosen_namespaces(self) -> list[str]:
        return [name for name in await self.namespaces() if self.request.query.get("ns", "") in ("", name)]

    async def rows_in(self, kind: type[AnyResource], namespace: str) -> list[Row]:
        return [*(await self.cluster.mirror(kind, namespace).rows()).get(namespace, {}).values()]

    async def rows(self, kind: type[AnyResource]) -> list[Row]:
        """Those that the viewer may list."""
        if None in self.cluster.scopes and await self.viewer.may("list", kind.plural, everywhere=True):
            found, chosen = await self.cluster.mirror(kind, None).rows(), self.request.query.get("ns", "")
            return [row for name, rows in found.items() if chosen in ("", name) for row in rows.values()]
        names = [
            name for name in await self.chosen_namespaces() if await self.viewer.within(name).may("list", kind.plural)
        ]
        return [row for rows in await asyncio.gather(*(self.rows_in(kind, name) for name in names)) for row in rows]

    def _is_meant(self, one: AnyResource) -> bool:
        return one.name == self.name and self.request.query.get("uid", one.uid) == one.uid

    async def current(self, kind: type[ResourceT]) -> ResourceT:
        """To act on."""
        if not self._is_meant(found := await self.viewer.get(kind, self.name)):
            raise MissingError(f"this {kind.kind} was deleted, and another has its name")
        return found

    async def current_or_archived(self, kind: type[ExecutionT]) -> tuple[ExecutionT, bool]:
        """To show, with whether it has been deleted."""
        viewer, uid = self.viewer, self.request.query.get("uid")
        await viewer.require("get", kind.plural, self.name)
        if (found := await self.cluster.find(kind, viewer.namespace, self.name)) and self._is_meant(found):
            return found, False
        if (found := await archive.recall(viewer, kind, uid or self.name)) and self._is_meant(found):
            return found, True
        raise MissingError(f"there is no such {kind.kind} '{self.name}' in the namespace '{viewer.namespace}'")
