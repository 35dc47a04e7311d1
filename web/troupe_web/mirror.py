"""Keeps a list row in memory for every object of one kind, such as Job, and updates the rows through a watch.

The page polls its lists. Serving all viewers from memory spares the API server a full list for each poll.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from troupe_core.api.resource import AnyResource, Body
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.kube.watch import RETRY_SECONDS, watch_changes
from troupe_core.runtime.tasks import repeat

RowT = TypeVar("RowT")
Rows = defaultdict[str, dict[str, RowT]]
"""Maps a namespace, and then an object's name, to the object's row."""
UNREADABLE = "its status is of a newer release than this page"


class Mirror(Generic[RowT]):
    """The rows of one kind in one namespace, or in all if `namespace` is None. Creating a Mirror starts its watch."""

    def __init__(
        self,
        kube: Kube,
        kind: type[AnyResource],
        namespace: str | None,
        selector: str | None,
        build_row: Callable[[Any], RowT],
    ) -> None:
        self._kube, self._kind, self._selector, self._build_row = kube, kind, selector, build_row
        self._url_path = path(kind.plural, namespace)
        self._rows: Rows[RowT] | None = None
        self._first_list_ended = asyncio.Event()
        self.error: ApiError | None = None
        """The error that has interrupted the watch. While it is set, the rows may be out of date."""
        self.watch_task = asyncio.create_task(repeat(self._watch, RETRY_SECONDS))

    async def rows(self) -> Rows[RowT]:
        """Waits for the first attempt to list the objects, and raises ApiError if none has succeeded yet."""
        await self._first_list_ended.wait()
        if self._rows is None:
            raise ApiError(self.error.status if self.error else 500, str(self.error or "the list cannot be read"))
        return self._rows

    async def _watch(self) -> None:
        selectors = {"labelSelector": self._selector}
        events = watch_changes(self._kube, self._url_path, selectors, reload=self._list, on_error=self._record_error)
        async for change, body in events:
            assert self._rows is not None
            if change == "DELETED":
                self._rows[body["metadata"]["namespace"]].pop(body["metadata"]["name"], None)
            elif change != "RELOADED":
                self._store_row(self._rows, body)

    def _record_error(self, error: ApiError) -> None:
        # "410 Gone" is routine: the server has dropped old changes, and a new list makes up for that.
        self.error = None if error.status == 410 else error

    async def _list(self) -> Body:
        """Replaces all rows, and returns the list's last page, whose resourceVersion the watch needs."""
        rows: Rows[RowT] = defaultdict(dict)
        try:
            async for page in self._kube.pages(self._url_path, self._selector):
                for body in page["items"]:
                    self._store_row(rows, body)
            self._rows, self.error = rows, None
            return page
        finally:
            self._first_list_ended.set()

    def _store_row(self, rows: Rows[RowT], body: Body) -> None:
        try:
            row = self._build_row(resource := self._kind(body))
        except ValidationError:  # During an upgrade, a newer operator may write a status that this code cannot parse.
            row = self._build_row(resource := self._kind(body | {"status": {"message": UNREADABLE}}))
        rows[resource.namespace][resource.name] = row
