"""Copies a Job's project from git, a ConfigMap or a local folder into the run's workspace, its private folder.

Each run gets its own copy, because a playbook may change its files. This code runs outside the sandbox, so it takes
care never to follow a project's symlink out of the project.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import AsyncIterator
from pathlib import Path

from troupe_core.api.sources import GitSource, Source
from troupe_core.protocol.inputs import Data, key_to_path
from troupe_core.protocol.link import Assignment
from troupe_core.values.phrases import and_more
from troupe_rte.prepare import git, inputs
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.errors import SourceError, SourceTooLargeError
from troupe_rte.prepare.relay import RelayedSource
from troupe_rte.prepare.workspace import Workspace, WriteLine, in_thread, open_workspace

# git and ansible-galaxy get only these of the Job's environment variables. Whatever they get must be part of the cache
# key, so passing more would keep Jobs from sharing downloads.
DOWNLOAD_ENV = re.compile(
    r"(?i)GIT_(SSL|SSH|CONFIG|HTTP|PROXY).*|ANSIBLE_(GALAXY_.*|CONFIG|ROLES_PATH|COLLECTIONS_PATH)|.*_PROXY|SSL_CERT_.*"
)


def require_inside_project(space: Workspace, path: Path, what: str) -> Path:
    """Returns `path`, or fails the run if `..` or a symlink leads it out of the project. `what` is for the message.

    Call this before opening any path that a Job names, because this process is not sandboxed.
    """
    if not is_within(path, space.project):
        raise SourceError(f"{what} '{os.path.relpath(path, space.directory)}' leaves the source")
    return path


def is_within(path: Path | str, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


class Downloads:
    """How one Job downloads from git and Galaxy: with its own credential and proxy settings, or through `relay`.

    A relay asks another runner to download, for networks that cannot reach the servers. `key` identifies the Job's
    access rights. It is part of every cache key, so that no Job gets a download that it could not have made itself.
    """

    def __init__(
        self, space: Workspace, assignment: Assignment, env: dict[str, str], cache: Cache, relay: RelayedSource | None
    ) -> None:
        self._run_space, self.cache, self.relay = space, cache, relay
        self.approved_requirements = assignment.inputs.approved.requirements if assignment.inputs.approved else None
        self._source = assignment.spec.source.git if assignment.spec.source else None
        reference = None if relay else assignment.spec.git_login
        self._secret: Data = assignment.inputs.secrets[reference.name] if reference else {}
        self._env = {name: value for name, value in env.items() if DOWNLOAD_ENV.fullmatch(name)}
        origin = self._source and self._source.url
        login = (relay.terms.runner, relay.terms.login) if relay else sorted(self._secret.items())
        # A setting may name a file under TROUPE_FILES. That folder's path differs in each run, so the key leaves the
        # path out and includes the files' content instead.
        settings = sorted((name, value.split(env["TROUPE_FILES"])) for name, value in self._env.items())
        files = list(inputs.list_files(assignment)) if any(len(parts) > 1 for _, parts in settings) else []
        self.key = (assignment.namespace, origin, login, settings, files)

    @contextlib.asynccontextmanager
    async def workspace(self) -> AsyncIterator[Workspace]:
        """Yields a separate workspace for downloading, so that the playbook never sees the git credential."""
        async with open_workspace(self._run_space.machine, self._run_space.engine, for_downloads=True) as space:
            if not self.relay:
                space.env |= self._env
                space.shared.append(self._run_space.root)
                await git.configure_credentials(space, self._source, self._secret)
            yield space

    async def commit(self, pinned: str | None) -> str | None:
        """Returns the commit to run, if the source is in git. `pinned` is one that was already chosen, and wins."""
        if not (source := self._source):
            return None
        git.validate_source(source)
        if pinned or git.COMMIT.fullmatch(source.ref or ""):
            return pinned or source.ref
        if self.relay:
            return await self.relay.fetch_commit()
        async with self.workspace() as space:
            return await git.resolve(space, source)

    @contextlib.asynccontextmanager
    async def tree(self, source: GitSource, commit: str) -> AsyncIterator[Path]:
        """Yields the cached checkout of the commit, which is fetched if necessary."""
        async with contextlib.AsyncExitStack() as stack:

            async def fetch() -> Path:
                space = await stack.enter_async_context(self.workspace())
                return await (
                    self.relay.fetch_folder("source", space) if self.relay else git.fetch(space, source.url, commit)
                )

            async with self.cache.use((self.key, commit), fetch) as tree:
                yield tree


async def copy_source(
    space: Workspace, assignment: Assignment, downloads: Downloads, commit: str | None, write_line: WriteLine
) -> str | None:
    """Fills the workspace's project folder. For a git source it returns `commit`, which is then never abbreviated."""
    source, settings = assignment.spec.source, space.machine.settings
    revision, links = None, list[str]()
    space.project.mkdir(parents=True)
    if source and source.git and commit:
        async with downloads.tree(source.git, commit) as tree:
            links = await in_thread(lambda: copy_tree(tree, space.project, settings.rte_source_size))
            revision = git.read_head_commit(tree)
    elif source and source.config_map_ref:
        write_config_map(space, space.project, assignment.inputs.config_maps[source.config_map_ref.name])
    elif source and source.local:
        if not settings.ansible_path:
            raise SourceError("source.local needs ANSIBLE_PATH, which this RTE does not have")
        if not is_within(folder := settings.ansible_path / source.local.path, settings.ansible_path):
            raise SourceError(f"the path '{source.local.path}' leaves the source")
        if not folder.is_dir():
            raise SourceError(f"there is no folder '{source.local.path}' under ANSIBLE_PATH")
        links = await in_thread(lambda: copy_tree(folder.resolve(), space.project, settings.rte_source_size))
    if links:
        named = and_more(f"'{links[0]}'", len(links))
        await write_line(f"The symlink {named} leaves the source, so it is a broken link in this run")
    return revision


