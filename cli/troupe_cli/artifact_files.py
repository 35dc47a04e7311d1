"""Saves artifacts in a folder on the user's machine.

Their names come from a playbook, and perhaps through an RTE that is not trusted. So nothing is written outside the
folder or through a symbolic link within it, and no file is replaced unless the user asks for that.
"""

import hashlib
import itertools
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from troupe_cli.errors import CommandError
from troupe_cli.terminal import print_line, print_stderr
from troupe_core.api.resource import Body
from troupe_core.client import artifacts
from troupe_core.client.logs import AuthorizedLog
from troupe_core.client.session import Session
from troupe_core.protocol.log_pages import Artifact
from troupe_core.values.artifact_names import find_name_problem
from troupe_core.values.phrases import counted, some_of


class RemoteFile(NamedTuple):
    """An artifact of a Job or of a Launch's step, and the path under which it is listed and saved."""

    path: str
    step: str | None
    job: AuthorizedLog
    artifact: Artifact

    def describe(self) -> Body:
        fields = {name: value for name, value in self.artifact.items() if name != "number"}
        return fields | {"path": self.path} | ({"step": self.step} if self.step else {})


async def download_all(session: Session, files: list[RemoteFile], folder: Path, *, force: bool) -> None:
    """Saves the files and prints their paths. All paths are checked before the first file is written."""
    try:
        missing = _find_missing(files, folder, force=force)
        for _, group in itertools.groupby(missing, lambda file: file.job.uid):
            of_job = sorted(group, key=lambda file: file.artifact["number"])
            reader = artifacts.ContentReader(session, of_job[0].job, [file.artifact for file in of_job])
            for file in of_job:
                await _save(reader.read(file.artifact), folder / file.path, force=force)
                print_line(str(folder / file.path))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot save {error.filename2 or error.filename or folder}: {error.strerror}") from None
    if present := len(files) - len(missing):
        print_stderr(f"skipped {counted(present, 'file')} that the folder already has")


def _find_missing(files: list[RemoteFile], folder: Path, *, force: bool) -> list[RemoteFile]:
    """Returns the files that the folder lacks, or has with other content. Raises if any of them cannot be saved."""
    for file in files:
        if problem := find_name_problem(file.path):
            raise CommandError(f"cannot save the artifact '{file.path}': {problem}")
        parent = (folder / file.path).parent
        if parent.resolve() != folder.resolve() / os.path.dirname(file.path):
            raise CommandError(
                f"cannot save the artifact '{file.path}': the path {parent} leads through a symbolic link"
            )
    missing = [file for file in files if not _has_content(folder / file.path, file.artifact)]
    if not force and (existing := [file.path for file in missing if os.path.lexists(folder / file.path)]):
        raise CommandError(f"{folder} already has {some_of(existing, 5)}; choose another folder, or add --force")
    return missing


def _has_content(path: Path, artifact: Artifact) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size != artifact["size"]:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == artifact["sha256"]


async def _save(pages: AsyncIterator[bytes], path: Path, *, force: bool) -> None:
    """Writes under a temporary name first, so that an interrupted download leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".troupe-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as stream:
            async for page in pages:
                stream.write(page)
        if not force:
            path.touch(exist_ok=False)  # Two names can be the same file on a file system that ignores case.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
