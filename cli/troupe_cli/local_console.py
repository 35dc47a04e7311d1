"""Serves the web console on the loopback address for `troupe ui`. The console then acts with the user's own rights."""

import asyncio
import os
import socket
import webbrowser

from aiohttp import web

from troupe_cli.connection import explain
from troupe_cli.errors import CommandError
from troupe_cli.terminal import print_line, print_stderr
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.client.session import Session
from troupe_core.kube.client import path
from troupe_web.app import build_app
from troupe_web.cluster_cache import ClusterCache
from troupe_web.local import LocalAuth
from troupe_web.viewer import Viewer


async def serve(session: Session, scope: str | None, selector: str | None, port: int, *, open_browser: bool) -> None:
    """Serve until interrupted. `scope` is the namespace to show, or None for all namespaces."""
    # Try one list first, so that a missing right or a bad selector is an error here, and not an empty page.
    kind = Job if await session.may("list", Job.plural, everywhere=scope is None) else Launch
    await session.kube.call("GET", path(kind.plural, scope), query={"limit": 1, "labelSelector": selector})
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    auth = LocalAuth(Viewer(session.kube, session.namespace))
    cluster = ClusterCache(session.kube, [scope], explain, selector)
    app = build_app(cluster, auth.prefix, auth.authenticate)
    app.middlewares.append(auth.check_request)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={auth.token}"
        print_line(link)
        print_stderr("The link works once. Ctrl-C stops the console.")
        # Without a display, `webbrowser` would start a text browser on this terminal.
        has_display = os.uname().sysname == "Darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
        if open_browser and has_display:
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, link)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
        await cluster.close()
