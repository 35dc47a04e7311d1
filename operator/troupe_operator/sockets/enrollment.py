"""The listener that outbound RTEs dial: it lets known ones in, and lets unknown ones ask to join."""

import asyncio
import contextlib
import re
import time
from datetime import UTC, datetime

from aiohttp import web

from troupe_core import API_VERSION, GROUP
from troupe_core.api.resource import Body
from troupe_core.api.runner import FINGERPRINT_ANNOTATION, PROOF_ANNOTATION, Runner
from troupe_core.database import runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import RunnerRow
from troupe_core.kube.client import ApiError, Kube
from troupe_core.protocol import wire
from troupe_core.runtime.errors import NotUsableError, UnavailableError
from troupe_core.runtime.tasks import all_of
from troupe_core.security import join_tokens
from troupe_core.security.encryption import fingerprint, join_proof, same_secret
from troupe_operator.control.health import Scope
from troupe_operator.control.references import data_of, read_secret
from troupe_operator.control.store import Store
from troupe_operator.sockets.hub import SocketHub

REQUEST_LABEL = f"{GROUP}/join-request"
NAME = re.compile(r"(?:([a-z0-9][-a-z0-9]{0,62})/)?([a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)")
MAX_PENDING = 20
MAX_HANDSHAKES = 50
UNKNOWN = "no Outbound Runner has this name and token"
PENDING = "waiting for approval: troupe approve -n {} {}"


def _is_pending(runner: Runner) -> bool:
    """Asked to join, and untouched since. One whose approval was withdrawn is not."""
    return REQUEST_LABEL in runner.metadata.labels and runner.metadata.generation == 1


