"""A small asynchronous client for the Kubernetes API, which takes and returns objects as plain dicts.

Its writes are conditional: each takes the object as the caller has `seen` it, and changes nothing if someone else has
changed it since. The package's `__init__.py` says why this is not the official client.
"""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator
from typing import Self
from urllib.parse import quote

import aiohttp

from troupe_core import API_VERSION
from troupe_core.api.kinds import BY_PLURAL, KINDS
from troupe_core.api.resource import Body, ResourceT
from troupe_core.kube.credentials import Credentials
from troupe_core.kube.login import Login
from troupe_core.runtime.errors import UnavailableError

RBAC_GROUP = "rbac.authorization.k8s.io"
API_PREFIXES = {
    **dict.fromkeys(BY_PLURAL, f"/apis/{API_VERSION}"),
    **dict.fromkeys(("roles", "rolebindings"), f"/apis/{RBAC_GROUP}/v1"),
    "deployments": "/apis/apps/v1",
}
MAX_TRIES = 5
TOO_LARGE = re.compile("too large|larger than max")
# The API server accepts JSON that is nested this deep, which is beyond Python's default recursion limit. One such
# object must not make the list that contains it unreadable.
DEEPEST_OBJECT = 10_000


class ApiError(UnavailableError):
    """The API server answered with this HTTP `status`. The status is 0 if it could not be reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_permanent(self) -> bool:
        """Whether the request itself is wrong, so that no retry can help. etcd refuses a large object with a 500."""
        return self.status in (400, 413, 422) or (self.status == 500 and bool(TOO_LARGE.search(str(self))))

    @property
    def is_transient(self) -> bool:
        """Whether trying again may help: the server is unreachable, overloaded or failing, or a watch has expired."""
        return self.status in (0, 410, 429) or self.status >= 500


def path(plural: str, namespace: str | None, name: str | None = None, *subpath: str) -> str:
    """Returns the URL path of a list or of one object. `subpath` adds a subresource, such as `status`."""
    scope = ["namespaces", namespace] if namespace else []
    parts = [*scope, plural, *([name] if name else []), *subpath]
    return "/".join([API_PREFIXES.get(plural, "/api/v1"), *(quote(part, safe=":") for part in parts)])


def plural_of(body: Body) -> str:
    return next((kind.plural for kind in KINDS if kind.kind == body["kind"]), f"{body['kind'].lower()}s")


def path_of(body: Body, *subpath: str) -> str:
    return path(plural_of(body), body["metadata"]["namespace"], body["metadata"]["name"], *subpath)


class Kube:
    """A connection to one cluster. A call that fails raises ApiError."""

    def __init__(self, login: Login) -> None:
        # kopf deep-copies each object, which takes two stack frames for each level of nesting.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 3 * DEEPEST_OBJECT))
        self.login = login
        self.server, self.namespace = login.server, login.namespace
        self._session = login.session()
        self._renewing = asyncio.Lock()

    @classmethod
    async def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, as_user: str | None = None
    ) -> Self:
        return cls(await Login.open(kubeconfig, context, as_user))

    async def _renew_credentials(self, refused: Credentials) -> bool:
        """Returns whether there are now other credentials than those that the server has refused."""
        async with self._renewing:  # If several calls are refused at once, a plugin must prompt the user only once.
            if self.login.credentials == refused:
                await self.login.renew()
        return self.login.credentials != refused

    async def close(self) -> None:
        await self._session.close()

    async def _send(
        self, method: str, url_path: str, body: Body | None, query: Body | None, headers: Body | None, timeout: float
    ) -> aiohttp.ClientResponse:
        """Sends a request. It is sent again after a 429 (throttled), and after a 401 if there are new credentials."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        for tries_left in reversed(range(MAX_TRIES)):
            used = self.login.credentials
            response = await self._session.request(
                method,
                self.server + url_path,
                params={key: str(value) for key, value in (query or {}).items() if value is not None},
                data=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "Accept": "application/json", **(headers or {})},
                ssl=self.login.tls,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=5),
            )
            if response.status < 400:
                break
            text = await response.text(errors="replace")
            if response.status == 401 and tries_left and await self._renew_credentials(used):
                continue
            if response.status != 429 or not tries_left:
                is_status = response.content_type == "application/json"
                raise ApiError(response.status, json.loads(text).get("message", text) if is_status else text.strip())
            await asyncio.sleep(int(response.headers.get("Retry-After", 1)))
        return response

    def _unreachable_error(self, error: Exception) -> ApiError:
        return ApiError(0, f"cannot reach the cluster at {self.server}: {str(error) or 'timed out'}")

    async def call(
        self,
        method: str,
        url_path: str,
        /,
        body: Body | None = None,
        *,
        query: Body | None = None,
        headers: Body | None = None,
        timeout: float = 30,
    ) -> Body:
        """Sends any request and returns the JSON response. The body of a PATCH is a JSON merge patch."""
        try:
            response = await self._send(method, url_path, body, query, headers, timeout)
            result: Body = json.loads(await response.read())
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            raise self._unreachable_error(error) from error
        return result

    async def get(self, url_path: str) -> Body | None:
        """Returns None if the object does not exist."""
        try:
            return await self.call("GET", url_path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _write(self, method: str, url_path: str, body: Body) -> Body | None:
        """Returns None on a conflict, and if the object or its namespace does not exist."""
        try:
            return await self.call(method, url_path, body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None

    async def create(self, body: Body) -> Body | None:
        """Creates the object. Returns None if it already exists, or if its namespace does not."""
        return await self._write("POST", path(plural_of(body), body["metadata"]["namespace"]), body)

    async def patch(self, seen: Body, change: Body, *subpath: str) -> Body | None:
        """Applies a merge patch if the object is still as in `seen`, and otherwise returns None."""
        guard = {"resourceVersion": seen["metadata"]["resourceVersion"]}
        guarded = change | {"metadata": change.get("metadata", {}) | guard}
        return await self._write("PATCH", path_of(seen, *subpath), guarded)

    async def set_status(self, seen: Body, status: Body) -> Body | None:
        """Replaces the status if the object is still as in `seen`, and otherwise returns None."""
        metadata = {key: seen["metadata"][key] for key in ("namespace", "name", "uid", "resourceVersion")}
        body = {"apiVersion": seen["apiVersion"], "kind": seen["kind"], "metadata": metadata, "status": status}
        return await self._write("PUT", path_of(seen, "status"), body)

    async def delete(self, seen: Body) -> None:
        """Deletes the object if it is still as in `seen`."""
        guard = {key: seen["metadata"][key] for key in ("uid", "resourceVersion")}
        await self._write("DELETE", path_of(seen), {"preconditions": guard, "propagationPolicy": "Background"})

    async def pages(self, url_path: str, selector: str | None = None) -> AsyncIterator[Body]:
        """Yields a list page by page. `selector` is a label selector."""
        query = {"limit": 250, "labelSelector": selector}
        while True:
            page = await self.call("GET", url_path, query=query, timeout=60)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def list_items(self, url_path: str, selector: str | None = None) -> AsyncIterator[Body]:
        async for page in self.pages(url_path, selector):
            for item in page["items"]:
                yield item

    async def find(self, kind: type[ResourceT], namespace: str, name: str) -> ResourceT | None:
        body = await self.get(path(kind.plural, namespace, name))
        return kind(body) if body else None

    async def find_all(
        self, kind: type[ResourceT], namespace: str | None, selector: str | None = None
    ) -> AsyncIterator[ResourceT]:
        async for body in self.list_items(path(kind.plural, namespace), selector):
            yield kind(body)

    async def watch(self, url_path: str, query: Body) -> AsyncIterator[Body]:
        """Yields the events of one watch request, which lasts up to a minute. `watch.watch_changes` chains these."""
        try:
            query = query | {"watch": "true", "timeoutSeconds": 60}
            async with await self._send("GET", url_path, None, query, None, 70) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable_error(error) from error
