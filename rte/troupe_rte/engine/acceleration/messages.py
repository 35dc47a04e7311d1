"""What a worker asks of the multiplexer, and how it sends that."""

import socket
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Literal


class UnsupportedError(Exception):
    """Nothing has run on the host, so the task can still run the usual way. The text names the obstacle."""


class NotConnectedError(UnsupportedError):
    """The multiplexer has no connection to the host, and was not asked to open one."""


class ConnectionLostError(Exception):
    """The command may have run, so it must not be repeated."""


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...]
    """The ssh command that Ansible would run, up to and including the host."""
    password: str | None = field(repr=False)
    timeout: int


@dataclass(frozen=True)
class Become:
    method: str
    flags: tuple[str, ...]
    password: str | None = field(repr=False)


@dataclass(frozen=True)
class Request:
    login: Login | None
    """None stands for the local connection."""
    operation: Literal["run_module", "run_command", "write_file", "reset"]
    arguments: dict[str, Any] = field(default_factory=dict)
    become: Become | None = None
    python: str | None = None
    """The interpreter for a connection that has yet to be opened."""
    may_log_in: bool = False


def send(multiplexer: socket.socket, request: Request) -> Any:
    """Each request has a socket of its own, so one that a `timeout` has cut off holds up no other."""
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
