"""Proves to the operator that a user may read a Launch's output.

The API server's Service proxy does not tell the operator who is calling. So the client gets a short-lived token from
the operator's log port, and creates a LogRequest resource that is named after the token and claims a right on a
Template. An admission policy refuses that resource unless the user has the right. When the client then reads with the
token, the operator finds the LogRequest and believes its claim.
"""

import asyncio
from collections import defaultdict

from troupe_core.api.job import LogAccess
from troupe_core.api.log_request import TOKEN_EXPIRED, TOKEN_HEADER, LogRequest, LogRequestSpec, manifest, name_for
from troupe_core.api.resource import Body
from troupe_core.client import log_port
from troupe_core.kube.client import ApiError, Kube, path


class LogTokens:
    """Keeps one token for each claim, and replaces it when the operator says that it has expired."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._tokens: dict[str, str] = {}
        self._renewing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def read(self, access: LogAccess, claim: LogRequestSpec, subpath: tuple[str, ...], query: Body) -> Body:
        token = await self._get_token(access, claim, expired=None)
        try:
            return await log_port.call(self._kube, access, subpath, query, {TOKEN_HEADER: token})
        except ApiError as error:
            if TOKEN_EXPIRED not in str(error):
                raise
        token = await self._get_token(access, claim, expired=token)
        return await log_port.call(self._kube, access, subpath, query, {TOKEN_HEADER: token})

    async def _get_token(self, access: LogAccess, claim: LogRequestSpec, expired: str | None) -> str:
        """Returns the claim's token, and first gets a new one if there is none or it is the `expired` one."""
        # The key includes the Service, because a token must never be sent to another than the one that issued it.
        key = f"{access.namespace}/{access.service} {claim.model_dump_json()}"
        async with self._renewing[key]:
            if self._tokens.get(key, expired) == expired:
                issued = await log_port.call(self._kube, access, ("token",), {}, {})
                request = manifest(name_for(issued["token"]), claim)
                await self._kube.call("POST", path(LogRequest.plural, issued["namespace"]), request)
                self._tokens[key] = issued["token"]
            return self._tokens[key]
