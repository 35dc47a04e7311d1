"""Packs a folder into one file, and unpacks one that another machine has packed."""

import gzip
import hashlib
import os
import shutil
import tarfile
import zlib
from pathlib import Path

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.workspace import too_large


def digest_of(bundle: Path) -> str:
    with bundle.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pack(folder: Path, bundle: Path) -> None:
    """The same folder gives the same bytes, so runs that want it share one bundle."""

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        archive.inodes.clear()  # type: ignore[attr-defined]  # So a file's second name becomes a copy.
        entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, 0, "", ""
        return entry if entry.isreg() or entry.isdir() or entry.issym() else None

    packed = gzip.GzipFile(bundle, "wb", compresslevel=1, mtime=0)
    with packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(folder / name, name, filter=plain)


def unpack(bundle: Path, folder: Path, limit: int) -> None:
    """Writes only new names in folders that it has made itself, so no entry can lead out, whatever symlinks say."""
    folder.mkdir()
    made, room, entries_left = {""}, limit, limit // tarfile.BLOCKSIZE
    try:
        with tarfile.open(bundle, "r:gz") as archive:
            for entry in archive:
                parent, _, name = entry.name.rpartition("/")
                if parent not in made or name in ("", ".", "..") or entry.name.startswith("/"):
                    raise tarfile.TarError(f"'{entry.name}' leaves it")
                if (room := room - max(entry.size, 0)) < 0 or (entries_left := entries_left - 1) < 0:
                    raise too_large(limit)
                _write(archive, entry, f"{folder}/{entry.name}")
                made |= {entry.name} if entry.isdir() else set()
    except (tarfile.TarError, FileExistsError, EOFError, ValueError, zlib.error) as error:
        problem = "it has one name twice" if isinstance(error, FileExistsError) else error
        raise PermanentError(Reason.SOURCE_ERROR, f"the bundle is refused: {problem}") from None


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
    if entry.isdir():
        os.mkdir(path)
    elif entry.issym():
        os.symlink(entry.linkname, path)
    elif entry.isreg() and (content := archive.extractfile(entry)):
        with open(path, "xb") as file:
            shutil.copyfileobj(content, file)
        os.chmod(path, entry.mode & 0o755 | 0o600)
    else:
        raise tarfile.TarError(f"'{entry.name}' is no file, folder or symlink")
