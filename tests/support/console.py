"""Starts console replicas behind a load balancer, with a fake OpenID Connect provider, and signs users in to them."""

import contextlib
import time
from urllib.parse import urlsplit

import requests

from hack import console
from hack.kubernetes import Api
from hack.processes import free_port, until
from hack.programs import Program
from hack.provider import FakeProvider
from troupe_core.security.encryption import Cipher
from troupe_web.console.auth_routes import SignIn
from troupe_web.console.cookies import encrypt_model
from troupe_web.console.grants import Grant, new_lease


def leases_in(namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def sign_in_cookie(api, namespace, secret, user, name="__Host-troupe"):
    """Stores a sign-in without any provider, and returns the Cookie header for it. It is good for ten minutes."""
    cipher, now = Cipher(secret), time.time()
    lease = new_lease(console.NAME, cipher, Grant(who=(user, ()), subject=user, began=now, checked=now), 600)
    stored = api.call("POST", leases_in(namespace), lease)["metadata"]["name"]
    signed_in = SignIn(user=user, grant=stored, began=now, active=now, ends=now + 600, checked=now + 600)
    return f"{name}={encrypt_model(cipher, name, signed_in)}"


def grant(api, namespace, name, role, kind="User"):
    """Binds a role to a user or group, waits until the API server honours it, and returns the binding's path."""
    binding = console.bind_role(api, namespace, {"kind": kind, "name": name}, role)
    rule = (api.get(f"/apis/{console.RBAC}/v1/clusterroles/{role}")["rules"] if isinstance(role, str) else role)[0]
    attributes = {"group": "troupe.run", "resource": rule["resources"][0], "verb": rule["verbs"][-1]}
    attributes |= {"namespace": namespace, "name": rule.get("resourceNames", [""])[0]}
    spec = {"resourceAttributes": attributes} | ({"user": name} if kind == "User" else {"groups": [name]})
    where = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: api.call("POST", where, {"spec": spec})["status"]["allowed"], f"the right of {name}")
    return binding


class Console:
    """A running console for a test's stack.

    `kind` is the class of the fake provider, `issuer` names another provider to use, and `server` is another address
    for the API server. Further keywords are the console's settings.
    """

    def __init__(
        self, stack, replicas=1, issuer=None, prefix="", everywhere=False, server=None, kind=FakeProvider, **settings
    ):
        self.stack, self.service = stack, stack.balancer()
        self.url = f"http://localhost:{self.service.port}{prefix}"
        self.provider = kind(free_port(), f"{self.url}/auth/callback")
        stack.cleanup.callback(self.provider.close)
        issuer = issuer or self.provider.issuer
        self.settings = console.prepare_console(
            stack.api, stack.namespace, stack.folder, self.url, issuer, everywhere=everywhere
        )
        if server:
            stack.api.write_kubeconfig(path := self.settings["KUBECONFIG"], stack.namespace, Api(path).token, server)
        self.settings |= {"TROUPE_URL": stack.log_url} | settings
        self.replicas = [Program(stack.folder, "console", self.settings) for _ in range(replicas)]
        stack.started += self.replicas
        self.service.backends += [one.ready().port for one in self.replicas]

    def grant(self, name, role, kind="User", namespace=None):
        return grant(self.stack.api, namespace or self.stack.namespace, name, role, kind)

    def user(self, name, *roles, groups=()):
        """Adds a user at the provider, binds the roles to them, and returns their email address."""
        self.provider.add(email := f"{name}@example.com", *groups)
        for role in roles:
            self.grant(email, role)
        return email

    def client(self, email, link="/"):
        """Logs the user in, and returns their HTTP client. Its `arrival` is the response on which the login ended."""
        client = ConsoleClient(self.url)
        client.arrival = client.get(f"{self.url}/auth/login", params={"link": link})
        while client.arrival.url.startswith(self.provider.issuer):
            client.arrival = client.get(client.arrival.url, params={"user": email})
            client.arrival.raise_for_status()
        return client

    @contextlib.contextmanager
    def page(self, browsers, email, where="", **options):
        """Logs the user in with a browser, and yields the page."""
        with browsers.page(f"{self.url}/#/{where}", **options) as page:
            # Simulated input keeps the sign-in from ending as idle, however slow the machine is.
            page.add_init_script("setInterval(() => dispatchEvent(new Event('wheel')), 1000)")
            page.get_by_role("link", name=email).click()
            page.get_by_role("button", name="Sign out").wait_for()
            yield page


class ConsoleClient(requests.Session):
    """An HTTP client that keeps cookies, sends an Origin header and renews its sign-in, as the page does."""

    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False
        # Each request opens a new connection, so that the balancer sends it to the next replica.
        self.headers.update(Origin=f"http://{urlsplit(url).netloc}", Connection="close")
        self.hooks["response"].append(self._check_header_size)

    def _check_header_size(self, response, **_):
        """By default, nginx answers 502 in place of a response with more than 4 KiB of headers."""
        if response.url.startswith(self.url):
            assert sum(len(name) + len(value) + 4 for name, value in response.raw.headers.items()) < 4000

    def renew(self, idle=0):
        return self.post(f"{self.url}/auth/renew", json={"idle": idle})

    def call(self, where, body=None, **query):
        """Calls the API, with POST if there is a body, and returns the response."""

        def send():
            return self.request("GET" if body is None else "POST", f"{self.url}/api/{where}", params=query, json=body)

        if (answer := send()).status_code == 401 and answer.json()["renew"]:
            return send() if (renewal := self.renew()).ok else renewal
        return answer

    def ask(self, where, body=None, **query):
        """Calls the API, asserts success, and returns the JSON."""
        answer = self.call(where, body, **query)
        assert answer.ok, answer.text
        return answer.json()

    def notice(self):
        """Returns the reason for the last failed login."""
        return self.get(f"{self.url}/auth/notice").json().get("text")
