"""`make versions`: runs the tests that depend on Ansible's internals on each allowed minor version of ansible-core."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from hack import tools
from hack.kubernetes import ROOT
from tests.support.stack import scratch

NAMES = (
    "differential",
    "truth",
    "partial_runs",
    "follow_ups",
    "approved_inputs",
    "run_outputs",
    "slices",
    "run_details",
    "outputs",
    "projects",
    "ssh_logins",
    "accelerate",
    "same_as_ansible",
    "error_messages",
    "leaks",
    "forkless",
)
FILES = [path for name in (*NAMES, "signatures") for path in ROOT.glob(f"tests/*/test_{name}.py")]


def newer_python():
    """Returns a working Python 3.12 or newer, which newer versions of ansible-core need, or None."""
    installed = [
        *Path.home().glob(".pyenv/versions/3.1[3-9]*/bin/python"),
        *(shutil.which(f"python3.{minor}") for minor in (14, 13, 12)),
    ]
    return next(
        (
            python
            for python in installed
            if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0
        ),
        None,
    )


def main():
    first, beyond = re.search(r'"ansible-core>=2\.(\d+),<2\.(\d+)"', (ROOT / "pyproject.toml").read_text()).groups()
    python = newer_python() or sys.exit("the newer versions of ansible-core need Python 3.12 or newer")
    uv, failed = [tools.program("uv"), "--quiet"], []
    for version in sys.argv[1:] or [f"2.{minor}" for minor in range(int(first), int(beyond))]:
        with scratch() as (folder, _):
            subprocess.run([*uv, "venv", "--python", python, folder / "venv"], check=True)
            install = "pip", "install", "--compile-bytecode", f"--python={folder}/venv", "--group=dev"
            subprocess.run([*uv, *install, "--editable=.[rte]", f"ansible-core=={version}.*"], cwd=ROOT, check=True)
            print(f"ansible-core {version}", flush=True)
            pytest = folder / "venv/bin/pytest", "-q", "--numprocesses=2", "-m", "not (long or endurance)"
            failed += [version] * bool(subprocess.run([*pytest, *FILES], cwd=ROOT).returncode)
    sys.exit(f"failed with ansible-core {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
