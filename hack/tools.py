"""Finds or installs the programs that the local stack runs.

They come from conda-forge, which needs no root. Where it has no build for this processor, Kubernetes runs as an x86
build under qemu and the rest comes from Debian.
"""

import asyncio
import fcntl
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The tools are outside the checkout and the home folder, because PostgreSQL may run as a user who cannot enter those.
TOOLS = Path(os.environ.get("TROUPE_TOOLS", f"/var/tmp/troupe-tools-{os.getuid()}"))
BIN, UNPACKED = TOOLS / "bin", TOOLS / "debian"
KUBERNETES = {
    "kube-apiserver": "kubernetes-server=1.34",
    "kubectl": "kubernetes-client=1.34",
    "helm": "kubernetes-helm",
}
# This maps each program to its package in conda-forge and in Debian.
OTHERS = {
    "etcd": ("etcd", "etcd-server"),
    "postgres": ("postgresql", "postgresql"),
    "git": ("git", "git"),
    "git-lfs": ("git-lfs", "git-lfs"),
    "ssh": ("openssh", "openssh-client"),
    "sshd": ("openssh", "openssh-server"),
    "promtool": ("prometheus", "prometheus"),
    "prometheus-alertmanager": (None, "prometheus-alertmanager"),
    "pgbouncer": (None, "pgbouncer"),
    "chromium": (None, "chromium"),
    "firefox-esr": (None, "firefox-esr"),
    "glewlwyd": (None, "glewlwyd"),
    "lua5.1": (None, "lua5.1"),
    "sudo": (None, "sudo"),
    "curl": ("curl", "curl"),
    "jq": ("jq", "jq"),
    "java": (None, "default-jre-headless"),
}
# Installing one of these would start a service or give users new rights, so only its libraries are installed.
ONLY_UNPACKED = {"etcd-server", "prometheus", "prometheus-alertmanager", "pgbouncer", "glewlwyd", "sudo"}
ALERT_TEMPLATES = "usr/share/prometheus/alertmanager"
SOAK_ONLY = {"pgbouncer", "firefox-esr", "glewlwyd"}
# The tests that need these programs install them.
ON_DEMAND = {"awx": ["curl", "jq"], "rulebook": ["java"]}
USUAL = [name for name in OTHERS if not any(name in names for names in ON_DEMAND.values())]
NEEDS = {
    "demo": ["kube-apiserver", "kubectl", "etcd", "postgres"],
    "database": ["postgres", "git", "ssh", "sshd", "sudo"],
    "test": [*KUBERNETES, *(name for name in USUAL if name not in SOAK_ONLY)],
    "soak": [*KUBERNETES, *USUAL],
    **ON_DEMAND,
}
QEMU_PACKAGES = ["qemu-user-static", "libc6-amd64-cross"]
QEMU = ["qemu-x86_64-static", "-L", "/usr/x86_64-linux-gnu"]


def search_path() -> str:
    debian_postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [Path(sys.executable).parent, BIN, os.environ["PATH"], *debian_postgres, "/usr/sbin"]
    return os.pathsep.join(map(str, [*folders, *sorted(TOOLS.glob("conda-*/*bin")), *UNPACKED.glob("usr/*bin")]))


def find(program: str) -> str | None:
    # The stack is tested with one version of Kubernetes, so those programs are never the machine's own.
    return shutil.which(program, path=str(BIN) if program in KUBERNETES else search_path())


def program(name: str) -> str:
    return find(name) or sys.exit(f"{name} is missing: install it, or run make test")


def world_readable_python() -> Path:
    """Returns a Python that an unprivileged user can run. Root's own may be in a folder that only root can enter."""
    own = Path(sys.executable).resolve()
    return own if os.getuid() or all(folder.stat().st_mode & 1 for folder in own.parents) else Path("/usr/bin/python3")


