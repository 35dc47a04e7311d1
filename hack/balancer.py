"""Spreads TCP connections over ports on loopback, as a Service does: `python -m hack.balancer PORT BACKEND...`."""

import contextlib
import itertools
import socket
import sys
import threading


class Balancer:
    def __init__(self, port: int, backends: list[int]) -> None:
        self.port = port
        self.backends = backends
        self._turns = itertools.count()
        self._open: set[socket.socket] = set()
        self.listen()

    def listen(self) -> None:
        self._listener = self._bind()
        threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def take_in_turn(self, *backends: int) -> None:
        """Replaces the backends, and starts the rotation again at the first one."""
        self.backends[:], self._turns = backends, itertools.count()

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def cut(self) -> None:
        """Closes the open connections, and goes on accepting new ones."""
        for connection in list(self._open):
            _hang_up(connection)

    def passes(self, data: bytes, *, upstream: bool) -> bool:
        """Whether to forward this data. The tests' proxies override this to lose traffic."""
        return True

    def _bind(self) -> socket.socket:
        return socket.create_server(("127.0.0.1", self.port))

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, ZeroDivisionError):
            backend = self.backends[next(self._turns) % len(self.backends)]
            with socket.create_connection(("127.0.0.1", backend)) as server:
                self._open |= {client, server}
                back = threading.Thread(target=self._copy, args=(server, client, False), daemon=True)
                back.start()
                self._copy(client, server, True)
                back.join()
                self._open -= {client, server}

    def _copy(self, source: socket.socket, target: socket.socket, upstream: bool) -> None:
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self.passes(data, upstream=upstream):
                    target.sendall(data)
        _hang_up(source)
        _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    port, *backends = map(int, sys.argv[1:])
    Balancer(port, backends)
    threading.Event().wait()
