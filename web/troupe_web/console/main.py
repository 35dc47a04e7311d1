"""The entry point of `troupe-console`, which serves Troupe's web page to a team until it gets SIGTERM or SIGINT."""

import asyncio
import contextlib
import signal
from functools import partial

from aiohttp import web

from troupe_core.client.session import strip_policy_preamble
from troupe_core.kube.client import ApiError, Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import repeat
from troupe_web.app import MAX_BODY_BYTES, SECURITY_HEADERS, build_app
from troupe_web.cluster_cache import ClusterCache
from troupe_web.console.auth_routes import AuthRoutes
from troupe_web.console.authorized_client import AccessReviewer
from troupe_web.console.awx_api.backend import Backend
from troupe_web.console.awx_api.server import AwxApi
from troupe_web.console.provider import OidcProvider
from troupe_web.console.settings import ConsoleSettings

CLEANUP_SECONDS = 300


def explain_error(error: ApiError) -> str:
    """Words an API error for a console user, who has no kubeconfig and so cannot use the advice that the CLI gives."""
    if error.status == 401:
        return "the cluster does not accept the console's own account"
    if "cannot reach the cluster" in str(error):
        return "the console gets no answer from the cluster"
    return strip_policy_preamble(error)


async def _answer_probe(backend: Backend | None, _: web.Request) -> web.Response:
    """Reports healthy even while the cluster or the provider is down, so that the page stays up to say so.

    A new replica first tries to read what the API answers from, because the API's clients wait only briefly.
    """
    if backend:
        await backend.wait_until_ready()
    return web.Response(text="ok")


def _build_page(settings: ConsoleSettings, cluster: ClusterCache, stack: contextlib.AsyncExitStack) -> web.Application:
    auth = AuthRoutes(settings, OidcProvider(settings), AccessReviewer(cluster.kube, cluster.scopes))
    auth.attach(app := build_app(cluster, auth.prefix, auth.authenticate))
    stack.callback(asyncio.create_task(repeat(auth.grants.delete_expired, CLEANUP_SECONDS)).cancel)
    return app


def _build_empty_app() -> web.Application:
    """Returns the application of a console that serves only AWX's launch API."""

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(SECURITY_HEADERS | {"Cache-Control": "no-store", "Server": "troupe"})

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    return app


async def serve(settings: ConsoleSettings) -> None:
    try:
        kube = await Kube.connect()
    except NoClusterError as error:
        raise SettingError(f"KUBECONFIG: {error}") from None
    stop_requested = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop_requested.set)
    names = sorted({kube.namespace, *settings.watch_namespaces})
    scopes: list[str | None] = [None] if "*" in names else [*names]
    cluster = ClusterCache(kube, scopes, explain_error)
    async with contextlib.AsyncExitStack() as stack:
        for close in (kube.close, cluster.close):
            stack.push_async_callback(close)
        app = _build_page(settings, cluster, stack) if settings.serves_page else _build_empty_app()
        backend = Backend(cluster, settings.sign_outs, settings.api_trusted_proxies) if settings.api_enabled else None
        if backend:
            stack.push_async_callback(backend.close)
            AwxApi(cluster, backend).attach(app)
        app.router.add_get("/live", partial(_answer_probe, None))
        app.router.add_get("/ready", partial(_answer_probe, backend))
        stack.push_async_callback((await program.listen(app, settings.listen_host, settings.port, "PORT")).cleanup)
        await stop_requested.wait()


def main() -> None:
    program.run("troupe-console", ConsoleSettings, serve)
