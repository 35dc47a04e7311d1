"""Starts and watches Ansible's processes on behalf of the RTE, the service that runs Jobs.

`Engine` sends requests to a "warm server": a process that has already imported Ansible. For each request that server
forks a supervisor, which starts the program and in the end kills all its descendants. `SupervisedProcess` is the handle
on one of those.
"""

import asyncio
import base64
import contextlib
import json
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

from troupe_core.runtime.tasks import log
from troupe_engine.channel import HeldRecord
from troupe_engine.greeting import Greeting
from troupe_engine.protocol import Exit, PlaybookUpdate, Report, Request
from troupe_rte.engine_servers import ChildServer, EngineError, SidecarServer

CHUNK_BYTES = 65536
MAX_UPDATE_BYTES, MAX_EXIT_BYTES = 64 * 2**20, 4096


class SupervisedProcess:
    """A supervised program and its descendants, reached through three descriptors.

    `control` leads to the supervisor, `output` carries stdout and stderr, and `report` carries a playbook's updates.
    """

    def __init__(self, control: socket.socket, output: int, report: int) -> None:
        self._control, self._output, self._report = control, output, report
        self.report = Report()
        self._held: dict[str, bytes] = {}

    def stop(self) -> None:
        """The supervisor kills the tree when the control socket closes, which also happens if the RTE dies."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def extend_lease(self, until: float) -> None:
        with contextlib.suppress(OSError):
            self._control.send(f"{until}\n".encode())

    async def wait(
        self,
        on_output: Callable[[bytes], Awaitable[None]],
        on_update: Callable[[PlaybookUpdate], Awaitable[None]] | None = None,
    ) -> Exit:
        """Passes on all output and updates. Even when cancelled, this returns only once the whole tree is dead."""
        parts = [*map(asyncio.create_task, (self._read_output(on_output), self._read_updates(on_update)))]
        exiting = asyncio.create_task(self._read_exit())
        try:
            await asyncio.shield(asyncio.gather(exiting, *parts))
            return exiting.result()
        finally:
            self.stop()
            # The descriptors are closed only after their readers have ended, even if this is cancelled again. Otherwise
            # a new descriptor could get the same number, and an old reader would unregister it from the event loop.
            all_read = asyncio.gather(exiting, *parts, return_exceptions=True)
            all_read.add_done_callback(lambda _: self._close())
            await asyncio.shield(all_read)

    def _close(self) -> None:
        self._control.close()
        os.close(self._output)
        os.close(self._report)

    async def _read_exit(self) -> Exit:
        line = b""
        with contextlib.suppress(ConnectionError):
            while chunk := await _read(self._control.fileno()):
                if len(line) < MAX_EXIT_BYTES:
                    line += chunk
        result: Exit = json.loads(line) if line else Exit(cause="lost", code=0)
        return result

    async def _read_output(self, on_output: Callable[[bytes], Awaitable[None]]) -> None:
        while chunk := await _read(self._output):
            await on_output(chunk)

    async def _read_updates(self, on_update: Callable[[PlaybookUpdate], Awaitable[None]] | None) -> None:
        """Ignores an unfinished last line, which a process leaves if it is killed while it writes."""
        partial_line = bytearray()
        with contextlib.suppress(ConnectionError):
            while chunk := await _read(self._report):
                *ends, rest = chunk.split(b"\n")
                for end in ends if on_update else ():
                    update = json.loads(partial_line + end)
                    partial_line.clear()
                    if "held" in update:
                        self._hold(update)
                        continue
                    self.report = update.get("report", self.report)
                    assert on_update
                    await on_update(update)
                    if update.get("wants_ack"):
                        with contextlib.suppress(OSError):
                            os.write(self._report, b".")
                partial_line += rest if len(partial_line) < MAX_UPDATE_BYTES else b""
        if on_update and self._held:
            await on_update(PlaybookUpdate(checkpoint=base64.b64encode(b"".join(self._held.values())).decode()))

    def _hold(self, record: HeldRecord) -> None:
        self._held.pop(record["held"], None)  # This keeps the records in the order in which they were last sent.
        if record["content"] is not None:
            self._held[record["held"]] = base64.b64decode(record["content"])


async def _read(source: int) -> bytes:
    """Yields to the loop even when data waits, so that a noisy playbook cannot delay a heartbeat."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(source, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(source)
    return os.read(source, CHUNK_BYTES)


class Engine:
    """The RTE's warm servers. Helpers such as git get one of their own if Ansible's is in another container."""

    def __init__(self, ansible: ChildServer | SidecarServer, helpers: ChildServer) -> None:
        self._ansible, self._helpers = ansible, helpers
        self.error: str | None = "the engine is starting"
        """Why no playbook can run now, or None if one can. `watch` keeps this current."""

    @classmethod
    def as_child(
        cls, env: dict[str, str], home: Path, lock: int, *, python: str = sys.executable, speedups: bool = True
    ) -> "Engine":
        server = ChildServer(python, [] if speedups else ["--no-speedups"], env, home, lock)
        return cls(server, server)

    @classmethod
    def in_sidecar(cls, env: dict[str, str], home: Path, lock: int, folder: Path) -> "Engine":
        return cls(SidecarServer(folder, lock), ChildServer(sys.executable, ["--only-helpers"], env, home, lock))

    @property
    def greeting(self) -> Greeting | None:
        """What the server that runs Ansible said when it last became ready."""
        return self._ansible.greeting

    async def watch(self, on_change: Callable[[], None]) -> NoReturn:
        """Connects to the server that runs Ansible, now and after each loss. Calls `on_change` when `error` changes."""
        if self._helpers is not self._ansible:
            await self._helpers.channel()
        while True:
            try:
                await self._ansible.connect()
                self.error = None
                on_change()
                await self._ansible.wait_until_lost()
            except EngineError as error:
                if str(error) != self.error:
                    log.error("cannot run Ansible: %s", error)
                    self.error = str(error)
                    on_change()
            # The pause also outlasts the playbooks of a container that is stopping, which could pose as its server.
            await asyncio.sleep(self._ansible.retry_seconds)

    async def start(self, request: Request) -> SupervisedProcess:
        """Starts a program that needs Ansible."""
        return await _send_request(await self._ansible.channel(), request)

    async def start_helper(self, request: Request) -> SupervisedProcess:
        """Starts a program in the RTE's own container."""
        return await _send_request(await self._helpers.channel(), request)


async def _send_request(channel: socket.socket, request: Request) -> SupervisedProcess:
    """If the server is gone, the process that this returns ends at once, as one whose supervisor was killed."""
    control, their_control = socket.socketpair()
    output, their_output = os.pipe()
    report, their_report = (end.detach() for end in socket.socketpair())
    try:
        with contextlib.suppress(ConnectionError):
            while True:
                try:
                    socket.send_fds(channel, [b"!"], [their_control.fileno(), their_output, their_report])
                    break
                except BlockingIOError:
                    await asyncio.sleep(0.01)  # Hundreds of runs start at once, and the server forks one at a time.
    finally:
        their_control.close()
        os.close(their_output)
        os.close(their_report)
    control.setblocking(False)
    with contextlib.suppress(ConnectionError):
        await asyncio.get_running_loop().sock_sendall(control, json.dumps(request).encode() + b"\n")
    return SupervisedProcess(control, output, report)
