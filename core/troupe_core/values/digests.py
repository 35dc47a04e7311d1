"""Computes short hashes of values and folders, to detect whether an input has changed since it was recorded."""

import hashlib
import json
import os
import stat
from collections.abc import Container


def digest_of_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def digest_of_folder(root: str, ignored: Container[str] = ()) -> str:
    """Hashes the names, contents, executable bits and symlink targets in a folder. It follows no symlink."""
    entries = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in folders + files):
            name, mode = os.path.relpath(path, root), os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                entries.append((name, f"link to {os.readlink(path)}"))
            elif stat.S_ISREG(mode) and name not in ignored:
                with open(path, "rb") as file:
                    entries.append((name, f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"))
    return digest_of_value(sorted(entries))
