"""Runs `ansible-galaxy install` for a project's requirements, without downloading what is already there.

`main` takes the arguments TARGET, PINS, FILE and any number of FOLDERs.

This installs what the requirements FILE lists into TARGET. A role or collection counts as installed if the project, one
of the playbook FOLDERs or the container image has it. Plain ansible-galaxy looks for a role only where it would install
it. PINS is a JSON file of exact versions to install; see `galaxy_lock`.
"""

import os
from typing import Any

from troupe_engine.patches.galaxy_lock import record_lock
from troupe_engine.patches.wrappers import Wrapper, around

# A cluster that cannot reach Galaxy can put its requirements into the container image, at these paths.
IMAGE_PATHS = {"roles": "/usr/share/ansible/roles", "collections": "/usr/share/ansible/collections"}


def extend_search_paths(installed: str | None, beside: list[str]) -> None:
    """Makes Ansible search `installed` first, then its configured paths, then the folders `beside` and the image."""
    from ansible import constants

    for kind, paths in (("roles", constants.DEFAULT_ROLES_PATH), ("collections", constants.COLLECTIONS_PATHS)):
        further = [*(os.path.join(folder, kind) for folder in beside), IMAGE_PATHS[kind]]
        wanted = [os.path.join(installed, kind)] if installed else []
        wanted += [*paths, *(path for path in further if path not in paths and os.path.isdir(path))]
        if wanted != paths:
            paths[:] = wanted
            # Nested calls of Ansible need the same paths.
            os.environ[f"ANSIBLE_{kind.upper()}_PATH"] = os.pathsep.join(paths)


def main(target: str, pins: str, file: str, *beside: str) -> None:
    import ansible.cli.galaxy
    from ansible.galaxy.role import GalaxyRole

    extend_search_paths(target, list(beside))

    @around(GalaxyRole, "__init__")
    def _(create: Wrapper, role: Any, *args: Any, **kwargs: Any) -> None:
        create(role, *args, **kwargs)
        # The first of the role's paths is in TARGET, and the others are places where it may already exist.
        if not (present := next(filter(os.path.isdir, role.paths[1:]), None)):
            return
        role.path, wanted = present, role.version
        found = (role.install_info or {}).get("version")
        # The image's copy is ignored if it has another version. The project's copy is always used: claiming that it has
        # the wanted version makes ansible-galaxy skip it.
        if present.startswith(IMAGE_PATHS["roles"]) and wanted and found and str(found) != str(wanted):
            role.path, role._install_info = role.paths[0], None
        else:
            role._install_info = {"version": wanted}

    with record_lock(target, pins):
        ansible.cli.galaxy.main(["ansible-galaxy", "install", "-r", file])
