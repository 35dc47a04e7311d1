"""Reads from the log port with a token, and makes the LogRequest that the token needs."""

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

    async def read(self, access: LogAccess, claim: LogRequestSpec, below: tuple[str, ...], query: Body) -> Body:
        token = await self._token(access, claim, expired=None)
        try:
            return await log_port.call(self._kube, access, below, query, {TOKEN_HEADER: token})
        except ApiError as error:
            if TOKEN_EXPIRED not in str(error):
                raise
        token = await self._token(access, claim, expired=token)
        return await log_port.call(self._kube, access, below, query, {TOKEN_HEADER: token})

    async def _token(self, access: LogAccess, claim: LogRequestSpec, expired: str | None) -> str:
        # A token must go back only to the Service that issued it.
        key = f"{access.namespace}/{access.service} {claim.model_dump_json()}"
        async with self._renewing[key]:
            if self._tokens.get(key, expired) == expired:
                issued = await log_port.call(self._kube, access, ("token",), {}, {})
                request = manifest(name_for(issued["token"]), claim)
                await self._kube.call("POST", path(LogRequest.plural, issued["namespace"]), request)
                self._tokens[key] = issued["token"]
            return self._tokens[key]
