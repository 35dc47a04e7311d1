"""The few Kubernetes calls that Troupe makes, on plain dictionaries.

The library's typed API classes cost a second and 24 MiB to import, so only its configuration and transport are used.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from kubernetes.aio import client, config

from troupe_core import API_VERSION, FINAL_PHASES, VERSION
from troupe_core.link import UnavailableError

Body = dict[str, Any]
OWN_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
PREFIXES = {"jobs": f"/apis/{API_VERSION}", "runners": f"/apis/{API_VERSION}", "cronjobs": f"/apis/{API_VERSION}"}
PREFIXES["deployments"] = "/apis/apps/v1"
DEFAULT_KUBECONFIG = "~/.kube/config"
THROTTLED_TRIES = 5


class ApiError(UnavailableError):
    """The API server refused a call, or with status 0 was not reached."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoClusterError(Exception):
    """There is no usable kubeconfig."""


def path(plural: str, namespace: str | None, name: str | None = None, *below: str) -> str:
    scope = ["namespaces", namespace] if namespace else []
    parts = [*scope, plural, *([name] if name else []), *below]
    return "/".join([PREFIXES.get(plural, "/api/v1"), *(quote(part, safe=":") for part in parts)])


def path_of(body: Body, *below: str) -> str:
    return path(f"{body['kind'].lower()}s", body["metadata"]["namespace"], body["metadata"]["name"], *below)


def is_final(job: Body) -> bool:
    return job.get("status", {}).get("phase") in FINAL_PHASES


async def _log_in(configuration: Any, kubeconfig: str | None, context: str | None) -> str:
    """Fills in the configuration, and returns its namespace."""
    try:
        if not kubeconfig and not context and OWN_NAMESPACE_FILE.exists():
            config.load_incluster_config(client_configuration=configuration)
            return OWN_NAMESPACE_FILE.read_text().strip()
        if not any(Path(file).expanduser().exists() for file in (kubeconfig or DEFAULT_KUBECONFIG).split(":")):
            raise FileNotFoundError("there is no such file")
        loader = await config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
    except Exception as error:  # The loader lets YAML, file and plugin errors through as they come.
        raise NoClusterError(f"cannot use {kubeconfig or DEFAULT_KUBECONFIG}: {error}") from error
    return str(loader.current_context["context"].get("namespace", "default"))


class Kube:
    def __init__(self, api: Any, namespace: str, kubeconfig: str | None, context: str | None) -> None:
        self._api = api
        api.user_agent = f"troupe/{VERSION}"  # Audit logs and managedFields name the writer by it.
        self._source = kubeconfig, context
        self.namespace = namespace
        self.server: str = api.configuration.host

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        configuration = client.Configuration()
        kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        namespace = await _log_in(configuration, kubeconfig, context)
        try:
            return cls(client.ApiClient(configuration), namespace, kubeconfig, context)
        except OSError as error:
            raise NoClusterError(f"cannot use the certificates of {configuration.host}: {error}") from error

    async def _renew_token(self) -> bool:
        """A token in a file, or from a plugin, may have been replaced since it was read."""
        fresh, used = client.Configuration(), self._api.configuration
        with contextlib.suppress(NoClusterError):
            await _log_in(fresh, *self._source)
        # The kubeconfig's current context may have moved on to another cluster.
        if fresh.host != used.host or fresh.api_key == used.api_key:
            return False
        used.api_key = fresh.api_key
        return True

    async def close(self) -> None:
        await self._api.close()

    async def _open(
        self, method: str, where: str, body: Body | None, query: Body | None, headers: Body | None, timeout: float
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        for tries_left in reversed(range(THROTTLED_TRIES)):
            verb, url, all_headers, _, _ = await self._api.param_serialize(
                method,
                where,
                query_params=[(key, value) for key, value in (query or {}).items() if value is not None],
                header_params={"Content-Type": content_type, "Accept": "application/json", **(headers or {})},
                auth_settings=["BearerToken"],
            )
            limit = aiohttp.ClientTimeout(total=timeout, sock_connect=5)
            response: aiohttp.ClientResponse = (
                await self._api.call_api(verb, url, all_headers, body, _request_timeout=limit)
            ).response
            if response.status < 400:
                break
            text = await response.text(errors="replace")
            if response.status == 401 and tries_left and await self._renew_token():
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
        except (aiohttp.ClientError, OSError) as error:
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
        return await self._attempt("POST", path(f"{body['kind'].lower()}s", body["metadata"]["namespace"]), body)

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
