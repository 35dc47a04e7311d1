"""Gives ansible-galaxy a lock file: it records the versions and commits that it installs, and can be pinned to them.

Troupe uses this so that an approved Job runs with the requirements that it had at approval. The lock also holds a
digest of each role's and collection's files. That reveals changes which pinning cannot prevent, such as a different
archive at the same URL.
"""

import contextlib
import json
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from troupe_core.values.digests import digest_of_folder
from troupe_engine.patches.wrappers import Wrapper, around

LOCK_FILE = "lock.json"
# The digests leave out these files, which differ at each installation because they hold its time or a directory order.
WRITTEN_BY_GALAXY = ("meta/.galaxy_install_info", "MANIFEST.json", "FILES.json")


@contextlib.contextmanager
def record_lock(target: str, pins_file: str) -> Iterator[None]:
    """Applies the pins to the installation inside the `with` block, and then writes the lock file in `target`.

    An existing lock is extended, because a project may have several requirements files.
    """
    path, pins = Path(target, LOCK_FILE), json.loads(Path(pins_file).read_text())
    lock = json.loads(path.read_text()) if path.exists() else {"versions": {}, "digests": {}}
    _pin_roles(pins, lock["versions"])
    _pin_collections(pins, lock["versions"])
    try:
        yield
    finally:  # ansible-galaxy ends with sys.exit, also when it succeeds.
        folders = {f"the role '{role.name}'": role for role in Path(target).glob("roles/*")}
        for manifest in Path(target).glob("collections/ansible_collections/*/*/MANIFEST.json"):
            name = ".".join(manifest.parts[-3:-1])
            folders[f"the collection '{name}'"] = manifest.parent
            lock["versions"][f"collection {name}"] = str(json.loads(manifest.read_text())["collection_info"]["version"])
        lock["digests"] = {name: digest_of_folder(str(folders[name]), WRITTEN_BY_GALAXY) for name in sorted(folders)}
        path.write_text(json.dumps(lock))


def _pin_roles(pins: dict[str, str], found: dict[str, str]) -> None:
    """Patches role installation to use the versions in `pins`, and to add the versions it installs to `found`."""
    from ansible.galaxy.role import GalaxyRole
    from ansible.playbook.role import requirement

    @around(requirement, "scm_archive_resource")
    def _(archive: Wrapper, src: str, *, version: str | None, **more: Any) -> str:
        key = f"repository {src} {version}"
        archived: str = archive(src, version=pins.get(key, version), **more)
        with tarfile.open(archived) as files:
            if commit := files.pax_headers.get("comment"):  # git archive stores the commit in this header.
                found[key] = commit
        return archived

    @around(GalaxyRole, "install")
    def _(install: Wrapper, role: Any) -> Any:
        if role.scm or role.version:
            return install(role)
        role.version = pins.get(key := f"role {role.src}")
        result = install(role)
        if role.version:
            found[key] = str(role.version)
        return result


def _pin_collections(pins: dict[str, str], found: dict[str, str]) -> None:
    """Patches collection installation to use the versions in `pins`, and to add git commits to `found`."""
    from ansible.galaxy.collection import concrete_artifact_manager
    from ansible.galaxy.dependency_resolution.providers import CollectionDependencyProvider

    @around(concrete_artifact_manager, "_extract_collection_from_git")
    def _(clone: Wrapper, url: str, version: str, parent: bytes) -> Any:
        key = f"repository {url} {version}"
        # A version after a comma in the URL would win over the pinned commit.
        folder = clone(url.partition(",")[0], pins[key], parent) if key in pins else clone(url, version, parent)
        found[key] = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()
        return folder

    @around(CollectionDependencyProvider, "find_matches")
    def _(find: Wrapper, *args: Any, **kwargs: Any) -> list[Any]:
        candidates = find(*args, **kwargs)
        return [
            one for one in candidates if one.type != "galaxy" or pins.get(f"collection {one.fqcn}") in (None, one.ver)
        ]
