"""Ends a run without freeing every object, which would add a fifth to a short one."""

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
    """Ansible's own plugins leave nothing to `__del__`, whereas a project's or a collection's may."""
    import ansible

    loaded = (module for name, module in sys.modules.copy().items() if name.startswith(PLUGIN_PACKAGES))
    files = (getattr(module, "__file__", None) or "" for module in loaded)
    return all(path.startswith(f"{ansible.__path__[0]}/") for path in files if os.path.isfile(path))


def exit_without_teardown(code: int) -> NoReturn:
    """Does what Ansible and its own plugins count on at exit."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (*(found for found in gc.get_objects() if type(found) in BUFFERED), sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
