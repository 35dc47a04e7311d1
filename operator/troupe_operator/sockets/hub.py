"""Serves the WebSockets of remote RTEs, which run Ansible but have no access to the database.

The operator makes each of an RTE's calls on its behalf. Such an RTE is not trusted, so its calls are confined to its
own runner, and limited in number and size.
"""

import asyncio
import contextlib
from uuid import UUID

from troupe_core import NO_DATABASE
from troupe_core.api.states import Reason
from troupe_core.database import runners
from troupe_core.database.connection import UnwritableError
from troupe_core.database.replicas import DatabaseLink, SocketLimits
from troupe_core.database.rows import Pool, RunnerRow
from troupe_core.protocol import wire
from troupe_core.protocol.link import MAX_SOCKET_REPLICAS
from troupe_core.runtime.errors import RefusedError, UnavailableError
from troupe_core.runtime.tasks import in_background, log
from troupe_operator.control.context import Component, Context

# Further calls stay unread in the socket, which limits one RTE's share of memory and of database connections.
CALLS_AT_ONCE = 4
MAX_SOCKETS, MAX_POOLED_SOCKETS = 8, MAX_SOCKET_REPLICAS
DISCONNECTED = "no operator holds a socket to the RTE"


class RteConnection(Component):
    """One socket to one RTE process."""

    def __init__(self, context: Context, socket: wire.Socket, runner: RunnerRow, limits: SocketLimits) -> None:
        super().__init__(context)
        self.socket, self.runner = socket, runner
        self.incarnation: UUID | None = None
        self._link = DatabaseLink(self.db, self.cipher, runner.fingerprint or "", limits=limits)
        self._call_slots = asyncio.Semaphore(CALLS_AT_ONCE)
        self._pending_hints: set[str] = set()

    def hint(self, hint: wire.Hint) -> None:
        """Send a hint in the background. One of each type may be pending, so none pile up if the RTE stops reading."""

        async def send() -> None:
            with contextlib.suppress(ConnectionError):
                await wire.send(self.socket, hint)
            self._pending_hints.discard(hint.type)

        if hint.type not in self._pending_hints:
            self._pending_hints.add(hint.type)
            in_background(send())

    def close(self, reason: str) -> None:
        in_background(wire.close(self.socket, reason))

    async def serve(self) -> None:
        """Answer the RTE's calls until the socket closes, and then mark the replica as disconnected."""
        try:
            async for message in wire.receive_messages(self.socket, wire.FROM_RTE):
                await self._call_slots.acquire()
                in_background(self._handle_message(message))
        except ConnectionError as error:
            log.info("the socket of %s has closed: %s", self.runner.key, error)
        if self.incarnation:
            with contextlib.suppress(UnavailableError):
                await runners.set_socket_error(self.db, self.runner.id, self.incarnation, DISCONNECTED)

    async def _handle_message(self, message: wire.Call | wire.Refused) -> None:
        try:
            if isinstance(message, wire.Refused):
                await self._handle_refused_offer()
            else:
                await self._send(await self._make_call(message))
        except ConnectionError:
            pass
        except UnavailableError:
            if not isinstance(message, wire.Refused):
                await wire.close(self.socket, NO_DATABASE)
        except Exception as error:
            reason = str(error) if isinstance(error, wire.ProtocolError) else "the database cannot store that message"
            log.warning("closing the socket of %s: %s (%s)", self.runner.name, reason, type(error).__name__)
            await wire.close(self.socket, reason)
        finally:
            self._call_slots.release()

    async def _send(self, reply: wire.Reply) -> None:
        """Send a reply. If it is an assignment that is too large for a socket, fail that run instead."""
        try:
            await wire.send(self.socket, reply)
        except RefusedError as error:
            if not (reply.assignment and self.incarnation):
                raise
            cause = f"the run cannot be sent to its RTE: {error}; split it with slices"
            await self._link.fail_run(reply.assignment.run, self.incarnation, Reason.INPUT_TOO_LARGE, cause)
            await wire.send(self.socket, wire.Reply(id=reply.id))

    async def _handle_refused_offer(self) -> None:
        """Count an offer that the RTE has refused. If no other replica has room, tell the queued Jobs to wait."""
        self.metrics.offers.labels(self.runner.namespace, self.runner.name, "full").inc()
        runner = await runners.load_pool(self.db, self.runner.id)
        if runner and (not runner.has_room if runner.pooled else runner.active_incarnation == self.incarnation):
            await runners.add_waiting_lines(self.db, runner.id, runner.now)

    async def _make_call(self, call: wire.Call) -> wire.Reply:
        reply = wire.Reply(id=call.id)
        try:
            match call:
                case wire.HeartbeatCall():
                    self._check_incarnation(call.body.incarnation)
                    reply.heartbeat = await self._link.heartbeat(call.body)
                    await runners.set_socket_error(self.db, self.runner.id, call.body.incarnation, None)
                case wire.ClaimCall():
                    self._check_incarnation(call.body.incarnation)
                    reply.assignment = await self._link.claim(call.body)
                    if reply.assignment:
                        self.metrics.offers.labels(self.runner.namespace, self.runner.name, "claimed").inc()
                case wire.AppendCall():
                    await self._link.append(call.body)
                case wire.FinishCall():
                    await self._link.finish(call.body)
                case wire.FactsCall():
                    reply.facts = await self._link.facts(call.body)
                case wire.RelayCall():
                    self._check_incarnation(call.body.incarnation)
                    reply.relay = await self._link.relay(call.body)
        except UnavailableError as error:
            reply.unavailable = str(error) if isinstance(error, UnwritableError) else NO_DATABASE
        except RefusedError as error:
            reply.refused = str(error)
        return reply

    def _check_incarnation(self, incarnation: UUID) -> None:
        """Tie the socket to the first process id that it presents, so that one socket cannot act as many replicas."""
        self.incarnation = self.incarnation or incarnation
        if incarnation != self.incarnation:
            raise wire.ProtocolError("one socket speaks for one process")


