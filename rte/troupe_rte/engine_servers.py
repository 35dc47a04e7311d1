"""The two ways in which the RTE reaches a warm server, the program that forks a supervisor for each request.

A `ChildServer` is a child process of the RTE. A `SidecarServer` runs in another container of the pod, and Kubernetes
starts it.
"""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import NoReturn

from troupe_core.protocol.link import MAX_MESSAGE_CHARS
from troupe_core.runtime.tasks import log
from troupe_engine.commands import module_command
from troupe_engine.greeting import KEY_FILE, MAX_GREETING_BYTES, PROBLEM_FILE, SOCKET_FILE, Greeting
from troupe_engine.protocol import now

SIDECAR_START_SECONDS = 60
POLL_SECONDS = 0.05


class EngineError(Exception):
    """The warm server cannot run Ansible. The message says what was found and what is needed."""


def _as_message(printed: bytes) -> str:
    return " ".join(printed.decode(errors="replace").replace("\0", "").split())[:MAX_MESSAGE_CHARS]


async def _receive(channel: socket.socket) -> bytes:
    """Returns the next message, which is empty if the server has closed the socket."""
    with contextlib.suppress(ConnectionError):
        return await asyncio.get_running_loop().sock_recv(channel, MAX_GREETING_BYTES)
    return b""


class ChildServer:
    """A server that the RTE starts itself. If it dies, its runs go on, and the next request starts another."""

    retry_seconds = 30

    def __init__(self, python: str, options: list[str], env: dict[str, str], home: Path, lock: int) -> None:
        """Every supervisor inherits the file lock `lock`, so the next RTE to get it knows that their trees are dead."""
        self._python, self._options, self._home, self._lock = python, options, home, lock
        self._env = env | {"HOME": str(home)}
        self._channel: socket.socket | None = None
        self._starting = asyncio.Lock()
        self.greeting: Greeting | None = None

    async def connect(self) -> None:
        await self.channel()

    async def wait_until_lost(self) -> None:
        await asyncio.Event().wait()

    async def channel(self) -> socket.socket:
        """Starts the server unless it is running, and returns the socket that takes its requests."""
        async with self._starting:
            if self._channel:
                try:
                    with contextlib.suppress(ConnectionError):
                        self._channel.recv(1)  # After the greeting, this returns only if the server has died.
                except BlockingIOError:
                    return self._channel
                log.warning("the warm server has died; starting another")
                self._channel.close()
                self._channel = None
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.setblocking(False)
            with contextlib.ExitStack() as on_failure, open(os.memfd_create("stdout"), "rb") as printed:
                on_failure.enter_context(ours)
                with theirs:
                    self._spawn(theirs.fileno(), printed.fileno())
                if not (greeting := await _receive(ours)):
                    printed.seek(0)
                    silent = f"the engine did not start on {self._python}; the RTE's log has its error"
                    raise EngineError(_as_message(printed.read()) or silent)
                on_failure.pop_all()
            self._channel, self.greeting = ours, json.loads(greeting)
            return ours

    def _spawn(self, channel: int, stdout: int) -> None:
        try:
            self._process = subprocess.Popen(
                [*module_command(self._python), "troupe_engine.process.server", str(channel), *self._options],
                env=self._env,
                cwd=self._home,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                pass_fds=(channel, self._lock),
                start_new_session=True,
            )
        except OSError as error:
            needed = "Troupe needs Python 3.11 or later with ansible-core"
            raise EngineError(f"found no Python at '{self._python}' ({error.strerror}), but {needed}") from None


class SidecarServer:
    """A server in another container, which shares `folder`. If it dies, so do all its runs."""

    retry_seconds = 1

    def __init__(self, folder: Path, lock: int) -> None:
        """The server holds the file lock `lock` until this RTE is gone and its playbooks are dead."""
        self._folder, self._lock = folder, lock
        self._channel: socket.socket | None = None
        self.greeting: Greeting | None = None

    async def channel(self) -> socket.socket:
        """Returns the latest connection, also if it was lost."""
        assert self._channel
        return self._channel

    async def connect(self) -> None:
        deadline = now() + SIDECAR_START_SECONDS
        while now() < deadline:
            with contextlib.suppress(OSError):
                if await self._try_to_connect():
                    return
            with contextlib.suppress(OSError):
                if problem := _as_message(self._read(PROBLEM_FILE)):
                    raise EngineError(problem)
            await asyncio.sleep(POLL_SECONDS)
        raise EngineError(
            f"the engine has not started within {SIDECAR_START_SECONDS} seconds; see the log of the container 'engine',"
            " whose image needs /bin/sh, and an entrypoint that runs its arguments"
        )

    async def wait_until_lost(self) -> NoReturn:
        await _receive(await self.channel())
        raise EngineError("the engine's container has stopped, and has not come back yet")

    async def _try_to_connect(self) -> bool:
        with contextlib.ExitStack() as on_failure:
            channel = on_failure.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            channel.setblocking(False)
            channel.connect(str(self._folder / SOCKET_FILE))
            socket.send_fds(channel, [self._read(KEY_FILE)], [self._lock])
            if not (greeting := await _receive(channel)):
                return False
            on_failure.pop_all()
        if self._channel:
            self._channel.close()
        self._channel, self.greeting = channel, json.loads(greeting)
        return True

    def _read(self, name: str) -> bytes:
        # Without Landlock, a playbook could replace the file with a pipe, or with a link to one of the RTE's files.
        with open(os.open(self._folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return file.read(4 * MAX_MESSAGE_CHARS) or b""
