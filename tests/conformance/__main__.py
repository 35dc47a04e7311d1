"""`make conformance`: downloads the integration tests of each chosen ansible-core, and runs `compare` on them.

`compare` runs as an unprivileged user, because some of those tests write outside their folder. That user cannot enter
root's home folder, so it gets a fresh virtualenv with Troupe.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

from hack import tools
from hack.kubernetes import ROOT
from hack.postgres import Postgres, unprivileged
from tests.support.ansible_release import ansible_release, ansible_version
from tests.support.ansible_versions import VERSIONS, python_for
from tests.support.stack import scratch

TARGETS = ("any_errors_fatal", "blocks", "handlers", "meta_tasks")
# The short form makes every third call. Each version starts at another one, so three versions cover them all.
SHORT_STEP = 3


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance")
    parser.add_argument("versions", nargs="*", help="such as 2.16, or all; the default is the one that the tests use")
    parser.add_argument("--short", action="store_true", help="make a third of the calls")
    parser.add_argument("--target", action="append", help=f"an integration target in place of {', '.join(TARGETS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.versions) - {*VERSIONS, "all"}:
        parser.error(f"no version {', '.join(unknown)}; there are {', '.join(VERSIONS)}")
    return arguments


def install_troupe(folder):
    """Installs Troupe and the tests' code where any user can read them, and returns that Python."""
    uv, python = [tools.program("uv"), "--quiet"], folder / "venv/bin/python"
    subprocess.run([*uv, "venv", "--python", tools.world_readable_python(), folder / "venv"], check=True)
    install = "pip", "install", "--link-mode=copy", f"--python={python}"
    subprocess.run([*uv, *install, "-r", ROOT / "requirements-dev.lock", ROOT], check=True)
    for part in ("tests", "hack"):
        shutil.copytree(ROOT / part, folder / "code" / part)
    return python


def download_targets(release, names, folder):
    """Extracts these targets from the release's source archive, and returns the folder that holds them."""
    download = "download", "--quiet", "--no-deps", "--no-binary=ansible-core", "--ignore-requires-python"
    subprocess.run([sys.executable, "-m", "pip", *download, f"--dest={folder}", f"ansible-core=={release}"], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        chosen = tuple(f"/test/integration/targets/{name}/" for name in names)
        members = [member for member in archive if any(part in member.name for part in chosen)]
        archive.extractall(folder / "source", members, filter="data")
    return next((folder / "source").glob("*/test/integration/targets"))


def main():
    arguments = parse_arguments()
    versions = VERSIONS if "all" in arguments.versions else arguments.versions or ["{}.{}".format(*ansible_version())]
    with scratch() as (folder, started), ThreadPoolExecutor(os.cpu_count()) as pool:
        troupe_python, postgres = install_troupe(folder), Postgres(folder / "postgres", started, "fsync=off")

        def compare(version):
            python = python_for(version)
            targets = download_targets(ansible_release(python), arguments.target or TARGETS, folder / version)
            user = unprivileged(home := folder / version / "home")
            env = {
                "HOME": str(home),
                "LC_ALL": "C.UTF-8",
                "PATH": f"{python.parent}:/usr/bin:/bin",
                "PYTHONPATH": str(folder / "code"),
                "TROUPE_TEST_ANSIBLE_PYTHON": str(python),
            }
            step = SHORT_STEP if arguments.short else 1
            argv = [troupe_python, "-m", "tests.conformance.compare", version, targets, postgres.url]
            return subprocess.run([*argv, str(VERSIONS.index(version) % step), str(step)], env=env, **user).returncode

        return any(list(pool.map(compare, versions)))


sys.exit(main())
