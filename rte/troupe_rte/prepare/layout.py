"""Finds a Job's playbooks in its checked-out source, and the folders in which to look for Galaxy requirements files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from troupe_core.api.job_spec import JobSpec
from troupe_rte.prepare.errors import SourceError
from troupe_rte.prepare.sources import require_inside_project
from troupe_rte.prepare.workspace import Workspace, WriteLine

INLINE_PLAYBOOK = "inline-playbook.yml"
BOM = "\ufeff"
# A name like `namespace.collection.playbook` is no file of the project. Ansible finds it in a collection.
COLLECTION_PLAYBOOK = re.compile(r"\w+\.\w+\.[\w.]+")


class Layout(NamedTuple):
    """Where things are in a project: the playbooks as the Job names them, their folders, and the folders to search."""

    playbooks: list[str]
    playbook_folders: list[Path]
    requirement_folders: list[Path]


async def find_layout(space: Workspace, spec: JobSpec, env: dict[str, str], write_line: WriteLine) -> Layout:
    """Writes an inline playbook to disk, and checks that each named playbook exists.

    Ansible reads ansible.cfg only from its working directory. If it would miss one near the playbook, the run fails, or
    gets a warning if the repository's root has an ansible.cfg too.
    """
    if spec.playbook.inline is not None:
        space.write(space.directory / INLINE_PLAYBOOK, spec.playbook.inline.removeprefix(BOM))
    playbooks = spec.playbook.paths or [spec.playbook.path or INLINE_PLAYBOOK]
    folders = []
    for name in playbooks:
        if require_inside_project(space, path := space.directory / name, "the playbook").is_file():
            folders.append(Path(os.path.normpath(path.parent)))
        elif spec.playbook.paths or not COLLECTION_PLAYBOOK.fullmatch(name):
            within = f" in the directory '{spec.source.directory}'" if spec.source and spec.source.directory else ""
            raise SourceError(f"the source has no playbook '{name}'{within}")
    folders = list(dict.fromkeys(folders))
    if spec.source and spec.source.directory:
        return Layout(playbooks, folders, [space.directory])

    # Without `source.directory`, the Ansible project may start in any folder between the root and a playbook.
    above = (one for folder in folders for one in (folder, *folder.parents))
    between = sorted({one for one in above if one.is_relative_to(space.project)} - {space.project})
    for folder in (one for one in between if (one / "ansible.cfg").exists() and "ANSIBLE_CONFIG" not in env):
        name = os.path.relpath(folder, space.project)
        choice = f"set source.directory (--directory) to '{name}' to run there, or to '.' to run without it"
        if not (space.project / "ansible.cfg").exists():
            raise SourceError(f"{name}/ansible.cfg would not be read: {choice}")
        await write_line(f"The root's ansible.cfg is read, and not {name}/ansible.cfg: {choice}")
    return Layout(playbooks, folders, [space.project, *between])
