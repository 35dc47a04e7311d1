"""A workspace is a private, temporary folder for one run of a playbook, or for one download from git or Galaxy.

A process that is started for a workspace has its HOME and TMPDIR there, and is sandboxed so that it cannot see other
workspaces.
"""

import asyncio
import codecs
import contextlib
import os
import re
import secrets
import shutil
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from troupe_core.protocol.inputs import Data
from troupe_engine.commands import module_command
from troupe_engine.protocol import Request, now
from troupe_rte.engine_client import Engine, SupervisedProcess
from troupe_rte.prepare.errors import SourceTooLargeError, ToolError
from troupe_rte.prepare.machine import Machine, remove_tree

TOOL_SECONDS = 900
MAX_TOOL_OUTPUT_BYTES = 2**20
# A URL in a requirements file may contain a password, which must not appear in an error message.
URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,1024}@")
# The values that the RTE has for these variables would be wrong in another image.
IMAGE_SPECIFIC = re.compile(r"PATH|LD_PRELOAD|LANG|LC_ALL")
PROXY = re.compile(r"(?i).*_proxy")
T = TypeVar("T")
WriteLine = Callable[[str], Awaitable[None]]
"""A function that adds a line to the run's output."""


def decode_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def read_password(secret: Data, key: str) -> bytes | None:
    """Reads a password from a Secret as Ansible reads a password file: without the line end that editors add."""
    return secret[key].removeprefix(codecs.BOM_UTF8).strip(b"\r\n") if key in secret else None


async def in_thread(work: Callable[[], T]) -> T:
    """Runs blocking file work in a thread.

    A thread cannot be cancelled, so a cancelled caller still waits for it. Otherwise the caller might remove the folder
    that the thread is working in.
    """
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


class Workspace:
    """The folder `root`, and the environment for processes that work in it.

    The engine may be in another container, with other programs and another environment than the RTE's. `env` and
    `find_program` are for the RTE's container in a workspace that is `for_downloads`, and otherwise for the engine's.
    """

    def __init__(self, machine: Machine, engine: Engine, root: Path, *, for_downloads: bool = False) -> None:
        self.machine, self.engine, self.root = machine, engine, root
        self.home, self.project = root / "home", root / "project"
        self.directory = self.project
        """Ansible's working directory: the project, or its subfolder `source.directory`."""
        # Processes may also read these folders, which the sandbox would otherwise hide.
        self.shared: list[Path] = []
        for folder in (self.home, root / "tmp"):
            folder.mkdir()
        private = {"HOME": str(self.home), "TMPDIR": str(root / "tmp")}
        self._rte_env = machine.env | private | dict.fromkeys(("USER", "LOGNAME"), machine.user)
        # The uid has no entry in /etc/passwd, and ssh needs one. The engine's container has that file replaced.
        if machine.uses_nss_wrapper:
            account = f"{machine.user}:x:{os.getuid()}:{os.getgid()}::{self.home}:/bin/sh\n"
            self._rte_env["NSS_WRAPPER_PASSWD"] = str(self.write("passwd", account + Path("/etc/passwd").read_text()))
            self._rte_env["NSS_WRAPPER_GROUP"] = "/etc/group"
        self.sidecar = engine.greeting if machine.settings.rte_engine_dir else None
        """Describes the engine's container, if it has one of its own."""
        self._engine_env = self._rte_env
        if self.sidecar:
            passed = {name: value for name, value in machine.env.items() if not IMAGE_SPECIFIC.fullmatch(name)}
            self._engine_env = self.sidecar["env"] | passed | private
            # git needs the proxy that the image names as much as ansible-galaxy does.
            self._rte_env |= {name: value for name, value in self._engine_env.items() if PROXY.fullmatch(name)}
        self._is_for_sidecar = bool(self.sidecar) and not for_downloads
        self.env = dict(self._rte_env if for_downloads else self._engine_env)

    def find_program(self, name: str) -> str | None:
        """Returns the path of the real ssh or sshpass for the processes that get `env`."""
        if self.sidecar and self._is_for_sidecar:
            return self.sidecar["programs"][name]
        outside = (folder for folder in os.get_exec_path(self.env) if not folder.startswith(f"{self.root}/"))
        return shutil.which(name, path=os.pathsep.join(outside))

    def write(self, name: str | Path, content: str | bytes, mode: int = 0o600) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return path

    def request(self, argv: Sequence[str | Path], cwd: Path, env: dict[str, str] | None = None) -> Request:
        """Returns a request for the engine (which starts all processes) to run a program in this sandbox."""
        return Request(
            argv=[str(argument) for argument in argv],
            env=self.env | (env or {}),
            cwd=str(cwd),
            confinement=self.machine.confinement([self.root], self.shared),
        )

    async def run_tool(self, *argv: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
        """Runs a helper such as git in the RTE's container, and returns its output. Raises ToolError if it fails."""
        request = self.request(argv, cwd or self.root, env)
        if self._is_for_sidecar:
            request["env"] = self._rte_env | (env or {})
        return await self._run_to_end(self.engine.start_helper, request)

    async def run_engine_module(self, module: str, *arguments: str | Path, cwd: Path, env: dict[str, str]) -> str:
        """Like `run_tool`, but calls the `main` of a module that needs Ansible, so it runs where the engine does."""
        command = self.sidecar["command"] if self.sidecar else module_command(self.machine.settings.ansible_python)
        request = self.request([*command, module, *arguments], cwd, env)
        if self.sidecar and not self._is_for_sidecar:
            added = {name: value for name, value in self.env.items() if self._rte_env.get(name) != value}
            request["env"] = self._engine_env | added | {"PATH": self._engine_env["PATH"]} | env
        return await self._run_to_end(self.engine.start, request)

    async def _run_to_end(self, start: Callable[[Request], Awaitable[SupervisedProcess]], request: Request) -> str:
        output = bytearray()

        async def collect(chunk: bytes) -> None:
            output.extend(chunk)
            del output[:-MAX_TOOL_OUTPUT_BYTES]

        request.update({"deadline": now() + TOOL_SECONDS, "max_file_bytes": self.machine.settings.rte_source_size})
        exit_status = await (await start(request)).wait(collect)
        text = decode_text(bytes(output))
        if exit_status["cause"] == "deadline":
            raise ToolError(f"the program took more than {TOOL_SECONDS} seconds")
        if exit_status["code"] == -signal.SIGXFSZ:
            raise SourceTooLargeError(self.machine.settings.rte_source_size)
        if exit_status != {"cause": "exited", "code": 0}:
            lines = [line.strip() for line in URL_PASSWORD.sub(r"\1********@", text).splitlines() if line.strip()]
            raise ToolError(" ".join(lines[-8:]) or "the program failed without any output")
        return text


@contextlib.asynccontextmanager
async def open_workspace(machine: Machine, engine: Engine, *, for_downloads: bool = False) -> AsyncIterator[Workspace]:
    """Yields a new workspace, and removes it afterwards."""
    # The name is short because SSH control sockets live inside, and a socket's path is limited in length.
    while (root := machine.workspaces / secrets.token_hex(2)).exists():
        pass
    root.mkdir(mode=0o700)
    try:
        yield Workspace(machine, engine, root, for_downloads=for_downloads)
    finally:
        await in_thread(lambda: remove_tree(root))
