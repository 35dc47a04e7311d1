"""Installs an earlier release from this repository's git history, so that upgrade tests can run its programs."""

import io
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from hack.kubernetes import ROOT

FIRST_RELEASE, LAST_RELEASE = "a971eb1", "868c0fa"
PARTS = ("core", "operator", "rte", "cli")


def install(folder, release=LAST_RELEASE):
    """Unpack the release into a virtual environment that uses today's libraries.

    Return a function that maps "operator" or "rte" to the options with which a test stack starts that program.
    """
    archive = subprocess.check_output(["git", "archive", release, *PARTS], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (site,) = (folder / "venv").glob("lib/*/site-packages")
    paths = [*(folder / part for part in PARTS), Path(sysconfig.get_path("purelib"))]
    (site / "released.pth").write_text("".join(f"{path}\n" for path in paths))
    python = folder / "venv/bin/python"
    return lambda name: {"command": [python, "-c", f"from troupe_{name}.main import main; main()"], "cwd": folder}
