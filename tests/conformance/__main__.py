"""`make conformance`: downloads ansible-core's integration tests, and runs `compare` on them in a fresh virtualenv.

`compare` runs as an unprivileged user, because some of those tests write outside their folder.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from hack import tools
from hack.kubernetes import ROOT
from hack.postgres import Postgres, unprivileged
from tests.support.stack import scratch

TARGETS = ("any_errors_fatal", "blocks", "handlers", "meta_tasks")


def world_readable_python():
    """Returns a Python that an unprivileged user can run. Root's own may be in a folder that only root can enter."""
    own = Path(sys.executable).resolve()
    return own if os.getuid() or all(folder.stat().st_mode & 1 for folder in own.parents) else Path("/usr/bin/python3")


def main():
    wanted = f"ansible-core=={version('ansible-core')}"
    with scratch() as (folder, started):
        download = "download", "--quiet", "--no-deps", "--no-binary=ansible-core", f"--dest={folder}", wanted
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        uv, python = [tools.program("uv"), "--quiet"], folder / "venv/bin/python"
        subprocess.run([*uv, "venv", "--python", world_readable_python(), folder / "venv"], check=True)
        install = "pip", "install", "--compile-bytecode", "--link-mode=copy", f"--python={python}"
        subprocess.run([*uv, *install, "-r", ROOT / "requirements-dev.lock", ROOT], check=True)
        for part in ("tests", "hack"):
            shutil.copytree(ROOT / part, folder / "code" / part)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            chosen = tuple(f"/test/integration/targets/{target}/" for target in sys.argv[1:] or TARGETS)
            members = [member for member in archive if any(part in member.name for part in chosen)]
            archive.extractall(folder / "source", members, filter="data")
        (targets,) = (folder / "source").glob("*/test/integration/targets")
        postgres = Postgres(folder / "postgres", started, "fsync=off")
        env = {"PATH": f"{python.parent}:/usr/bin:/bin", "PYTHONPATH": str(folder / "code"), "LC_ALL": "C.UTF-8"}
        user = unprivileged(folder / "home")
        argv = [python, "-m", "tests.conformance.compare", targets, postgres.url]
        return subprocess.run(argv, env=env | {"HOME": str(folder / "home")}, **user).returncode


sys.exit(main())
