"""Fetches a commit, in a workspace of its own so that the playbook never sees the credential."""

import os
import re
import shutil
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote, urlsplit

from troupe_core.api.job_spec import GitSource
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare import ssh
from troupe_rte.prepare.cache import tree_size
from troupe_rte.prepare.workspace import ToolError, Workspace, in_thread, password_in, text_of, too_large

COMMIT = re.compile(r"[0-9a-f]{40}")
SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")
REF = re.compile(r"[^-+\s:*?\[\\^~][^\s:*?\[\\^~]*")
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


def check(source: GitSource) -> None:
    if source.url.startswith("-") or re.search(r"\s", source.url):
        raise PermanentError(Reason.SOURCE_ERROR, f"'{source.url}' is not a git URL")
    if source.ref and not REF.fullmatch(source.ref):
        raise PermanentError(Reason.SOURCE_ERROR, f"'{source.ref}' is not a branch, tag or commit")


async def sign_in(space: Workspace, source: GitSource | None, secret: Data) -> None:
    user = text_of(secret.get("username", b"")).strip()
    name = source.secret_ref.name if source and source.secret_ref else None
    await ssh.set_up(space, name, secret, user=user if "ssh-privatekey" in secret else "")
    space.write(space.home / ".gitconfig", CONFIG)
    space.env["GIT_TERMINAL_PROMPT"] = "0"
    space.env.setdefault("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o ConnectTimeout=20")
    if source and (password := password_in(secret, "password")):
        # Stored for this host alone: submodules and requirements may be anywhere.
        address = urlsplit(source.url)
        login = quote(password_in(secret, "username") or b"git", safe="")
        line = f"{address.scheme}://{login}:{quote(password, safe='')}@{address.netloc}\n"
        space.write(space.home / ".git-credentials", line)
    if "ca.crt" in secret:
        bundle = space.write("ca.crt", f"{text_of(secret['ca.crt'])}\n")
        if others := space.env.get("GIT_SSL_CAINFO") or ssl.get_default_verify_paths().cafile:
            try:  # The Job may have named the file, so it is read with the Job's rights.
                await space.tool("sh", "-c", 'cat -- "$0" >>"$1"', others, bundle)
            except ToolError as error:
                raise PermanentError(Reason.SOURCE_ERROR, f"cannot read the CA bundle: {error}") from None
        space.env |= dict.fromkeys(("GIT_SSL_CAINFO", "SSL_CERT_FILE"), str(bundle))


async def resolve(space: Workspace, source: GitSource) -> str:
    """The commit that the ref names now, or the abbreviated commit that it is."""
    ref = source.ref or "HEAD"
    candidates = [f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref]
    try:
        listing = await space.tool("git", "ls-remote", "--", source.url, *candidates)
    except ToolError as error:
        raise PermanentError(Reason.SOURCE_ERROR, f"cannot read {source.url}: {error}") from None
    commits = {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(\S+)$", listing, re.MULTILINE)}
    if found := next((commits[name] for name in candidates if name in commits), None):
        return str(found)
    if SHORT_COMMIT.fullmatch(ref):
        return ref
    raise PermanentError(Reason.SOURCE_ERROR, f"{source.url} has no branch or tag '{ref}'")


async def fetch(space: Workspace, url: str, commit: str) -> Path:
    tree = space.root / "tree"
    tree.mkdir()

    async def git(*arguments: str, cwd: Path = tree) -> str:
        # Large files come afterwards, once their size is known.
        return await space.tool("git", *arguments, cwd=cwd, env={"GIT_LFS_SKIP_SMUDGE": "1"})

    try:
        await git("init", "--quiet")
        await git("remote", "add", "--", "origin", url)
        try:
            await git("fetch", "--quiet", "--no-auto-gc", "--depth=1", "origin", commit)
        except ToolError:  # Not every server hands out a single commit.
            await git("fetch", "--quiet", "--no-auto-gc", "--tags", "origin")
        await git("checkout", "--quiet", "--detach", f"{commit}^{{commit}}", "--")
        if (tree / ".gitmodules").exists():
            await git("submodule", "--quiet", "update", "--init", "--recursive")
    except ToolError as error:
        # git does not say why a helper of its own died.
        if await in_thread(lambda: tree_size(tree)) >= (limit := space.host.settings.rte_source_size):
            raise too_large(limit) from None
        raise PermanentError(Reason.SOURCE_ERROR, f"cannot fetch commit {commit} of {url}: {error}") from None
    try:
        await _fetch_large_files(git, tree, space)
    except ToolError as error:
        raise PermanentError(Reason.SOURCE_ERROR, f"cannot fetch the Git LFS files of {url}: {error}") from None
    return tree


async def _fetch_large_files(git: Callable[..., Awaitable[str]], tree: Path, space: Workspace) -> None:
    if not (repositories := await in_thread(lambda: _using_lfs(tree))):
        return
    if not shutil.which("git-lfs", path=space.env["PATH"]):
        raise ToolError("the RTE has no git-lfs")
    room = (limit := space.host.settings.rte_source_size) - await in_thread(lambda: tree_size(tree))
    for repository in repositories:
        listing = await git("lfs", "ls-files", "--debug", cwd=repository)
        if (room := room - sum(map(int, re.findall(r"^ *size: (\d+)$", listing, re.MULTILINE)))) < 0:
            raise too_large(limit)
        # The store is a second copy of each file, so it stays out of the tree.
        settings = [f"lfs.storage={space.root}/lfs", "filter.lfs.process=git-lfs filter-process"]
        settings += ["filter.lfs.clean=git-lfs clean -- %f"]
        await git(*(part for setting in settings for part in ("-c", setting)), "lfs", "pull", cwd=repository)


def _using_lfs(tree: Path) -> list[Path]:
    """Of the repository and its submodules."""
    owners, found = {tree.parent: tree}, []
    for name, folders, files in os.walk(tree):
        folder = Path(name)
        owner = owners[folder] = folder if ".git" in files else owners[folder.parent]
        folders[:] = [one for one in folders if one != ".git"]
        attributes = folder / ".gitattributes"
        if attributes.is_file() and not attributes.is_symlink() and b"filter=lfs" in attributes.read_bytes():
            found.append(owner)
    return list(dict.fromkeys(found))


def head_of(tree: Path) -> str:
    head = tree.resolve() / ".git" / "HEAD"
    if head.resolve() != head or not head.is_file() or not COMMIT.fullmatch(commit := head.read_text().strip()):
        raise PermanentError(Reason.SOURCE_ERROR, "the download is not at a commit")
    return commit
