"""Joins the mirrors of one kind in all served namespaces, so that a lookup need not know which one to ask."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Generic

from troupe_core.api.resource import AnyResource
from troupe_core.kube.client import ApiError, Kube
from troupe_web.mirror import Mirror, RowT


class MirrorSet(Generic[RowT]):
    """Creating it starts a watch for each of the `scopes`, in which None stands for the whole cluster."""

    def __init__(
        self,
        kube: Kube,
        kind: type[AnyResource],
        scopes: list[str | None],
        selector: str | None,
        build_row: Callable[[Any], RowT],
    ) -> None:
        self._mirrors = {scope: Mirror(kube, kind, scope, selector, build_row) for scope in scopes}

    async def _by_namespace(self) -> list[dict[str, RowT]]:
        return [rows for mirror in self._mirrors.values() for rows in (await mirror.rows()).values()]

    async def all(self) -> list[RowT]:
        return [row for rows in await self._by_namespace() for row in rows.values()]

    async def named(self, names: list[str]) -> list[RowT]:
        """Returns the rows with one of these names, in any namespace."""
        return [rows[name] for rows in await self._by_namespace() for name in names if name in rows]

    async def find(self, namespace: str, name: str) -> RowT | None:
        mirror = self._mirrors.get(None) or self._mirrors[namespace]
        return (await mirror.rows()).get(namespace, {}).get(name)

    async def wait_for_first_lists(self) -> None:
        for mirror in self._mirrors.values():
            with contextlib.suppress(ApiError):
                await mirror.rows()

    async def close(self) -> None:
        for mirror in self._mirrors.values():
            mirror.watch_task.cancel()
        await asyncio.gather(*(mirror.watch_task for mirror in self._mirrors.values()), return_exceptions=True)
