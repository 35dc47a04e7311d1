"""Asks something of a process that is then thrown away, with all that it has imported."""

import os
import pickle
import sys
from collections.abc import Callable
from typing import Any


def in_child(question: Callable[[], Any]) -> Any:
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            with open(write, "wb") as pipe:
                pickle.dump(question(), pipe)
        except BaseException as error:
            print(f"cannot load Ansible: {error!r}", file=sys.stderr)
        os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer)
