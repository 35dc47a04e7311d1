"""Starts RTEs, the programs that run Ansible, in a zone: a network namespace that reaches only the operator's socket.

Tests use a zone to show that a runner without access to git still gets its sources, from another runner.
"""

import ctypes
import fcntl
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from hack.balancer import Balancer

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


class Gateway(Balancer):
    """A TCP proxy that listens inside the zone and connects outside it. `carried` counts the bytes sent into the zone."""

    carried = 0

    def __init__(self, port, listener):
        self._bound = listener
        super().__init__(port, [port])

    def _bind(self):
        return self._bound

    def passes(self, data, *, upstream):
        self.carried += 0 if upstream else len(data)
        return True


def _enter_new_network(port):
    """Moves the calling thread into a new network namespace, brings its loopback up, and listens there."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        pytest.skip(f"no network namespace can be made: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    return socket.create_server(("127.0.0.1", port))


def add_zone(stack, fetcher="localhost", replicas=1, default=True, **settings):
    """Declares the runner `zone`, starts its replicas, and returns its gateway.

    A network namespace belongs to one thread and the processes that it starts, so the replicas start on that thread.
    """
    inside, port = stack.cleanup.enter_context(ThreadPoolExecutor(1)), stack.socket_service.port
    gateway = Gateway(port, inside.submit(_enter_new_network, port).result())
    stack.cleanup.callback(gateway.close)
    stack.declare_socket_runner("outbound", "zone", default=default, pooled=True, sourcesFrom={"name": fetcher})
    for _ in range(replicas):
        inside.submit(stack.add_outbound, "zone", RTE_STATE_DIR=stack.folder / "zone", **settings).result()
    return gateway
