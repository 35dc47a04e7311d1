"""Serves a Job's output and host results to whoever has the key in its status."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated
from uuid import UUID

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from troupe_core import LOG_KEY_HEADER, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.ledger import logs
from troupe_core.ledger.database import Database, Record
from troupe_core.protocol.link import Count, Name, Tally
from troupe_core.runtime.errors import UnavailableError
from troupe_core.security.sealing import same_secret

FOLLOW_POLL_SECONDS = 0.1
MAX_READERS = 200


class Query(BaseModel):
    after: Count = 0
    tail: Tally | None = None
    wait: Annotated[float, Field(ge=0, le=30)] = 0
    host: Name | None = None
    failed: bool = False
    attempt: Tally | None = None
    slice: Tally | None = None
    after_host: Name = ""


def application(db: Database, unwritable: Callable[[], str | None]) -> web.Application:
    readers = asyncio.Semaphore(MAX_READERS)

    async def head(request: web.Request) -> Record:
        # `troupe doctor` asks for this Job. Real ones stay readable.
        if request.match_info["uid"] == str(UUID(int=0)) and (problem := unwritable()):
            raise web.HTTPServiceUnavailable(text=problem)
        try:
            job = await logs.head(db, str(UUID(request.match_info["uid"])))
        except ValueError:
            job = None
        # One answer for both, so that it tells nobody which Jobs exist.
        if job is None or not same_secret(request.headers.get(LOG_KEY_HEADER, ""), job.log_key):
            raise web.HTTPForbidden(text=WRONG_LOG_KEY)
        return job

    async def events(request: web.Request, query: Query) -> object:
        only = logs.Filter(query.host, query.failed, query.attempt, query.slice)
        deadline = time.monotonic() + query.wait
        job = await head(request)
        after = query.after if query.tail is None else await logs.before_tail(db, job, query.tail, only)
        while job.last_event <= after and not job.finished_at and time.monotonic() < deadline:
            await asyncio.sleep(FOLLOW_POLL_SECONDS)
            job = await head(request)
        page = await logs.page(db, job, after, only)
        following = page[-1]["number"] if page else max(job.last_event, after)
        return {"events": page, "next": following, "last": job.last_event, "final": job.finished_at is not None}

    async def hosts(request: web.Request, query: Query) -> object:
        return {"hosts": await logs.hosts(db, await head(request), query.after_host)}

    async def handle(request: web.Request) -> web.StreamResponse:
        if readers.locked():
            raise web.HTTPTooManyRequests(text=f"more than {MAX_READERS} readers", headers={"Retry-After": "1"})
        try:
            async with readers:
                read = events if request.match_info["part"] == "events" else hosts
                response = web.json_response(await read(request, Query.model_validate(dict(request.query))))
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

    app = web.Application(client_max_size=0)
    app.router.add_get("/jobs/{uid}/{part:events|hosts}", handle)
    return app
