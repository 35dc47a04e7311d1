"""Gives a run its private copy of the project."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from troupe_core.api.job_spec import GitSource
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data, file_of_key
from troupe_core.protocol.link import Assignment
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.wording import and_more
from troupe_rte.prepare import git, inputs
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.relay import Relay
from troupe_rte.prepare.workspace import Say, Workspace, in_thread, too_large, workspace

# The Job's variables that git and Galaxy get. They are part of the cache's key, so the rest must stay out.
DOWNLOAD_ENV = re.compile(
    r"(?i)GIT_(SSL|SSH|CONFIG|HTTP|PROXY).*|ANSIBLE_(GALAXY_.*|CONFIG|ROLES_PATH|COLLECTIONS_PATH)|.*_PROXY|SSL_CERT_.*"
)


def inside(space: Workspace, path: Path, what: str) -> Path:
    """The RTE itself is not confined, so it follows no path of a project without this."""
    if not _is_within(path, space.project):
        raise PermanentError(
            Reason.SOURCE_ERROR, f"{what} '{os.path.relpath(path, space.directory)}' leaves the source"
        )
    return path


def _is_within(path: Path | str, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


class Downloads:
    """A Job's right to download: its git credential and proxy settings, or another runner that has them."""

    def __init__(self, run_space: Workspace, assignment: Assignment, env: dict[str, str], relay: Relay | None) -> None:
        self._run_space, self.relay = run_space, relay
        self.approved_requirements = assignment.inputs.approved.requirements if assignment.inputs.approved else None
        self._source = assignment.spec.source.git if assignment.spec.source else None
        reference = None if relay else assignment.spec.git_login
        self._secret: Data = assignment.inputs.secrets[reference.name] if reference else {}
        self._env = {name: value for name, value in env.items() if DOWNLOAD_ENV.fullmatch(name)}
        origin, login = self._source and self._source.url, relay.terms if relay else sorted(self._secret.items())
        # Each run has its files in another folder. It is what they hold that may grant the download.
        settings = sorted((name, value.split(env["TROUPE_FILES"])) for name, value in self._env.items())
        files = list(inputs.files_of(assignment)) if any(len(parts) > 1 for _, parts in settings) else []
        self.key = (assignment.namespace, origin, login, settings, files)

    @contextlib.asynccontextmanager
    async def workspace(self) -> AsyncIterator[Workspace]:
        async with workspace(self._run_space.host, self._run_space.engine) as space:
            if not self.relay:
                space.env |= self._env
                space.shared.append(self._run_space.root)
                await git.sign_in(space, self._source, self._secret)
            yield space

    async def commit(self, space: Workspace, source: GitSource, pinned: str | None) -> str:
        git.check(source)
        if pinned or git.COMMIT.fullmatch(source.ref or ""):
            return pinned or source.ref or ""
        return await (self.relay.commit() if self.relay else git.resolve(space, source))

    def tree(self, space: Workspace, source: GitSource, commit: str, cache: Cache) -> AbstractAsyncContextManager[Path]:
        def fetch() -> Awaitable[Path]:
            return self.relay.folder("source", space) if self.relay else git.fetch(space, source.url, commit)

        return cache.use((self.key, commit), fetch)


async def check_out(
    space: Workspace, assignment: Assignment, cache: Cache, downloads: Downloads, say: Say
) -> str | None:
    """Fills the workspace's project folder, and returns the commit if there is one."""
    source, settings = assignment.spec.source, space.host.settings
    revision, links = None, list[str]()
    space.project.mkdir()
    if source and source.git:
        revision, links = await _from_git(space, source.git, assignment.revision, cache, downloads)
    elif source and source.config_map_ref:
        for key, content in assignment.inputs.config_maps[source.config_map_ref.name].items():
            path = inside(space, space.project / file_of_key(key), "the key")
            space.write(path, content, 0o755 if content.startswith(b"#!") else 0o644)
    elif source and source.local:
        if not settings.ansible_path:
            raise PermanentError(Reason.SOURCE_ERROR, "source.local needs ANSIBLE_PATH, which this RTE does not have")
        if not _is_within(folder := settings.ansible_path / source.local.path, settings.ansible_path):
            raise PermanentError(Reason.SOURCE_ERROR, f"the path '{source.local.path}' leaves the source")
        if not folder.is_dir():
            raise PermanentError(Reason.SOURCE_ERROR, f"there is no folder '{source.local.path}' under ANSIBLE_PATH")
        links = await in_thread(lambda: copy_tree(folder.resolve(), space.project, settings.rte_source_size))
    if links:
        named = and_more(f"'{links[0]}'", len(links))
        await say(f"The symlink {named} leaves the source, and leads nowhere here")
    if source and source.directory:
        if not inside(space, folder := space.project / source.directory, "the directory").is_dir():
            raise PermanentError(Reason.SOURCE_ERROR, f"the source has no directory '{source.directory}'")
        space.directory = space.project / folder.resolve().relative_to(space.project.resolve())
    return revision


async def _from_git(
    space: Workspace, source: GitSource, pinned: str | None, cache: Cache, downloads: Downloads
) -> tuple[str, list[str]]:
    async with downloads.workspace() as fetching:
        commit = await downloads.commit(fetching, source, pinned)
        async with downloads.tree(fetching, source, commit, cache) as tree:
            links = await in_thread(lambda: copy_tree(tree, space.project, space.host.settings.rte_source_size))
            return git.head_of(tree), links


def copy_tree(source: Path, target: Path, limit: int) -> list[str]:
    """Returns the symlinks that leave the tree. On plain strings: pathlib would add half to every run's wait."""
    room, links = limit, []
    for folder, folders, files in os.walk(source):
        parent = os.path.relpath(folder, source)
        for name in folders + files:
            original, copy = f"{folder}/{name}", f"{target}/{parent}/{name}"
            facts = os.lstat(original)
            if stat.S_ISLNK(facts.st_mode):
                os.symlink(os.readlink(original), copy)
                links.append(copy)
            elif stat.S_ISDIR(facts.st_mode):
                os.mkdir(copy)
            elif stat.S_ISREG(facts.st_mode):
                if (room := room - facts.st_size) < 0:
                    raise too_large(limit)
                shutil.copyfile(original, copy)
                os.chmod(copy, facts.st_mode & 0o755 | stat.S_IWUSR)
    leaving = [link for link in links if not _is_within(link, target)]
    # What its author meant was a file of another machine, and not the one that the RTE has there.
    for link in [link for link in leaving if os.path.exists(link)]:
        os.unlink(link)
        os.symlink("/nonexistent/it-leaves-the-source", link)
    return [os.path.relpath(link, target) for link in leaving]
