"""Reads files on the user's machine, mostly those that `troupe run` sends to the cluster.

A playbook is sent alone, inside the Job, or with its whole folder in a ConfigMap (`--project`). For the first case this
module also finds the local files that the playbook would miss, so that the command can refuse to run it.
"""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from troupe_cli.errors import CommandError
from troupe_cli.terminal import print_stderr
from troupe_core.protocol.inputs import key_to_path

# This is the size limit of an inline playbook, and of a ConfigMap.
MAX_BYTES = 2**20
# Ansible reads these folders beside a playbook on its own, so leaving them behind would silently change the result.
IMPLICIT_FOLDERS = ("group_vars", "host_vars", "library", "module_utils", "collections", "*_plugins")
# The arguments of these keywords and modules name local files.
FILE_KEYWORDS = {
    *("roles", "role", "include_role", "import_role", "include_tasks", "import_tasks", "import_playbook"),
    *("vars_files", "include_vars", "script", "template", "copy", "unarchive", "assemble", "synchronize"),
    *("with_file", "with_fileglob", "with_first_found"),
}
# Ansible looks for a relative file name in these folders beside the playbook.
SEARCH_FOLDERS = ("", "roles", "files", "templates", "vars", "tasks")
# This matches settings of ansible.cfg such as `vault_password_file`.
PASSWORD_FILE = re.compile(r"(?m)^\w+_password_file *[=:] *(.*\S)")
USE_SECRETS = "move it out of the folder, and use --ssh-secret, --become-secret or --vault-secret"
LOOKUP = re.compile(r"""\(\s*['"](?:ansible\.builtin\.)?(?:file|template|csvfile|fileglob)['"]\s*,\s*['"]([^'"]+)""")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CommandError(f"{path} is larger than 1 MiB; put it in git and use --git")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CommandError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse_yaml(text: str, name: object, loader: Any = yaml.SafeLoader) -> list[Any]:
    """Return the documents in `text` that are not empty. `name` says in errors where the text came from."""
    try:
        return [document for document in yaml.load_all(text, loader) if document]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CommandError(f"{name}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise CommandError(f"{name}: {error}") from None


def _find_file_names(node: Any, names_files: bool = False) -> Iterator[str]:
    """Yield the file names that a parsed playbook seems to use. `names_files` says that `node` is such an argument."""
    if isinstance(node, dict):
        for key, value in node.items():
            is_file_parameter = names_files and key in ("src", "file", "name", "dir", "cmd")
            yield from _find_file_names(value, is_file_parameter or str(key).rpartition(".")[2] in FILE_KEYWORDS)
    elif isinstance(node, list):
        for item in node:
            yield from _find_file_names(item, names_files)
    elif isinstance(node, str):
        yield from LOOKUP.findall(node)
        if names_files and (words := node.replace("{{ playbook_dir }}/", "").split()):
            named = (word.partition("=")[2] for word in words if word.startswith(("src=", "name=", "file=")))
            yield next(named, words[0])


def find_inventory_variables(inventories: list[Path]) -> list[Path]:
    """Return the `group_vars` and `host_vars` folders beside these inventories."""
    return [found for path in inventories for name in IMPLICIT_FOLDERS[:2] if (found := path.parent / name).exists()]


def find_unsent_files(playbook: Path, text: str) -> list[Path]:
    """Return the local files that ansible-playbook would use, but that are not sent with a single playbook.

    This is a heuristic. Of a name with Jinja or a wildcard in it, only the fixed folder in front is looked for.
    """
    folder = playbook.parent
    found = [path for pattern in IMPLICIT_FOLDERS for path in folder.glob(pattern) if path.is_dir()]
    found += [folder / subfolder / "requirements.yml" for subfolder in ("", "roles")]
    found.append(Path("ansible.cfg"))
    for file_name in _find_file_names(parse_yaml(text, playbook, yaml.BaseLoader)):
        if "*" in file_name and "{" not in file_name and "**" not in file_name and not os.path.isabs(file_name):
            found += [path for one in SEARCH_FOLDERS if one != "roles" for path in (folder / one).glob(file_name)]
        fixed = re.split(r"[{*]", file_name)[0]
        name = fixed if fixed == file_name else os.path.dirname(fixed)
        found += [folder / subfolder / name for subfolder in SEARCH_FOLDERS if name and not os.path.isabs(name)]
    return sorted({path for path in found if os.path.exists(path)})


def read_project(project: Path) -> dict[str, dict[str, str]]:
    """Return the `data` and `binaryData` of a ConfigMap that holds the project folder.

    Hidden files are left out, because they often hold secrets. Private keys and password files are refused, because
    others may read the ConfigMap. A ConfigMap key cannot contain "/", so "__" stands for it.
    """
    content: dict[str, dict[str, str]] = {"data": {}, "binaryData": {}}
    bytes_left = MAX_BYTES
    settings = read_text(project / "ansible.cfg") if (project / "ansible.cfg").is_file() else ""
    passwords = {(project / name).resolve() for name in PASSWORD_FILE.findall(settings)}
    for folder, subfolders, files in os.walk(project):
        for hidden in (Path(folder, name) for name in (*subfolders, *files) if name.startswith(".")):
            if not hidden.name.startswith(".git"):
                print_stderr(f"not sent, since it is hidden: {hidden}")
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        for path in (Path(folder, name) for name in (*subfolders, *files) if not name.startswith(".")):
            relative = str(path.relative_to(project))
            key = relative.replace("/", "__")
            if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(project.resolve())):
                raise CommandError(f"{path} is a symlink that cannot be sent; put the project in git and use --git")
            # A key cannot encode `folder/__init__.py`. An empty one is not needed, so it is skipped and not refused.
            if not path.is_file() or (path.name == "__init__.py" and not path.stat().st_size):
                continue
            if not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", key) or key_to_path(key) != relative:
                raise CommandError(f"a ConfigMap cannot hold the name {path}; put the project in git and use --git")
            if (bytes_left := bytes_left - path.stat().st_size - len(key)) < 0:
                raise CommandError(f"{project} holds more than 1 MiB; put it in git and use --git")
            try:
                if b"PRIVATE KEY-----" in path.read_bytes() or path.resolve() in passwords:
                    raise CommandError(f"{path} is a credential, and others may read what is sent: {USE_SECRETS}")
                content["data"][key] = path.read_bytes().decode()
            except UnicodeDecodeError:
                content["binaryData"][key] = base64.b64encode(path.read_bytes()).decode()
            except OSError as error:
                raise CommandError(f"cannot read {path}: {error.strerror}") from None
    return {name: entries for name, entries in content.items() if entries}
