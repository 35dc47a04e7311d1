"""A row for every object of one kind, kept current by a watch, so that no viewer makes the API server list them."""

import asyncio
from collections import defaultdict

from pydantic import ValidationError

from troupe_core.api.resource import AnyResource, Body
from troupe_core.client.session import RETRY_SECONDS
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.tasks import repeat
from troupe_web.rows import Row, row_of

Rows = defaultdict[str, dict[str, Row]]
"""By namespace and uid."""
UNREADABLE = "its status is of a newer release than this page"


class Mirror:
    def __init__(self, kube: Kube, kind: type[AnyResource], scope: str | None, selector: str | None) -> None:
        self._kube, self._kind, self._selector = kube, kind, selector
        self._where = path(kind.plural, scope)
        self._rows: Rows | None = None
        self._version: str | None = None
        self._has_tried = asyncio.Event()
        self.error: ApiError | None = None
        """While it is set, the rows may be old."""
        self.following = asyncio.create_task(repeat(self._follow, RETRY_SECONDS))

    async def rows(self) -> Rows:
        await self._has_tried.wait()
        if self._rows is None:
            raise ApiError(self.error.status if self.error else 500, str(self.error or "the list cannot be read"))
        return self._rows

    async def _follow(self) -> None:
        try:
            if self._version is None:
                await self._load()
            query = {"resourceVersion": self._version, "labelSelector": self._selector, "allowWatchBookmarks": "true"}
            async for event in self._kube.watch(self._where, query):
                self._take(event["type"], event["object"])
        except ApiError as error:
            self._version = None
            self.error = None if error.status == 410 else error  # The server has only forgotten that version.

    async def _load(self) -> None:
        rows: Rows = defaultdict(dict)
        try:
            async for page in self._kube.pages(self._where, self._selector):
                for body in page["items"]:
                    self._put(rows, body)
            self._rows, self._version, self.error = rows, page["metadata"]["resourceVersion"], None
        finally:
            self._has_tried.set()

    def _take(self, change: str, body: Body) -> None:
        assert self._rows is not None
        metadata = body["metadata"]
        self._version = metadata["resourceVersion"]
        if change == "DELETED":
            self._rows[metadata["namespace"]].pop(metadata["uid"], None)
        elif change != "BOOKMARK":
            self._put(self._rows, body)

    def _put(self, rows: Rows, body: Body) -> None:
        try:
            row = row_of(one := self._kind(body))
        except ValidationError:
            row = row_of(one := self._kind(body | {"status": {"message": UNREADABLE}}))
        rows[one.namespace][one.uid] = row
