"""Serves a Job's output and host results, for the key in its status or for a token that has a LogRequest.

Only the token of someone who may approve a preview opens all of it. Everyone else gets a summary.
"""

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
from troupe_core.api.log_request import TOKEN_HEADER, LogRequestSpec
from troupe_core.database import logs
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.database.rows import LogHead
from troupe_core.kube.client import ApiError
from troupe_core.protocol.link import Count, Name, Tally
from troupe_core.protocol.pages import EventPage
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import wait_for_event
from troupe_core.security.encryption import same_secret
from troupe_operator.control.health import OperatorHealth
from troupe_operator.http import preview_output
from troupe_operator.http.log_requests import LogRequests, Rights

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
    def __init__(
        self, db: Database, health: OperatorHealth, poll_seconds: float, read_history: Reader, requests: LogRequests
    ) -> None:
        self._db, self._health, self._poll_seconds = db, health, poll_seconds
        self._read_history, self._requests = read_history, requests
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._followers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        readers = {
            "/jobs/{uid}/events": self._events,
            "/jobs/{uid}/hosts": self._hosts,
            "/jobs/{uid}/claim": self._claim,
            "/token": self._requests.issue_token,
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
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text=f"the operator cannot check your rights: {error}") from None
        except UnavailableError:
            raise web.HTTPServiceUnavailable(text=NO_DATABASE) from None

    async def _rights(self, request: web.Request) -> Rights | None:
        token = request.headers.get(TOKEN_HEADER)
        return await self._requests.rights_of(token) if token else None

    async def _head(self, request: web.Request, rights: Rights | None) -> logs.JobWithOwner:
        # `troupe doctor` asks for this Job. Real ones stay readable.
        if request.match_info["uid"] == str(UUID(int=0)) and self._health.unwritable:
            raise web.HTTPServiceUnavailable(text=self._health.unwritable)
        try:
            job = await logs.head_with_owner(self._db, str(UUID(request.match_info["uid"])))
        except ValueError:
            job = None
        # One answer for both, so that it tells nobody which Jobs exist.
        if job is None or not await self._may_read(request, rights, job):
            raise web.HTTPForbidden(text=WRONG_LOG_KEY)
        return job

    async def _may_read(self, request: web.Request, rights: Rights | None, job: logs.JobWithOwner) -> bool:
        if rights is None:
            return same_secret(request.headers.get(LOG_KEY_HEADER, ""), job.log_key)
        is_claimed = (rights.claim.launch_namespace, rights.claim.template) == (job.namespace, job.launch_template)
        return is_claimed and await logs.is_of_namespace(self._db, job, rights.namespace_created)

    async def _claim(self, request: web.Request) -> object:
        """Tells whoever has a preview's key which LogRequest would open all of it."""
        job = await self._head(request, None)
        if not (job.is_preview and job.launch_template):
            return {"claim": None}
        claim = LogRequestSpec(
            launch_namespace=job.namespace, template=job.launch_template, previews_of=job.step_template
        )
        return {"claim": claim.wire()}

    async def _hosts(self, request: web.Request) -> object:
        query = Query.model_validate(dict(request.query))
        job = await self._head(request, rights := await self._rights(request))
        rows = await logs.hosts(self._db, job, query.after_host, query.host)
        return {"hosts": rows if _is_whole(job, rights) else preview_output.redact_hosts(rows)}

    async def _events(self, request: web.Request) -> object:
        query = Query.model_validate(dict(request.query))
        only = logs.Filter(query.host, query.failed, query.attempt, query.slice)
        job = await self._head(request, rights := await self._rights(request))
        after = query.after
        # A summary has other lines than the stored output, so it is sent from the start and the client cuts it.
        if query.tail is not None:
            after = await logs.before_tail(self._db, job, query.tail, only) if _is_whole(job, rights) else 0
        if query.wait and not _has_news(job, after):
            job = await self._await_news(partial(self._head, request, rights), job, after, query.wait)
        page = await logs.page(self._db, job, after, only)
        following = page[-1]["number"] if page else max(job.last_event, after)
        shown = page if _is_whole(job, rights) else preview_output.redact_events(page)
        is_final, is_check = job.finished_at is not None, job.is_check or job.is_preview
        return EventPage(events=shown, next=following, last=job.last_event, final=is_final, check=is_check)

    async def _await_news(
        self, read_head: Callable[[], Awaitable[logs.JobWithOwner]], job: logs.JobWithOwner, after: int, seconds: float
    ) -> logs.JobWithOwner:
        now = asyncio.get_running_loop().time
        deadline = now() + seconds
        with self._following(job.key) as news:
            with contextlib.suppress(UnwritableError):
                await logs.follow(self._db, job, seconds)
            while not _has_news(job := await read_head(), after) and now() < deadline:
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


def _is_whole(job: logs.JobWithOwner, rights: Rights | None) -> bool:
    return not job.is_preview or bool(rights and job.step_template and rights.claim.previews_of == job.step_template)


def _has_news(job: LogHead, after: int) -> bool:
    return job.last_event > after or job.finished_at is not None
