"""Installs the roles and collections that a project lists."""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import yaml

from troupe_rte.cache import Cache
from troupe_rte.engine.client import ansible_program
from troupe_rte.sources import Downloads
from troupe_rte.workspace import RunError, ToolError, Workspace

FOLDERS = ("", "roles/", "collections/")
PINNED = re.compile(r"(==)?v?\d+\.\d+[-+.\w]*|[0-9a-f]{40}")
# What the image provides counts as installed, so a cluster without a way to Galaxy can bake it in.
IMAGE_PATHS = {"roles": "/usr/share/ansible/roles", "collections": "/usr/share/ansible/collections"}
MAX_FILE_BYTES = 2**18


def _entries(project: Path, name: str) -> list[dict[str, Any]]:
    if (project / name).stat().st_size > MAX_FILE_BYTES:
        raise RunError("RequirementsError", f"{name} is larger than {MAX_FILE_BYTES // 1024} KiB")
    try:
        listed = yaml.load((project / name).read_bytes(), yaml.CBaseLoader) or []
    except yaml.YAMLError as error:
        raise RunError("RequirementsError", f"{name} is not YAML: {' '.join(str(error).split())}") from None
    groups = listed.values() if isinstance(listed, dict) else [listed]
    entries = [entry for group in groups for entry in (group if isinstance(group, list) else [group]) if entry]
    return [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]


def _reads_project(entry: dict[str, Any], project: Path) -> bool:
    places = [str(entry[key]) for key in ("src", "source", "name") if key in entry]
    return "include" in entry or any(os.path.exists(project / place) for place in places[:1])


@contextlib.asynccontextmanager
async def installed(
    space: Workspace, revision: str | None, cache: Cache, downloads: Downloads, say: Callable[[str], Awaitable[None]]
) -> AsyncIterator[Path | None]:
    """A read-only folder with `roles` and `collections` in it, or None if the project lists nothing."""
    project = space.project
    names = (f"{folder}requirements.{ending}" for folder in FOLDERS for ending in ("yml", "yaml"))
    files = {name: entries for name in names if (project / name).is_file() and (entries := _entries(project, name))}
    if not files:
        yield None
        return

    entries = [entry for listed in files.values() for entry in listed]
    period = space.host.settings.rte_galaxy_refresh_seconds
    pinned = all(PINNED.fullmatch(str(entry.get("version"))) for entry in entries)
    key = (
        downloads.key,
        [(name, (project / name).read_bytes()) for name in (*files, "ansible.cfg") if (project / name).is_file()],
        None if pinned else time.time() // period,
        (revision or os.urandom(16)) if any(_reads_project(entry, project) for entry in entries) else None,
    )

    async with contextlib.AsyncExitStack() as stack:

        async def install() -> Path:
            note = "" if pinned else f"; not all versions are pinned, so they are refreshed every {period:g} seconds"
            await say(f"Installing {', '.join(files)}{note}")
            return await _install(await stack.enter_async_context(downloads.workspace()), project, list(files))

        async with cache.use(key, install) as folder:
            await stack.aclose()
            yield folder


async def _install(space: Workspace, project: Path, files: list[str]) -> Path:
    target = space.root / "tree"
    env = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_LOG_PATH": os.devnull, "ANSIBLE_LOCAL_TEMP": space.env["TMPDIR"]}
    for kind, image_path in IMAGE_PATHS.items():
        (target / kind).mkdir(parents=True)
        env[f"ANSIBLE_{kind.upper()}_PATH"] = f"{target / kind}{os.pathsep}{image_path}"
    for name in files:
        try:
            await space.tool(ansible_program("ansible-galaxy"), "install", "-r", name, cwd=project, env=env)
        except ToolError as error:
            raise RunError("RequirementsError", f"cannot install {name}: {error}") from None
    return target
