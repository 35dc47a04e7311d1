"""The HTTP endpoints that the RTE (the program that runs Ansible) serves in every mode: probes, metrics and health."""

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry

from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.program import metrics_response
from troupe_core.security.encryption import same_secret
from troupe_rte.replica.worker import Worker

PUBLIC_PATHS = ("/live", "/ready", "/metrics")
MAX_BODY_BYTES = 4096


def create_authenticated_application(token: str) -> web.Application:
    """Returns an application without routes that limits request bodies and requires the bearer token.

    Kubernetes' probes and Prometheus have no token, so `PUBLIC_PATHS` are exempt.
    """

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in PUBLIC_PATHS and not same_secret(
            request.headers.get("Authorization", ""), f"Bearer {token}"
        ):
            raise web.HTTPUnauthorized(text="a wrong or missing bearer token", headers={"WWW-Authenticate": "Bearer"})
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        try:
            return await handler(request)
        except UnavailableError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    return web.Application(middlewares=[check_request], client_max_size=MAX_BODY_BYTES)


def create_application(worker: Worker, token: str, metrics: CollectorRegistry) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        # A replica without a free slot stays ready, because it must still answer status and cancel requests for Jobs.
        if worker.refusal not in (None, "full"):
            raise web.HTTPServiceUnavailable(text=worker.refusal)
        return web.Response(text="ok")

    async def scrape(_: web.Request) -> web.Response:
        return metrics_response(metrics)

    async def health(_: web.Request) -> web.Response:
        identity = worker.identity.model_dump(include={"id", "version", "ansible", "python", "sandbox", "max_jobs"})
        return web.json_response(identity | {"running": len(worker.runs), "draining": worker.draining})

    app = create_authenticated_application(token)
    routes = {"/live": live, "/ready": ready, "/metrics": scrape, "/rte/v1/health": health}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app
