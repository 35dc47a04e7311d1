"""The page's files, and the few calls behind it."""

import asyncio
import os
import socket
import webbrowser
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from troupe_cli import actions, logs, rerun
from troupe_cli.errors import CommandError
from troupe_cli.page.guard import Guard
from troupe_cli.page.mirror import Mirror
from troupe_cli.session import Session, explain
from troupe_cli.terminal import note, say
from troupe_core.api.job import Job
from troupe_core.api.resource import ResourceT
from troupe_core.api.runner import Runner
from troupe_core.kube.client import ApiError

STATIC = Path(__file__).parent / "static"


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return web.json_response({"error": explain(error)}, status=502)
    except (CommandError, ValueError, KeyError) as error:
        return web.json_response({"error": str(error)}, status=400)


class Page:
    def __init__(self, session: Session, scope: str | None, mirror: Mirror) -> None:
        self._session, self._scope, self._mirror = session, scope, mirror

    def application(self, guard: Guard) -> web.Application:
        app = web.Application(middlewares=[guard.check, errors_as_json], client_max_size=4096)
        job = "/api/jobs/{namespace}/{name}"
        routes = (
            ("GET", "/", self._index),
            ("GET", "/api/overview", self._overview),
            ("GET", job, self._job),
            ("GET", f"{job}/events", self._events),
            ("GET", f"{job}/hosts", self._hosts),
            ("POST", f"{job}/abort", self._abort),
            ("POST", f"{job}/rerun", self._rerun),
            ("POST", "/api/runners/{namespace}/{name}/approve", self._approve),
        )
        app.add_routes(web.route(method, guard.prefix + where, handler) for method, where, handler in routes)
        app.router.add_static(f"{guard.prefix}/static", STATIC)
        return app

    async def _index(self, _: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / "index.html")

    async def _overview(self, request: web.Request) -> web.Response:
        asked = request.query
        view = self._mirror.view(
            asked["search"], asked["phase"], asked["runner"], int(asked["queuePage"]), int(asked["historyPage"])
        )
        runners, problem = [], self._mirror.error
        try:
            async for runner in self._session.kube.find_all(Runner, self._scope):
                state, message = runner.state
                naming = {"namespace": runner.namespace, "name": runner.name, "state": state, "message": message}
                runners.append(runner.body["spec"] | runner.body["status"] | naming)
        except ApiError as error:
            problem = explain(error)
        place = {"server": self._session.kube.server, "scope": self._scope}
        return web.json_response(view | place | {"runners": runners, "problem": problem})

    async def _find(self, request: web.Request, kind: type[ResourceT]) -> ResourceT:
        found = await self._session.get(kind, request.match_info["name"], request.match_info["namespace"])
        if request.query.get("uid", found.uid) != found.uid:
            raise CommandError("this Job was deleted, and another has its name")
        return found

    async def _job(self, request: web.Request) -> web.Response:
        job = await self._find(request, Job)
        job.body["metadata"].pop("managedFields", None)
        return web.json_response(job.body)

    async def _events(self, request: web.Request) -> web.Response:
        query = {"after": int(request.query["after"]), "wait": logs.WAIT_SECONDS}
        return web.json_response(await logs.event_page(self._session, await self._find(request, Job), query))

    async def _hosts(self, request: web.Request) -> web.Response:
        return web.json_response(await logs.hosts(self._session, await self._find(request, Job)))

    async def _abort(self, request: web.Request) -> web.Response:
        await actions.abort(self._session, await self._find(request, Job))
        return web.json_response({})

    async def _rerun(self, request: web.Request) -> web.Response:
        rerun.check_repeatable(job := await self._find(request, Job))
        failed_only = request.query.get("failed") == "true"
        hosts = await rerun.unfinished_hosts(self._session, job, with_unknown=False) if failed_only else None
        copy = await rerun.copy_of(self._session, job, hosts)
        return web.json_response({"name": (await actions.create_job(self._session, [copy])).name})

    async def _approve(self, request: web.Request) -> web.Response:
        await actions.approve(self._session, await self._find(request, Runner), request.query["fingerprint"])
        return web.json_response({})


async def serve(session: Session, scope: str | None, selector: str | None, port: int, *, open_browser: bool) -> None:
    mirror, guard = Mirror(session, scope, selector), Guard()
    await mirror.load()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    app = Page(session, scope, mirror).application(guard)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={guard.token}"
        say(link)
        note("The link works once. Ctrl-C stops the page.")
        # Without a display, the library would start a text browser on this terminal.
        if open_browser and (
            os.uname().sysname == "Darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
        ):
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, link)
        await mirror.follow()
    finally:
        await runner.cleanup()
