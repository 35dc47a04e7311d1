"""Starts the console."""

import asyncio
import contextlib
import signal

from aiohttp import web

from troupe_core.client.session import without_preamble
from troupe_core.kube.client import ApiError, Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import repeat
from troupe_web.app import application
from troupe_web.console.door import Door
from troupe_web.console.guest import Reviewer
from troupe_web.console.provider import Provider
from troupe_web.console.settings import ConsoleSettings
from troupe_web.visit import Cluster

CLEANUP_SECONDS = 300


def explain(error: ApiError) -> str:
    """The user has no kubeconfig, and can mend none of this."""
    if error.status == 401:
        return "the cluster does not accept the console's own account"
    return (
        "the console gets no answer from the cluster"
        if "cannot reach the cluster" in str(error)
        else without_preamble(error)
    )


async def _is_up(_: web.Request) -> web.Response:
    """Also while the cluster or the provider is away, so that the page can say so."""
    return web.Response(text="ok")


async def serve(settings: ConsoleSettings) -> None:
    try:
        kube = await Kube.connect()
    except NoClusterError as error:
        raise SettingError(f"KUBECONFIG: {error}") from None
    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    names = sorted({kube.namespace, *settings.watch_namespaces})
    scopes: list[str | None] = [None] if "*" in names else [*names]
    cluster, provider = Cluster(kube, scopes, explain), Provider(settings)
    door = Door(settings, provider, Reviewer(kube, scopes))
    door.attach(app := application(cluster, door.prefix, door.viewer_of))
    app.add_routes(web.get(where, _is_up) for where in ("/live", "/ready"))
    async with contextlib.AsyncExitStack() as stack:
        for close in (kube.close, cluster.close):
            stack.push_async_callback(close)
        stack.push_async_callback((await program.listen(app, settings.listen_host, settings.port, "PORT")).cleanup)
        stack.callback(asyncio.create_task(repeat(door.grants.delete_expired, CLEANUP_SECONDS)).cancel)
        await told_to_stop.wait()


def main() -> None:
    program.run("troupe-console", ConsoleSettings, serve)
