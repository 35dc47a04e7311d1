"""Runs Glewlwyd, a real OpenID Connect provider from Debian, so that the console is not tested only against a fake."""

import contextlib
import json
import sqlite3
from pathlib import Path
from urllib.parse import quote

import requests
from joserfc.jwk import RSAKey

from hack import tools
from hack.processes import Process, fetch, free_port

SCHEMA = "share/dbconfig-common/data/glewlwyd/install/sqlite3"
MODULES = {"user": "user", "client": "client", "user_auth_scheme": "scheme", "plugin": "plugin"}
SECRET, PASSWORD = "a-secret-of-the-client", "a-password"


class Glewlwyd:
    """A Glewlwyd server on SQLite, with methods that manage its client and users through its admin API."""

    def __init__(self, stack):
        port, database = free_port(), stack.folder / "glewlwyd.db"
        usr = (program := Path(tools.program("glewlwyd"))).resolve().parents[1]
        self.url = f"http://127.0.0.1:{port}"
        self.issuer = f"{self.url}/api/oidc"
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {(usr / SCHEMA).read_text()}")
            # Users get a `groups` property, which the default schema lacks.
            connection.execute(
                "UPDATE g_user_module_instance SET gumi_parameters = json_set(gumi_parameters, '$.data-format.groups', json(?))",
                [json.dumps({"multiple": True, "read": True, "write": True})],
            )
            connection.commit()
        settings = {"port": port, "bind_address": "127.0.0.1", "external_url": self.url, "login_url": "login.html"}
        settings |= {"api_prefix": "api", "log_mode": "console", "log_level": "INFO", "cookie_secure": 0}
        settings |= {f"{name}_module_path": f"{usr}/lib/glewlwyd/{folder}" for name, folder in MODULES.items()}
        lines = [f"{name}={json.dumps(value)}" for name, value in settings.items()]
        (config := stack.folder / "glewlwyd.conf").write_text(
            "\n".join([*lines, f'database={{type="sqlite3"; path="{database}";}};\n'])
        )
        self.server = Process(stack.folder / "glewlwyd.log", [program, "-c", config])
        stack.started.append(self.server)
        self.await_ready()
        self._admin = requests.Session()
        self._admin.trust_env = False
        self._call("POST", "auth", username="admin", password="password")
        self._enable_oidc()

    def _enable_oidc(self):
        key = RSAKey.generate_key(2048)
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.as_pem(private=True).decode(),
            "cert": key.as_pem(private=False).decode(),
            "jwks-show": True,
            "access-token-duration": 3600,
            "refresh-token-duration": 86400,
            "code-duration": 600,
            "refresh-token-one-use": "always",
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "subject-type": "public",
            "email-claim": "mandatory",
            "allowed-scope": ["openid"],
            "scope": [],
            "claims": [{"name": "groups", "user-property": "groups", "type": "string", "mandatory": True}],
        }
        parameters["claims"].append({"name": "login", "user-property": "username", "type": "string", "mandatory": True})
        parameters |= {
            f"auth-type-{name}-enabled": False for name in ("token", "id-token", "none", "password", "client")
        }
        self._call("POST", "mod/plugin", module="oidc", name="oidc", display_name="OIDC", parameters=parameters)

    def await_ready(self):
        self.server.await_that(lambda: fetch(f"{self.url}/config")[0] == 200, "Glewlwyd")

    def _call(self, method, where, **body):
        answer = self._admin.request(method, f"{self.url}/api/{where}/", json=body)
        assert answer.ok, answer.text

    def put_client(self, redirect_uri, secret=SECRET, *, is_new=True):
        flows = {"authorization_type": ["code", "refresh_token"], "token_endpoint_auth_method": ["client_secret_basic"]}
        client = {"client_id": "troupe", "name": "Troupe", "password": secret, "confidential": True, "enabled": True}
        method, where = ("POST", "client") if is_new else ("PUT", "client/troupe")
        self._call(method, where, redirect_uri=[redirect_uri], scope=[], **client, **flows)

    def put_user(self, name, groups, *, is_new=True):
        user = {"username": name, "email": f"{name}@example.com", "enabled": True, "scope": ["openid", "g_profile"]}
        method, where = ("POST", "user") if is_new else ("PUT", f"user/{name}")
        self._call(method, where, password=PASSWORD, groups=groups, **user)

    def remove_user(self, name):
        self._call("DELETE", f"user/{name}")

    def revoke_token(self, client):
        """Disables the newest refresh token of the client's user, as that user could on their profile page."""
        tokens = client.get(f"{self.issuer}/token").json()
        latest = max((token for token in tokens if token["enabled"]), key=lambda token: token["issued_at"])
        assert client.delete(f"{self.issuer}/token/{quote(latest['token_hash'], safe='')}").ok

    def sign_in(self, client, name):
        """Makes the calls that Glewlwyd's login page would make, and returns the URL at which the browser ends up."""
        assert client.post(f"{self.url}/api/auth/", json={"username": name, "password": PASSWORD}).ok
        assert client.put(f"{self.url}/api/auth/grant/troupe/", json={"scope": "openid"}).ok
        entrance = client.get(f"{client.url}/auth/login", params={"link": "/approvals"}, allow_redirects=False)
        return client.get(entrance.headers["Location"] + "&g_continue").url
