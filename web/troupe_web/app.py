"""The page's files, and the calls behind its screens."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError

from troupe_core.client.session import without_preamble
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import DeclinedError, MissingError, NotUsableError, PermanentError
from troupe_web.screens import archive, jobs, launches, output, runners, schedules, shell, templates
from troupe_web.viewer import ForbiddenError, Viewer
from troupe_web.visit import Cluster, Visit

STATIC = Path(__file__).parent / "static"
MAX_BODY_BYTES = 512 * 1024
COMPRESS_FROM_BYTES = 16 * 1024
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self';"
        " frame-ancestors 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Screen = Callable[[Visit], Awaitable[object]]
"""It returns what to send as JSON, or that JSON's bytes."""
ViewerOf = Callable[[web.Request], Awaitable[Viewer]]

NAMESPACE = "{namespace:[a-z0-9][-a-z0-9]{0,62}}"
ONE = NAMESPACE + "/{name:[a-z0-9][-a-z0-9.]{0,252}}"
READS: dict[str, Screen] = {
    "pulse": shell.pulse,
    "me": shell.me,
    "jobs": jobs.overview,
    f"jobs/{ONE}": jobs.job,
    f"jobs/{ONE}/unfinished": jobs.unfinished,
    "launches": launches.overview,
    f"launches/{ONE}": launches.launch,
    f"{{plural:jobs|launches}}/{ONE}/events": output.events,
    f"{{plural:jobs|launches}}/{ONE}/hosts": output.hosts,
    "approvals": launches.approvals,
    "templates": templates.overview,
    f"templates/{ONE}": templates.form,
    "cronjobs": schedules.overview,
    "runners": runners.overview,
    f"archive/{NAMESPACE}/entries": archive.entries,
    f"archive/{NAMESPACE}/hosts": archive.hosts,
}
ACTIONS: dict[str, Screen] = {
    f"jobs/{ONE}/abort": jobs.abort,
    f"jobs/{ONE}/resume": jobs.resume,
    f"jobs/{ONE}/rerun": jobs.rerun,
    f"launches/{ONE}/abort": launches.abort,
    f"launches/{ONE}/decide": launches.decide,
    f"templates/{ONE}/check": templates.check,
    f"templates/{ONE}/launch": templates.launch,
    f"cronjobs/{ONE}/trigger": schedules.trigger,
    f"cronjobs/{ONE}/suspend": schedules.suspend,
    f"runners/{ONE}/approve": runners.approve,
}


def refusal(status: int, message: str, **more: object) -> web.Response:
    return web.json_response({"error": message, **more}, status=status)


def _errors_as_json(cluster: Cluster) -> Middleware:
    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except ForbiddenError as error:
            return refusal(403, str(error))
        except ApiError as error:
            if error.is_lasting or error.status == 409:
                return refusal(400, without_preamble(error))
            return refusal(403 if error.status == 403 else 502, cluster.explain(error))
        except MissingError as error:
            return refusal(404, str(error))
        except (DeclinedError, PermanentError, NotUsableError) as error:
            return refusal(400, str(error))
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            return refusal(400, f"{'.'.join(map(str, problem['loc'])) or 'the request'}: {problem['msg']}")

    return answer


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    # A file may be kept, if the browser asks each time whether a new release has changed it.
    is_file = isinstance(response, web.FileResponse)
    response.headers.update(HEADERS | {"Cache-Control": "no-cache" if is_file else "no-store", "Server": "troupe"})


async def _serve(cluster: Cluster, viewer_of: ViewerOf, screen: Screen, request: web.Request) -> web.Response:
    viewer = (await viewer_of(request)).within(request.match_info.get("namespace"))
    work = screen(Visit(request, viewer, cluster))
    # An action that has begun is seen through, even if its sender has gone.
    answer = await (asyncio.shield(work) if request.method == "POST" else work)
    body = answer if isinstance(answer, bytes) else json.dumps(answer or {}).encode()
    response = web.Response(body=body, content_type="application/json")
    if viewer.is_guest and len(body) > COMPRESS_FROM_BYTES:
        response.enable_compression()
    return response


async def _index(_: web.Request) -> web.StreamResponse:
    return web.FileResponse(STATIC / "index.html")


def application(cluster: Cluster, prefix: str, viewer_of: ViewerOf) -> web.Application:
    app = web.Application(middlewares=[_errors_as_json(cluster)], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(_add_headers)
    for method, screens in (("GET", READS), ("POST", ACTIONS)):
        for where, screen in screens.items():
            app.router.add_route(method, f"{prefix}/api/{where}", partial(_serve, cluster, viewer_of, screen))
    app.router.add_get(f"{prefix}/", _index)
    app.router.add_static(f"{prefix}/static", STATIC)
    return app
