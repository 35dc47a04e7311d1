"""What the speed-ups need to know about the installed ansible-core, to load it ahead of a run."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import yaml

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import HAS_DATA_TAGGING

DocumentKey = tuple[str, str]
DocumentParser = Callable[[DocumentKey, Callable[[], Any]], Any]
"""Gets a key that determines the parsed document, and the function that parses it."""

# The speed-ups of tasks, unlike those of starting, rely on the internals of ansible-core 2.19 and later.
SUPPORTS_TASK_SPEEDUPS = HAS_DATA_TAGGING
# Each run must import these for itself. The first reads the configuration. The second, which 2.19 removed, creates
# locks that all runs would share, so a run that was killed while it held one would block the others.
PER_RUN_MODULES = ("ansible.constants", "ansible.executor.action_write_locks")
_DOCUMENT_READERS = ("ansible.plugins.loader", "ansible.utils.plugin_docs")
DOCUMENT_SIGNATURES = (
    {"yaml": {"load": "stream Loader"}}
    if HAS_DATA_TAGGING
    else {module: {"AnsibleLoader": "stream file_name ..."} for module in _DOCUMENT_READERS}
)


def intercept_plugin_docs(parser: DocumentParser) -> None:
    """Makes Ansible call `parser` for the DOCUMENTATION of plugins. This reads Ansible's configuration."""
    if HAS_DATA_TAGGING:

        @around(yaml, "load")
        def _(load: Wrapper, stream: Any, Loader: Any) -> Any:
            # The result also depends on the text's tags, which give its origin and whether to trust templates.
            tags = getattr(stream, "_ansible_tags_mapping", None)
            if not (isinstance(stream, str) and tags and Loader.__name__ == "AnsibleLoader"):
                return load(stream, Loader)
            return parser((str.__str__(stream), repr(sorted(map(repr, tags.values())))), lambda: load(stream, Loader))

        return
    for module in _DOCUMENT_READERS:

        @around(importlib.import_module(module), "AnsibleLoader")
        def _(create: Wrapper, stream: Any, file_name: Any = None) -> Any:
            key, loader = (stream, repr(file_name)), create(stream, file_name)
            if not isinstance(stream, str):
                return loader
            return SimpleNamespace(get_single_data=lambda: parser(key, loader.get_single_data))
