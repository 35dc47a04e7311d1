"""Resolves and fetches a Job's git source, including submodules and Git LFS files.

git runs in a workspace (a private, sandboxed folder) separate from the playbook's, so that the playbook never sees the
git credential.
"""

import os
import re
import shutil
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote, urlsplit

from troupe_core.api.sources import GitSource
from troupe_core.protocol.inputs import Data
from troupe_rte.prepare import ssh
from troupe_rte.prepare.cache import tree_size
from troupe_rte.prepare.errors import SourceError, SourceTooLargeError, ToolError
from troupe_rte.prepare.workspace import Workspace, decode_text, in_thread, read_password

COMMIT = re.compile(r"[0-9a-f]{40}")
SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")
REF = re.compile(r"[^-+\s:*?\[\\^~][^\s:*?\[\\^~]*")
# The credential helper only answers `get`, so git can neither store nor erase a password.
CONFIG = """
[credential]
    helper = "!answer() { test $1 != get || git credential-store get; }; answer"
[http]
    lowSpeedLimit = 1
    lowSpeedTime = 60
[advice]
    detachedHead = false
[init]
    defaultBranch = main
    templateDir =
[fetch]
    unpackLimit = 1
"""


def validate_source(source: GitSource) -> None:
    """Rejects a URL or ref that git could mistake for an option, a pattern or a refspec."""
    if source.url.startswith("-") or re.search(r"\s", source.url):
        raise SourceError(f"'{source.url}' is not a git URL")
    if source.ref and not REF.fullmatch(source.ref):
        raise SourceError(f"'{source.ref}' is not a branch, tag or commit")


async def configure_credentials(space: Workspace, source: GitSource | None, secret: Data) -> None:
    """Configures git in the workspace with the Secret's SSH key, password and CA certificate."""
    user = decode_text(secret.get("username", b"")).strip()
    name = source.secret_ref.name if source and source.secret_ref else None
    await ssh.set_up(space, name, secret, user=user if "ssh-privatekey" in secret else "")
    space.write(space.home / ".gitconfig", CONFIG)
    space.env["GIT_TERMINAL_PROMPT"] = "0"
    space.env.setdefault("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o ConnectTimeout=20")
    if source and (password := read_password(secret, "password")):
        # The password is stored for this host only, because submodules and requirements may be on other hosts.
        address = urlsplit(source.url)
        login = quote(read_password(secret, "username") or b"git", safe="")
        line = f"{address.scheme}://{login}:{quote(password, safe='')}@{address.netloc}\n"
        space.write(space.home / ".git-credentials", line)
    if "ca.crt" in secret:
        bundle = space.write("ca.crt", f"{decode_text(secret['ca.crt'])}\n")
        if others := space.env.get("GIT_SSL_CAINFO") or ssl.get_default_verify_paths().cafile:
            try:  # The Job's environment may have named this file, so it is read inside the sandbox.
                await space.run_tool("sh", "-c", 'cat -- "$0" >>"$1"', others, bundle)
            except ToolError as error:
                raise SourceError(f"cannot read the CA bundle: {error}") from None
        space.env |= dict.fromkeys(("GIT_SSL_CAINFO", "SSL_CERT_FILE"), str(bundle))


async def resolve(space: Workspace, source: GitSource) -> str:
    """Returns the commit that the source's ref points to now. An abbreviated commit is returned as it is."""
    ref = source.ref or "HEAD"
    candidates = [f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref]
    try:
        listing = await space.run_tool("git", "ls-remote", "--", source.url, *candidates)
    except ToolError as error:
        raise SourceError(f"cannot read {source.url}: {error}") from None
    commits = {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(\S+)$", listing, re.MULTILINE)}
    if found := next((commits[name] for name in candidates if name in commits), None):
        return str(found)
    if SHORT_COMMIT.fullmatch(ref):
        return ref
    raise SourceError(f"{source.url} has no branch or tag '{ref}'")


async def fetch(space: Workspace, url: str, commit: str) -> Path:
    """Checks the commit out into a new folder in the workspace, and returns that folder."""
    tree = space.root / "tree"
    tree.mkdir()

    async def git(*arguments: str, cwd: Path = tree) -> str:
        # LFS files are fetched later, once their size has been checked.
        return await space.run_tool("git", *arguments, cwd=cwd, env={"GIT_LFS_SKIP_SMUDGE": "1"})

    try:
        await git("init", "--quiet")
        await git("remote", "add", "--", "origin", url)
        try:
            await git("fetch", "--quiet", "--no-auto-gc", "--depth=1", "origin", commit)
        except ToolError:  # Not every server allows fetching a single commit.
            await git("fetch", "--quiet", "--no-auto-gc", "--tags", "origin")
        await git("checkout", "--quiet", "--detach", f"{commit}^{{commit}}", "--")
        if (tree / ".gitmodules").exists():
            await git("submodule", "--quiet", "update", "--init", "--recursive")
    except ToolError as error:
        # The file size limit may have killed one of git's subprocesses, and git's message would not say so.
        if await in_thread(lambda: tree_size(tree)) >= (limit := space.machine.settings.rte_source_size):
            raise SourceTooLargeError(limit) from None
        raise SourceError(f"cannot fetch commit {commit} of {url}: {error}") from None
    try:
        await _fetch_large_files(git, tree, space)
    except ToolError as error:
        raise SourceError(f"cannot fetch the Git LFS files of {url}: {error}") from None
    return tree


async def _fetch_large_files(git: Callable[..., Awaitable[str]], tree: Path, space: Workspace) -> None:
    if not (repositories := await in_thread(lambda: _find_lfs_repositories(tree))):
        return
    if not shutil.which("git-lfs", path=space.env["PATH"]):
        raise ToolError("the RTE has no git-lfs")
    bytes_left = (limit := space.machine.settings.rte_source_size) - await in_thread(lambda: tree_size(tree))
    for repository in repositories:
        listing = await git("lfs", "ls-files", "--debug", cwd=repository)
        if (bytes_left := bytes_left - sum(map(int, re.findall(r"^ *size: (\d+)$", listing, re.MULTILINE)))) < 0:
            raise SourceTooLargeError(limit)
        # LFS keeps a second copy of each file in its storage, so the storage must be outside the checkout.
        settings = [f"lfs.storage={space.root}/lfs", "filter.lfs.process=git-lfs filter-process"]
        settings += ["filter.lfs.clean=git-lfs clean -- %f"]
        await git(*(part for setting in settings for part in ("-c", setting)), "lfs", "pull", cwd=repository)


def _find_lfs_repositories(tree: Path) -> list[Path]:
    """Returns the root folder of each repository in the checkout, submodules included, that uses Git LFS."""
    owners, found = {tree.parent: tree}, []
    for name, folders, files in os.walk(tree):
        folder = Path(name)
        owner = owners[folder] = folder if ".git" in files else owners[folder.parent]
        folders[:] = [one for one in folders if one != ".git"]
        attributes = folder / ".gitattributes"
        if attributes.is_file() and not attributes.is_symlink() and b"filter=lfs" in attributes.read_bytes():
            found.append(owner)
    return list(dict.fromkeys(found))


def read_head_commit(tree: Path) -> str:
    """Returns the checked-out commit. Symlinks are refused, because this process is not sandboxed."""
    head = tree.resolve() / ".git" / "HEAD"
    if head.resolve() != head or not head.is_file() or not COMMIT.fullmatch(commit := head.read_text().strip()):
        raise SourceError("the download is not at a commit")
    return commit
