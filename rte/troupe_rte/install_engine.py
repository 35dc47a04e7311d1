"""Copies the engine to a volume, from which a container that has nothing of Troupe can run it.

Usage: `python -m troupe_rte.install_engine TARGET STATE`, where STATE is the RTE's folder in its state directory.

A pool with an execution environment runs this in an init container. The engine's container then mounts TARGET, and
runs `TARGET/start`.
"""

import os
import shutil
import sys
from pathlib import Path

import troupe_core
import troupe_engine

# These folders of STATE hold the workspaces and the cache. The engine's container mounts them, and not the spool.
WORKSPACES, CACHE = "w", "cache"


def _copy_package(source: Path, target: Path) -> None:
    """Keeps the files' times, so their bytecode stays valid. `shutil.copytree` would also copy their SELinux labels."""
    for path in filter(Path.is_file, source.rglob("*")):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
        os.utime(copy, ns=(modified := path.stat().st_mtime_ns, modified))


def install(target: Path, state: Path) -> None:
    # Another version of Python compiles the engine once, as the server starts, and each run inherits the result.
    for package in (troupe_core, troupe_engine):
        _copy_package(Path(package.__path__[0]), target / package.__name__)
    shutil.copyfile(target / "troupe_engine/process/start.sh", target / "start")

    # ssh refuses to run for a uid without an account, so this file is mounted over the image's /etc/passwd. All runs
    # share the account's home, so it is read-only, except where a nested call of Ansible puts its temporary files.
    home = target / "home"
    (temporary := home / ".ansible/tmp").parent.mkdir(parents=True, exist_ok=True)
    temporary.unlink(missing_ok=True)
    temporary.symlink_to("/tmp")
    accounts = "root:x:0:0::/root:/bin/sh", f"troupe:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh"
    (target / "passwd").write_text("\n".join([*accounts, "nobody:x:65534:65534::/:/sbin/nologin\n"]))

    for name in (WORKSPACES, CACHE):
        (state / name).mkdir(parents=True, exist_ok=True)


if __name__ == "__main__":
    install(*(Path(argument).absolute() for argument in sys.argv[1:]))
