"""Reads the files that `troupe run` sends, and finds those that a playbook would miss."""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from troupe_cli.errors import CommandError
from troupe_cli.terminal import note
from troupe_core.protocol.inputs import file_of_key

MAX_BYTES = 2**20  # Of an inline playbook, and of a ConfigMap.
# Ansible reads these without being told, so leaving them behind would change the result in silence.
IMPLICIT = ("group_vars", "host_vars", "library", "module_utils", "collections", "*_plugins")
NAMING_FILES = {
    *("roles", "role", "include_role", "import_role", "include_tasks", "import_tasks", "import_playbook"),
    *("vars_files", "include_vars", "script", "template", "copy", "unarchive", "assemble", "synchronize"),
    *("with_file", "with_fileglob", "with_first_found"),
}
SEARCHED = ("", "roles", "files", "templates", "vars", "tasks")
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
    try:
        return [document for document in yaml.load_all(text, loader) if document]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CommandError(f"{name}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise CommandError(f"{name}: {error}") from None


def _mentions(node: Any, naming: bool = False) -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in node.items():
            names_file = str(key).rpartition(".")[2] in NAMING_FILES or (
                naming and key in ("src", "file", "name", "dir", "cmd")
            )
            yield from _mentions(value, names_file)
    elif isinstance(node, list):
        for item in node:
            yield from _mentions(item, naming)
    elif isinstance(node, str):
        yield from LOOKUP.findall(node)
        if naming and (words := node.replace("{{ playbook_dir }}/", "").split()):
            yield next(
                (word.partition("=")[2] for word in words if word.startswith(("src=", "name=", "file="))), words[0]
            )


def unsent(playbook: Path, text: str, inventories: list[Path]) -> list[Path]:
    """The files here that plain ansible-playbook would use."""
    folder = playbook.parent
    found = [path for pattern in IMPLICIT for path in folder.glob(pattern) if path.is_dir()]
    found += [folder / below / "requirements.yml" for below in ("", "roles")]
    found += [Path("ansible.cfg"), *(path.parent / name for path in inventories for name in IMPLICIT[:2])]
    for mention in _mentions(parse_yaml(text, playbook, yaml.BaseLoader)):
        if "*" in mention and "{" not in mention and "**" not in mention and not os.path.isabs(mention):
            found += [path for below in SEARCHED[:1] + SEARCHED[2:] for path in (folder / below).glob(mention)]
        fixed = re.split(r"[{*]", mention)[0]
        name = fixed if fixed == mention else os.path.dirname(fixed)
        found += [folder / below / name for below in SEARCHED if name and not os.path.isabs(name)]
    return sorted({path for path in found if os.path.exists(path)})


def config_map_of(project: Path) -> dict[str, dict[str, str]]:
    """All files under the folder but hidden ones, which is where secrets tend to lie."""
    content: dict[str, dict[str, str]] = {"data": {}, "binaryData": {}}
    room = MAX_BYTES
    settings = read_text(project / "ansible.cfg") if (project / "ansible.cfg").is_file() else ""
    passwords = {(project / name).resolve() for name in PASSWORD_FILE.findall(settings)}
    for folder, inside, files in os.walk(project):
        for hidden in (Path(folder, name) for name in (*inside, *files) if name.startswith(".")):
            if not hidden.name.startswith(".git"):
                note(f"not sent, since it is hidden: {hidden}")
        inside[:] = [name for name in inside if not name.startswith((".", "__pycache__"))]
        for path in (Path(folder, name) for name in (*inside, *files) if not name.startswith(".")):
            relative = str(path.relative_to(project))
            key = relative.replace("/", "__")
            if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(project.resolve())):
                raise CommandError(f"{path} is a symlink that cannot be sent; put the project in git and use --git")
            if not path.is_file() or (path.name == "__init__.py" and not path.stat().st_size):
                continue
            if not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", key) or file_of_key(key) != relative:
                raise CommandError(f"a ConfigMap cannot hold the name {path}; put the project in git and use --git")
            if (room := room - path.stat().st_size - len(key)) < 0:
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
