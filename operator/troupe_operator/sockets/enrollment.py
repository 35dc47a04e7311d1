"""Accepts WebSockets from outbound RTEs, the programs that run Ansible elsewhere and connect to the operator.

An RTE sends a Runner's name and its own token, and gets a socket if an approved Runner has both. With ALLOW_JOINING,
an unknown RTE can join: the operator creates a Runner for it, which an admin must approve unless the RTE also sent a
valid join token. Such a Runner does not hold the RTE's token, but two annotations derived from it: a fingerprint, and
a proof that is valid only in the Runner's namespace, so that a copy of the Runner elsewhere cannot capture the RTE.
"""

import asyncio
import contextlib
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from troupe_core import API_VERSION, GROUP
from troupe_core.api.resource import Body
from troupe_core.api.runner import FINGERPRINT_ANNOTATION, PROOF_ANNOTATION, Runner
from troupe_core.database import runners
from troupe_core.database.rows import RunnerRow
from troupe_core.kube.client import ApiError
from troupe_core.protocol import wire
from troupe_core.runtime.errors import NotUsableError, UnavailableError
from troupe_core.runtime.tasks import gather_all
from troupe_core.security import join_tokens
from troupe_core.security.encryption import fingerprint, join_proof, same_secret
from troupe_operator.control.context import Component, Context
from troupe_operator.control.references import SHORTEST_TOKEN, data_of, read_secret
from troupe_operator.sockets.hub import SocketHub

REQUEST_LABEL = f"{GROUP}/join-request"
# An RTE names its Runner as `name` or as `namespace/name`.
NAME = re.compile(r"(?:([a-z0-9][-a-z0-9]{0,62})/)?([a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)")
MAX_PENDING = 20
MAX_HANDSHAKES = 50
UNKNOWN = "no Outbound Runner has this name and token"
PENDING = "waiting for approval: troupe approve -n {} {}"


def _is_pending(runner: Runner) -> bool:
    """Whether the Runner is a request to join that nobody has edited. One whose approval was withdrawn is not."""
    return REQUEST_LABEL in runner.metadata.labels and runner.metadata.generation == 1


@dataclass(frozen=True)
class JoinRequest:
    """What an RTE that has no approved Runner has sent."""

    namespace: str | None
    name: str
    token: str = field(repr=False)
    join_token: str | None = field(repr=False)
    pooled: bool

    def annotations(self, namespace: str) -> dict[str, str]:
        return {FINGERPRINT_ANNOTATION: fingerprint(self.token), PROOF_ANNOTATION: join_proof(self.token, namespace)}


