"""Keeps other users of this machine, and other sites in the browser, from acting with the user's rights."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

COOKIE = "troupe"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
        " frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _same(given: str, expected: str | None) -> bool:
    return expected is not None and secrets.compare_digest(given.encode(errors="replace"), expected.encode())


class Guard:
    def __init__(self) -> None:
        self.token: str | None = secrets.token_urlsafe(24)
        self._session = secrets.token_urlsafe(24)
        # Browsers send a cookie to every port of a host, but only for its path, and no other server knows this one.
        self.prefix = f"/{secrets.token_hex(8)}"

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        port = request.transport.get_extra_info("sockname")[1] if request.transport else None
        # Another name is a site that has pointed its DNS at loopback.
        if request.headers.get("Host") not in (f"127.0.0.1:{port}", f"localhost:{port}"):
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.")
        if request.path == "/" and _same(request.query.get("token", ""), self.token):
            self.token = None
            response: web.StreamResponse = web.Response(status=303, headers={"Location": f"{self.prefix}/"})
            response.set_cookie(COOKIE, self._session, path=self.prefix, httponly=True, samesite="Lax")
        elif not _same(request.cookies.get(COOKIE, ""), self._session):
            raise web.HTTPForbidden(text="The link that troupe ui prints works once. Start it again for a new one.")
        elif request.method != "GET" and request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="Only this page may ask for a change.")
        else:
            response = await handler(request)
        response.headers.update(HEADERS)
        return response
