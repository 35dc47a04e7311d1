"""For `troupe ui`: keeps other users of this machine, and other sites, from acting with the user's rights."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

from troupe_core.security.encryption import same_secret
from troupe_web.viewer import Viewer

COOKIE = "troupe"


class Guard:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self.token: str | None = secrets.token_urlsafe(24)
        self._session = secrets.token_urlsafe(24)
        # Browsers send a cookie to every port of a host, but only for its path, and no other server knows this one.
        self.prefix = f"/{secrets.token_hex(8)}"

    async def viewer_of(self, _: web.Request) -> Viewer:
        return self._viewer

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        port = request.transport.get_extra_info("sockname")[1] if request.transport else None
        # Another name is a site that has pointed its DNS at loopback.
        if request.headers.get("Host") not in (f"127.0.0.1:{port}", f"localhost:{port}"):
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.")
        if request.path == "/" and self.token and same_secret(request.query.get("token", ""), self.token):
            self.token = None
            entry = web.Response(status=303, headers={"Location": f"{self.prefix}/"})
            entry.set_cookie(COOKIE, self._session, path=self.prefix, httponly=True, samesite="Lax")
            return entry
        if not same_secret(request.cookies.get(COOKIE, ""), self._session):
            raise web.HTTPForbidden(text="The link that troupe ui prints works once. Start it again for a new one.")
        if request.method != "GET" and request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="Only this page may ask for a change.")
        return await handler(request)
