"""The request context: what the handler of each API call of the page receives.

Two servers offer the page. `troupe ui` serves one user, with that user's own credentials. The console serves a team and
calls the cluster with its own service account; `viewer.is_console_user` is true there. A server's "served namespaces"
are those that it was started to show, which may be all of them (`cluster.is_cluster_wide`).
"""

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
from troupe_core.runtime.errors import MissingError
from troupe_core.runtime.tasks import log
from troupe_web.cluster_cache import ClusterCache
from troupe_web.rows import ListRow
from troupe_web.viewer import Viewer

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)
NAMESPACES_CACHE_SECONDS = 30


@dataclass(frozen=True)
class RequestContext:
    """One HTTP request, the user who sent it, and the cache of the cluster that all users share.

    The cache is filled with the server's own account. The methods here narrow it to what this user may see.
    """

    request: web.Request
    viewer: Viewer
    """The user. Their permission checks apply to the namespace in the request's path, or else to the whole cluster."""
    cluster: ClusterCache

    @property
    def name(self) -> str:
        """The name of the resource in the request's path."""
        return self.request.match_info["name"]

    def parse_query(self, model: type[ModelT]) -> ModelT:
        return model.model_validate(dict(self.request.query))

    async def parse_body(self, model: type[ModelT]) -> ModelT:
        return model.model_validate_json(await self.request.read())

    async def cached_for_user(self, seconds: float, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Caches the result of `load` for this user and namespace alone, because it depends on their permissions."""
        return await self.cluster.cached(seconds, (self.viewer.identity, self.viewer.namespace, key), load)

    async def record_change(self, action: str, changed: AnyResource) -> None:
        """Drops the cached copy of a resource that the user has changed, and logs who changed it.

        The log line is needed in the console, because the cluster's audit log names only the console's account.
        """
        self.cluster.invalidate(changed)
        if self.viewer.is_console_user:
            log.info("%s %s the %s %s", await self.viewer.get_username(), action, changed.kind, changed.key)

    async def visible_namespaces(self) -> list[str]:
        """Returns the served namespaces in which the user may get Jobs or Launches."""
        # With the namespace None, permissions are checked for the whole cluster.
        anywhere = RequestContext(self.request, self.viewer.in_namespace(None), self.cluster)
        # A fixed list of namespaces is cheap to check. With 0 seconds, only concurrent requests share the answer.
        seconds = NAMESPACES_CACHE_SECONDS if self.cluster.is_cluster_wide else 0
        return await anywhere.cached_for_user(seconds, "namespaces", anywhere._find_namespaces)

    async def _find_namespaces(self) -> list[str]:
        names = {*filter(None, self.cluster.scopes)}
        # Listing Namespaces would need another permission, so they are inferred from Troupe's resources. A History,
        # which stands for a namespace's archive, shows where Jobs have run. The other two kinds show where they will.
        if self.cluster.is_cluster_wide:
            for kind in (History, Template, CronJob):
                if self.viewer.is_console_user or await self.viewer.may("list", kind.plural):
                    names |= {name for name, rows in (await self.cluster.mirror(kind, None).rows()).items() if rows}

        async def may_read(viewer: Viewer) -> bool:
            return await viewer.may("get", Launch.plural) or await viewer.may("get", Job.plural)

        if self.cluster.is_cluster_wide and await may_read(self.viewer):
            return sorted(names)
        allowed = await asyncio.gather(*(may_read(self.viewer.in_namespace(name)) for name in sorted(names)))
        return [name for name, is_allowed in zip(sorted(names), allowed, strict=True) if is_allowed]

    async def selected_namespaces(self) -> list[str]:
        """Returns the visible namespaces that pass the page's namespace filter, the `ns` parameter."""
        return [name for name in await self.visible_namespaces() if self.request.query.get("ns", "") in ("", name)]

    async def visible_rows(self, kind: type[AnyResource]) -> list[ListRow]:
        """Returns a list row for each resource of this kind, in the selected namespaces where the user may list it."""
        # One check of the cluster-wide permission spares a check for each namespace.
        if self.cluster.is_cluster_wide and await self.viewer.may("list", kind.plural, everywhere=True):
            by_namespace, selected = await self.cluster.mirror(kind, None).rows(), self.request.query.get("ns", "")
            return [row for name, rows in by_namespace.items() if selected in ("", name) for row in rows.values()]
        namespaces = await self.selected_namespaces()
        names = [ns for ns in namespaces if await self.viewer.in_namespace(ns).may("list", kind.plural)]
        return [row for rows in await asyncio.gather(*(self.cluster.rows_in(kind, ns) for ns in names)) for row in rows]

    def _is_requested(self, found: AnyResource) -> bool:
        """A request may give a uid, so that it never reaches a later resource that has reused the name."""
        return found.name == self.name and self.request.query.get("uid", found.uid) == found.uid

    async def get_current(self, kind: type[ResourceT]) -> ResourceT:
        """Reads the requested resource from the API server, not from the cache, for a handler that acts on it."""
        if not self._is_requested(found := await self.viewer.get(kind, self.name)):
            raise MissingError(f"this {kind.kind} was deleted, and another has its name")
        return found

    async def get_current_or_archived(self, kind: type[ExecutionT]) -> tuple[ExecutionT, bool]:
        """Returns the requested Job or Launch for display, and True if it was deleted and comes from the archive."""
        viewer, uid = self.viewer, self.request.query.get("uid")
        await viewer.require("get", kind.plural, self.name)
        if (found := await self.cluster.find(kind, viewer.namespace, self.name)) and self._is_requested(found):
            return found, False
        if (found := await archive.find_archived(viewer, kind, uid or self.name)) and self._is_requested(found):
            return found, True
        raise MissingError(f"there is no such {kind.kind} '{self.name}' in the namespace '{viewer.namespace}'")
