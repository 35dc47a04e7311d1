"""Loads what no ansible.cfg or environment variable can change.

Ansible reads its configuration when `ansible.constants` is imported, so each run must import that for itself, and
every module that reaches it. Those get only their code loaded; the rest are imported.
"""

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

USED_BY_EVERY_RUN = (
    "ansible.cli.playbook",
    "ansible.plugins.strategy.linear",
    "ansible.plugins.callback.default",
    "ansible.plugins.connection.local",
    "ansible.plugins.connection.ssh",
    "ansible.plugins.filter.core",
    "ansible.plugins.inventory.ini",
    "ansible.plugins.test.core",
    "multiprocessing.popen_fork",
    "multiprocessing.synchronize",
)


class ReadsConfiguration(BaseException):
    """Not an Exception, so that no optional import takes it for a missing library."""


class Blocker:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "ansible.constants":
            raise ReadsConfiguration


def _in_child(question: Callable[[], Any]) -> Any:
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            with open(write, "w") as pipe:
                json.dump(question(), pipe)
        except BaseException as error:
            print(f"cannot load Ansible: {error!r}", file=sys.stderr)
        os._exit(0)
    os.close(write)
    with open(read) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer)


def _used() -> dict[str, str]:
    for name in USED_BY_EVERY_RUN:
        importlib.import_module(name)
    return {name: getattr(module, "__file__", None) or "" for name, module in sys.modules.items()}


def _independent(names: list[str]) -> list[str]:
    sys.meta_path.insert(0, Blocker)
    found = []
    for name in names:
        with contextlib.suppress(ReadsConfiguration, ImportError):
            importlib.import_module(name)
            found.append(name)
    return found


def _keep_code(files: dict[str, str]) -> None:
    load = SourceFileLoader.get_code
    kept = {path: load(SourceFileLoader(name, path), name) for name, path in files.items() if path.endswith(".py")}

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        return kept.get(self.path) or load(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _keep_parsed(owner: Any, name: str, known: dict[Any, Any], key: Callable[..., Any]) -> None:
    """Each answer is given once: a fork has its own copy, which the caller may change."""
    parse = getattr(owner, name)
    setattr(owner, name, lambda *arguments: known.pop(key(*arguments), None) or parse(*arguments))


def _keep_definitions() -> None:
    from ansible.config import manager
    from ansible.utils.collection_loader import _collection_finder as finder

    folder = Path(manager.__file__).parent
    base = str(folder / "base.yml")
    settings = manager.ConfigManager._read_config_yaml_file(None, base)
    _keep_parsed(manager.ConfigManager, "_read_config_yaml_file", {base: settings}, lambda _, path: path)
    routing = (folder / "ansible_builtin_runtime.yml").read_bytes()
    _keep_parsed(finder, "_meta_yml_to_dict", {routing: finder._meta_yml_to_dict(routing, None)}, lambda text, _: text)


def warm_up() -> None:
    # Modules that Ansible imports later ask whether they run on a controller, which this import settles.
    importlib.import_module("ansible._internal")
    used = _in_child(_used)
    for name in _in_child(lambda: _independent(list(used))):
        importlib.import_module(name)
    _keep_code({name: path for name, path in used.items() if name not in sys.modules})
    _keep_definitions()
    if "ansible.constants" in sys.modules:
        sys.exit("warming up read Ansible's configuration, which runs would then share")
