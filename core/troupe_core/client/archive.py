"""Reads and purges a namespace's archive: the records of finished Jobs and Launches, which outlive their resources.

The archive is in PostgreSQL, and the operator serves it on its log port. The key for that is in the status of the
namespace's History resource, so whoever may read the History may read the archive.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Self
from urllib.parse import quote

from troupe_core.api.history import NAME, History
from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Body
from troupe_core.client import logs
from troupe_core.client.session import ExecutionT, Session
from troupe_core.kube.client import ApiError, path, path_of
from troupe_core.protocol.history import MAX_ENTRIES, Entry, HostEntry
from troupe_core.runtime.errors import DeclinedError

# The operator gets this long to create a History that does not exist yet.
OPERATOR_SECONDS = 5
PURGE_SECONDS = 60
POLL_SECONDS = 0.2
# The operator refuses a request whose first line is longer than 8 KiB.
MAX_NAMES_CHARS = 7000


class Archive:
    """The archive of the session's namespace."""

    def __init__(self, session: Session, history: History, access: LogAccess) -> None:
        self._session, self._history, self._access = session, history, access
        self.key, self.namespace = access.key, history.namespace

    @classmethod
    async def find(cls, session: Session) -> Self | None:
        """Returns None if the namespace has no History yet."""
        history = await session.kube.find(History, session.namespace, NAME)
        return cls(session, history, history.status.log) if history and history.status.log else None

    @classmethod
    async def open(cls, session: Session) -> Self:
        """Works like `find`, but waits a few seconds for the History and then raises DeclinedError."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(OPERATOR_SECONDS):
                while not (archive := await cls.find(session)):
                    await asyncio.sleep(POLL_SECONDS)
                return archive
        raise DeclinedError(f"the namespace '{session.namespace}' has no History: Troupe has not run a Job in it yet")

    @classmethod
    async def open_all(cls, session: Session) -> list[Self]:
        """Returns the archives of all namespaces, which takes the right to list Histories in the whole cluster."""
        found = []
        for history in (one for one in await session.list(History, everywhere=True) if one.name == NAME):
            own = session.in_namespace(history.namespace)
            found.append(cls(own, history, history.status.log) if history.status.log else await cls.open(own))
        return found

    async def query_endpoint(self, part: str, query: Body) -> Body:
        """Calls one of the archive's endpoints on the log port, such as `entries` or `hosts`."""
        subpath = "histories", str(self._history.archive), part
        return await logs.get_with_key(self._session, self._access, subpath, query)

    async def entries(self, query: Body, most: int | None) -> AsyncIterator[Entry]:
        """Yields the matching records, newest first, up to `most` if that is given."""
        while most != 0:
            query = query | {"most": min(most or MAX_ENTRIES, MAX_ENTRIES)}
            if not (page := (await self.query_endpoint("entries", query))["entries"]):
                return
            for entry in page:
                yield entry
            query = query | {"before": page[-1]["ended"], "before_uid": page[-1]["uid"]}
            most = most and most - len(page)

    async def hosts(self, query: Body) -> list[HostEntry]:
        found: list[HostEntry] = []
        while page := (await self.query_endpoint("hosts", query))["hosts"]:
            found += page
            query = query | {"after": page[-1]["host"]}
        return found

    async def named_hosts(self, names: list[str]) -> list[HostEntry]:
        """Returns the entries of those of these hosts on which a Job has run."""
        text = json.dumps(names, ensure_ascii=False)
        if len(quote(text)) > MAX_NAMES_CHARS and (half := len(names) // 2):
            return await self.named_hosts(names[:half]) + await self.named_hosts(names[half:])
        found: list[HostEntry] = (await self.query_endpoint("hosts", {"names": text}))["hosts"] if names else []
        return found

    async def find_execution(self, kind: type[ExecutionT], name: str) -> ExecutionT | None:
        """Returns the archived Job or Launch with this name or uid, in the shape of its resource."""
        body = (await self.query_endpoint(kind.plural, {"name": name}))["found"]
        return kind(body) if body else None

    async def purge(self, one: ExecutionT) -> None:
        """Erases a Job or Launch for good: first its resource, if that still exists, and then its archived record.

        Adding the uid to the History's `spec.purge` asks the operator to erase the record. The operator removes the uid
        from that list when it is done.
        """
        session, history = self._session, self._history
        if not await session.may("patch", History.plural, NAME):
            raise DeclinedError("purging takes the right to patch the History, which a namespace's admin has")
        body = await session.kube.get(path(one.plural, one.namespace, one.name))
        if body and body["metadata"]["uid"] == one.uid:
            options = {"preconditions": {"uid": one.uid}, "propagationPolicy": "Background"}
            await session.kube.call("DELETE", path_of(body), options)
        while not await session.kube.patch(history.body, {"spec": {"purge": [*(history.spec.purge or []), one.uid]}}):
            history = await session.get(History, NAME)
        try:
            async with asyncio.timeout(PURGE_SECONDS):
                while one.uid in ((await session.get(History, NAME)).spec.purge or []):
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            message = "the request is stored, and Troupe has not carried it out yet; try troupe doctor"
            raise DeclinedError(message) from None
        if await self.find_execution(type(one), one.uid):
            raise DeclinedError(f"the {one.kind} '{one.name}' was not purged, since its resource still exists")


async def find_archived(session: Session, kind: type[ExecutionT], name: str) -> ExecutionT | None:
    """Looks a Job or Launch up in the archive. Returns None if it is not there, or the user may not read that."""
    try:
        archive = await Archive.find(session)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return await archive.find_execution(kind, name) if archive else None
