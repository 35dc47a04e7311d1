"""The server's cached view of the cluster, which all users of the page share."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, TypeVar, cast

from troupe_core.api.job import Job
from troupe_core.api.resource import AnyResource, ResourceT
from troupe_core.kube.client import ApiError, Kube
from troupe_web.host_index import HostIndexes
from troupe_web.mirror import Mirror
from troupe_web.rows import ListRow, build_row
from troupe_web.ttl_cache import TtlCache

T = TypeVar("T")
RESOURCE_CACHE_SECONDS = 0.5


class ClusterCache:
    """Holds a mirror (a list kept current by a watch) of each kind, and short-lived copies of other reads.

    Everything here is read with the server's own account. A caller must check the user's permissions before it shows
    them any of it.
    """

    def __init__(
        self, kube: Kube, scopes: list[str | None], explain: Callable[[ApiError], str], selector: str | None = None
    ) -> None:
        """`scopes` are the namespaces to serve, where None stands for all of them.

        `explain` words an API error for the user. `selector` is a label selector that limits which Jobs are listed.
        """
        self.kube, self.scopes, self.explain, self._selector = kube, scopes, explain, selector
        self.is_cluster_wide = None in scopes
        self.mirrors: dict[tuple[type[AnyResource], str | None], Mirror[ListRow]] = {}
        self.host_indexes = HostIndexes()
        self._caches: dict[float, TtlCache[Any]] = {}
        self._resources: TtlCache[Any] = TtlCache(RESOURCE_CACHE_SECONDS)

    def mirror(self, kind: type[AnyResource], namespace: str | None) -> Mirror[ListRow]:
        """Returns the mirror that covers this kind in this namespace, and starts it on first use."""
        scope = None if self.is_cluster_wide else namespace
        if (kind, scope) not in self.mirrors:
            selector = self._selector if kind is Job else None
            self.mirrors[kind, scope] = Mirror(self.kube, kind, scope, selector, build_row)
        return self.mirrors[kind, scope]

    async def rows_in(self, kind: type[AnyResource], namespace: str) -> list[ListRow]:
        return [*(await self.mirror(kind, namespace).rows()).get(namespace, {}).values()]

    async def cached(self, seconds: float, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Returns the result of `load`, shared between all users for `seconds`."""
        return cast(T, await self._caches.setdefault(seconds, TtlCache(seconds)).get(key, load))

    async def find(self, kind: type[ResourceT], namespace: str, name: str) -> ResourceT | None:
        load = partial(self.kube.find, kind, namespace, name)
        return cast("ResourceT | None", await self._resources.get((kind.kind, namespace, name), load))

    def invalidate(self, changed: AnyResource) -> None:
        """Drops the copy that `find` has cached, so that a user sees their own change at once."""
        self._resources.invalidate((changed.kind, changed.namespace, changed.name))

    async def close(self) -> None:
        for mirror in self.mirrors.values():
            mirror.watch_task.cancel()
        await asyncio.gather(*(mirror.watch_task for mirror in self.mirrors.values()), return_exceptions=True)
