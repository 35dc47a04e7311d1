"""The entry point of `troupe-console`, which serves Troupe's web page to a team until it gets SIGTERM or SIGINT."""

import asyncio
import contextlib
import signal

from aiohttp import web

from troupe_core.client.session import strip_policy_preamble
from troupe_core.kube.client import ApiError, Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import repeat
from troupe_web.app import build_app
from troupe_web.cluster_cache import ClusterCache
from troupe_web.console.auth_routes import AuthRoutes
from troupe_web.console.authorized_client import AccessReviewer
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


async def _answer_probe(_: web.Request) -> web.Response:
    """Reports healthy even while the cluster or the provider is down, so that the page stays up to say so."""
    return web.Response(text="ok")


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
    cluster, provider = ClusterCache(kube, scopes, explain_error), OidcProvider(settings)
    auth = AuthRoutes(settings, provider, AccessReviewer(kube, scopes))
    auth.attach(app := build_app(cluster, auth.prefix, auth.authenticate))
    app.add_routes(web.get(where, _answer_probe) for where in ("/live", "/ready"))
    async with contextlib.AsyncExitStack() as stack:
        for close in (kube.close, cluster.close):
            stack.push_async_callback(close)
        stack.push_async_callback((await program.listen(app, settings.listen_host, settings.port, "PORT")).cleanup)
        stack.callback(asyncio.create_task(repeat(auth.grants.delete_expired, CLEANUP_SECONDS)).cancel)
        await stop_requested.wait()


def main() -> None:
    program.run("troupe-console", ConsoleSettings, serve)
