"""Installs the roles and collections that a project's requirements.yml files list, and caches them between runs.

ansible-galaxy runs in a workspace (a private, sandboxed folder) separate from the playbook's, because it gets the git
credential.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import RequirementsLock
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.nesting import TooComplexError, load_yaml
from troupe_engine.patches.galaxy_lock import LOCK_FILE
from troupe_rte.prepare.errors import ToolError
from troupe_rte.prepare.git_bridge import provide_git
from troupe_rte.prepare.layout import Layout
from troupe_rte.prepare.sources import Downloads, require_inside_project
from troupe_rte.prepare.workspace import Workspace, WriteLine, in_thread

# A requirements file is looked for in these subfolders of each project folder.
FOLDERS = ("", "roles/", "collections/")
# A full version number or a commit counts as pinned. Anything else may be a branch or a range, which can move.
PINNED = re.compile(r"(==)?v?\d+\.\d+\.\d+([-.]?(a|b|rc|alpha|beta)\.?\d*)?|[0-9a-f]{40}")
MAX_FILE_BYTES = 2**18


class RequirementsFile(NamedTuple):
    name: str
    path: Path
    base: Path
    """The folder that relative paths in the file start from."""
    entries: list[dict[str, Any]]


def _parse_entries(path: Path, name: str) -> list[dict[str, Any]]:
    """Parses a requirements file into one flat list of its roles and collections."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PermanentError(Reason.REQUIREMENTS_ERROR, f"{name} is larger than {MAX_FILE_BYTES // 1024} KiB")
    try:
        listed = load_yaml(path.read_bytes(), yaml.CBaseLoader) or []
    except TooComplexError as error:
        raise PermanentError(Reason.REQUIREMENTS_ERROR, f"{name} is {error}") from None
    except yaml.YAMLError as error:
        raise PermanentError(Reason.REQUIREMENTS_ERROR, f"{name} is not YAML: {' '.join(str(error).split())}") from None
    groups = listed.values() if isinstance(listed, dict) else [listed]
    entries = [entry for group in groups for entry in (group if isinstance(group, list) else [group]) if entry]
    return [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]


def _reads_project(entry: dict[str, Any], folder: Path) -> bool:
    """Whether an entry depends on other files of the project, which the cache key must then cover."""
    places = [str(entry[key]) for key in ("src", "source", "name") if key in entry]
    return "include" in entry or any(os.path.exists(folder / place) for place in places[:1])


def _list_committed_content(project: Path) -> list[tuple[str, bytes]]:
    """Lists the roles and collections that the project itself contains, since those are not downloaded."""
    found = []
    for folder, folders, files in os.walk(project):
        manifests = [Path(folder, name) for name in ("MANIFEST.json", "galaxy.yml") if name in files]
        if manifests or {"tasks", "meta", "defaults", "vars"} & {*folders}:
            versions = b"".join(path.read_bytes() for path in manifests if not path.is_symlink())
            found.append((os.path.relpath(folder, project), versions))
        is_collection = manifests and Path(folder).parent.parent.name == "ansible_collections"
        folders[:] = [] if is_collection else sorted(name for name in folders if name != ".git")
    return found


def read_lock(folder: Path | None) -> RequirementsLock:
    """Reads the lock, with the exact versions and digests, from a folder of installed requirements."""
    if folder is None:
        return RequirementsLock()
    try:
        # The folder may have come from another runner and this process is not sandboxed, so follow no symlink.
        with open(os.open(folder / LOCK_FILE, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return RequirementsLock.model_validate_json(file.read())
    except (OSError, ValueError):
        message = "the installed requirements have no readable lock file"
        raise PermanentError(Reason.REQUIREMENTS_ERROR, message) from None


def _find_files(space: Workspace, layout: Layout) -> list[RequirementsFile]:
    files = []
    for base in layout.requirement_folders:
        for path in (base / f"{folder}requirements.{ending}" for folder in FOLDERS for ending in ("yml", "yaml")):
            name = os.path.relpath(path, space.directory)
            if path.is_file() and (entries := _parse_entries(require_inside_project(space, path, "the file"), name)):
                files.append(RequirementsFile(name, path, base, entries))
    return files


@contextlib.asynccontextmanager
async def install_requirements(
    space: Workspace, layout: Layout, revision: str | None, downloads: Downloads, write_line: WriteLine
) -> AsyncIterator[Path | None]:
    """Yields a read-only folder that contains `roles` and `collections`, or None if the project requires nothing."""
    if not (files := _find_files(space, layout)):
        yield None
        return

    period, settings = space.machine.settings.rte_galaxy_refresh_seconds, space.directory / "ansible.cfg"
    pinned = all(PINNED.fullmatch(str(entry.get("version"))) for file in files for entry in file.entries)
    reads_project = any(_reads_project(entry, file.base) for file in files for entry in file.entries)
    # The key covers all that affects the result. Unpinned requirements add the current period, so that they expire.
    key: object = (
        downloads.key,
        [os.path.relpath(folder, space.project) for folder in (space.directory, *layout.playbook_folders)],
        [(file.name, file.path.read_bytes()) for file in files],
        settings.is_file() and require_inside_project(space, settings, "the file").read_bytes(),
        await in_thread(lambda: _list_committed_content(space.project)),
        None if pinned else time.time() // period,
        (revision or os.urandom(16)) if reads_project else None,
    )
    # An approved Job needs exactly the approved versions. If the usual entry has others, it gets an entry of its own.
    approved = downloads.approved_requirements
    if approved and not ((cached := downloads.cache.peek(key)) and read_lock(cached) == approved):
        key = key, approved

    async with contextlib.AsyncExitStack() as stack:

        async def install() -> Path:
            note = "" if pinned else f"; not all versions are pinned, so they are refreshed every {period:g} seconds"
            note = ", at the versions that were approved" if approved else note
            await write_line(f"Installing {', '.join(file.name for file in files)}{note}")
            download_space = await stack.enter_async_context(downloads.workspace())
            if downloads.relay:
                return await downloads.relay.fetch_folder("requirements", download_space)
            return await _install(download_space, settings, layout, files, approved.versions if approved else {})

        async with downloads.cache.use(key, install) as folder:
            # Remove the download's workspace, which holds the credential, before the playbook starts.
            await stack.aclose()
            yield folder


async def _install(
    space: Workspace, settings: Path, layout: Layout, files: list[RequirementsFile], pins: dict[str, str]
) -> Path:
    """Runs ansible-galaxy on each file, and returns the folder that it filled. `pins` forces particular versions."""
    target = space.root / "tree"
    for kind in ("roles", "collections"):
        (target / kind).mkdir(parents=True)
    env = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_LOG_PATH": os.devnull, "ANSIBLE_LOCAL_TEMP": space.env["TMPDIR"]}
    named = (space.sidecar["env"] | space.env if space.sidecar else space.env).get("ANSIBLE_CONFIG", settings.name)
    env["ANSIBLE_CONFIG"] = str(settings.parent / named)
    pins_file = space.write("pins.json", json.dumps(pins))
    async with provide_git(space) as git_env:
        for file in files:
            paths = target, pins_file, file.path, *layout.playbook_folders
            try:
                await space.run_engine_module("troupe_engine.patches.galaxy", *paths, cwd=file.base, env=env | git_env)
            except ToolError as error:
                raise PermanentError(Reason.REQUIREMENTS_ERROR, f"cannot install {file.name}: {error}") from None
    return target
