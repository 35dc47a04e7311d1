"""Establishes what a client may read of a Launch's output on the operator's log port.

Clients reach that port through the API server's Service proxy, which does not say who is calling. So a client gets a
signed token here, and creates a LogRequest that is named after the token's hash and claims a right on a Template. An
admission policy refuses any claim that the client's RBAC does not cover. A LogRequest that exists therefore proves the
rights of whoever holds its token.
"""

import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from troupe_core.api.log_request import TOKEN_EXPIRED, LogRequest, LogRequestSpec, name_for
from troupe_core.kube import policy
from troupe_core.kube.client import path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.security.encryption import same_secret
from troupe_operator.control.context import Component, Context

# A request waits up to 20 seconds for more output. Together with this lifetime, a revoked right ends within a minute.
TOKEN_SECONDS = 40
# A LogRequest is kept longer than its token lasts, since its age comes from the API server's clock, which may differ.
KEEP_REQUESTS_FOR = timedelta(minutes=2)
POLICY_RECHECK_SECONDS = 5


class ProvenRights(NamedTuple):
    """The claim that a token's holder has proved."""

    claim: LogRequestSpec
    namespace_created: datetime
    """RBAC in a namespace gives no right to the output of an earlier namespace with the same name."""


class LogRequests(Component):
    """Issues tokens, looks up the LogRequest of each, and deletes old LogRequests."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._store = self.stores[LogRequest]
        self._rights: dict[str, ProvenRights] = {}
        self._check_policy_at = 0.0
        self._policy_missed_at = 0.0

    async def issue_token(self, _: web.Request) -> object:
        """Issues a token only while the policy is in force, so that nobody can prepare an unchecked LogRequest."""
        await self._require_policy()
        token = self._sign(f"{int(time.time() * 1000)}.{secrets.token_hex(16)}")
        return {"token": token, "namespace": self.scope.home}

    async def find_rights(self, token: str) -> ProvenRights:
        """Raises a 403 unless the token is valid and has a LogRequest. The answer is cached until it expires."""
        if not self._is_valid(token):
            raise web.HTTPForbidden(text=TOKEN_EXPIRED)
        if rights := self._rights.get(token):
            return rights
        request = await self._store.get(f"{self.scope.home}/{name_for(token)}")
        if request is None or request.spec_error:
            raise web.HTTPForbidden(text=TOKEN_EXPIRED)
        await self._require_policy()
        name = request.spec.launch_namespace
        if not (namespace := self.scope.serves(name) and await self.kube.get(path("namespaces", None, name))):
            raise web.HTTPForbidden(text=f"this operator does not serve the namespace '{name}'")
        created = datetime.fromisoformat(namespace["metadata"]["creationTimestamp"])
        return self._rights.setdefault(token, ProvenRights(request.spec, created))

    async def expire(self) -> None:
        """Forgets the expired tokens, and deletes the old LogRequests."""
        self._rights = {token: rights for token, rights in self._rights.items() if self._is_valid(token)}
        oldest = datetime.now(UTC) - KEEP_REQUESTS_FOR
        for request in [one for one in self._store.cached.values() if one.metadata.creation_timestamp < oldest]:
            await self._store.delete(request)

    def _sign(self, text: str) -> str:
        return f"{text}.{self.cipher.derive(f'log token {text}').hex()}"

    def _is_valid(self, token: str) -> bool:
        if not (token.isascii() and same_secret(token, self._sign(token.rpartition(".")[0]))):
            return False
        # A token from before the policy was last found missing is void, since its LogRequest may be unchecked.
        return int(token.partition(".")[0]) / 1000 > max(time.time() - TOKEN_SECONDS, self._policy_missed_at)

    async def _require_policy(self) -> None:
        if (now := time.monotonic()) < self._check_policy_at:
            return
        try:
            if not await policy.checks_log_requests(self.kube, self.scope.home):
                self._policy_missed_at = time.time()
                raise web.HTTPForbidden(text=policy.MISSING_FOR_LOGS)
        except NotUsableError as unknown:
            raise web.HTTPForbidden(text=str(unknown)) from None
        self._check_policy_at = now + POLICY_RECHECK_SECONDS
