"""Ends ansible-playbook's process without Python's teardown of every object, which adds a fifth to a short run."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
from typing import NoReturn

PLUGIN_PACKAGES = "ansible.plugins.", "ansible_collections."
BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def has_only_builtin_plugins() -> bool:
    """Whether skipping the teardown is safe. Ansible's own plugins do no work in `__del__`, but other plugins may."""
    import ansible

    loaded = (module for name, module in sys.modules.copy().items() if name.startswith(PLUGIN_PACKAGES))
    files = (getattr(module, "__file__", None) or "" for module in loaded)
    return all(path.startswith(f"{ansible.__path__[0]}/") for path in files if os.path.isfile(path))


def exit_without_teardown(code: int) -> NoReturn:
    """Does the parts of a normal exit that Ansible relies on: joins threads, runs atexit hooks and flushes files."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (*(found for found in gc.get_objects() if type(found) in BUFFERED), sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
