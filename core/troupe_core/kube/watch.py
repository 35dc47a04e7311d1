"""Keeps a Kubernetes watch going across timeouts and outages. This is Troupe's only hand-written watch loop.

The operator's controllers watch through kopf. The three other watchers (the `troupe` command, the page's lists, and
the operator's early look at unfinished Jobs) use this loop, because neither library fits them:

- kopf does not report the end of a list, or a deletion that it missed while disconnected, and the page needs both.
  It also cannot start from a given resourceVersion, which the other two need. Importing it would add 0.2 s of CPU
  time to each command.
- `kubernetes.aio.watch.Watch` 37.0.3 raises when the connection breaks. After "410 Gone" it asks for the same expired
  resourceVersion once more and then raises, so each caller would still need this loop around it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal, NamedTuple

from troupe_core.api.resource import Body
from troupe_core.kube.client import ApiError, Kube

RETRY_SECONDS = 1
FROM_CACHE = "0"
"""A watch from this resourceVersion starts with an ADDED event for each object in the API server's cache."""


class WatchEvent(NamedTuple):
    type: Literal["ADDED", "MODIFIED", "DELETED", "RELOADED"]
    """RELOADED is not the API server's. Its body is what the caller's `reload` returned."""
    body: Body


def _raise_unless_transient(error: ApiError) -> None:
    if not error.is_transient:
        raise error


async def watch_changes(
    kube: Kube,
    url_path: str,
    selectors: Body,
    *,
    since: str | None = None,
    reload: Callable[[], Awaitable[Body]] | None = None,
    on_error: Callable[[ApiError], None] = _raise_unless_transient,
) -> AsyncIterator[WatchEvent]:
    """Yields each change after the resourceVersion `since`, for as long as the caller keeps reading.

    Changes may be lost during an error, so the loop then calls `reload`. That reads the current state and returns an
    object or a list, from whose resourceVersion the watch goes on. Without `since`, the loop starts with `reload`.

    Each error goes to `on_error`, which can end the watch by raising. Without `reload`, every error is raised.
    """
    version = since
    while True:
        started = time.monotonic()
        try:
            if version is None and reload:
                body = await reload()
                version = body["metadata"]["resourceVersion"]
                yield WatchEvent("RELOADED", body)
            # Events from the cache come in no order, so such a watch starts over rather than resumes. It must not
            # ask for bookmarks either: the server would take it for a streaming list, which an older etcd cannot serve.
            resumes = version != FROM_CACHE
            query = selectors | {"resourceVersion": version, "allowWatchBookmarks": "true" if resumes else None}
            async for event in kube.watch(url_path, query):
                if resumes:
                    version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield WatchEvent(event["type"], event["object"])
        except ApiError as error:
            if not reload:
                raise
            on_error(error)
            version = None
            await asyncio.sleep(RETRY_SECONDS)
        # A proxy that ends every watch at once must not turn this into a busy loop.
        await asyncio.sleep(started + RETRY_SECONDS - time.monotonic())
