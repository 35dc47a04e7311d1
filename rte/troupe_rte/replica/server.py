"""The RTE's HTTP endpoints that every mode has."""

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry

from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.program import metrics_response
from troupe_core.security.encryption import same_secret
from troupe_rte.replica.worker import Worker

OPEN_PATHS = ("/live", "/ready", "/metrics")
MAX_BODY_BYTES = 4096


def guarded_application(token: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_PATHS and not same_secret(
            request.headers.get("Authorization", ""), f"Bearer {token}"
        ):
            raise web.HTTPUnauthorized(text="a wrong or missing bearer token", headers={"WWW-Authenticate": "Bearer"})
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        try:
            return await handler(request)
        except UnavailableError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    return web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)


def application(worker: Worker, token: str, metrics: CollectorRegistry) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        # A full replica stays ready: it must still answer for its runner's jobs.
        if worker.refusal in ("draining", "starting"):
            raise web.HTTPServiceUnavailable(text=worker.refusal)
        return web.Response(text="ok")

    async def scrape(_: web.Request) -> web.Response:
        return metrics_response(metrics)

    async def health(_: web.Request) -> web.Response:
        facts = worker.identity.model_dump(include={"id", "version", "ansible", "sandbox", "max_jobs"})
        return web.json_response(facts | {"running": len(worker.runs), "draining": worker.draining})

    app = guarded_application(token)
    routes = {"/live": live, "/ready": ready, "/metrics": scrape, "/rte/v1/health": health}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app