def write_config_map(space: Workspace, folder: Path, data: Data) -> None:
    for key, content in data.items():
        if not is_within(path := folder / key_to_path(key), folder):
            raise SourceError(f"the key '{key_to_path(key)}' leaves the source")
        space.write(path, content, 0o755 if content.startswith(b"#!") else 0o644)


def enter_directory(space: Workspace, source: Source | None) -> None:
    """Makes the source's `directory` the workspace's working directory."""
    if source and source.directory:
        if not require_inside_project(space, folder := space.project / source.directory, "the directory").is_dir():
            raise SourceError(f"the source has no directory '{source.directory}'")
        space.directory = space.project / folder.resolve().relative_to(space.project.resolve())


def copy_tree(source: Path, target: Path, limit: int) -> list[str]:
    """Copies at most `limit` bytes, and returns the symlinks that point outside the tree. Those are left broken.

    Paths are plain strings here, because pathlib would make the copy half as slow again, and every run waits for it.
    """
    bytes_left, links = limit, []
    for folder, folders, files in os.walk(source):
        parent = os.path.relpath(folder, source)
        for name in folders + files:
            original, copy = f"{folder}/{name}", f"{target}/{parent}/{name}"
            status = os.lstat(original)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(original), copy)
                links.append(copy)
            elif stat.S_ISDIR(status.st_mode):
                os.mkdir(copy)
            elif stat.S_ISREG(status.st_mode):
                if (bytes_left := bytes_left - status.st_size) < 0:
                    raise SourceTooLargeError(limit)
                shutil.copyfile(original, copy)
                os.chmod(copy, status.st_mode & 0o755 | stat.S_IWUSR)
    leaving = [link for link in links if not is_within(link, target)]
    # The link's author meant a file on another machine. It must not expose this machine's file of the same name.
    for link in [link for link in leaving if os.path.exists(link)]:
        os.unlink(link)
        os.symlink("/nonexistent/it-leaves-the-source", link)
    return [os.path.relpath(link, target) for link in leaving]
