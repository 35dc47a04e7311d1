"""Finds the playbooks in a checked-out source, for the status of a Project."""

import os
from pathlib import Path

import yaml

from troupe_core.values.nesting import load_yaml

MAX_PLAYBOOKS = 1000
MAX_FILE_BYTES = 2**20
# These folders hold a great many YAML files, and by convention none of the project's own playbooks.
SKIPPED_FOLDERS = {"roles", "ansible_collections", "group_vars", "host_vars", "molecule"}
PLAY_KEYS = {"hosts", "import_playbook", "ansible.builtin.import_playbook"}


def find_playbooks(directory: Path) -> list[str]:
    """Returns the sorted paths of the first playbooks that it finds, relative to `directory`."""
    found: list[str] = []
    for folder, folders, files in os.walk(directory):
        folders[:] = sorted(name for name in folders if name not in SKIPPED_FOLDERS and not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(files) if name.endswith((".yml", ".yaml")))
        found += [str(path.relative_to(directory)) for path in paths if str(path).isprintable() and _is_playbook(path)]
        if len(found) >= MAX_PLAYBOOKS:
            break
    return sorted(found[:MAX_PLAYBOOKS])


def _is_playbook(path: Path) -> bool:
    """A symlink is safe to follow here, because the checkout has broken every one that leaves the source."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return False
    content = path.read_bytes()
    try:
        plays = any(key.encode() in content for key in PLAY_KEYS) and load_yaml(content, yaml.CBaseLoader)
    except (yaml.YAMLError, ValueError):
        return False
    return isinstance(plays, list) and any(isinstance(play, dict) and PLAY_KEYS & play.keys() for play in plays)
