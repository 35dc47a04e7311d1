"""Proxies on loopback that cut an RTE's connection at a chosen call, to test what happens when a reply is lost."""

import asyncio
import json
import select
import socket
import socketserver
import ssl
import threading

import aiohttp
from aiohttp import web

from hack.balancer import Balancer
from hack.processes import free_port
from troupe_core.protocol import wire


class Cuts:
    """Decides which replies to lose. Each entry is a type of call, and how many such calls to let through first."""

    def __init__(self):
        self.planned = []

    def now(self, kind):
        if not self.planned or self.planned[0][0] != kind:
            return False
        _, skip = self.planned.pop(0)
        self.planned[:0] = [(kind, skip - 1)] if skip else []
        return not skip


class SocketTap:
    """A WebSocket proxy that terminates TLS, and can close both sides instead of forwarding a reply."""

    def __init__(self, stack, target_port):
        self.cuts, self.port = Cuts(), free_port()
        self._target, self._trust = (
            f"https://127.0.0.1:{target_port}",
            ssl.create_default_context(cafile=stack.certificate),
        )
        app = web.Application()
        app.router.add_get(wire.PATH, self._relay)
        runner, loop = web.AppRunner(app, shutdown_timeout=2), asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        site = web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=wire.ServerTls(*stack.tls.values()).context)
        loop.run_until_complete(site.start())
        threading.Thread(target=loop.run_forever, daemon=True).start()
        stack.cleanup.callback(loop.call_soon_threadsafe, loop.stop)

        async def close():
            await runner.cleanup()
            # The relay of a socket that was cut may still be closing its other side.
            for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

        stack.cleanup.callback(lambda: asyncio.run_coroutine_threadsafe(close(), loop).result())

    async def _relay(self, request):
        kinds = {}

        async def copy(source, target):
            async for frame in source:
                message = json.loads(frame.data)
                if message["type"] != "reply":
                    kinds[message.get("id")] = message["type"]
                elif (kinds[message["id"]] != "claim" or message["assignment"]) and self.cuts.now(kinds[message["id"]]):
                    request.transport.abort()
                    return
                await target.send_str(frame.data)

        headers = {
            name: value for name, value in request.headers.items() if name.startswith(("Authorization", "X-Troupe"))
        }
        async with aiohttp.ClientSession() as session:
            try:
                far = await wire.dial(session, self._target, self._trust, headers)
            except ConnectionError:
                raise web.HTTPBadGateway from None
            near = await wire.accept(request)
            ways = [asyncio.create_task(copy(*way)) for way in ((near, far), (far, near))]
            try:
                await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for way in ways:
                    way.cancel()
                await asyncio.gather(*ways, return_exceptions=True)
        return near


class DatabaseTap(Balancer):
    """A PostgreSQL proxy that lets a call commit and then loses its reply."""

    def __init__(self, *arguments):
        self.cuts = Cuts()
        super().__init__(*arguments)

    def passes(self, data, *, upstream):
        # A result's column is named after its function, and a claim that found a run returns a uuid.
        kinds = (kind for kind in ("claim", "append", "finish") if not upstream and f"troupe_{kind}".encode() in data)
        if any((kind != "claim" or data.count(b"-") >= 4) and self.cuts.now(kind) for kind in kinds):
            raise ConnectionAbortedError
        return True


class Blackhole(Balancer):
    """A proxy that can drop all traffic on the open connections without closing them."""

    def __init__(self, *arguments):
        self._active, self._dead = set(), set()
        super().__init__(*arguments)

    def swallow(self):
        self._dead |= self._active

    def passes(self, data, *, upstream):
        self._active.add(threading.current_thread())
        return threading.current_thread() not in self._dead


class ConnectProxy(socketserver.ThreadingTCPServer):
    """An HTTP proxy that tunnels to loopback, and records each target."""

    daemon_threads = True

    def __init__(self, stack):
        self.asked = asked = []

        class Tunnel(socketserver.BaseRequestHandler):
            def handle(self):
                asked.append(self.request.recv(65536).split()[1].decode())
                with socket.create_connection(("127.0.0.1", int(asked[-1].rpartition(":")[2]))) as far:
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    other = {self.request: far, far: self.request}
                    while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                        other[source].sendall(data)

        super().__init__(("127.0.0.1", 0), Tunnel)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        stack.cleanup.callback(self.shutdown)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
