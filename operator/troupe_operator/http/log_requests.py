"""Issues the log port's tokens, finds the rights that a token stands for, and deletes old LogRequests."""

import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from troupe_core.api.log_request import TOKEN_EXPIRED, LogRequest, LogRequestSpec, name_for
from troupe_core.kube import policy
from troupe_core.kube.client import Kube, path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.security.encryption import Cipher, same_secret
from troupe_operator.control.health import Scope
from troupe_operator.control.store import Store

# With the 20 seconds for which a client waits for more output, a revoked right ends within a minute.
TOKEN_SECONDS = 40
# It is longer than a token lasts, since the API server's clock gives a LogRequest its age.
KEEP = timedelta(minutes=2)
POLICY_SECONDS = 5


class Rights(NamedTuple):
    claim: LogRequestSpec
    namespace_created: datetime
    """RBAC in a namespace gives no right to the output of an earlier namespace with the same name."""


class LogRequests:
    def __init__(self, kube: Kube, store: Store[LogRequest], cipher: Cipher, scope: Scope) -> None:
        self._kube, self._store, self._cipher, self._scope = kube, store, cipher, scope
        self._rights: dict[str, Rights] = {}
        self._check_policy_at = 0.0
        self._policy_missed_at = 0.0

    async def issue_token(self, _: web.Request) -> object:
        """Tokens are issued only under the policy, so nobody can prepare a LogRequest before it is installed."""
        await self._require_policy()
        return {
            "token": self._signed(f"{int(time.time() * 1000)}.{secrets.token_hex(16)}"),
            "namespace": self._scope.home,
        }

    async def rights_of(self, token: str) -> Rights:
        if not self._is_valid(token):
            raise web.HTTPForbidden(text=TOKEN_EXPIRED)
        if rights := self._rights.get(token):
            return rights
        request = await self._store.get(f"{self._scope.home}/{name_for(token)}")
        if request is None or request.spec_error:
            raise web.HTTPForbidden(text=TOKEN_EXPIRED)
        await self._require_policy()
        name = request.spec.launch_namespace
        if not (namespace := self._scope.serves(name) and await self._kube.get(path("namespaces", None, name))):
            raise web.HTTPForbidden(text=f"this operator does not serve the namespace '{name}'")
        created = datetime.fromisoformat(namespace["metadata"]["creationTimestamp"])
        return self._rights.setdefault(token, Rights(request.spec, created))

    async def expire(self) -> None:
        self._rights = {token: rights for token, rights in self._rights.items() if self._is_valid(token)}
        oldest = datetime.now(UTC) - KEEP
        for request in [one for one in self._store.held.values() if one.metadata.creation_timestamp < oldest]:
            await self._store.delete(request)

    def _signed(self, text: str) -> str:
        return f"{text}.{self._cipher.derive(f'log token {text}').hex()}"

    def _is_valid(self, token: str) -> bool:
        if not (token.isascii() and same_secret(token, self._signed(token.rpartition(".")[0]))):
            return False
        # A LogRequest for an earlier token may have been created while the policy was missing.
        return int(token.partition(".")[0]) / 1000 > max(time.time() - TOKEN_SECONDS, self._policy_missed_at)

    async def _require_policy(self) -> None:
        if (now := time.monotonic()) < self._check_policy_at:
            return
        try:
            if not await policy.checks_log_requests(self._kube, self._scope.home):
                self._policy_missed_at = time.time()
                raise web.HTTPForbidden(text=policy.MISSING_FOR_LOGS)
        except NotUsableError as unknown:
            raise web.HTTPForbidden(text=str(unknown)) from None
        self._check_policy_at = now + POLICY_SECONDS
