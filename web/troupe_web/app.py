"""Builds the aiohttp application that serves the page's static files and the JSON API that its screens call.

`troupe ui` and the console both use it, and each adds its own authentication.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError
from yarl import URL

from troupe_core.client.session import strip_policy_preamble
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import DeclinedError, MissingError, NotUsableError, PermanentError
from troupe_web.cluster_cache import ClusterCache
from troupe_web.context import RequestContext
from troupe_web.screens import (
    archive,
    artifacts,
    bookmarks,
    header,
    inventories,
    jobs,
    launches,
    output,
    pickers,
    runners,
    schedules,
    template_list,
    templates,
    timeline,
)
from troupe_web.viewer import ForbiddenError, Viewer

STATIC = Path(__file__).parent / "static"
MAX_BODY_BYTES = 512 * 1024
COMPRESS_FROM_BYTES = 16 * 1024
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self';"
        " frame-ancestors 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
ApiHandler = Callable[[RequestContext], Awaitable[object]]
"""A handler returns a value to send as JSON, or JSON that is already encoded as bytes."""
Authenticator = Callable[[web.Request], Awaitable[Viewer]]
"""An authenticator returns the user who sent a request, or raises an HTTP error."""

NAMESPACE = "{namespace:[a-z0-9][-a-z0-9]{0,62}}"
RESOURCE = NAMESPACE + "/{name:[a-z0-9][-a-z0-9.]{0,252}}"
GET_ROUTES: dict[str, ApiHandler] = {
    "pulse": header.check_connection,
    "me": header.describe_user,
    "jobs": jobs.list_jobs,
    f"jobs/{RESOURCE}": jobs.get_job,
    f"jobs/{RESOURCE}/unfinished": jobs.describe_unfinished_hosts,
    "launches": launches.list_launches,
    f"launches/{RESOURCE}": launches.get_launch,
    f"{{plural:jobs|launches}}/{RESOURCE}/events": output.get_events,
    f"{{plural:jobs|launches}}/{RESOURCE}/hosts": output.get_host_results,
    f"{{plural:jobs|launches}}/{RESOURCE}/artifacts": artifacts.list_artifacts,
    f"{{plural:jobs|launches}}/{RESOURCE}/artifact": artifacts.download_artifact,
    "approvals": launches.list_approvals,
    "templates": template_list.list_templates,
    f"templates/{RESOURCE}": templates.get_form,
    f"templates/{RESOURCE}/hosts": pickers.find_hosts,
    "inventories": inventories.list_inventories,
    f"inventories/{RESOURCE}": inventories.get_inventory,
    "cronjobs": schedules.list_schedules,
    "timeline": timeline.get_timeline,
    "runners": runners.list_runners,
    f"archive/{NAMESPACE}/entries": archive.list_entries,
    f"archive/{NAMESPACE}/export": archive.export,
    f"archive/{NAMESPACE}/hosts": archive.list_hosts,
}
POST_ROUTES: dict[str, ApiHandler] = {
    "bookmarks": bookmarks.save_bookmarks,
    f"jobs/{RESOURCE}/abort": jobs.abort_job,
    f"jobs/{RESOURCE}/resume": jobs.resume_job,
    f"jobs/{RESOURCE}/continue": jobs.continue_rollout,
    f"jobs/{RESOURCE}/rerun": jobs.rerun_job,
    f"launches/{RESOURCE}/abort": launches.abort_launch,
    f"launches/{RESOURCE}/decide": launches.decide_step,
    f"templates/{RESOURCE}/check": templates.validate_form,
    f"templates/{RESOURCE}/launch": templates.launch_template,
    f"templates/{RESOURCE}/refresh": pickers.refresh_choices,
    f"inventories/{RESOURCE}/refresh": inventories.refresh_inventory,
    f"cronjobs/{RESOURCE}/trigger": schedules.run_now,
    f"cronjobs/{RESOURCE}/suspend": schedules.set_suspended,
    f"runners/{RESOURCE}/approve": runners.approve_runner,
}


def check_origin(request: web.Request, page_url: URL) -> None:
    """Refuses a change that does not come from the page itself, which prevents cross-site request forgery."""
    if request.method not in ("GET", "HEAD") and request.headers.get("Origin") != str(page_url.origin()):
        raise ForbiddenError(f"only the page at {page_url} may ask for a change")


def error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def _error_middleware(cluster: ClusterCache) -> Middleware:
    """Returns a middleware that turns each expected exception into a status and a message for the page to show."""

    @web.middleware
    async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except ForbiddenError as error:
            return error_response(403, str(error))
        except ApiError as error:
            if error.is_permanent or error.status == 409:
                return error_response(400, strip_policy_preamble(error))
            return error_response(403 if error.status == 403 else 502, cluster.explain(error))
        except MissingError as error:
            return error_response(404, str(error))
        except (DeclinedError, PermanentError, NotUsableError) as error:
            return error_response(400, str(error))
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            return error_response(400, f"{'.'.join(map(str, problem['loc'])) or 'the request'}: {problem['msg']}")

    return errors_as_json


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    # A browser may cache a static file if it revalidates it each time, so that an upgrade shows at once. Data is never
    # cached.
    caching = "no-cache" if isinstance(response, web.FileResponse) else "no-store"
    response.headers.update(SECURITY_HEADERS | {"Cache-Control": caching, "Server": "troupe"})


async def _call_handler(
    cluster: ClusterCache, authenticate: Authenticator, handler: ApiHandler, request: web.Request
) -> web.StreamResponse:
    viewer = (await authenticate(request)).in_namespace(request.match_info.get("namespace"))
    work = handler(RequestContext(request, viewer, cluster))
    # The shield lets an action finish even if the browser disconnects, so that none is left half done.
    answer = await (asyncio.shield(work) if request.method == "POST" else work)
    if isinstance(answer, web.StreamResponse):
        return answer
    body = answer if isinstance(answer, bytes) else json.dumps(answer or {}).encode()
    response = web.Response(body=body, content_type="application/json")
    # `troupe ui` serves over loopback, where compression gains nothing.
    if viewer.is_console_user and len(body) > COMPRESS_FROM_BYTES:
        response.enable_compression()
    return response


async def _serve_index(_: web.Request) -> web.StreamResponse:
    return web.FileResponse(STATIC / "index.html")


def build_app(cluster: ClusterCache, prefix: str, authenticate: Authenticator) -> web.Application:
    """Returns the application, with every route under the path `prefix`."""
    app = web.Application(middlewares=[_error_middleware(cluster)], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(_add_headers)
    for method, routes in (("GET", GET_ROUTES), ("POST", POST_ROUTES)):
        for path, handler in routes.items():
            app.router.add_route(method, f"{prefix}/api/{path}", partial(_call_handler, cluster, authenticate, handler))
    app.router.add_get(f"{prefix}/", _serve_index)
    app.router.add_static(f"{prefix}/static", STATIC)
    return app
