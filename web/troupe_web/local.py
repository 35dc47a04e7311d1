"""Authentication for `troupe ui`, which serves the page on loopback with the user's own cluster credentials.

Other accounts on the machine, and other sites open in the browser, can reach a loopback port too. These checks keep
them from acting as the user.
"""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from troupe_core.security.encryption import same_secret
from troupe_web.app import check_origin
from troupe_web.viewer import Viewer

COOKIE = "troupe"


class LocalAuth:
    """Trades the one-time token in the link that `troupe ui` prints for a cookie, and then requires that cookie."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self.token: str | None = secrets.token_urlsafe(24)
        self._session = secrets.token_urlsafe(24)
        # A browser sends a cookie to every port of a host, but only under the cookie's path. A random path keeps the
        # cookie from other servers on this machine.
        self.prefix = f"/{secrets.token_hex(8)}"

    async def authenticate(self, _: web.Request) -> Viewer:
        return self._viewer

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        port = request.transport.get_extra_info("sockname")[1] if request.transport else None
        # Any other host name means DNS rebinding: a foreign site has pointed its own name at loopback.
        if request.headers.get("Host") not in (f"127.0.0.1:{port}", f"localhost:{port}"):
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.")
        if request.path == "/" and self.token and same_secret(request.query.get("token", ""), self.token):
            self.token = None
            redirect = web.Response(status=303, headers={"Location": f"{self.prefix}/"})
            redirect.set_cookie(COOKIE, self._session, path=self.prefix, httponly=True, samesite="Lax")
            return redirect
        if not same_secret(request.cookies.get(COOKIE, ""), self._session):
            raise web.HTTPForbidden(text="The link that troupe ui prints works once. Start it again for a new one.")
        check_origin(request, URL(f"http://{request.host}/"))
        return await handler(request)
