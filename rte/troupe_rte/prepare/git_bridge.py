"""Lets ansible-galaxy in the engine's container use the git of the RTE's container.

The engine's image may have no git, and the Job's git credential is set up for the RTE's git and ssh. So ansible-galaxy
finds a stand-in on its PATH, which sends its arguments over a socket in the workspace. The real git runs in the same
workspace's sandbox.
"""

import asyncio
import contextlib
import json
import os
import secrets
import shlex
from collections.abc import AsyncIterator
from pathlib import Path

from troupe_core.runtime.errors import PermanentError
from troupe_engine.process import git_client
from troupe_rte.prepare.errors import ToolError
from troupe_rte.prepare.workspace import Workspace


@contextlib.asynccontextmanager
async def provide_git(space: Workspace) -> AsyncIterator[dict[str, str]]:
    """Yields the environment variables with which a program that `run_engine_module` starts can call git."""
    if not space.sidecar:
        yield {}
        return
    # Other runs can connect to the socket in spite of their sandbox, but they cannot read the key.
    key, address = secrets.token_hex(16), space.root / "git.socket"
    command = shlex.join([*space.sidecar["command"], git_client.__name__, str(address)])
    stand_in = space.write("bridge/git", f'#!/bin/sh\nexec {command} "$@"\n', 0o700)
    calls: list[asyncio.Task[None]] = []

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        calls.append(asyncio.create_task(_answer(space, key, reader, writer)))

    server = await asyncio.start_unix_server(accept, address)
    try:
        yield {"PATH": f"{stand_in.parent}{os.pathsep}{space.sidecar['env']['PATH']}", git_client.KEY_VARIABLE: key}
    finally:
        server.close()
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)


async def _answer(space: Workspace, key: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        if not secrets.compare_digest(await reader.readline(), f"{key}\n".encode()):
            return
        cwd, *arguments = json.loads(await reader.readline())
        try:
            reply = True, await space.run_tool("git", *arguments, cwd=Path(cwd))
        except (ToolError, PermanentError) as error:
            reply = False, str(error)
        writer.write(json.dumps(reply).encode())
        await writer.drain()
