"""An OpenID Connect provider for the demo and the tests. It asks no password, so it listens on loopback alone.

`python -m hack.provider PORT REDIRECT_URI USER...` runs it.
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
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT, CLIENT_SECRET = "troupe", "the client's secret"
Claims = dict[str, Any]
Answer = tuple[int, Any]
"""A status, with JSON, a page, or for 303 the address."""
REFUSED = 400, {"error": "invalid_grant"}
PAGE = """<!doctype html><meta name="viewport" content="width=device-width"><title>Sign in</title>
<body style="font: 16px/2.4 system-ui; text-align: center; margin-top: 18vh; color-scheme: light dark">
<h1>Who are you?</h1>This stands for your team's provider.<br>{}"""


class Provider:
    def __init__(self, port: int, redirect_uri: str) -> None:
        self.issuer, self._redirect_uri = f"http://127.0.0.1:{port}", redirect_uri
        self.users: dict[str, Claims] = {}
        self.key = ECKey.generate_key(auto_kid=True)
        self.sign: Callable[[Claims], Any] = self.signed
        self.gives_refresh_tokens = self.has_userinfo = True
        self.requests: list[dict[str, str]] = []
        """To the authorization endpoint."""
        self.refresh_tokens: dict[str, str] = {}
        self._codes: dict[str, dict[str, str]] = {}
        self._access_tokens: dict[str, str] = {}
        self.server = ThreadingHTTPServer(("127.0.0.1", port), self._handler())
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, email: str, *groups: str) -> None:
        self.users[email] = {"sub": f"id of {email}", "email": email, "email_verified": True, "groups": groups}

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def signed(self, claims: Claims) -> str:
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)

    def _answer(self, where: str, asked: dict[str, str], authorization: str) -> Answer:
        match where:
            case "/.well-known/openid-configuration":
                names = "authorization", "token", "userinfo", "revocation"
                endpoints = {f"{name}_endpoint": f"{self.issuer}/{name}" for name in names}
                return 200, endpoints | {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
            case "/keys":
                return 200, {"keys": [self.key.as_dict(private=False)]}
            case "/authorization":
                return self._authorize(asked)
            case "/userinfo" if not self.has_userinfo:
                return 503, {}
            case "/userinfo" if (user := self._access_tokens.get(authorization[7:], "")) in self.users:
                return 200, self.users[user]
            case "/token" if dict(parse_qsl(base64.b64decode(authorization[6:]).decode().replace(":", "="))) == {
                CLIENT: CLIENT_SECRET
            }:
                return self._grant(asked)
            case "/revocation":
                self.refresh_tokens.pop(asked["token"], None)
                return 200, {}
        return 401, {"error": "invalid_client"}

    def _authorize(self, asked: dict[str, str]) -> Answer:
        if (asked.get("client_id"), asked.get("redirect_uri")) != (CLIENT, self._redirect_uri):
            return 400, {"error": "invalid_client"}
        if asked.get("user") not in self.users:
            self.requests.append(asked)
            link = '<a href="?{}">{}</a>'
            links = (link.format(html.escape(urlencode(asked | {"user": one})), html.escape(one)) for one in self.users)
            return 200, PAGE.format("<br>".join(links))
        self._codes[code := secrets.token_hex()] = asked
        return 303, f"{self._redirect_uri}?{urlencode({'code': code, 'state': asked['state']})}"

    def _grant(self, asked: dict[str, str]) -> Answer:
        """A code and a refresh token each work once."""
        if asked["grant_type"] == "refresh_token":
            user, extra = self.refresh_tokens.pop(asked["refresh_token"], None), {}
        else:
            first = self._codes.pop(asked["code"], {})
            challenge = base64.urlsafe_b64encode(hashlib.sha256(asked["code_verifier"].encode()).digest()).decode()
            user = first["user"] if first.get("code_challenge") == challenge.rstrip("=") else None
            extra = {"nonce": first.get("nonce")}
        if user is None or user not in self.users:
            return REFUSED
        access, refresh, now = secrets.token_hex(), secrets.token_hex(), int(time.time())
        self._access_tokens[access] = self.refresh_tokens[refresh] = user
        claims = {"iss": self.issuer, "aud": CLIENT, "iat": now, "exp": now + 3600} | extra | self.users[user]
        tokens = {"token_type": "Bearer", "access_token": access, "id_token": self.sign(claims)}
        return 200, tokens | ({"refresh_token": refresh} if self.gives_refresh_tokens else {})

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                address, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                asked = dict(parse_qsl(form.decode() or address.query))
                status, content = answer(address.path, asked, self.headers.get("Authorization", ""))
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
    provider = Provider(int(sys.argv[1]), sys.argv[2])
    for name in sys.argv[3:]:
        provider.add(name)
    threading.Event().wait()
