"""Packs a folder into a bundle, a gzipped tar file, and safely unpacks a bundle that another machine has made.

Bundles carry a Job's source or requirements to a runner that cannot reach git or Galaxy itself.
"""

import gzip
import hashlib
import os
import shutil
import tarfile
import zlib
from pathlib import Path

from troupe_rte.prepare.errors import SourceError, SourceTooLargeError


def compute_digest(bundle: Path) -> str:
    with bundle.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pack(folder: Path, bundle: Path) -> None:
    """Packs reproducibly: the same folder gives the same digest, so that the database stores it only once."""

    def normalize(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        # tarfile would store a file's second name as a hard link, which `unpack` refuses. This makes it a copy.
        archive.inodes.clear()  # type: ignore[attr-defined]
        entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, 0, "", ""
        return entry if entry.isreg() or entry.isdir() or entry.issym() else None

    packed = gzip.GzipFile(bundle, "wb", compresslevel=1, mtime=0)
    with packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(folder / name, name, filter=normalize)


def unpack(bundle: Path, folder: Path, limit: int) -> None:
    """Unpacks at most `limit` bytes into a new folder, without trusting the bundle.

    Each entry must have a new name, in a folder that an earlier entry has created. So no entry can be written outside,
    whether through `..` or through a symlink.
    """
    folder.mkdir()
    created, bytes_left, entries_left = {""}, limit, limit // tarfile.BLOCKSIZE
    try:
        with tarfile.open(bundle, "r:gz") as archive:
            for entry in archive:
                parent, _, name = entry.name.rpartition("/")
                if parent not in created or name in ("", ".", "..") or entry.name.startswith("/"):
                    raise tarfile.TarError(f"'{entry.name}' would be outside its folder")
                if (bytes_left := bytes_left - max(entry.size, 0)) < 0 or (entries_left := entries_left - 1) < 0:
                    raise SourceTooLargeError(limit)
                _write_entry(archive, entry, f"{folder}/{entry.name}")
                created |= {entry.name} if entry.isdir() else set()
    except (tarfile.TarError, FileExistsError, EOFError, ValueError, zlib.error) as error:
        problem = "it has one name twice" if isinstance(error, FileExistsError) else error
        raise SourceError(f"the bundle is refused: {problem}") from None


def _write_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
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
