"""Starts, watches and ends the local stack's processes."""

import contextlib
import http.client
import os
import random
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hack import tools

T = TypeVar("T")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_reservations: list[socket.socket] = []


def free_port() -> int:
    """Returns a port that stays free while its server restarts.

    The port is below the kernel's ephemeral range, and an abstract socket reserves it against other test processes.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        reservation = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError), socket.socket() as probe:
            reservation.bind(f"\0troupe-port-{port}")
            probe.bind(("127.0.0.1", port))
            _reservations.append(reservation)
            return port
        reservation.close()


def until(condition: Callable[[], T | None], what: str, seconds: float = 60, pause: float = 0.05) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = max(pause, min(1.2 * pause, 0.3))
    return result


def fetch(
    url: str, method: str = "GET", headers: dict[str, str] | None = None, body: bytes | None = None
) -> tuple[int, str]:
    """Returns the HTTP status and the body. The status is 0 if nothing answers."""
    try:
        with DIRECT.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=40) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)


class Process:
    """A program in a session of its own, which can be started again."""

    def __init__(self, log: Path, argv: Sequence[object], env: dict[str, str] | None = None, **options: Any) -> None:
        self.log = log
        self.argv = [str(argument) for argument in argv]
        self.env = os.environ | {"PATH": tools.search_path()} | (env or {})
        self._options = options
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.popen = subprocess.Popen(self.argv, env=self.env, start_new_session=True, **streams, **self._options)

    @property
    def pid(self) -> int:
        return self.popen.pid

    @property
    def alive(self) -> bool:
        return self.popen.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def await_that(self, condition: Callable[[], object], what: str, seconds: float = 120) -> None:
        def holds() -> object:
            if not self.alive:
                raise RuntimeError(f"{self.log.stem} has ended:\n{self.output()[-3000:]}")
            return condition()

        until(holds, f"{what}; see {self.log}", seconds)

    def send(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self, number: int = signal.SIGKILL) -> int:
        self.send(number)
        self.send(signal.SIGCONT)
        return self.popen.wait(60)
