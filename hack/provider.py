"""A fake OpenID Connect provider for the demo and the tests.

Its login page lists the users and asks for no password, so it listens only on loopback. Run it with `python -m
hack.provider PORT REDIRECT_URI USER...`.
"""

import base64
import hashlib
import html
import json
import secrets
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT, CLIENT_SECRET = "troupe", "the client's secret"
BASIC = "client_secret_basic"
ENDPOINTS = "authorization", "token", "userinfo", "revocation"
Claims = dict[str, Any]
Answer = tuple[int, Any]
"""An HTTP status with its content: a value to send as JSON, an HTML page, or the redirect's URL for a 303."""
REFUSED = 400, {"error": "invalid_grant"}
PAGE = """<!doctype html><meta name="viewport" content="width=device-width"><title>Sign in</title>
<body style="font: 16px/2.4 system-ui; text-align: center; margin-top: 18vh; color-scheme: light dark">
<h1>Who are you?</h1>This stands for your team's provider.<br>{}"""


class FakeProvider:
    """Serves from a background thread. Tests change its attributes, or subclass it, to imitate real providers and
    faults.
    """

    token_bytes = 32

    def __init__(self, port: int, redirect_uri: str) -> None:
        self.issuer, self._redirect_uri = f"http://127.0.0.1:{port}", redirect_uri
        endpoints = {f"{name}_endpoint": f"{self.issuer}/{name}" for name in ENDPOINTS}
        self.discovery: Claims = endpoints | {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
        self.users: dict[str, Claims] = {}
        self.key = ECKey.generate_key(auto_kid=True)
        self.sign: Callable[[Claims], Any] = self.signed
        self.gives_refresh_tokens = self.has_userinfo = True
        self.requests: list[dict[str, str]] = []
        """The parameters of each request that has shown the login page."""
        self.refresh_tokens: dict[str, dict[str, str]] = {}
        """Each code and each token maps to the parameters of the login that produced it."""
        self._codes: dict[str, dict[str, str]] = {}
        self.access_tokens: dict[str, dict[str, str]] = {}
        self.server = ThreadingHTTPServer(("127.0.0.1", port), self._handler_class())
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, email: str, *groups: str) -> None:
        self.users[email] = {"sub": f"id of {email}", "email": email, "email_verified": True, "groups": groups}

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def signed(self, claims: Claims) -> str:
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)

    def id_claims(self, user: str) -> Claims:
        return self.users[user]

    def _authenticates_client(self, params: dict[str, str], authorization: str) -> bool:
        """Checks the client's secret. Like Okta, this refuses a client ID in both the header and the form."""
        if BASIC not in self.discovery.get("token_endpoint_auth_methods_supported", [BASIC]):
            return not authorization and (params.get("client_id"), params.get("client_secret")) == (
                CLIENT,
                CLIENT_SECRET,
            )
        given = [unquote_plus(part) for part in base64.b64decode(authorization[6:]).decode().split(":")]
        return given == [CLIENT, CLIENT_SECRET] and "client_id" not in params

    def answer(self, path: str, params: dict[str, str], authorization: str) -> Answer:
        """Answers one HTTP request. `params` is its query or form, and `authorization` its Authorization header."""
        match path:
            case "/.well-known/openid-configuration":
                return 200, self.discovery
            case "/keys":
                return 200, {"keys": [self.key.as_dict(private=False)]}
            case "/authorization":
                return self._authorize(params)
            case "/userinfo" if not self.has_userinfo:
                return 503, {}
            case "/userinfo" if (user := self.access_tokens.get(authorization[7:], {}).get("user")) in self.users:
                return 200, self.users[user]
            case "/token" if self._authenticates_client(params, authorization):
                return self.issue_tokens(params)
            case "/revocation" if self._authenticates_client(params, authorization):
                self.refresh_tokens.pop(params["token"], None)
                return 200, {}
        return 401, {"error": "invalid_client"}

    def redirect_to_client(self, params: dict[str, str], **result: str) -> Answer:
        return 303, f"{self._redirect_uri}?{urlencode(result | {'state': params['state']})}"

    def _authorize(self, params: dict[str, str]) -> Answer:
        if (params.get("client_id"), params.get("redirect_uri")) != (CLIENT, self._redirect_uri):
            return 400, {"error": "invalid_client"}
        if params.get("user") not in self.users:
            self.requests.append(params)
            link = '<a href="?{}">{}</a>'
            links = (
                link.format(html.escape(urlencode(params | {"user": one})), html.escape(one)) for one in self.users
            )
            return 200, PAGE.format("<br>".join(links))
        self._codes[code := secrets.token_hex()] = params
        return self.redirect_to_client(params, code=code)

    def issue_tokens(self, params: dict[str, str]) -> Answer:
        """Implements the token endpoint. Each code and each refresh token works only once."""
        if params["grant_type"] == "refresh_token":
            login, extra = self.refresh_tokens.pop(params["refresh_token"], {}), {}
        else:
            login = self._codes.pop(params["code"], {})
            challenge = base64.urlsafe_b64encode(hashlib.sha256(params["code_verifier"].encode()).digest()).decode()
            if login.get("code_challenge") != challenge.rstrip("="):
                return REFUSED
            extra = {"nonce": login.get("nonce")}
        if (user := login.get("user")) not in self.users:
            return REFUSED
        access, refresh, now = secrets.token_hex(), secrets.token_urlsafe(self.token_bytes), int(time.time())
        self.access_tokens[access] = self.refresh_tokens[refresh] = login
        claims = {"iss": self.issuer, "aud": CLIENT, "iat": now, "exp": now + 3600} | extra | self.id_claims(user)
        tokens = {"token_type": "Bearer", "access_token": access, "id_token": self.sign(claims)}
        return 200, tokens | ({"refresh_token": refresh} if self.gives_refresh_tokens else {})

    def _handler_class(self) -> type[BaseHTTPRequestHandler]:
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                address, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                params = dict(parse_qsl(form.decode() or address.query))
                status, content = provider.answer(address.path, params, self.headers.get("Authorization", ""))
                self.send_response(status)
                is_page = isinstance(content, str)
                self.send_header(*("Location", content) if status == 303 else ("Cache-Control", "no-store"))
                self.send_header("Content-Type", "text/html; charset=utf-8" if is_page else "application/json")
                self.end_headers()
                self.wfile.write((content if is_page else json.dumps(content)).encode())

            do_POST = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        return Handler


if __name__ == "__main__":
    provider = FakeProvider(int(sys.argv[1]), sys.argv[2])
    for name in sys.argv[3:]:
        provider.add(name)
    threading.Event().wait()
