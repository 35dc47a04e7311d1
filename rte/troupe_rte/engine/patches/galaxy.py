"""`python -m troupe_rte.engine.patches.galaxy TARGET PINS FILE FOLDER...` installs what FILE lists into TARGET.

What the project, the FOLDERs beside its playbooks or the image already have counts as installed. ansible-galaxy itself
looks for a role only where it would put it. PINS is a JSON file with the versions to install, as in a lock.
"""

import os
import sys
from typing import Any

from troupe_rte.engine.patches.galaxy_lock import locking
from troupe_rte.engine.patches.patching import Wrapper, around

# So that a cluster with no way to Galaxy can bake its requirements in.
IMAGE_PATHS = {"roles": "/usr/share/ansible/roles", "collections": "/usr/share/ansible/collections"}


def extend_search_paths(installed: str | None, beside: list[str]) -> None:
    from ansible import constants

    for kind, paths in (("roles", constants.DEFAULT_ROLES_PATH), ("collections", constants.COLLECTIONS_PATHS)):
        further = [*(os.path.join(folder, kind) for folder in beside), IMAGE_PATHS[kind]]
        wanted = [os.path.join(installed, kind)] if installed else []
        wanted += [*paths, *(path for path in further if path not in paths and os.path.isdir(path))]
        if wanted != paths:
            paths[:] = wanted
            os.environ[f"ANSIBLE_{kind.upper()}_PATH"] = os.pathsep.join(paths)  # For nested calls.


def main(target: str, pins: str, file: str, *beside: str) -> None:
    import ansible.cli.galaxy
    from ansible.galaxy.role import GalaxyRole

    extend_search_paths(target, list(beside))

    @around(GalaxyRole, "__init__")
    def _(create: Wrapper, role: Any, *args: Any, **kwargs: Any) -> None:
        create(role, *args, **kwargs)
        if not (present := next(filter(os.path.isdir, role.paths[1:]), None)):
            return
        role.path, wanted = present, role.version
        has = (role.install_info or {}).get("version")
        # The project's own copy wins whatever its version. The image's is not what was asked for if that differs.
        if present.startswith(IMAGE_PATHS["roles"]) and wanted and has and str(has) != str(wanted):
            role.path, role._install_info = role.paths[0], None
        else:
            role._install_info = {"version": wanted}

    with locking(target, pins):
        ansible.cli.galaxy.main(["ansible-galaxy", "install", "-r", file])


if __name__ == "__main__":
    main(*sys.argv[1:])
