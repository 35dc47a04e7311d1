"""Serves a Job's output and host results to whoever has the key in its status."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Annotated
from uuid import UUID

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from troupe_core import LOG_KEY_HEADER, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.ledger import logs
from troupe_core.ledger.database import Database, UnwritableError
from troupe_core.ledger.rows import LogHead
from troupe_core.protocol.link import Count, Name, Tally
from troupe_core.protocol.pages import EventPage
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import wait_for_event
from troupe_core.security.sealing import same_secret
from troupe_operator.control.standing import Standing

MAX_READERS = 200
Reader = Callable[[web.Request], Awaitable[object]]


class Query(BaseModel):
    after: Count = 0
    tail: Tally | None = None
    wait: Annotated[float, Field(ge=0, le=30)] = 0
    host: Name | None = None
    failed: bool = False
    attempt: Tally | None = None
    slice: Tally | None = None
    after_host: Name = ""


class LogServer:
    def __init__(self, db: Database, standing: Standing, poll_seconds: float, read_history: Reader) -> None:
        self._db, self._standing, self._poll_seconds = db, standing, poll_seconds
        self._read_history = read_history
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._followers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        readers = {
            "/jobs/{uid}/events": self._events,
            "/jobs/{uid}/hosts": self._hosts,
            "/histories/{archive}/{part:entries|hosts|jobs|launches|space}": self._read_history,
        }
        for where, read in readers.items():
            app.router.add_get(where, partial(self._handle, read))
        return app

    def wake_followers(self, key: str) -> None:
        for news in self._followers.get(key, ()):
            news.set()

    async def _handle(self, read: Reader, request: web.Request) -> web.StreamResponse:
        if self._readers.locked():
            raise web.HTTPTooManyRequests(text=f"more than {MAX_READERS} readers", headers={"Retry-After": "1"})
        try:
            async with self._readers:
                response = web.json_response(await read(request))
                # Sent while it counts as a reader, so that slow ones cannot pile up pages in memory.
                async with asyncio.timeout(60):
                    await response.prepare(request)
                    await response.write_eof()
                return response
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            raise web.HTTPBadRequest(text=f"{problem['loc'][0]}: {problem['msg']}") from None
        except UnavailableError:
            raise web.HTTPServiceUnavailable(text=NO_DATABASE) from None

    async def _head(self, request: web.Request) -> LogHead:
        # `troupe doctor` asks for this Job. Real ones stay readable.
        if request.match_info["uid"] == str(UUID(int=0)) and self._standing.unwritable:
            raise web.HTTPServiceUnavailable(text=self._standing.unwritable)
        try:
            job = await logs.head(self._db, str(UUID(request.match_info["uid"])))
        except ValueError:
            job = None
        # One answer for both, so that it tells nobody which Jobs exist.
        if job is None or not same_secret(request.headers.get(LOG_KEY_HEADER, ""), job.log_key):
            raise web.HTTPForbidden(text=WRONG_LOG_KEY)
        return job

    async def _hosts(self, request: web.Request) -> object:
        query = Query.model_validate(dict(request.query))
        return {"hosts": await logs.hosts(self._db, await self._head(request), query.after_host, query.host)}

    async def _events(self, request: web.Request) -> object:
        query = Query.model_validate(dict(request.query))
        only = logs.Filter(query.host, query.failed, query.attempt, query.slice)
        job = await self._head(request)
        after = query.after if query.tail is None else await logs.before_tail(self._db, job, query.tail, only)
        if query.wait and not _has_news(job, after):
            job = await self._await_news(request, job, after, query.wait)
        page = await logs.page(self._db, job, after, only)
        following = page[-1]["number"] if page else max(job.last_event, after)
        return EventPage(events=page, next=following, last=job.last_event, final=job.finished_at is not None)

    async def _await_news(self, request: web.Request, job: LogHead, after: int, seconds: float) -> LogHead:
        now = asyncio.get_running_loop().time
        deadline = now() + seconds
        with self._following(job.key) as news:
            with contextlib.suppress(UnwritableError):
                await logs.follow(self._db, job, seconds)
            while not _has_news(job := await self._head(request), after) and now() < deadline:
                # The poll only makes up for a notification that is lost.
                await wait_for_event(news, min(self._poll_seconds, deadline - now()))
                news.clear()
        return job

    @contextlib.contextmanager
    def _following(self, key: str) -> Iterator[asyncio.Event]:
        self._followers[key].add(news := asyncio.Event())
        try:
            yield news
        finally:
            self._followers[key].remove(news)
            if not self._followers[key]:
                del self._followers[key]


def _has_news(job: LogHead, after: int) -> bool:
    return job.last_event > after or job.finished_at is not None
