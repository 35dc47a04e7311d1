"""Calls the operator's log port: through the API server's Service proxy, or at TROUPE_URL."""

import os

import aiohttp

from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Body
from troupe_core.kube.client import ApiError, Kube, path

WAIT_SECONDS = 20


async def call(kube: Kube, access: LogAccess, below: tuple[str, ...], query: Body, headers: dict[str, str]) -> Body:
    query = {name: str(value) for name, value in query.items() if value is not None}
    timeout = float(query.get("wait", WAIT_SECONDS)) + 15
    if not (url := os.environ.get("TROUPE_URL")):
        where = path("services", access.namespace, f"{access.service}:logs", "proxy", *below)
        try:
            return await kube.call("GET", where, query=query, headers=headers, timeout=timeout)
        except ApiError as error:
            raise ApiError(error.status, f"cannot read the output through the operator's Service: {error}") from None
    try:
        limit = aiohttp.ClientTimeout(total=timeout)
        address = "/".join((url.rstrip("/"), *below))
        async with aiohttp.request("GET", address, params=query, headers=headers, timeout=limit) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            answer: Body = await response.json()
            return answer
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"cannot reach the operator at {url} (TROUPE_URL): {str(error) or 'timed out'}") from None
