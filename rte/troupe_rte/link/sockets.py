"""The socket modes: an operator speaks to the ledger for this RTE, which has no other credential than its token."""

import asyncio
import contextlib
import itertools
import random
import ssl
import urllib.request
from urllib.parse import urlsplit

from aiohttp import web

from troupe_core.protocol import wire
from troupe_core.protocol.link import (
    Assignment,
    Batch,
    Claim,
    FactChanges,
    FactQuery,
    Finish,
    Heartbeat,
    HeartbeatReply,
)
from troupe_core.protocol.relay import News, Step
from troupe_core.runtime import program
from troupe_core.runtime.errors import RefusedError, SettingError, UnavailableError
from troupe_core.runtime.tasks import log
from troupe_rte.replica.server import guarded_application
from troupe_rte.replica.worker import Worker
from troupe_rte.settings import RteSettings

FIRST_REDIAL_SECONDS, LAST_REDIAL_SECONDS = 0.1, 5


class SocketLink:
    def __init__(self) -> None:
        self._sockets: dict[wire.Socket, dict[int, asyncio.Future[wire.Reply]]] = {}
        self._numbers = itertools.count()

    async def heartbeat(self, beat: Heartbeat) -> HeartbeatReply:
        reply = await self._call(wire.HeartbeatCall(id=next(self._numbers), body=beat))
        return reply.orders or HeartbeatReply(accepted=False)

    async def claim(self, claim: Claim) -> Assignment | None:
        return (await self._call(wire.ClaimCall(id=next(self._numbers), body=claim))).assignment

    async def append(self, batch: Batch) -> None:
        await self._call(wire.AppendCall(id=next(self._numbers), body=batch))

    async def finish(self, finish: Finish) -> None:
        await self._call(wire.FinishCall(id=next(self._numbers), body=finish))

    async def relay(self, step: Step) -> News:
        return (await self._call(wire.RelayCall(id=next(self._numbers), body=step))).news or News()

    async def facts(self, query: FactQuery) -> FactChanges:
        return (await self._call(wire.FactsCall(id=next(self._numbers), body=query))).facts or FactChanges()

    async def _call(self, call: wire.Call) -> wire.Reply:
        if not self._sockets:
            raise UnavailableError("no operator is connected")
        socket, awaited = next(reversed(self._sockets.items()))
        awaited[call.id] = answer = asyncio.get_running_loop().create_future()
        try:
            await wire.send(socket, call)
            reply: wire.Reply = await answer
        except ConnectionError:
            raise UnavailableError("the socket has closed") from None
        finally:
            del awaited[call.id]
        if reply.refused:
            raise RefusedError(reply.refused)
        if reply.unavailable:
            if socket in self._sockets:  # Another operator may fare better.
                self._sockets = {socket: awaited} | self._sockets
            raise UnavailableError(reply.unavailable)
        return reply

    async def converse(self, socket: wire.Socket, worker: Worker) -> None:
        """Use this socket until it closes."""
        awaited = self._sockets[socket] = {}
        log.info("connected to an operator")
        worker.beat_now.set()
        try:
            async for message in wire.messages(socket, wire.FROM_OPERATOR):
                if isinstance(message, wire.Reply):
                    if (answer := awaited.get(message.id)) and not answer.done():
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
            for number, answer in awaited.items():
                if not answer.done():
                    answer.set_result(wire.Reply(id=number, unavailable="the socket has closed"))
            worker.beat_now.set()
            await socket.close()


class OutboundMode:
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

    def routes(self, _: Worker) -> list[web.RouteDef]:
        return []

    def _proxy(self) -> str | None:
        proxy = urllib.request.getproxies().get("https")
        if not proxy or urllib.request.proxy_bypass(urlsplit(self._url).netloc):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    async def serve(self, worker: Worker) -> None:
        pause, complaint = FIRST_REDIAL_SECONDS, None
        async with wire.dialler() as session:
            while True:
                try:
                    socket = await wire.dial(session, self._url, self._tls, self._headers, self._proxy())
                except ConnectionError as error:
                    if str(error) != complaint:
                        log.warning("no socket to %s: %s", self._url, error)
                    pause, complaint = min(2 * pause, LAST_REDIAL_SECONDS), str(error)
                else:
                    await self.link.converse(socket, worker)
                    pause, complaint = FIRST_REDIAL_SECONDS, None
                await asyncio.sleep(pause * random.uniform(0.5, 1))  # So that a fleet does not return all at once.


class InboundMode:
    def __init__(self, settings: RteSettings) -> None:
        assert settings.tls_cert_file
        self.link = SocketLink()
        self._settings = settings
        self._tls = wire.ServerTls(settings.tls_cert_file, settings.tls_key_file)

    def routes(self, _: Worker) -> list[web.RouteDef]:
        return []

    async def serve(self, worker: Worker) -> None:
        operators: set[str] = set()

        async def accept(request: web.Request) -> web.StreamResponse:
            # An operator dials again while it misses another replica behind the same address.
            if (operator := request.headers.get(wire.OPERATOR_HEADER, "")) in operators:
                raise wire.refusal(web.HTTPConflict, "this operator has a socket already")
            with contextlib.ExitStack() as stack:
                operators.add(operator)
                stack.callback(operators.discard, operator)
                await self.link.converse(socket := await wire.accept(request), worker)
            return socket

        settings = self._settings
        app = guarded_application(settings.rte_token)
        app.router.add_get(wire.PATH, accept)
        port = settings.rte_socket_port
        listener = await program.listen(
            app, settings.listen_host, port, "RTE_SOCKET_PORT", ssl_context=self._tls.context
        )
        try:
            await self._tls.follow_renewals()
        finally:
            await listener.cleanup()
