"""Runs ansible-playbook in this process, warm if that gives the same result as a fresh interpreter."""

import atexit
import contextlib
import gc
import io
import json
import os
import socket
import sys
import tempfile
import threading
import time
from typing import NoReturn

from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following.progress import Progress
from troupe_rte.engine.patches import hooks
from troupe_rte.engine.process.supervisor import REPORT_FD, execute
from troupe_rte.engine.protocol import PlaybookOptions, Request

# An interpreter and its libraries read these once, as they start.
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "OPENSSL_", "CRYPTOGRAPHY_", "KRB5", "_ANSIBLE")
BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def _at_start(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def start(request: Request) -> NoReturn:
    if _at_start(request["env"]) != _at_start(dict(os.environ)):
        handover = os.memfd_create("request", 0)
        os.write(handover, json.dumps([request["argv"], request["playbook"]]).encode())
        os.lseek(handover, 0, os.SEEK_SET)
        os.set_inheritable(REPORT_FD, True)
        execute([sys.executable, "-P", "-m", __name__, str(handover)], request["env"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    run(request["argv"], request["playbook"])


def run(argv: list[str], options: PlaybookOptions) -> NoReturn:
    sys.argv = argv
    os.set_inheritable(REPORT_FD, False)
    # The inherited objects describe the warm server's own streams. By line, so that no warning overtakes output.
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    gc.disable()  # Importing makes many objects and no garbage.
    from ansible.cli.playbook import main  # This reads the configuration.

    gc.freeze()
    gc.enable()
    progress = Progress(options, Channel(socket.socket(fileno=REPORT_FD)))
    hooks.install(options, progress)
    process = os.getpid()
    try:
        main(argv)
    except SystemExit as ending:
        if os.getpid() != process or not isinstance(ending.code, int):
            raise
        progress.finish(ending.code)
        _exit_without_teardown(ending.code)
    sys.exit("ansible-playbook returned without an exit code")


def _exit_without_teardown(code: int) -> NoReturn:
    """Does what a plugin may count on at exit. Freeing every object as well would add a fifth to a short run."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (*(found for found in gc.get_objects() if type(found) in BUFFERED), sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    with open(int(sys.argv[1])) as handed_over:
        arguments = json.load(handed_over)
    run(*arguments)
