"""The socket modes, in which the RTE (the program that runs Ansible) has no database credentials, only its token.

The RTE sends its calls over a WebSocket to an operator, which makes them on the database. In outbound mode the RTE
opens that socket. In inbound mode it listens, and each operator opens one.
"""

import asyncio
import contextlib
import itertools
import random
import ssl
import urllib.request
from urllib.parse import urlsplit

from aiohttp import web

from troupe_core.protocol import link, wire
from troupe_core.protocol.relay import RelayReply, RelayRequest
from troupe_core.runtime import program
from troupe_core.runtime.errors import RefusedError, SettingError, UnavailableError
from troupe_core.runtime.tasks import log
from troupe_rte.replica.server import create_authenticated_application
from troupe_rte.replica.worker import Worker
from troupe_rte.settings import RteSettings

FIRST_REDIAL_SECONDS, LAST_REDIAL_SECONDS = 0.1, 5


class SocketLink:
    """Implements `Link` over the open sockets. Each call uses the last one in `_sockets`, normally the newest."""

    def __init__(self) -> None:
        self._sockets: dict[wire.Socket, dict[int, asyncio.Future[wire.Reply]]] = {}
        self._call_ids = itertools.count()

    async def heartbeat(self, beat: link.Heartbeat) -> link.HeartbeatReply:
        reply = await self._call(wire.HeartbeatCall(id=next(self._call_ids), body=beat))
        return reply.heartbeat or link.HeartbeatReply(accepted=False)

    async def claim(self, claim: link.Claim) -> link.Assignment | None:
        return (await self._call(wire.ClaimCall(id=next(self._call_ids), body=claim))).assignment

    async def append(self, batch: link.Batch) -> None:
        await self._call(wire.AppendCall(id=next(self._call_ids), body=batch))

    async def finish(self, finish: link.Finish) -> None:
        await self._call(wire.FinishCall(id=next(self._call_ids), body=finish))

    async def relay(self, step: RelayRequest) -> RelayReply:
        return (await self._call(wire.RelayCall(id=next(self._call_ids), body=step))).relay or RelayReply()

    async def facts(self, query: link.FactQuery) -> link.FactChanges:
        return (await self._call(wire.FactsCall(id=next(self._call_ids), body=query))).facts or link.FactChanges()

    async def _call(self, call: wire.Call) -> wire.Reply:
        if not self._sockets:
            raise UnavailableError("no operator is connected")
        socket, pending = next(reversed(self._sockets.items()))
        pending[call.id] = answer = asyncio.get_running_loop().create_future()
        try:
            await wire.send(socket, call)
            reply: wire.Reply = await answer
        except ConnectionError:
            raise UnavailableError("the socket has closed") from None
        finally:
            del pending[call.id]
        if reply.refused:
            raise RefusedError(reply.refused)
        if reply.unavailable:
            if socket in self._sockets:  # Another operator may still reach the database, so this socket is used last.
                self._sockets = {socket: pending} | self._sockets
            raise UnavailableError(reply.unavailable)
        return reply

    async def use_socket(self, socket: wire.Socket, worker: Worker) -> None:
        """Offer the socket for calls, and handle the operator's replies and hints, until the socket closes."""
        pending = self._sockets[socket] = {}
        log.info("connected to an operator")
        worker.beat_now.set()
        try:
            async for message in wire.receive_messages(socket, wire.FROM_OPERATOR):
                if isinstance(message, wire.Reply):
                    if (answer := pending.get(message.id)) and not answer.done():
                        answer.set_result(message)
                elif message.type == "check":
                    worker.beat_now.set()
                elif worker.refusal:
                    await wire.send(socket, wire.Refused())
                else:
                    worker.claim_soon()
        except ConnectionError as error:
            log.warning("the socket has closed: %s", error)
        finally:
            del self._sockets[socket]
            for number, answer in pending.items():
                if not answer.done():
                    answer.set_result(wire.Reply(id=number, unavailable="the socket has closed"))
            worker.beat_now.set()
            await socket.close()


class OutboundMode:
    """Keeps a socket open to the operator at APP_URL, and reconnects with a growing pause."""

    def __init__(self, settings: RteSettings) -> None:
        self.link = SocketLink()
        self._url = settings.app_url or ""
        self._headers = {"Authorization": f"Bearer {settings.rte_token}", wire.RUNNER_HEADER: settings.rte_name or ""}
        self._headers |= {wire.JOIN_HEADER: settings.rte_join_token} if settings.rte_join_token else {}
        self._headers |= {wire.POOLED_HEADER: "1"} if settings.rte_pooled else {}
        try:
            self._tls = ssl.create_default_context(cafile=settings.tls_ca_file)
        except OSError as error:
            raise SettingError(f"TLS_CA_FILE: not a certificate: {error}") from None

    def _proxy(self) -> str | None:
        proxy = urllib.request.getproxies().get("https")
        if not proxy or urllib.request.proxy_bypass(urlsplit(self._url).netloc):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    async def serve(self, worker: Worker) -> None:
        pause, last_error = FIRST_REDIAL_SECONDS, None
        async with wire.create_client_session() as session:
            while True:
                try:
                    socket = await wire.dial(session, self._url, self._tls, self._headers, self._proxy())
                except ConnectionError as error:
                    if str(error) != last_error:
                        log.warning("no socket to %s: %s", self._url, error)
                    pause, last_error = min(2 * pause, LAST_REDIAL_SECONDS), str(error)
                else:
                    await self.link.use_socket(socket, worker)
                    pause, last_error = FIRST_REDIAL_SECONDS, None
                await asyncio.sleep(pause * random.uniform(0.5, 1))  # The jitter spreads out many RTEs' reconnects.


class InboundMode:
    """Listens with TLS, and accepts one socket from each operator."""

    def __init__(self, settings: RteSettings) -> None:
        assert settings.tls_cert_file
        self.link = SocketLink()
        self._settings = settings
        self._tls = wire.ServerTls(settings.tls_cert_file, settings.tls_key_file)

    async def serve(self, worker: Worker) -> None:
        operators: set[str] = set()

        async def accept(request: web.Request) -> web.StreamResponse:
            # Several replicas may share one address. An operator keeps dialling until it has reached each of them.
            if (operator := request.headers.get(wire.OPERATOR_HEADER, "")) in operators:
                raise wire.handshake_error(web.HTTPConflict, "this operator has a socket already")
            with contextlib.ExitStack() as stack:
                operators.add(operator)
                stack.callback(operators.discard, operator)
                await self.link.use_socket(socket := await wire.accept(request), worker)
            return socket

        settings = self._settings
        app = create_authenticated_application(settings.rte_token)
        app.router.add_get(wire.PATH, accept)
        port = settings.rte_socket_port
        listener = await program.listen(
            app, settings.listen_host, port, "RTE_SOCKET_PORT", ssl_context=self._tls.context
        )
        try:
            await self._tls.reload_periodically()
        finally:
            await listener.cleanup()
