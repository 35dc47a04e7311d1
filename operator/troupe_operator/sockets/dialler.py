"""Dials inbound RTEs. Every operator does, so the RTE has another socket at hand when one operator goes."""

import asyncio
import contextlib
import ssl

from cryptography.exceptions import InvalidTag

from troupe_core.ledger import runners
from troupe_core.ledger.database import Record
from troupe_core.protocol import wire
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import in_background
from troupe_operator.context import Operator
from troupe_operator.control.store import NotUsableError, data_of, read_secret
from troupe_operator.sockets.hub import Hub

ALREADY_CONNECTED = 409
REDIAL_SECONDS = 1


class Dialler:
    def __init__(self, op: Operator, hub: Hub) -> None:
        self._op, self._hub = op, hub
        self.session = wire.dialler()
        self._dialling: set[int] = set()

    def review(self, rows: list[Record]) -> None:
        for row in rows:
            # While one replica drains and its successor starts, both are behind the address.
            lacking = self._hub.count(row.id) < max(len(row.members), 1) or not row.ready_replicas
            if row.mode == "Inbound" and row.approved and row.fingerprint and lacking and row.id not in self._dialling:
                self._dialling.add(row.id)
                in_background(self._connect(row))

    async def _connect(self, row: Record) -> None:
        socket = None
        try:
            with contextlib.suppress(UnavailableError):
                socket = await self._dial(row)
            if socket is None:
                await asyncio.sleep(REDIAL_SECONDS)
        finally:
            self._dialling.discard(row.id)
        if socket is not None:
            await self._hub.serve(socket, row)
            self._op.runners_changed.set()

    async def _dial(self, row: Record) -> wire.Socket | None:
        op = self._op
        runner = op.runners.held.get(f"{row.namespace}/{row.name}")
        if not runner or not (reference := runner["spec"].get("tokenSecretRef")):
            return None
        try:
            authority = data_of(await read_secret(op.kube, row.namespace, reference["name"], "runner")).get("ca.crt")
            tls = ssl.create_default_context(cadata=authority.decode("utf-8-sig") if authority else None)
            headers = {"Authorization": f"Bearer {runners.token_of(row, op.seal)}", wire.OPERATOR_HEADER: str(op.id)}
            return await wire.dial(self.session, row.url, tls, headers)
        except (OSError, ValueError, InvalidTag, NotUsableError) as error:
            is_duplicate = isinstance(error, wire.NotAcceptedError) and error.status == ALREADY_CONNECTED
            if not is_duplicate and (row.trouble or not row.ready_replicas):
                await runners.note_trouble(op.db, row.id, f"cannot dial {row.url}: {error}")
            return None
