"""Serves the operator's log port, from which `troupe logs` and the page read a Job's output, artifacts and results.

A reader proves its right in one of two ways. It sends the key from the Job's status, which shows that it may read the
Job. Or, for the step of a Launch, it sends a token that `log_requests.py` checks. A preview, the check-mode Job before
an approval step, is shown in full only for the token of someone who may approve it. Everyone else gets a summary.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Annotated
from uuid import UUID

from aiohttp import web
from pydantic import BaseModel, Field, Json, ValidationError

from troupe_core import LOG_KEY_HEADER, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.api.log_request import TOKEN_HEADER, LogRequestSpec
from troupe_core.database import artifacts, logs
from troupe_core.database.connection import UnwritableError
from troupe_core.database.logs import LogHeadWithOwner
from troupe_core.database.rows import LogHead
from troupe_core.kube.client import ApiError
from troupe_core.protocol.link import Count, Name, Tally
from troupe_core.protocol.log_pages import MAX_ARTIFACTS_PER_PAGE, EventPage
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import wait_for_event
from troupe_core.security.encryption import same_secret
from troupe_operator.control.context import Component, Context
from troupe_operator.http import host_lists, preview_output
from troupe_operator.http.log_requests import LogRequests, ProvenRights

MAX_READERS = 200
Reader = Callable[[web.Request], Awaitable[object]]


class LogQuery(BaseModel):
    """The URL parameters of a request for events or hosts. With `wait`, it waits that many seconds for new events."""

    after: Count = 0
    tail: Tally | None = None
    wait: Annotated[float, Field(ge=0, le=30)] = 0
    host: Name | None = None
    failed: bool = False
    attempt: Tally | None = None
    slice: Tally | None = None
    after_host: Name = ""


class ArtifactQuery(BaseModel):
    """The URL parameters of a request for a page of the content of some artifacts."""

    numbers: Json[Annotated[list[Tally], Field(max_length=MAX_ARTIFACTS_PER_PAGE)]]
    start: Tally = 0


class LogServer(Component):
    """Routes the log port's requests, limits how many run at once, and holds those that wait for new output."""

    def __init__(self, context: Context, read_history: Reader, requests: LogRequests) -> None:
        super().__init__(context)
        self._read_history, self._requests = read_history, requests
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._followers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        lists = host_lists.HostListReader(self.context)
        readers = {
            host_lists.HOSTS_ROUTE: lists.read,
            host_lists.REFRESH_ROUTE: lists.refresh,
            "/jobs/{uid}/events": self._read_events,
            "/jobs/{uid}/hosts": self._read_hosts,
            "/jobs/{uid}/artifacts": self._list_artifacts,
            "/jobs/{uid}/artifact": self._read_artifact,
            "/jobs/{uid}/claim": self._suggest_claim,
            "/token": self._requests.issue_token,
            "/histories/{archive}/{part:entries|export|hosts|jobs|launches|space}": self._read_history,
        }
        for route, read in readers.items():
            app.router.add_get(route, partial(self._handle, read))
        return app

    def wake_followers(self, key: str) -> None:
        """Wakes the requests that wait for output of the Job `namespace/name`, when PostgreSQL sends its NOTIFY."""
        for woken in self._followers.get(key, ()):
            woken.set()

    async def _handle(self, read: Reader, request: web.Request) -> web.StreamResponse:
        if self._readers.locked():
            raise web.HTTPTooManyRequests(text=f"more than {MAX_READERS} readers", headers={"Retry-After": "1"})
        try:
            async with self._readers:
                response = web.json_response(await read(request))
                # The response is sent within the limit, so that slow clients cannot pile up pages in memory.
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

    async def _find_rights(self, request: web.Request) -> ProvenRights | None:
        token = request.headers.get(TOKEN_HEADER)
        return await self._requests.find_rights(token) if token else None

    async def _authorize(self, request: web.Request, rights: ProvenRights | None) -> LogHeadWithOwner:
        """Loads the current head of the requested Job's log, or raises a 403 if the caller may not read it."""
        # `troupe doctor` asks for the all-zero uid to learn if the database takes writes. Real Jobs stay readable.
        if request.match_info["uid"] == str(UUID(int=0)) and self.health.unwritable:
            raise web.HTTPServiceUnavailable(text=self.health.unwritable)
        try:
            job = await logs.load_head_with_owner(self.db, str(UUID(request.match_info["uid"])))
        except ValueError:
            job = None
        # A missing Job gets the same answer as a wrong key, so that nobody can find out which Jobs exist.
        if job is None or not await self._may_read(request, rights, job):
            raise web.HTTPForbidden(text=WRONG_LOG_KEY)
        return job

    async def _may_read(self, request: web.Request, rights: ProvenRights | None, job: LogHeadWithOwner) -> bool:
        if rights is None:
            return same_secret(request.headers.get(LOG_KEY_HEADER, ""), job.log_key)
        is_claimed = (rights.claim.launch_namespace, rights.claim.template) == (job.namespace, job.launch_template)
        return is_claimed and await logs.ran_in_namespace(self.db, job, rights.namespace_created)

    async def _suggest_claim(self, request: web.Request) -> object:
        """Tells whoever has a preview's key what to claim in a LogRequest in order to read more than the summary."""
        job = await self._authorize(request, None)
        if not (job.is_preview and job.launch_template):
            return {"claim": None}
        claim = LogRequestSpec(
            launch_namespace=job.namespace, template=job.launch_template, previews_of=job.step_template
        )
        return {"claim": claim.wire()}

    async def _read_hosts(self, request: web.Request) -> object:
        query = LogQuery.model_validate(dict(request.query))
        job = await self._authorize(request, rights := await self._find_rights(request))
        rows = await logs.read_hosts(self.db, job, query.after_host, query.host)
        return {"hosts": rows if _may_see_all(job, rights) else preview_output.redact_hosts(rows)}

    async def _list_artifacts(self, request: web.Request) -> object:
        """Every reader of the Job gets the same list, because the database stores no artifacts for a preview."""
        job = await self._authorize(request, await self._find_rights(request))
        return {"artifacts": await artifacts.list_artifacts(self.db, job.id)}

    async def _read_artifact(self, request: web.Request) -> object:
        query = ArtifactQuery.model_validate(dict(request.query))
        job = await self._authorize(request, await self._find_rights(request))
        return {"contents": await artifacts.read_page(self.db, job.id, query.numbers, query.start)}

    async def _read_events(self, request: web.Request) -> object:
        query = LogQuery.model_validate(dict(request.query))
        only = logs.EventFilter(query.host, query.failed, query.attempt, query.slice)
        job = await self._authorize(request, rights := await self._find_rights(request))
        after = query.after
        # A summary has other lines than the stored output, so it is sent from the start and the client cuts it.
        if query.tail is not None:
            after = await logs.find_tail_start(self.db, job, query.tail, only) if _may_see_all(job, rights) else 0
        if query.wait and not _has_more_or_ended(job, after):
            job = await self._wait_for_events(partial(self._authorize, request, rights), job, after, query.wait)
        page = await logs.read_events(self.db, job, after, only)
        next_after = page[-1]["number"] if page else max(job.last_event, after)
        shown = page if _may_see_all(job, rights) else preview_output.redact_events(page)
        is_final, is_check = job.finished_at is not None, job.is_check or job.is_preview
        return EventPage(
            events=shown,
            next=next_after,
            last=job.last_event,
            final=is_final,
            check=is_check,
            has_artifacts=job.has_artifacts,
        )

    async def _wait_for_events(
        self, read_head: Callable[[], Awaitable[LogHeadWithOwner]], job: LogHeadWithOwner, after: int, seconds: float
    ) -> LogHeadWithOwner:
        now = asyncio.get_running_loop().time
        deadline = now() + seconds
        with self._register_follower(job.key) as woken:
            with contextlib.suppress(UnwritableError):
                await logs.request_notify(self.db, job, seconds)
            while not _has_more_or_ended(job := await read_head(), after) and now() < deadline:
                # A NOTIFY normally ends this wait. The time-out only makes up for one that is lost.
                await wait_for_event(woken, min(self.context.poll_seconds, deadline - now()))
                woken.clear()
        return job

    @contextlib.contextmanager
    def _register_follower(self, key: str) -> Iterator[asyncio.Event]:
        self._followers[key].add(woken := asyncio.Event())
        try:
            yield woken
        finally:
            self._followers[key].remove(woken)
            if not self._followers[key]:
                del self._followers[key]


def _may_see_all(job: LogHeadWithOwner, rights: ProvenRights | None) -> bool:
    """Whether the reader gets the real output. For a preview, that takes the right to approve its step."""
    return not job.is_preview or bool(rights and job.step_template and rights.claim.previews_of == job.step_template)


def _has_more_or_ended(job: LogHead, after: int) -> bool:
    return job.last_event > after or job.finished_at is not None
