"""Runs ansible-playbook in this process, with Troupe's hooks installed.

This process is a fork of a server that has already imported Ansible, which saves the time of starting Python. If the
Job's environment sets something that Python reads only at startup, the process first replaces itself with a fresh
interpreter.
"""

import gc
import json
import os
import socket
import sys
import tempfile
import time
from typing import NoReturn

from troupe_engine.acceleration import hooks as acceleration
from troupe_engine.channel import Channel
from troupe_engine.commands import ansible_playbook_path, module_command
from troupe_engine.partial_runs.hooks import PartialRunHooks
from troupe_engine.patches import run_setup, wrappers
from troupe_engine.process.supervisor import REPORT_FD, execute
from troupe_engine.protocol import PlaybookOptions, Request
from troupe_engine.results.hooks import PlaybookHooks
from troupe_engine.speedups import registry
from troupe_engine.speedups.fast_exit import exit_without_teardown, has_only_builtin_plugins

# An interpreter and its libraries read the environment variables with these prefixes only once, as they start.
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "OPENSSL_", "CRYPTOGRAPHY_", "KRB5", "_ANSIBLE")


def _startup_variables(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def start(request: Request, speedups: list[str]) -> NoReturn:
    argv = [ansible_playbook_path(), *request["argv"][1:]]
    if _startup_variables(request["env"]) != _startup_variables(dict(os.environ)):
        # Some builds of Python, such as conda-forge's, have no `os.memfd_create`.
        arguments_fd, path = tempfile.mkstemp(dir=request["playbook"]["workspace"])
        os.unlink(path)
        os.set_inheritable(arguments_fd, True)
        os.write(arguments_fd, json.dumps([argv, request["playbook"], speedups]).encode())
        os.lseek(arguments_fd, 0, os.SEEK_SET)
        os.set_inheritable(REPORT_FD, True)
        execute([*module_command(), __name__, str(arguments_fd)], request["env"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    run(argv, request["playbook"], speedups)


def run(argv: list[str], options: PlaybookOptions, speedups: list[str]) -> NoReturn:
    sys.argv = argv
    os.set_inheritable(REPORT_FD, False)
    # The inherited objects describe the server's own streams. Line buffering keeps warnings and output in order.
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    if "collector" in speedups:
        gc.disable()  # Importing makes many objects and no garbage.
    from ansible.cli.playbook import main as ansible_playbook  # This import reads ansible.cfg.

    if "collector" in speedups:
        gc.freeze()
        gc.enable()
    hooks_class = PartialRunHooks if "partial_run" in options else PlaybookHooks
    hooks = hooks_class(options, Channel(socket.socket(fileno=REPORT_FD)))
    run_setup.install(options)
    registry.install(speedups)
    hooks.install()
    if options["accelerate"]:
        acceleration.install()
    main_pid = os.getpid()
    try:
        ansible_playbook(argv)
    except SystemExit as system_exit:
        # Ansible's forked workers exit through here too.
        if os.getpid() != main_pid or not isinstance(system_exit.code, int):
            raise
        hooks.finish(system_exit.code)
        if "exit" in speedups and has_only_builtin_plugins():
            exit_without_teardown(system_exit.code)
        _release_plugins()
        raise
    sys.exit("ansible-playbook returned without an exit code")


def _release_plugins() -> None:
    """Drops all references to Ansible's plugins. Otherwise Python would close a plugin's open files late or never."""
    gc.unfreeze()
    gc.collect()  # This orders each object before those that it holds, so that an outer file is closed first.
    wrappers.remove_all()


def main(arguments_fd: str) -> None:
    """Continues `start` in the fresh interpreter."""
    with open(int(arguments_fd)) as arguments_file:
        arguments = json.load(arguments_file)
    run(*arguments)
