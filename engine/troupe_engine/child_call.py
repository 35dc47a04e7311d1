"""Calls a function in a forked child, so that whatever the function imports or changes does not affect the caller.

The warm server, from which every run is forked, uses this to inspect Ansible. Importing Ansible reads its
configuration, and each run must do that for itself.
"""

import os
import pickle
import sys
from collections.abc import Callable
from typing import Any


def call_in_child(function: Callable[[], Any]) -> Any:
    """Returns the function's result, which must be picklable. If the child fails, this raises EOFError."""
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            with open(write, "wb") as pipe:
                pickle.dump(function(), pipe)
        except BaseException as error:
            print(f"cannot load Ansible: {error!r}", file=sys.stderr)
        os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer)