def is_emulated() -> bool:
    return (BIN / "kube-apiserver").exists() and "qemu" in (BIN / "kube-apiserver").read_text()


async def from_conda(package: str, subdir: str | None = None, folder: str | None = None) -> Path | None:
    import rattler
    from rattler.exceptions import SolverError

    target = rattler.Subdir(subdir) if subdir else rattler.Subdir.current()
    machine = [found for found in rattler.VirtualPackage.detect() if not (subdir and "archspec" in str(found).lower())]
    try:
        records = await rattler.solve(
            ["conda-forge"], [package], platforms=[target, "noarch"], virtual_packages=machine
        )
    except SolverError:
        return None
    prefix = TOOLS / (folder or f"conda-{package.partition('=')[0]}")
    await rattler.install(records, prefix, cache_dir=TOOLS / "downloads", platform=target, show_progress=False)
    return prefix


def _as_root(*command: str | Path) -> None:
    subprocess.run([*(["sudo"] if os.getuid() else []), *command], check=True, stdout=subprocess.DEVNULL)


def _unpack(package: str) -> list[str]:
    """Unpacks a Debian package without installing it, and returns the library packages that it needs."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "-oAPT::Sandbox::User=root", "download", package], check=True, cwd=folder)
        (archive,) = Path(folder).iterdir()
        subprocess.run(["dpkg-deb", "--extract", archive, UNPACKED], check=True)
        needs = subprocess.check_output(["dpkg-deb", "--field", archive, "Depends"], text=True)
    if package == "prometheus-alertmanager":  # Alertmanager looks for its templates only in this folder.
        _as_root("install", "-D", "-m644", "-t", f"/{ALERT_TEMPLATES}", *(UNPACKED / ALERT_TEMPLATES).glob("*.tmpl"))
    return re.findall(r"\blib(?!js-)[\w.+-]+", needs)


def _from_debian(packages: list[str]) -> None:
    if not shutil.which("apt-get") or (os.getuid() and not shutil.which("sudo")):
        sys.exit(f"install these packages, or their like, and try again: {' '.join(packages)}")
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    _as_root(*apt, "update")
    wanted = [one for package in packages for one in (_unpack(package) if package in ONLY_UNPACKED else [package])]
    _as_root(*apt, "install", "--yes", "--no-install-recommends", "--no-upgrade", *wanted)


def _install(name: str) -> list[str]:
    """Installs a program from conda-forge if possible, and otherwise returns the Debian package to install."""
    print(f"installing {name}", file=sys.stderr)
    if name in OTHERS:
        package, debian = OTHERS[name]
        return [] if package and asyncio.run(from_conda(package)) and find(name) else [debian]
    emulator = []
    if not (prefix := asyncio.run(from_conda(KUBERNETES[name]))) and platform.machine() != "x86_64":
        prefix, emulator = asyncio.run(from_conda(KUBERNETES[name], "linux-64")), QEMU
    if not prefix:
        sys.exit(f"conda-forge has no {KUBERNETES[name]} for this machine")
    (BIN / name).write_text(f'#!/bin/sh\nexec {shlex.join([*emulator, str(prefix / "bin" / name)])} "$@"\n')
    (BIN / name).chmod(0o755)
    return []


def ensure(purpose: str) -> None:
    if sys.platform != "linux":
        sys.exit("the RTE, and so the local stack, needs Linux")
    BIN.mkdir(parents=True, exist_ok=True)
    if TOOLS.stat().st_uid != os.getuid():
        sys.exit(f"{TOOLS} belongs to another user; choose a folder with TROUPE_TOOLS")
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        packages = [package for name in NEEDS[purpose] if not find(name) for package in _install(name)]
        if is_emulated() and not (shutil.which(QEMU[0]) and os.path.isdir(QEMU[2])):
            packages += QEMU_PACKAGES
        if packages:
            _from_debian(packages)


if __name__ == "__main__":
    ensure(sys.argv[1])
