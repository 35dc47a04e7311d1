"""Loads as much of Ansible as possible into the warm server, the process from which every run is forked.

Only what is independent of ansible.cfg and the environment may be loaded. Ansible reads its configuration when
`ansible.constants` is imported, so each run must import that module for itself, and also every module that depends on
it. For those modules only the bytecode is preloaded, and all others are imported. `trial_run` has found out which
modules and files a typical run needs.
"""

import contextlib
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

from troupe_engine.child_call import call_in_child
from troupe_engine.speedups.trial_run import TrialFindings
from troupe_engine.versions.preloading import PER_RUN_MODULES, DocumentKey, intercept_plugin_docs

_plugin_docs: dict[DocumentKey, list[Any]] = {}
"""Parsed copies of each plugin's DOCUMENTATION. Each copy is used once, since Ansible changes it."""


class NotShareable(BaseException):
    """An import has reached one of PER_RUN_MODULES. As a BaseException, this passes through `except Exception`."""


class ImportBlocker:
    """An import hook that refuses the modules that each run must import for itself."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in PER_RUN_MODULES:
            raise NotShareable


def _find_shareable(names: list[str]) -> list[str]:
    """Returns the modules that can be imported without any of PER_RUN_MODULES. Call this only in a child."""
    sys.meta_path.insert(0, ImportBlocker)
    found = []
    for name in names:
        with contextlib.suppress(NotShareable, ImportError):
            importlib.import_module(name)
            found.append(name)
    return found


def _cache_bytecode(files: list[str]) -> None:
    """Loads the files' bytecode now, and makes later imports use it instead of reading the disk."""
    load = SourceFileLoader.get_code
    cached = {
        path: load(SourceFileLoader("", path), "") for path in files if path.endswith(".py") and os.path.isfile(path)
    }

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        return cached.get(self.path) or load(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _cache_parser(owner: Any, name: str, known: dict[Any, Any], key: Callable[..., Any]) -> None:
    """Makes the parser `owner.name` answer from `known`. Each answer is used once, since the caller may change it."""
    parse = getattr(owner, name)
    setattr(owner, name, lambda *arguments: known.pop(key(*arguments), None) or parse(*arguments))


def cache_definitions() -> None:
    """Parses Ansible's two large YAML files in advance: its settings' definitions and its plugin routing."""
    from ansible.config import manager
    from ansible.utils.collection_loader import _collection_finder as finder

    folder = Path(manager.__file__).parent
    base = str(folder / "base.yml")
    routing = (folder / "ansible_builtin_runtime.yml").read_bytes()
    # Parsing is done in a child, because it would fragment this process's heap, and a larger heap slows every fork.
    settings, routes = call_in_child(
        lambda: (manager.ConfigManager._read_config_yaml_file(None, base), finder._meta_yml_to_dict(routing, None))
    )
    _cache_parser(manager.ConfigManager, "_read_config_yaml_file", {base: settings}, lambda _, path: path)
    _cache_parser(finder, "_meta_yml_to_dict", {routing: routes}, lambda text, _: text)


def cache_default_templates() -> None:
    """Compiles the defaults of Ansible's settings that are Jinja templates. Each run still renders them itself."""
    from ansible.config import manager

    # `manager` creates a Jinja environment for each default. Give it one shared environment that caches instead.
    environment = manager.NativeEnvironment()
    environment.from_string = functools.cache(environment.from_string)
    definitions = Path(manager.__file__).with_name("base.yml").read_text()
    for default in re.findall(r"""^  default: ['"](\{\{.*\}\})['"]$""", definitions, re.MULTILINE):
        environment.from_string(default)
    manager.NativeEnvironment = lambda: environment


def cache_plugin_docs(findings: TrialFindings) -> None:
    for key, pickled in findings.documents:
        _plugin_docs.setdefault(key, []).append(pickle.loads(pickled))


def use_cached_plugin_docs() -> None:
    """Answers from memory when Ansible parses a plugin's DOCUMENTATION, which defines the plugin's options."""
    intercept_plugin_docs(lambda key, parse: _plugin_docs[key].pop() if _plugin_docs.get(key) else parse())


def preload_modules(findings: TrialFindings) -> None:
    for name in call_in_child(lambda: _find_shareable(list(findings.modules))):
        importlib.import_module(name)
    _cache_bytecode(
        [path for name, path in findings.modules.items() if name not in sys.modules] + findings.plugin_files
    )
