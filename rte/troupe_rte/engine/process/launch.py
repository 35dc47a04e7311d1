"""Runs ansible-playbook in this process, warm if that gives the same result as a fresh interpreter."""

import gc
import json
import os
import socket
import sys
import tempfile
import time
from typing import NoReturn

from troupe_rte.engine.acceleration import hooks as acceleration
from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following.progress import Progress
from troupe_rte.engine.patches import patching, surroundings
from troupe_rte.engine.process.supervisor import REPORT_FD, execute
from troupe_rte.engine.protocol import PlaybookOptions, Request
from troupe_rte.engine.speedups import catalogue
from troupe_rte.engine.speedups.exiting import exit_without_teardown, has_only_builtin_plugins

# An interpreter and its libraries read these once, as they start.
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "OPENSSL_", "CRYPTOGRAPHY_", "KRB5", "_ANSIBLE")


def _at_start(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def start(request: Request, speedups: list[str]) -> NoReturn:
    if _at_start(request["env"]) != _at_start(dict(os.environ)):
        handover = os.memfd_create("request", 0)
        os.write(handover, json.dumps([request["argv"], request["playbook"], speedups]).encode())
        os.lseek(handover, 0, os.SEEK_SET)
        os.set_inheritable(REPORT_FD, True)
        execute([sys.executable, "-P", "-m", __name__, str(handover)], request["env"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    run(request["argv"], request["playbook"], speedups)


def run(argv: list[str], options: PlaybookOptions, speedups: list[str]) -> NoReturn:
    sys.argv = argv
    os.set_inheritable(REPORT_FD, False)
    # The inherited objects describe the warm server's own streams. By line, so that no warning overtakes output.
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    if "collector" in speedups:
        gc.disable()  # Importing makes many objects and no garbage.
    from ansible.cli.playbook import main  # This reads the configuration.

    if "collector" in speedups:
        gc.freeze()
        gc.enable()
    progress = Progress(options, Channel(socket.socket(fileno=REPORT_FD)))
    surroundings.install(options)
    catalogue.install(speedups)
    progress.install()
    if options["accelerate"]:
        acceleration.install()
    process = os.getpid()
    try:
        main(argv)
    except SystemExit as ending:
        if os.getpid() != process or not isinstance(ending.code, int):
            raise
        progress.finish(ending.code)
        if "exit" in speedups and has_only_builtin_plugins():
            exit_without_teardown(ending.code)
        _release_plugins()
        raise
    sys.exit("ansible-playbook returned without an exit code")


def _release_plugins() -> None:
    """Python must find the plugins unused as it exits, or it finalizes them late or never."""
    gc.unfreeze()
    gc.collect()  # This orders each object before those that it holds, so that an outer file is closed first.
    patching.remove_all()


if __name__ == "__main__":
    with open(int(sys.argv[1])) as handed_over:
        arguments = json.load(handed_over)
    run(*arguments)