class Enrollment:
    def __init__(
        self, db: Database, kube: Kube, store: Store[Runner], hub: SocketHub, scope: Scope, *, allow_joining: bool
    ) -> None:
        self._db, self._kube, self._store, self._hub, self._scope = db, kube, store, hub, scope
        self._allow_joining = allow_joining
        self._handshakes = asyncio.Semaphore(MAX_HANDSHAKES)
        self._joining = asyncio.Lock()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=0)
        app.router.add_get(wire.PATH, self._accept)
        return app

    async def _accept(self, request: web.Request) -> web.StreamResponse:
        if self._handshakes.locked():
            raise wire.refusal(web.HTTPTooManyRequests, "too many RTEs are dialling at once")
        try:
            async with self._handshakes:
                runner = await self._identify(request)
        except UnavailableError:
            raise wire.refusal(
                web.HTTPServiceUnavailable, "the operator cannot reach the database or the cluster"
            ) from None
        if self._hub.is_full(runner):
            raise wire.refusal(web.HTTPTooManyRequests, f"this Runner has {self._hub.count(runner.id)} sockets already")
        socket = await wire.accept(request)
        # aiohttp cancels a handler whose client has gone, and the ledger must still be told.
        await asyncio.shield(self._hub.serve(socket, runner))
        return socket

    async def _identify(self, request: web.Request) -> RunnerRow:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        named = NAME.fullmatch(request.headers.get(wire.RUNNER_HEADER, ""))
        if len(token) < 16 or not token.isprintable() or not named:
            raise wire.refusal(web.HTTPUnauthorized, UNKNOWN)
        name = named[2]
        join_token = request.headers.get(wire.JOIN_HEADER) if self._allow_joining else None
        # A runner that has joined needs its join token no more, even to tell its namespace.
        row = await runners.outbound(self._db, named[1], name, token)
        if row and row.join_proof == runners.WAIVED and (known := self._store.held.get(row.key)):
            with contextlib.suppress(ApiError):  # So that it outlives the ledger.
                proof = {PROOF_ANNOTATION: join_proof(token, row.namespace)}
                await self._store.patch(known, {"metadata": {"annotations": proof}})
        if row and row.approved:
            return row
        if self._allow_joining:
            wishes = {"pooled": True} if wire.POOLED_HEADER in request.headers else {}
            async with self._joining:
                await self._join(row.namespace if row else named[1], name, token, join_token, wishes)
        if row:
            raise wire.refusal(web.HTTPForbidden, PENDING.format(row.namespace, name))
        raise wire.refusal(web.HTTPUnauthorized, UNKNOWN)

    async def _join(self, namespace: str | None, name: str, token: str, join_token: str | None, wishes: Body) -> None:
        """Returns if the name is taken, and raises the answer if it has made or approved a Runner."""
        secret = await self._join_secret(join_token) if join_token else None
        allowed = _terms(secret).get("namespace", self._scope.home) if secret else namespace or self._scope.home
        if (namespace or allowed) != allowed or not self._scope.serves(allowed):
            raise wire.refusal(web.HTTPForbidden, "this RTE cannot join in that namespace")
        known = await self._store.get(f"{allowed}/{name}")
        notes = {FINGERPRINT_ANNOTATION: fingerprint(token), PROOF_ANNOTATION: join_proof(token, allowed)}
        if known:
            if known.metadata.annotations.get(FINGERPRINT_ANNOTATION) != fingerprint(token):
                if secret:
                    raise wire.refusal(web.HTTPUnauthorized, f"the Runner {allowed}/{name} exists, with another token")
                return
            if secret and known.metadata.annotations.get(PROOF_ANNOTATION) != notes[PROOF_ANNOTATION]:
                await self._store.patch(known, {"metadata": {"annotations": notes}})
            elif secret and _is_pending(known):
                await self._spend(secret)
                await self._store.patch(known, {"spec": {"approved": True}})
            elif not known.spec.approved:
                raise wire.refusal(web.HTTPForbidden, PENDING.format(allowed, name))
        else:
            if secret:
                await self._spend(secret)
            elif sum(map(_is_pending, self._store.held.values())) >= MAX_PENDING:
                raise wire.refusal(web.HTTPTooManyRequests, f"{MAX_PENDING} requests to join are waiting already")
            await self._create(allowed, name, notes, wishes, approved=secret is not None)
            if not secret:
                raise wire.refusal(web.HTTPForbidden, PENDING.format(allowed, name))
        raise wire.refusal(web.HTTPServiceUnavailable, "joined; the Runner is being recorded")

    async def _create(self, namespace: str, name: str, notes: dict[str, str], wishes: Body, *, approved: bool) -> None:
        labels = {} if approved else {REQUEST_LABEL: "true"}
        metadata = {"namespace": namespace, "name": name, "labels": labels, "annotations": notes}
        spec = {"mode": "Outbound", "approved": approved} | wishes
        created = await self._kube.create(
            {"apiVersion": API_VERSION, "kind": "Runner", "metadata": metadata, "spec": spec}
        )
        if created:
            self._store.see(Runner(created))  # So that it counts against the cap at once.

    async def _join_secret(self, join_token: str) -> Body:
        invalid = wire.refusal(web.HTTPUnauthorized, "the join token is wrong, revoked or expired")
        if not (parts := join_tokens.TOKEN.fullmatch(join_token)):
            raise invalid
        try:
            secret = await read_secret(self._kube, self._scope.home, join_tokens.secret_name(parts[1]), "join")
            terms = _terms(secret)
            expiration = datetime.fromisoformat(terms.get("expiration", "9999-01-01T00:00Z"))
            is_current = expiration > datetime.now(UTC) and int(terms.get("uses", 1)) > 0
        except (NotUsableError, ValueError, TypeError):
            raise invalid from None
        if not (is_current and same_secret(parts[2], terms.get("token-secret", ""))):
            raise invalid
        return secret

    async def _spend(self, secret: Body) -> None:
        uses = _terms(secret).get("uses")
        if uses and not await runners.use_join_token(self._db, secret["metadata"]["uid"], int(uses)):
            raise wire.refusal(web.HTTPUnauthorized, "the join token is used up")

    async def expire_requests(self, seconds: float) -> None:
        def has_expired(runner: Runner) -> bool:
            asked = runner.metadata.creation_timestamp.timestamp()
            return _is_pending(runner) and time.time() - asked > seconds

        await all_of(*map(self._store.delete, filter(has_expired, self._store.held.values())))


def _terms(secret: Body) -> dict[str, str]:
    return {key: value.decode(errors="replace").strip() for key, value in data_of(secret).items()}
