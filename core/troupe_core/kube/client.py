"""The few Kubernetes calls that Troupe makes."""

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

PREFIXES = dict.fromkeys(BY_PLURAL, f"/apis/{API_VERSION}") | {"deployments": "/apis/apps/v1"}
THROTTLED_TRIES = 5
TOO_LARGE = re.compile("too large|larger than max")
# What the API server takes. One such object must not make a list of all the others unreadable.
DEEPEST_OBJECT = 10_000


class ApiError(UnavailableError):
    """The API server refused a call, or with status 0 was not reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_lasting(self) -> bool:
        """What was sent is at fault. etcd's refusal of a large object arrives as a server error."""
        return self.status in (400, 413, 422) or (self.status == 500 and bool(TOO_LARGE.search(str(self))))

    @property
    def is_transient(self) -> bool:
        """Whether trying again may help: the server is unreachable, overloaded or failing, or a watch has expired."""
        return self.status in (0, 410, 429) or self.status >= 500


def path(plural: str, namespace: str | None, name: str | None = None, *below: str) -> str:
    scope = ["namespaces", namespace] if namespace else []
    parts = [*scope, plural, *([name] if name else []), *below]
    return "/".join([PREFIXES.get(plural, "/api/v1"), *(quote(part, safe=":") for part in parts)])


def plural_of(body: Body) -> str:
    return next((kind.plural for kind in KINDS if kind.kind == body["kind"]), f"{body['kind'].lower()}s")


def path_of(body: Body, *below: str) -> str:
    return path(plural_of(body), body["metadata"]["namespace"], body["metadata"]["name"], *below)


class Kube:
    def __init__(self, login: Login) -> None:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 3 * DEEPEST_OBJECT))  # kopf copies each, two calls a level.
        self.login = login
        self.server, self.namespace = login.server, login.namespace
        self._session = login.session()
        self._renewing = asyncio.Lock()

    @classmethod
    async def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, as_user: str | None = None
    ) -> Self:
        return cls(await Login.open(kubeconfig, context, as_user))

    async def _replace(self, refused: Credentials) -> bool:
        async with self._renewing:  # Calls that are refused together prompt the user once.
            if self.login.credentials == refused:
                await self.login.renew()
        return self.login.credentials != refused

    async def close(self) -> None:
        await self._session.close()

    async def _open(
        self, method: str, where: str, body: Body | None, query: Body | None, headers: Body | None, timeout: float
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        for tries_left in reversed(range(THROTTLED_TRIES)):
            used = self.login.credentials
            response = await self._session.request(
                method,
                self.server + where,
                params={key: str(value) for key, value in (query or {}).items() if value is not None},
                data=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "Accept": "application/json", **(headers or {})},
                ssl=self.login.tls,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=5),
            )
            if response.status < 400:
                break
            text = await response.text(errors="replace")
            if response.status == 401 and tries_left and await self._replace(used):
                continue
            if response.status != 429 or not tries_left:
                is_status = response.content_type == "application/json"
                raise ApiError(response.status, json.loads(text).get("message", text) if is_status else text.strip())
            await asyncio.sleep(int(response.headers.get("Retry-After", 1)))
        return response

    def _unreachable(self, error: Exception) -> ApiError:
        return ApiError(0, f"cannot reach the cluster at {self.server}: {str(error) or 'timed out'}")

    async def call(
        self,
        method: str,
        where: str,
        body: Body | None = None,
        *,
        query: Body | None = None,
        headers: Body | None = None,
        timeout: float = 30,
    ) -> Body:
        try:
            response = await self._open(method, where, body, query, headers, timeout)
            answer: Body = json.loads(await response.read())
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            raise self._unreachable(error) from error
        return answer

    async def get(self, where: str) -> Body | None:
        try:
            return await self.call("GET", where)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _attempt(self, method: str, where: str, body: Body) -> Body | None:
        try:
            return await self.call(method, where, body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None

    async def create(self, body: Body) -> Body | None:
        """None if the object exists, or its namespace does not."""
        return await self._attempt("POST", path(plural_of(body), body["metadata"]["namespace"]), body)

    async def patch(self, seen: Body, change: Body, *below: str) -> Body | None:
        """Change the object only if it is still as seen; None if it is not."""
        guard = {"resourceVersion": seen["metadata"]["resourceVersion"]}
        guarded = change | {"metadata": change.get("metadata", {}) | guard}
        return await self._attempt("PATCH", path_of(seen, *below), guarded)

    async def set_status(self, seen: Body, status: Body) -> Body | None:
        """Replace the status only if the object is still as seen; None if it is not."""
        metadata = {key: seen["metadata"][key] for key in ("namespace", "name", "uid", "resourceVersion")}
        body = {"apiVersion": seen["apiVersion"], "kind": seen["kind"], "metadata": metadata, "status": status}
        return await self._attempt("PUT", path_of(seen, "status"), body)

    async def delete(self, seen: Body) -> None:
        """Delete the object only if it is still as seen."""
        guard = {key: seen["metadata"][key] for key in ("uid", "resourceVersion")}
        await self._attempt("DELETE", path_of(seen), {"preconditions": guard, "propagationPolicy": "Background"})

    async def pages(self, where: str, selector: str | None = None) -> AsyncIterator[Body]:
        query = {"limit": 250, "labelSelector": selector}
        while True:
            page = await self.call("GET", where, query=query, timeout=60)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def each(self, where: str, selector: str | None = None) -> AsyncIterator[Body]:
        async for page in self.pages(where, selector):
            for item in page["items"]:
                yield item

    async def find(self, kind: type[ResourceT], namespace: str, name: str) -> ResourceT | None:
        body = await self.get(path(kind.plural, namespace, name))
        return kind(body) if body else None

    async def find_all(
        self, kind: type[ResourceT], namespace: str | None, selector: str | None = None
    ) -> AsyncIterator[ResourceT]:
        async for body in self.each(path(kind.plural, namespace), selector):
            yield kind(body)

    async def watch(self, where: str, query: Body) -> AsyncIterator[Body]:
        """One watch request, which the server ends within a minute."""
        try:
            query = query | {"watch": "true", "timeoutSeconds": 60}
            async with await self._open("GET", where, None, query, None, 70) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error
