"""The requests that an Ansible worker sends to the multiplexer, and the errors that it can get back.

The multiplexer is the process that keeps a connection to each host open for a Job with `accelerate`.
"""

import socket
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Literal

Operation = Literal["run_module", "run_command", "write_file", "reset"]


class UnsupportedError(Exception):
    """The task cannot be accelerated, for the reason in the message. Nothing has run, so it can run the usual way."""


class NotConnectedError(UnsupportedError):
    """The multiplexer has no connection to the host, and was not asked to open one."""


class ConnectionLostError(Exception):
    """The connection broke during a command. The command may have run, so it must not be repeated."""


@dataclass(frozen=True)
class SshLogin:
    """How to log in to a host. Requests with equal values share one connection."""

    command: tuple[str, ...]
    """The ssh command that Ansible would run, up to and including the host."""
    password: str | None = field(repr=False)
    timeout: int


@dataclass(frozen=True)
class BecomeSettings:
    """How to become root on a host, with sudo or su."""

    method: str
    flags: tuple[str, ...]
    password: str | None = field(repr=False)


@dataclass(frozen=True)
class MultiplexerRequest:
    """One operation to perform on a host."""

    login: SshLogin | None
    """None stands for the local connection."""
    operation: Operation
    arguments: dict[str, Any]
    become: BecomeSettings | None = None
    python: str | None = None
    """The host's Python, in case a connection must be opened. Without it, only an open connection is used."""
    may_log_in: bool = False  # A new login is allowed only after Ansible's own ssh has reached the host.


def send(multiplexer: socket.socket, request: MultiplexerRequest) -> Any:
    """Sends the request and returns the reply. A reply that is an exception is raised.

    Each request gets a socket of its own, so a task that is killed by its `timeout` cannot block other requests.
    """
    ours, theirs = socket.socketpair()
    with Connection(ours.detach()) as channel:
        try:
            with theirs:
                socket.send_fds(multiplexer, [b"."], [theirs.fileno()])
        except OSError:
            raise UnsupportedError("the process that holds the connections has ended") from None
        try:
            channel.send(request)
            reply = channel.recv()
        except (EOFError, OSError):
            raise ConnectionLostError("the process that holds the connections has ended") from None
    if isinstance(reply, Exception):
        raise reply
    return reply
