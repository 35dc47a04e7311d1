"""Files that tasks leave in the workspace. On a laptop they would still be there for the next run."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator

from troupe_rte.engine.following.lessons import Files

MAX_BYTES = 4 * 2**20
# os.walk is recursive, and Linux takes no path over 4096 bytes.
MAX_DEPTH, MAX_FOLDER_BYTES = 100, 3000
NOT_OF_TASKS = (".ansible", ".cache", ".git", "__pycache__", "ansible_collections")


class LeftFiles:
    def __init__(self, root: str, earlier: list[Files]) -> None:
        self._root, self._started = root, time.time()
        self._known: dict[str, int] = {}
        self._room = MAX_BYTES
        for name, (mode, content) in (item for files in earlier for item in files["files"].items()):
            os.makedirs(os.path.dirname(path := os.path.join(root, name)), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            if stat.S_ISLNK(mode):
                os.symlink(content, path)
            else:
                with open(path, "wb") as file:
                    file.write(content)
                os.chmod(path, stat.S_IMODE(mode))
            self._known[path] = os.lstat(path).st_ctime_ns

    def _written(self) -> Iterator[tuple[str, os.stat_result]]:
        from ansible import constants

        own = (constants.DEFAULT_LOG_PATH, constants.CACHE_PLUGIN_CONNECTION, constants.DEFAULT_LOCAL_TMP)
        kept_by_ansible = tuple(os.path.abspath(os.path.expanduser(path)) for path in own if path)
        for place in ("project", "home", "tmp"):
            for folder, inside, names in os.walk(os.path.join(self._root, place)):
                inside[:] = [name for name in inside if name not in NOT_OF_TASKS]
                if folder.count("/") > MAX_DEPTH or len(os.fsencode(folder)) > MAX_FOLDER_BYTES:
                    names, inside[:] = names + inside, []
                for path in (
                    os.path.join(folder, name) for name in names if not name.endswith((".retry", "known_hosts"))
                ):
                    with contextlib.suppress(FileNotFoundError):
                        facts = os.lstat(path)
                        is_new = facts.st_ctime >= self._started and facts.st_ctime_ns != self._known.get(path)
                        if is_new and not path.startswith(kept_by_ansible):
                            yield path, facts

    def news(self) -> Files | None:
        found = Files(kind="files", files={}, lost=None)
        for path, facts in self._written():
            self._known[path], name = facts.st_ctime_ns, os.path.relpath(path, self._root)
            self._room -= facts.st_size
            try:
                if self._room < 0 or stat.S_ISDIR(facts.st_mode):
                    found["lost"] = found["lost"] or path
                elif stat.S_ISLNK(facts.st_mode):
                    found["files"][name] = facts.st_mode, os.fsencode(os.readlink(path))
                elif stat.S_ISREG(facts.st_mode):
                    with open(path, "rb") as file:
                        found["files"][name] = facts.st_mode, file.read()
            except OSError:
                found["lost"] = path
        return found if found["files"] or found["lost"] else None