class Enrollment(Component):
    """The HTTP application on SOCKET_PORT, which authenticates an RTE and then hands its socket to the hub."""

    def __init__(self, context: Context, hub: SocketHub, *, allow_joining: bool) -> None:
        super().__init__(context)
        self._store, self._hub, self._allow_joining = self.stores[Runner], hub, allow_joining
        self._handshakes = asyncio.Semaphore(MAX_HANDSHAKES)
        self._joining = asyncio.Lock()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        app.router.add_get(wire.PATH, self._accept)
        return app

    async def _accept(self, request: web.Request) -> web.StreamResponse:
        if self._handshakes.locked():
            raise wire.handshake_error(web.HTTPTooManyRequests, "too many RTEs are dialling at once")
        try:
            async with self._handshakes:
                runner = await self._authenticate(request)
        except UnavailableError:
            cause = "the operator cannot reach the database or the cluster"
            raise wire.handshake_error(web.HTTPServiceUnavailable, cause) from None
        if self._hub.is_full(runner):
            cause = f"this Runner has {self._hub.count(runner.id)} sockets already"
            raise wire.handshake_error(web.HTTPTooManyRequests, cause)
        socket = await wire.accept(request)
        # aiohttp cancels a handler whose client has gone, but the hub must still record the disconnection.
        await asyncio.shield(self._hub.serve(socket, runner))
        return socket

    async def _authenticate(self, request: web.Request) -> RunnerRow:
        """Returns the RTE's approved runner, or raises the HTTP response that refuses the RTE."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        named = NAME.fullmatch(request.headers.get(wire.RUNNER_HEADER, ""))
        if len(token) < SHORTEST_TOKEN or not token.isprintable() or not named:
            raise wire.handshake_error(web.HTTPUnauthorized, UNKNOWN)
        namespace, name = named.groups()
        # The lookup ignores the join token, so that revoking one does not lock out the RTEs that have joined with it.
        row = await runners.find_outbound(self.db, namespace, name, token)
        if row and row.join_proof == runners.WAIVED and (known := self._store.cached.get(row.key)):
            # This RTE joined before there were proofs. Its Runner gets one now, which survives a loss of the database.
            with contextlib.suppress(ApiError):
                proof = {PROOF_ANNOTATION: join_proof(token, row.namespace)}
                await self._store.patch(known, {"metadata": {"annotations": proof}})
        if row and row.approved:
            return row
        if self._allow_joining:
            join_token, pooled = request.headers.get(wire.JOIN_HEADER), wire.POOLED_HEADER in request.headers
            async with self._joining:
                await self._join(JoinRequest(row.namespace if row else namespace, name, token, join_token, pooled))
        if row:
            raise wire.handshake_error(web.HTTPForbidden, PENDING.format(row.namespace, name))
        raise wire.handshake_error(web.HTTPUnauthorized, UNKNOWN)

    async def _join(self, request: JoinRequest) -> None:
        """Creates or approves the RTE's Runner, and raises the HTTP response that tells the RTE what happens next.

        This returns only if the name belongs to another RTE. The caller's refusal then does not reveal that.
        """
        secret = await self._read_join_secret(request.join_token) if request.join_token else None
        home = self.scope.home
        namespace = _join_terms(secret).get("namespace", home) if secret else request.namespace or home
        if (request.namespace or namespace) != namespace or not self.scope.serves(namespace):
            raise wire.handshake_error(web.HTTPForbidden, "this RTE cannot join in that namespace")
        known = await self._store.get(f"{namespace}/{request.name}")
        if not known:
            await self._create_runner(namespace, request, secret)
        elif known.metadata.annotations.get(FINGERPRINT_ANNOTATION) == fingerprint(request.token):
            await self._update_runner(known, request, secret)
        elif secret:
            raise wire.handshake_error(web.HTTPUnauthorized, f"the Runner {known.key} exists, with another token")
        else:
            return
        # The RTE dials again, and by then the Runner controller has written the row.
        raise wire.handshake_error(web.HTTPServiceUnavailable, "joined; the Runner is being recorded")

    async def _update_runner(self, runner: Runner, request: JoinRequest, secret: Body | None) -> None:
        """Lets a join token supply a missing proof or approval. Without one, an unapproved Runner is refused."""
        annotations = request.annotations(runner.namespace)
        if secret and runner.metadata.annotations.get(PROOF_ANNOTATION) != annotations[PROOF_ANNOTATION]:
            await self._store.patch(runner, {"metadata": {"annotations": annotations}})
        elif secret and _is_pending(runner):
            await self._count_use(secret)
            await self._store.patch(runner, {"spec": {"approved": True}})
        elif not runner.spec.approved:
            raise wire.handshake_error(web.HTTPForbidden, PENDING.format(runner.namespace, runner.name))

    async def _create_runner(self, namespace: str, request: JoinRequest, secret: Body | None) -> None:
        """With a join token's Secret, the new Runner is approved at once. Without one, the RTE is told to wait."""
        if secret:
            await self._count_use(secret)
        elif sum(map(_is_pending, self._store.cached.values())) >= MAX_PENDING:
            raise wire.handshake_error(web.HTTPTooManyRequests, f"{MAX_PENDING} requests to join are waiting already")
        labels, annotations = {} if secret else {REQUEST_LABEL: "true"}, request.annotations(namespace)
        metadata = {"namespace": namespace, "name": request.name, "labels": labels, "annotations": annotations}
        spec = {"mode": "Outbound", "approved": secret is not None} | ({"pooled": True} if request.pooled else {})
        body = {"apiVersion": API_VERSION, "kind": Runner.kind, "metadata": metadata, "spec": spec}
        if created := await self.kube.create(body):
            # The Runner must count against MAX_PENDING before the watch reports it.
            self._store.remember(Runner(created))
        if not secret:
            raise wire.handshake_error(web.HTTPForbidden, PENDING.format(namespace, request.name))

    async def _read_join_secret(self, join_token: str) -> Body:
        """Returns the Secret that makes a join token valid. The refusal does not reveal what is wrong with one."""
        invalid = wire.handshake_error(web.HTTPUnauthorized, "the join token is wrong, revoked or expired")
        if not (parts := join_tokens.TOKEN.fullmatch(join_token)):
            raise invalid
        try:
            secret = await read_secret(self.kube, self.scope.home, join_tokens.secret_name(parts[1]), "join")
            terms = _join_terms(secret)
            expiration = datetime.fromisoformat(terms.get("expiration", "9999-01-01T00:00Z"))
            is_current = expiration > datetime.now(UTC) and int(terms.get("uses", 1)) > 0
        except (NotUsableError, ValueError, TypeError):
            raise invalid from None
        if not (is_current and same_secret(parts[2], terms.get("token-secret", ""))):
            raise invalid
        return secret

    async def _count_use(self, secret: Body) -> None:
        """Counts one use of a join token that has a limit. The database counts, so that all operators agree."""
        uses = _join_terms(secret).get("uses")
        if uses and not await runners.use_join_token(self.db, secret["metadata"]["uid"], int(uses)):
            raise wire.handshake_error(web.HTTPUnauthorized, "the join token is used up")

    async def expire_requests(self, seconds: float) -> None:
        """Deletes the Runners that have waited this long for approval."""

        def has_expired(runner: Runner) -> bool:
            created = runner.metadata.creation_timestamp.timestamp()
            return _is_pending(runner) and time.time() - created > seconds

        await gather_all(*map(self._store.delete, filter(has_expired, self._store.cached.values())))


def _join_terms(secret: Body) -> dict[str, str]:
    """Returns a join token's Secret as text: `token-secret`, and optionally `namespace`, `expiration` and `uses`."""
    return {key: value.decode(errors="replace").strip() for key, value in data_of(secret).items()}
