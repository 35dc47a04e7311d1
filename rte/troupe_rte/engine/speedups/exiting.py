"""Freeing every object at exit would add a fifth to a short run."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
from typing import NoReturn

BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def exit_without_teardown(code: int) -> NoReturn:
    """Does what a plugin may count on at exit."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (*(found for found in gc.get_objects() if type(found) in BUFFERED), sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