class SocketHub(Component):
    """All sockets that this operator holds, by the id of their runner."""

    def __init__(self, context: Context, lease_seconds: float, output_bytes: int) -> None:
        super().__init__(context)
        self._lease_seconds, self._output_bytes = lease_seconds, output_bytes
        self._connections: dict[int, set[RteConnection]] = {}
        self.metrics.sockets.set_function(lambda: sum(map(len, self._connections.values())))

    def count(self, runner: int) -> int:
        return len(self._connections.get(runner, ()))

    def is_full(self, runner: RunnerRow) -> bool:
        return self.count(runner.id) >= (MAX_POOLED_SOCKETS if runner.pooled else MAX_SOCKETS)

    async def serve(self, socket: wire.Socket, runner: RunnerRow) -> None:
        limits = SocketLimits(runner.id, self._lease_seconds, self._output_bytes)
        connection = RteConnection(self.context, socket, runner, limits)
        self._connections.setdefault(runner.id, set()).add(connection)
        try:
            await connection.serve()
        finally:
            self._connections[runner.id].discard(connection)
            if not self._connections[runner.id]:
                del self._connections[runner.id]
            await socket.close()

    def offer(self, runner: int) -> None:
        """Tell the runner's replicas that there is a run to claim."""
        for connection in self._connections.get(runner, ()):
            connection.hint(wire.Hint(type="offer"))

    def request_heartbeat(self, incarnation: str) -> None:
        """Ask one replica process for a heartbeat, if this operator holds its socket."""
        for connection in self._list_connections():
            if str(connection.incarnation) == incarnation:
                connection.hint(wire.Hint(type="check"))

    def _list_connections(self) -> list[RteConnection]:
        return [connection for connections in self._connections.values() for connection in connections]

    def close_revoked_sockets(self, rows: list[Pool]) -> None:
        """Close the sockets whose Runner has been deleted, has lost its approval, or has another mode, URL or token."""
        present = {row.id: row for row in rows}
        read_at = rows[0].now if rows else None
        for connection in self._list_connections():
            accepted, row = connection.runner, present.get(connection.runner.id)
            if read_at and accepted.now > read_at:
                continue  # The socket was accepted after `rows` was read, so it knows the runner better.
            if row is None:
                connection.close("the Runner was deleted")
            elif not row.approved:
                connection.close("the Runner is not approved")
            elif (row.mode, row.url, row.fingerprint) != (accepted.mode, accepted.url, accepted.fingerprint):
                connection.close("the Runner's mode, URL or token has changed")
