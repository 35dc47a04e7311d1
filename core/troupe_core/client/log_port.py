"""Makes HTTP calls to the operator's log port, which serves Jobs' output and the archive.

A call goes through the API server's Service proxy, so users need no other route into the cluster. If the environment
variable TROUPE_URL is set, it goes straight to that address instead.
"""

import os

import aiohttp

from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Body
from troupe_core.kube.client import ApiError, Kube, path

# A client that follows output asks the operator to hold each request open this long, until there is more.
WAIT_SECONDS = 20


async def call(kube: Kube, access: LogAccess, subpath: tuple[str, ...], query: Body, headers: dict[str, str]) -> Body:
    """Sends a GET for the URL path with the segments in `subpath`, and returns the JSON response."""
    query = {name: str(value) for name, value in query.items() if value is not None}
    timeout = float(query.get("wait", WAIT_SECONDS)) + 15
    if not (url := os.environ.get("TROUPE_URL")):
        url_path = path("services", access.namespace, f"{access.service}:logs", "proxy", *subpath)
        try:
            return await kube.call("GET", url_path, query=query, headers=headers, timeout=timeout)
        except ApiError as error:
            raise ApiError(error.status, f"cannot read the output through the operator's Service: {error}") from None
    try:
        limit = aiohttp.ClientTimeout(total=timeout)
        address = "/".join((url.rstrip("/"), *subpath))
        async with aiohttp.request("GET", address, params=query, headers=headers, timeout=limit) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            result: Body = await response.json()
            return result
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"cannot reach the operator at {url} (TROUPE_URL): {str(error) or 'timed out'}") from None
