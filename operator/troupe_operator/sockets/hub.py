"""Holds the sockets of RTEs, and speaks to the ledger for each within its own runner."""

import asyncio
import contextlib
from uuid import UUID

from troupe_core import NO_DATABASE
from troupe_core.api.states import Reason
from troupe_core.database import runners
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.database.replicas import Bounds, DatabaseLink
from troupe_core.database.rows import Pool, RunnerRow
from troupe_core.protocol import wire
from troupe_core.protocol.link import MAX_SOCKET_REPLICAS
from troupe_core.runtime.errors import RefusedError, UnavailableError
from troupe_core.runtime.tasks import in_background, log
from troupe_core.security.encryption import Cipher
from troupe_operator.control.metrics import Metrics

# Further calls stay unread in the socket, which bounds an RTE's share of memory and connections.
CALLS_AT_ONCE = 4
MAX_SOCKETS, MAX_POOLED_SOCKETS = 8, MAX_SOCKET_REPLICAS
DISCONNECTED = "no operator holds a socket to the RTE"


class Connection:
    def __init__(
        self, db: Database, cipher: Cipher, metrics: Metrics, socket: wire.Socket, runner: RunnerRow, bounds: Bounds
    ) -> None:
        self.socket, self.runner = socket, runner
        self.incarnation: UUID | None = None
        self._db, self._metrics, self._bounds = db, metrics, bounds
        self._link = DatabaseLink(db, cipher, runner.fingerprint or "", bounds=bounds)
        self._room = asyncio.Semaphore(CALLS_AT_ONCE)
        self._hints: set[str] = set()

    def hint(self, hint: wire.Hint) -> None:
        """Never waits, and never piles up behind an RTE that does not read."""

        async def send() -> None:
            with contextlib.suppress(ConnectionError):
                await wire.send(self.socket, hint)
            self._hints.discard(hint.type)

        if hint.type not in self._hints:
            self._hints.add(hint.type)
            in_background(send())

    def close(self, reason: str) -> None:
        in_background(wire.close(self.socket, reason))

    async def converse(self) -> None:
        try:
            async for message in wire.messages(self.socket, wire.FROM_RTE):
                await self._room.acquire()
                in_background(self._answer(message))
        except ConnectionError as error:
            log.info("the socket of %s has closed: %s", self.runner.key, error)
        if self.incarnation:
            with contextlib.suppress(UnavailableError):
                await runners.set_socket_error(self._db, self.runner.id, self.incarnation, DISCONNECTED)

    async def _answer(self, message: wire.Call | wire.Refused) -> None:
        try:
            if isinstance(message, wire.Refused):
                await self._refused()
            else:
                await self._send(await self._reply(message))
        except ConnectionError:
            pass
        except UnavailableError:
            if not isinstance(message, wire.Refused):
                await wire.close(self.socket, NO_DATABASE)
        except Exception as error:
            reason = str(error) if isinstance(error, wire.ProtocolError) else "the ledger cannot take that message"
            log.warning("closing the socket of %s: %s (%s)", self.runner.name, reason, type(error).__name__)
            await wire.close(self.socket, reason)
        finally:
            self._room.release()

    async def _send(self, reply: wire.Reply) -> None:
        try:
            await wire.send(self.socket, reply)
        except RefusedError as error:
            if not (reply.assignment and self.incarnation):
                raise
            cause = f"the run cannot be sent to its RTE: {error}; split it with slices"
            await self._link.turn_down(reply.assignment.run, self.incarnation, Reason.INPUT_TOO_LARGE, cause)
            await wire.send(self.socket, wire.Reply(id=reply.id))

    async def _refused(self) -> None:
        self._metrics.offers.labels(self.runner.namespace, self.runner.name, "full").inc()
        runner = await runners.demand(self._db, self.runner.id)
        if runner and (not runner.has_room if runner.pooled else runner.active_incarnation == self.incarnation):
            await runners.tell_to_wait(self._db, runner.id, runner.now)

    async def _reply(self, call: wire.Call) -> wire.Reply:
        reply = wire.Reply(id=call.id)
        try:
            match call:
                case wire.HeartbeatCall():
                    self._identify(call.body.incarnation)
                    reply.orders = await self._link.heartbeat(call.body)
                    await runners.set_socket_error(self._db, self.runner.id, call.body.incarnation, None)
                case wire.ClaimCall():
                    self._identify(call.body.incarnation)
                    reply.assignment = await self._link.claim(call.body)
                    if reply.assignment:
                        self._metrics.offers.labels(self.runner.namespace, self.runner.name, "claimed").inc()
                case wire.AppendCall():
                    await self._link.append(call.body)
                case wire.FinishCall():
                    await self._link.finish(call.body)
                case wire.FactsCall():
                    reply.facts = await self._link.facts(call.body)
                case wire.RelayCall():
                    self._identify(call.body.incarnation)
                    reply.news = await self._link.relay(call.body)
        except UnavailableError as error:
            reply.unavailable = str(error) if isinstance(error, UnwritableError) else NO_DATABASE
        except RefusedError as error:
            reply.refused = str(error)
        return reply

    def _identify(self, incarnation: UUID) -> None:
        self.incarnation = self.incarnation or incarnation
        if incarnation != self.incarnation:
            raise wire.ProtocolError("one socket speaks for one process")


class SocketHub:
    def __init__(self, db: Database, cipher: Cipher, metrics: Metrics, lease_seconds: float, output_bytes: int) -> None:
        self._db, self._cipher, self._metrics = db, cipher, metrics
        self._lease_seconds, self._output_bytes = lease_seconds, output_bytes
        self._connections: dict[int, set[Connection]] = {}
        self._metrics.sockets.set_function(lambda: sum(map(len, self._connections.values())))

    def count(self, runner: int) -> int:
        return len(self._connections.get(runner, ()))

    def is_full(self, runner: RunnerRow) -> bool:
        return self.count(runner.id) >= (MAX_POOLED_SOCKETS if runner.pooled else MAX_SOCKETS)

    async def serve(self, socket: wire.Socket, runner: RunnerRow) -> None:
        bounds = Bounds(runner.id, self._lease_seconds, self._output_bytes)
        connection = Connection(self._db, self._cipher, self._metrics, socket, runner, bounds)
        self._connections.setdefault(runner.id, set()).add(connection)
        try:
            await connection.converse()
        finally:
            self._connections[runner.id].discard(connection)
            if not self._connections[runner.id]:
                del self._connections[runner.id]
            await socket.close()

    def offer(self, runner: int) -> None:
        for connection in self._connections.get(runner, ()):
            connection.hint(wire.Hint(type="offer"))

    def check(self, incarnation: str) -> None:
        for connection in self._all():
            if str(connection.incarnation) == incarnation:
                connection.hint(wire.Hint(type="check"))

    def _all(self) -> list[Connection]:
        return [connection for connections in self._connections.values() for connection in connections]

    def review(self, rows: list[Pool]) -> None:
        """Close the sockets whose runner no longer vouches for them."""
        present = {row.id: row for row in rows}
        read_at = rows[0].now if rows else None
        for connection in self._all():
            was, row = connection.runner, present.get(connection.runner.id)
            if read_at and was.now > read_at:
                continue  # It was let in on newer knowledge.
            if row is None:
                connection.close("the Runner was deleted")
            elif not row.approved:
                connection.close("the Runner is not approved")
            elif (row.mode, row.url, row.fingerprint) != (was.mode, was.url, was.fingerprint):
                connection.close("the Runner's mode, URL or token has changed")
