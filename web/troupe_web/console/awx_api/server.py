"""Adds the API to the console's web server: routes each request, checks its token, and words errors as AWX does."""

import asyncio
import logging
import re
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from pydantic_core import to_json

from troupe_core.client.session import strip_policy_preamble
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import DeclinedError
from troupe_web.cluster_cache import ClusterCache
from troupe_web.console.authorized_client import AccessReviewer, ConsoleUser
from troupe_web.console.awx_api.backend import Backend
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.failure_limit import WINDOW_SECONDS
from troupe_web.console.awx_api.models import UnifiedJob
from troupe_web.console.awx_api.renewing_cache import RenewingCache
from troupe_web.console.awx_api.routes import ROUTES, Route
from troupe_web.console.awx_api.self_description import OPENAPI_PATH, build_openapi, describe_options
from troupe_web.console.awx_api.tokens import TOKEN_CACHE_SECONDS, find_token
from troupe_web.console.identity import Identity
from troupe_web.viewer import ForbiddenError

# The page has its own calls under /api/, with other names. Jenkins probes /api/o/, and needs a 404 there.
API_PATH = re.compile(r"/api(/|/(v2|login|o)(/.*)?)?", re.DOTALL)
ANONYMOUS = Identity("system:anonymous", ())
DRAIN_SECONDS = 20
READ_ONLY = (
    "Troupe serves only the calls that launch and follow jobs; manage Templates and the rest with kubectl or git"
)
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(WINDOW_SECONDS)}}


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed header with its value, as for a token that was read from a file with CRLF."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _json_response(answer: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=to_json(answer), status=status, headers=headers, content_type="application/json")


class AwxApi:
    def __init__(self, cluster: ClusterCache, backend: Backend) -> None:
        self._cluster, self._backend = cluster, backend
        self._reviewer = AccessReviewer(cluster.kube, cluster.scopes)
        self._reviewer.cache = RenewingCache(TOKEN_CACHE_SECONDS)
        self._changes: set[asyncio.Task[Any]] = set()

    def attach(self, app: web.Application) -> None:
        # The API comes before the page's middlewares, which demand a browser's Origin header.
        app.middlewares.insert(0, self._serve)
        app.on_shutdown.append(self._finish_changes)
        logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)

    async def _finish_changes(self, _: web.Application) -> None:
        """Delays a shutdown for the launches in progress. A proxy would answer 502 for them, which clients retry."""
        if self._changes:
            await asyncio.wait(self._changes, timeout=DRAIN_SECONDS)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not API_PATH.fullmatch(request.rel_url.raw_path):
            return await handler(request)
        if request.method == "POST" and (task := asyncio.current_task()):
            self._changes.add(task)
            task.add_done_callback(self._changes.discard)
        try:
            return await self._route(request)
        except (RefusalError, ApiError, DeclinedError, ValidationError) as error:
            refusal = self._as_refusal(error)
            answer = {"detail": str(refusal)} | refusal.fields
            return _json_response(answer, refusal.status, ERROR_HEADERS.get(refusal.status))

    def _as_refusal(self, error: Exception) -> RefusalError:
        match error:
            case RefusalError():
                return error
            case ForbiddenError():
                return RefusalError(403, str(error))
            case ApiError() if error.is_permanent:
                return RefusalError(400, strip_policy_preamble(error))
            case ApiError():
                return RefusalError(503, self._cluster.explain(error))
            case ValidationError():
                problem = error.errors()[0]
                return RefusalError(400, f"{''.join(map(str, problem['loc'][:1]))}: {problem['msg']}")
        return RefusalError(400, str(error))

    async def _route(self, request: web.Request) -> web.StreamResponse:
        # The path stays quoted until it is matched, because a template's name may contain a slash.
        path, routes = request.rel_url.raw_path, []
        for route in ROUTES:
            if match := route.pattern.fullmatch(path):
                if route.method == request.method:
                    return await self._answer(route, request, unquote("".join(match.groups())))
                routes.append(route)
        if (request.method, path) == ("GET", OPENAPI_PATH):
            return _json_response(build_openapi())
        if not routes and request.method in ("GET", "HEAD", "OPTIONS"):
            raise RefusalError(404, f"there is no such call; {OPENAPI_PATH} lists those that Troupe serves")
        allowed = {"Allow": ", ".join([*(route.method for route in routes), "OPTIONS"])}
        if request.method == "OPTIONS":
            return _json_response(describe_options(routes), headers=allowed)
        return _json_response({"detail": READ_ONLY}, 405, allowed)

    async def _answer(self, route: Route, request: web.Request, reference: str) -> web.StreamResponse:
        identity = ANONYMOUS if route.is_public else await self._backend.tokens.identify(find_token(request))
        viewer = ConsoleUser(self._reviewer, identity)
        answer = await route.handler(Call(request, viewer, self._cluster, self._backend, reference))
        if isinstance(answer, web.StreamResponse):
            return answer
        if answer is None:
            return web.Response(status=route.status)
        headers = {"Location": answer.url} if route.status == 201 and isinstance(answer, UnifiedJob) else None
        return _json_response(answer, route.status, headers)
