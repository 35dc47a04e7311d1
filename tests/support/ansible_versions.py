"""Makes and caches a virtual environment for each version of ansible-core. Like a team's image, it has nothing of Troupe.

Any user can run these environments, because the conformance tests drop root's rights.
"""

import asyncio
import fcntl
import subprocess
import sys
from pathlib import Path

from hack import tools
from troupe_engine.versions.installed import NEWEST_TESTED, OLDEST

VERSIONS = [f"2.{minor}" for minor in range(OLDEST[1], NEWEST_TESTED[1] + 1)]


def base_python(version):
    """Returns a Python that this version of ansible-core supports: the system's, or else one from conda-forge."""
    name = "python3.11" if int(version.split(".")[1]) < 20 else "python3.13"
    for path in (Path("/usr/bin", name), tools.TOOLS / name / "bin" / name):
        if path.exists():
            return path
    prefix = asyncio.run(tools.from_conda(name.replace("python", "python="), folder=name))
    return prefix / "bin" / name if prefix else sys.exit(f"conda-forge has no {name} for this machine")


def python_for(version):
    """Returns the interpreter of an environment with the latest release of a minor version, such as "2.16"."""
    folder = tools.TOOLS / f"ansible-core-{version}"
    python, uv = folder / "bin/python", [tools.program("uv"), "--quiet", "--system-certs"]
    tools.TOOLS.mkdir(parents=True, exist_ok=True)
    with (tools.TOOLS / "ansible-core.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder / ".installed").exists():
            subprocess.run([*uv, "venv", "--clear", "--python", base_python(version), folder], check=True)
            install = "pip", "install", "--compile-bytecode", "--link-mode=copy", f"--python={python}"
            subprocess.run([*uv, *install, f"ansible-core=={version}.*"], check=True)
            done.touch()
    return python
