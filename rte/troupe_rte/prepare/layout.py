"""Finds a Job's playbooks in its source, and what lies beside them."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.sources import inside
from troupe_rte.prepare.workspace import Say, Workspace

INLINE_PLAYBOOK = "inline-playbook.yml"
BOM = "\ufeff"
COLLECTION_PLAYBOOK = re.compile(r"\w+\.\w+\.[\w.]+")


class Layout(NamedTuple):
    playbooks: list[str]
    playbook_folders: list[Path]
    requirement_folders: list[Path]


async def find(space: Workspace, spec: JobSpec, env: dict[str, str], say: Say) -> Layout:
    if spec.playbook.inline is not None:
        space.write(space.directory / INLINE_PLAYBOOK, spec.playbook.inline.removeprefix(BOM))
    playbooks = spec.playbook.paths or [spec.playbook.path or INLINE_PLAYBOOK]
    folders = []
    for name in playbooks:
        if inside(space, path := space.directory / name, "the playbook").is_file():
            folders.append(Path(os.path.normpath(path.parent)))
        elif spec.playbook.paths or not COLLECTION_PLAYBOOK.fullmatch(name):
            within = f" in the directory '{spec.source.directory}'" if spec.source and spec.source.directory else ""
            raise PermanentError(Reason.SOURCE_ERROR, f"the source has no playbook '{name}'{within}")
    folders = list(dict.fromkeys(folders))
    if spec.source and spec.source.directory:
        return Layout(playbooks, folders, [space.directory])

    # Nobody has said where the project starts, so it may be anywhere between the root and a playbook.
    above = (one for folder in folders for one in (folder, *folder.parents))
    between = sorted({one for one in above if one.is_relative_to(space.project)} - {space.project})
    for folder in (one for one in between if (one / "ansible.cfg").exists() and "ANSIBLE_CONFIG" not in env):
        name = os.path.relpath(folder, space.project)
        choice = f"set source.directory (--directory) to '{name}' to run there, or to '.' to run without it"
        if not (space.project / "ansible.cfg").exists():
            raise PermanentError(Reason.SOURCE_ERROR, f"{name}/ansible.cfg would not be read: {choice}")
        await say(f"The root's ansible.cfg is read, and not {name}/ansible.cfg: {choice}")
    return Layout(playbooks, folders, [space.project, *between])
