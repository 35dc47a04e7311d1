"""Turns the files that a playbook has left in the folder `troupe_artifacts` into events, once its processes are dead.

The RTE is not sandboxed, and can read what the playbook cannot. So it follows no link, and reads only regular files
that have no name outside the folder. Each file that is not stored gets a line in the output.
"""

import base64
import contextlib
import hashlib
import itertools
import os
import stat
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from troupe_core import MAX_NAME_CHARS
from troupe_core.protocol import link
from troupe_core.values.artifact_names import FORBIDDEN_CHARACTERS, find_name_problem
from troupe_core.values.phrases import counted
from troupe_core.values.sizes import format_quantity
from troupe_engine.checkpoints.files import ARTIFACTS_FOLDER, RESTORED_MTIME
from troupe_engine.masking import Masker
from troupe_rte.output.events import troupe_line_event
from troupe_rte.output.results import shorten
from troupe_rte.output.secret_search import SecretSearch, WithheldError
from troupe_rte.prepare.workspace import in_thread

# No more files and folders than this are looked at, and no more files than this get a line of their own.
MAX_ENTRIES = 4 * link.MAX_ARTIFACTS
MAX_LINES = 100
EVENTS_PER_WRITE = 200
PREVIEW_LINE = "[artifacts are not stored for a preview]"


class RefusedFileError(Exception):
    """A file breaks a rule or a limit. The message says which."""


async def collect_artifacts(
    workspace: Path, masker: Masker, write: Callable[[list[link.Event]], Awaitable[None]], *, is_preview: bool
) -> None:
    """Passes the events to `write`, a few at a time."""
    # Only an empty folder can be removed, so a run that leaves no file pays one system call.
    with contextlib.suppress(OSError):
        (workspace / ARTIFACTS_FOLDER).rmdir()
        return
    # A preview's files could show what is on the hosts, and the launcher may read the rest of its output.
    events = iter([troupe_line_event(PREVIEW_LINE)]) if is_preview else _Collector(workspace, masker).events()
    while some := await in_thread(lambda: _take_some(events)):
        await write(some)


def _take_some(events: Iterator[link.Event]) -> list[link.Event]:
    taken, size = [], 0
    for event in itertools.islice(events, EVENTS_PER_WRITE):
        taken.append(event)
        size += len(event.progress.artifact.content) if event.progress and event.progress.artifact else 0
        if size >= link.ARTIFACT_PART_BYTES:
            break
    return taken


