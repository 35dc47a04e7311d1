"""Collects the files that tasks write on the machine that runs Ansible, so that a retry or a slice can have them too.

With plain Ansible such files would still be there for the next run. Troupe deletes a run's workspace when the run ends.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator

from troupe_engine.checkpoints.records import FilesCheckpoint

MAX_BYTES = 4 * 2**20
# Deeper folders count as lost, because os.walk is recursive and Linux takes no path over 4096 bytes.
MAX_DEPTH, MAX_FOLDER_BYTES = 100, 3000
# Tools write these for themselves, and no later task needs them.
IGNORED_FOLDERS = (".ansible", ".cache", ".git", "__pycache__", "ansible_collections")
IGNORED_ENDINGS = (".retry", "known_hosts")


class WrittenFiles:
    """Finds the files in the checkouts, HOME and TMPDIR that have changed since this object was created."""

    def __init__(self, workspace: str) -> None:
        self._workspace, self._started = workspace, time.time()
        self._collected_ctimes: dict[str, int] = {}
        self._bytes_left = MAX_BYTES

    def _find_changed(self) -> Iterator[tuple[str, os.stat_result]]:
        from ansible import constants

        settings = (constants.DEFAULT_LOG_PATH, constants.CACHE_PLUGIN_CONNECTION, constants.DEFAULT_LOCAL_TMP)
        ansibles_own = tuple(os.path.abspath(os.path.expanduser(path)) for path in settings if path)
        for top in ("project", "inventories", "home", "tmp"):
            for folder, subfolders, names in os.walk(os.path.join(self._workspace, top)):
                subfolders[:] = [name for name in subfolders if name not in IGNORED_FOLDERS]
                if folder.count("/") > MAX_DEPTH or len(os.fsencode(folder)) > MAX_FOLDER_BYTES:
                    names, subfolders[:] = names + subfolders, []
                for path in (os.path.join(folder, name) for name in names if not name.endswith(IGNORED_ENDINGS)):
                    with contextlib.suppress(FileNotFoundError):
                        info = os.lstat(path)
                        is_new = info.st_ctime >= self._started and info.st_ctime_ns != self._collected_ctimes.get(path)
                        if is_new and not path.startswith(ansibles_own):
                            yield path, info

    def collect(self) -> FilesCheckpoint | None:
        """Returns the files that have changed since the last call, or None if there are none."""
        found = FilesCheckpoint(kind="files", files={}, lost=None)
        for path, info in self._find_changed():
            self._collected_ctimes[path], name = info.st_ctime_ns, os.path.relpath(path, self._workspace)
            self._bytes_left -= info.st_size
            try:
                if self._bytes_left < 0 or stat.S_ISDIR(info.st_mode):
                    found["lost"] = found["lost"] or path
                elif stat.S_ISLNK(info.st_mode):
                    found["files"][name] = info.st_mode, os.fsencode(os.readlink(path))
                elif stat.S_ISREG(info.st_mode):
                    with open(path, "rb") as file:
                        found["files"][name] = info.st_mode, file.read()
            except OSError:
                found["lost"] = path
        return found if found["files"] or found["lost"] else None
