"""Loads what no ansible.cfg or environment variable can change.

Ansible reads its configuration when `ansible.constants` is imported, so each run must import that for itself, and
every module that reaches it. Those get only their code loaded; the rest are imported.
"""

import contextlib
import dataclasses
import functools
import importlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

import yaml

from troupe_rte.engine.forking import in_child
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.speedups.rehearsal import Findings, document_key


class ReadsConfiguration(BaseException):
    """Not an Exception, so that no optional import takes it for a missing library."""


class Blocker:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "ansible.constants":
            raise ReadsConfiguration


def _independent(names: list[str]) -> list[str]:
    sys.meta_path.insert(0, Blocker)
    found = []
    for name in names:
        with contextlib.suppress(ReadsConfiguration, ImportError):
            importlib.import_module(name)
            found.append(name)
    return found


def _keep_code(files: list[str]) -> None:
    load = SourceFileLoader.get_code
    kept = {
        path: load(SourceFileLoader("", path), "") for path in files if path.endswith(".py") and os.path.isfile(path)
    }

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        return kept.get(self.path) or load(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _keep_parsed(owner: Any, name: str, known: dict[Any, Any], key: Callable[..., Any]) -> None:
    """Each answer is given once: a fork has its own copy, which the caller may change."""
    parse = getattr(owner, name)
    setattr(owner, name, lambda *arguments: known.pop(key(*arguments), None) or parse(*arguments))


def keep_definitions() -> None:
    from ansible.config import manager
    from ansible.utils.collection_loader import _collection_finder as finder

    folder = Path(manager.__file__).parent
    base = str(folder / "base.yml")
    routing = (folder / "ansible_builtin_runtime.yml").read_bytes()
    # In a child, since parsing would leave this heap full of holes, and each fork pays for the heap's size.
    settings, routes = in_child(
        lambda: (manager.ConfigManager._read_config_yaml_file(None, base), finder._meta_yml_to_dict(routing, None))
    )
    _keep_parsed(manager.ConfigManager, "_read_config_yaml_file", {base: settings}, lambda _, path: path)
    _keep_parsed(finder, "_meta_yml_to_dict", {routing: routes}, lambda text, _: text)


def keep_default_templates() -> None:
    """Ansible compiles each default that is a template anew, though only rendering it depends on the run."""
    from ansible.config import manager

    environment = manager.NativeEnvironment()
    environment.from_string = functools.cache(environment.from_string)
    definitions = Path(manager.__file__).with_name("base.yml").read_text()
    for default in re.findall(r"""^  default: ['"](\{\{.*\}\})['"]$""", definitions, re.MULTILINE):
        environment.from_string(default)
    manager.NativeEnvironment = lambda: environment


def keep_documents(findings: Findings) -> None:
    kept: dict[object, list[Any]] = {}
    for key, pickled in findings.documents:
        kept.setdefault(key, []).append(pickle.loads(pickled))

    @around(yaml, "load")
    def _(load: Wrapper, stream: Any, Loader: Any) -> Any:
        copies = kept.get(document_key(stream, Loader))
        return copies.pop() if copies else load(stream, Loader)


def _keep_generated(sources: list[str]) -> None:
    """`dataclasses` writes each class's methods as text, and compiles that at every import."""
    kept = {source: compile(source, "<string>", "exec") for source in sources}
    vars(dataclasses)["exec"] = lambda source, *scopes: exec(kept.get(source) or source, *scopes)


def keep_modules(findings: Findings) -> None:
    for name in in_child(lambda: _independent(list(findings.modules))):
        importlib.import_module(name)
    _keep_code([path for name, path in findings.modules.items() if name not in sys.modules] + findings.plugin_files)
    _keep_generated(findings.generated)
    for pattern, flags in findings.patterns:
        re.compile(pattern, flags)
