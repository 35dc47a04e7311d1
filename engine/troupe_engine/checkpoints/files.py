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

# The variable `troupe_artifacts` names this folder of the workspace. The RTE stores its files when the run ends.
ARTIFACTS_FOLDER = "artifacts"
# A restored artifact that is not text gets this modification time, and the RTE does not store a file that still has it.
# The earlier run may have withheld the file for a secret, and a checkpoint passes on only the secrets in its text.
RESTORED_MTIME = 1_000_000_007
# This entry stands for an artifact that was too large. An earlier version of it gets RESTORED_MTIME too, because a
# retry would otherwise store that version as the latest.
LEFT_OUT = 0, b""


class WrittenFiles:
    """Finds the files in the checkouts, HOME, TMPDIR and the artifacts that have changed since its creation."""

    def __init__(self, workspace: str) -> None:
        self._workspace, self._started = workspace, time.time()
        self._collected_ctimes: dict[str, int] = {}
        self._bytes_left, self._optional_bytes = MAX_BYTES, 0
        self._artifacts = os.path.join(workspace, ARTIFACTS_FOLDER, "")

    def _find_changed(self) -> Iterator[tuple[str, os.stat_result]]:
        from ansible import constants

        settings = (constants.DEFAULT_LOG_PATH, constants.CACHE_PLUGIN_CONNECTION, constants.DEFAULT_LOCAL_TMP)
        ansibles_own = tuple(os.path.abspath(os.path.expanduser(path)) for path in settings if path)
        for top in ("project", "inventories", "home", "tmp", ARTIFACTS_FOLDER):
            for folder, subfolders, names in os.walk(os.path.join(self._workspace, top)):
                subfolders[:] = [name for name in subfolders if name not in IGNORED_FOLDERS]
                if folder.count("/") > MAX_DEPTH or len(os.fsencode(folder)) > MAX_FOLDER_BYTES:
                    names, subfolders[:] = names + subfolders, []
                paths = [os.path.join(folder, name) for name in names if not name.endswith(IGNORED_ENDINGS)]
                # A playbook often makes a folder for artifacts once, and then fills it for each host.
                is_empty_for_artifacts = folder.startswith(self._artifacts) and not (subfolders or names)
                for path in [folder] if is_empty_for_artifacts else paths:
                    with contextlib.suppress(FileNotFoundError):
                        info = os.lstat(path)
                        is_new = info.st_ctime >= self._started and info.st_ctime_ns != self._collected_ctimes.get(path)
                        if is_new and not path.startswith(ansibles_own):
                            yield path, info

    def collect(self, *, are_artifacts_optional: bool = False) -> FilesCheckpoint | None:
        """Returns the files that have changed since the last call, or None if there are none.

        With `are_artifacts_optional`, artifacts take no room from other files, and one that does not fit is left out
        and does not count as lost.
        """
        found = FilesCheckpoint(kind="files", files={}, lost=None)
        for path, info in self._find_changed():
            self._collected_ctimes[path], name = info.st_ctime_ns, os.path.relpath(path, self._workspace)
            is_artifact = path.startswith(self._artifacts)
            if not (is_artifact and are_artifacts_optional):
                self._bytes_left -= info.st_size
            elif self._optional_bytes + info.st_size <= self._bytes_left:
                self._optional_bytes += info.st_size
            else:
                found["files"][name] = LEFT_OUT
                continue
            try:
                if is_artifact and stat.S_ISDIR(info.st_mode) and not os.listdir(path):
                    found["files"][name] = info.st_mode, b""
                elif self._bytes_left < 0 or stat.S_ISDIR(info.st_mode):
                    found["lost"] = found["lost"] or path
                elif stat.S_ISLNK(info.st_mode):
                    found["files"][name] = info.st_mode, os.fsencode(os.readlink(path))
                elif stat.S_ISREG(info.st_mode):
                    with open(path, "rb") as file:
                        found["files"][name] = info.st_mode, file.read()
            except OSError:
                found["lost"] = path
        return found if found["files"] or found["lost"] else None


def restore_file(workspace: str, name: str, mode: int, content: bytes) -> None:
    """Writes one entry of a `FilesCheckpoint` into this run's workspace."""
    path = os.path.join(workspace, name)
    if (mode, content) == LEFT_OUT:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.utime(path, (RESTORED_MTIME, RESTORED_MTIME), follow_symlinks=False)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError, IsADirectoryError):
        os.unlink(path)
    if stat.S_ISDIR(mode):
        os.makedirs(path, exist_ok=True)
    elif stat.S_ISLNK(mode):
        os.symlink(content, path)
    else:
        with open(path, "wb") as file:
            file.write(content)
        os.chmod(path, stat.S_IMODE(mode))
        if name.startswith(f"{ARTIFACTS_FOLDER}/") and "\ufffd" in content.decode(errors="replace"):
            os.utime(path, (RESTORED_MTIME, RESTORED_MTIME))