class _Collector:
    """Reads the folder of one run. Its methods block, so they run in a thread."""

    def __init__(self, workspace: Path, masker: Masker) -> None:
        self._workspace, self._masker, self._search = workspace, masker, SecretSearch(masker, workspace)
        self._files: dict[str, os.stat_result] = {}
        self._lines: list[str] = []
        self._entries_left = MAX_ENTRIES
        self._sent_files = self._sent_bytes = self._left_out = 0

    def events(self) -> Iterator[link.Event]:
        with contextlib.suppress(FileNotFoundError):
            self._add_entry("", os.lstat(self._workspace / ARTIFACTS_FOLDER))
        names_by_inode = Counter((info.st_dev, info.st_ino) for info in self._files.values())
        for name, info in sorted(self._files.items()):
            with self._reporting(name):
                if info.st_nlink > names_by_inode[info.st_dev, info.st_ino]:
                    raise RefusedFileError("it is a hard link to a file outside the folder")
                if info.st_mtime != RESTORED_MTIME:
                    yield from self._read_file(name, info)
        if (more := self._left_out - MAX_LINES) > 0:
            self._lines.append(f"[{counted(more, 'more artifact')} refused or withheld]")
        if self._entries_left < 0:
            self._lines.append(f"[further artifacts refused: the folder has more than {MAX_ENTRIES} entries]")
        if self._sent_files:
            self._lines.append(f"[the playbook left {counted(self._sent_files, 'artifact')}]")
        yield from map(troupe_line_event, self._lines)

    @contextlib.contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        """Turns an error about one file or folder into a line of output, so that the others are still stored."""
        try:
            yield
            return
        except WithheldError as error:
            verdict = f"withheld: {error}"
        except RefusedFileError as error:
            verdict = f"refused: {error}"
        except OSError as error:
            verdict = f"refused: it cannot be read: {error.strerror}"
        self._left_out += 1
        if self._left_out <= MAX_LINES:
            shown = shorten(FORBIDDEN_CHARACTERS.sub("\ufffd", self._masker.text(name)), MAX_NAME_CHARS)
            self._lines.append(f"[artifact '{shown or '.'}' {verdict}]")

    def _add_entry(self, name: str, info: os.stat_result) -> None:
        """Notes a regular file, or all of those within a folder. The name of `troupe_artifacts` itself is empty."""
        with self._reporting(name):
            if len(name) > MAX_NAME_CHARS:
                raise RefusedFileError(f"its name is longer than {MAX_NAME_CHARS} characters")
            if stat.S_ISLNK(info.st_mode):
                raise RefusedFileError("it is a symbolic link")
            if stat.S_ISREG(info.st_mode):
                self._files[name] = info
            elif stat.S_ISDIR(info.st_mode):
                for child, its_info in self._list_folder(name):
                    self._add_entry(f"{name}/{child}" if name else child, its_info)
            else:
                raise RefusedFileError("it is not a regular file")

    def _list_folder(self, name: str) -> list[tuple[str, os.stat_result]]:
        with os.scandir(self._workspace / ARTIFACTS_FOLDER / name) as listing:
            entries = list(itertools.islice(listing, self._entries_left + 1))
        self._entries_left -= len(entries)
        return sorted((entry.name, entry.stat(follow_symlinks=False)) for entry in entries)

    def _read_file(self, name: str, info: os.stat_result) -> Iterator[link.Event]:
        if self._masker.spans(name):
            raise WithheldError("its name contains one of the Job's secrets")
        if problem := find_name_problem(name):
            raise RefusedFileError(problem)
        # The database applies the same limits to all runs of the Job together.
        if self._sent_files >= link.MAX_ARTIFACTS:
            raise RefusedFileError(f"a Job may have {link.MAX_ARTIFACTS} artifacts")
        if self._sent_bytes + info.st_size > link.MAX_ARTIFACTS_BYTES:
            raise RefusedFileError(f"the artifacts of a Job may total {format_quantity(link.MAX_ARTIFACTS_BYTES)}")
        with self._open(name) as file:
            # If a run's supervisor was killed, one of its processes may still be alive.
            if (opened := os.fstat(file.fileno())).st_ctime_ns != info.st_ctime_ns or not os.path.samestat(
                opened, info
            ):
                raise RefusedFileError("it has changed since the run ended")
            self._search.check(file)
            yield from _split_into_parts(file, name, info.st_size)
        self._sent_files += 1
        self._sent_bytes += info.st_size

    def _open(self, name: str) -> BinaryIO:
        """Opens each folder of the path in turn, since O_NOFOLLOW applies only to a path's last component."""
        descriptor = os.open(self._workspace, os.O_RDONLY)
        for component in (ARTIFACTS_FOLDER, *name.split("/")):
            parent = descriptor
            try:
                descriptor = os.open(component, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            finally:
                os.close(parent)
        return open(descriptor, "rb")


def _split_into_parts(file: BinaryIO, name: str, size: int) -> Iterator[link.Event]:
    digest = hashlib.sha256()
    file.seek(0)
    while content := file.read(link.ARTIFACT_PART_BYTES):
        digest.update(content)
    file.seek(0)
    for start in range(0, size or 1, link.ARTIFACT_PART_BYTES):
        if len(content := file.read(link.ARTIFACT_PART_BYTES)) != min(size - start, link.ARTIFACT_PART_BYTES):
            raise RefusedFileError("it has changed since the run ended")
        encoded = base64.b64encode(content).decode()
        part = link.ArtifactPart(name=name, size=size, sha256=digest.hexdigest(), start=start, content=encoded)
        yield link.Event(kind="progress", at=datetime.now(UTC), progress=link.Progress(artifact=part))
