"""Calls a function in a forked child, so that whatever the function imports or changes does not affect the caller.

The warm server, from which every run is forked, uses this to inspect Ansible. Importing Ansible reads its
configuration, and each run must do that for itself.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any


class ChildCallError(Exception):
    """The function has raised the error that the message names, or has ended its process."""


def call_in_child(function: Callable[[], Any]) -> Any:
    """Returns the function's result, which must be picklable. If the child fails, this raises ChildCallError."""
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            with open(write, "wb") as pipe:
                try:
                    pipe.write(pickle.dumps((function(), None)))
                except BaseException as error:
                    pipe.write(pickle.dumps((None, repr(error))))
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    result, failure = pickle.loads(answer) if answer else (None, "the process ended without an answer")
    if failure:
        raise ChildCallError(failure)
    return result
