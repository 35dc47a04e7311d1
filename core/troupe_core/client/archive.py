"""Reads a namespace's archive, with the key from its History."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from troupe_core.api.history import NAME, History
from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Body
from troupe_core.client import logs
from troupe_core.client.session import ExecutionT, Session
from troupe_core.kube.client import ApiError, path, path_of
from troupe_core.protocol.history import MAX_ENTRIES, Entry, HostEntry
from troupe_core.runtime.errors import DeclinedError

OPERATOR_SECONDS = 5
PURGE_SECONDS = 60
LOOK_AGAIN_SECONDS = 0.2


class Archive:
    def __init__(self, session: Session, history: History, access: LogAccess) -> None:
        self._session, self._history, self._access = session, history, access
        self.key = access.key

    @classmethod
    async def find(cls, session: Session) -> Self | None:
        history = await session.kube.find(History, session.namespace, NAME)
        return cls(session, history, history.status.log) if history and history.status.log else None

    @classmethod
    async def open(cls, session: Session) -> Self:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(OPERATOR_SECONDS):
                while not (archive := await cls.find(session)):
                    await asyncio.sleep(LOOK_AGAIN_SECONDS)
                return archive
        raise DeclinedError(f"the namespace '{session.namespace}' has no History: Troupe has not run a Job in it yet")

    async def ask(self, part: str, query: Body) -> Body:
        return await logs.ask(self._session, self._access, ("histories", str(self._history.archive), part), query)

    async def entries(self, query: Body, most: int | None) -> AsyncIterator[Entry]:
        while most != 0 and (
            page := (await self.ask("entries", query | {"most": min(most or MAX_ENTRIES, MAX_ENTRIES)}))["entries"]
        ):
            for entry in page:
                yield entry
            query, most = (
                query | {"before": page[-1]["ended"], "before_uid": page[-1]["uid"]},
                most and most - len(page),
            )

    async def hosts(self, query: Body) -> list[HostEntry]:
        found: list[HostEntry] = []
        while page := (await self.ask("hosts", query | {"after": found[-1]["host"] if found else ""}))["hosts"]:
            found += page
        return found

    async def recall(self, kind: type[ExecutionT], name: str) -> ExecutionT | None:
        body = (await self.ask(kind.plural, {"name": name}))["found"]
        return kind(body) if body else None

    async def purge(self, one: ExecutionT) -> None:
        """It deletes the resource first, if that still exists."""
        session, history = self._session, self._history
        if not await session.may("patch", History.plural, NAME):
            raise DeclinedError("purging takes the right to patch the History, which a namespace's admin has")
        if (body := await session.kube.get(path(one.plural, one.namespace, one.name))) and body["metadata"][
            "uid"
        ] == one.uid:
            options = {"preconditions": {"uid": one.uid}, "propagationPolicy": "Background"}
            await session.kube.call("DELETE", path_of(body), options)
        while not await session.kube.patch(history.body, {"spec": {"purge": [*(history.spec.purge or []), one.uid]}}):
            history = await session.get(History, NAME)
        try:
            async with asyncio.timeout(PURGE_SECONDS):
                while one.uid in ((await session.get(History, NAME)).spec.purge or []):
                    await asyncio.sleep(LOOK_AGAIN_SECONDS)
        except TimeoutError:
            raise DeclinedError(
                "the request is stored, and Troupe has not carried it out yet; try troupe doctor"
            ) from None
        if await self.recall(type(one), one.uid):
            raise DeclinedError(f"the {one.kind} '{one.name}' was not purged, since its resource still exists")


async def recall(session: Session, kind: type[ExecutionT], name: str) -> ExecutionT | None:
    """None also for whoever may not read the archive."""
    try:
        archive = await Archive.find(session)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return await archive.recall(kind, name) if archive else None
