"""The agent is a Python process that stays on a managed host during a Job with `accelerate`, and executes requests.

Mitogen starts it over ssh, sudo or su, and `multiplexer` calls `prepare` and `start` through that connection. The agent
runs shell commands, writes files, and passes Ansible's module payloads to a `fork_server`. No Ansible module runs in
the agent itself.

This file is sent to the host as source. It must work on Python 3.8 with only the standard library.
"""

from __future__ import annotations

import contextlib
import glob
import os
import pickle
import pwd
import selectors
import socket
import subprocess
import threading
import traceback
from collections.abc import Iterable
from typing import Any

# The agent gives this reply in place of running a module if a new login would differ from its own.
OUTDATED = "outdated"
LOCALE_COERCION = "PYTHONCOERCECLOCALE"
MAX_IDLE_SERVERS = 5
# A login, sudo or su reads these files. If a task changes one, the agent's environment or rights may be out of date.
READ_AT_LOGIN = (
    "/etc/environment",
    "/etc/default/locale",
    "/etc/locale.conf",
    "/etc/login.defs",
    "/etc/pam.d/*",
    "/etc/security/*.conf",
    "/etc/security/limits.d/*",
    "/etc/sudoers",
    "/etc/sudoers.d/*",
    "/etc/bash.bashrc",
    "/etc/bashrc",
    "/etc/profile.d",
    "~/.bashrc",
    "~/.cshrc",
    "~/.zshenv",
    "~/.pam_environment",
    "~/.ssh/environment",
)

# This script is fed to the host's Python in place of a module. It first removes the working directory from sys.path, so
# that no file there can replace a standard module.
BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
exec({source!r} + "serve({descriptor})", dict(__name__="fork_server"))
"""

# Payload archives are kept by digest, so that each crosses the network only once.
_archives: dict[str, bytes] = {}
_servers: ForkServerPool
_state_at_login: object


def _file_versions(paths: Iterable[str]) -> list[object]:
    """Returns a value that changes whenever one of the files is changed, created or removed."""
    found: list[object] = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            found.append((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return found


def _login_state() -> list[object]:
    """Returns a value that changes whenever a new login could get another environment or other groups."""
    state = _file_versions(path for pattern in READ_AT_LOGIN for path in sorted(glob.glob(os.path.expanduser(pattern))))
    # Only the accounts in use count, so that a playbook which adds other users does not force a new login for each.
    for uid in (os.getuid(), int(os.environ.get("SUDO_UID", os.getuid()))):
        with contextlib.suppress(KeyError, OSError):
            user = pwd.getpwuid(uid)
            state += [user, os.getgrouplist(user.pw_name, user.pw_gid), os.stat(user.pw_dir).st_ino]
            with open("/etc/shadow", "rb") as shadow:
                state += [line for line in shadow if line.startswith(os.fsencode(f"{user.pw_name}:"))]
    return state


def prepare(fork_server_source: str) -> None:
    global _servers, _state_at_login
    os.environ.pop(LOCALE_COERCION, None)
    _servers, _state_at_login = ForkServerPool(fork_server_source), _login_state()


def start(sender: Any, operation: str, arguments: dict[str, Any]) -> None:
    """Runs the operation in a thread, which sends its result to `sender`.

    Mitogen makes one call at a time, so without the thread a slow task would block the next one.
    """
    if "digest" in arguments:
        digest = arguments.pop("digest")
        arguments["archive"] = _archives.setdefault(digest, arguments.get("archive", b""))
    threading.Thread(target=lambda: sender.send(_run_operation(operation, arguments)), daemon=True).start()


def _run_operation(operation: str, arguments: dict[str, Any]) -> object:
    if operation == "write_file":
        return _write_file(**arguments)
    try:
        if operation == "run_command":
            return _run_command(**arguments)
        return _servers.run(**arguments) if _login_state() == _state_at_login else OUTDATED
    except Exception:
        return 1, b"", traceback.format_exc().encode()


def _write_file(path: bytes, data: bytes, mode: int) -> bool:
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
    except OSError:
        return False
    return True


def _run_command(command: str, stdin: bytes = b"", **options: Any) -> tuple[int, bytes, bytes]:
    ended = subprocess.run(command, shell=True, input=stdin, capture_output=True, start_new_session=True, **options)
    return ended.returncode, ended.stdout, ended.stderr


class ForkServer:
    """Starts one `fork_server` process, and sends it payloads.

    The process is started with the command line that Ansible built for the module, so it has the right interpreter and
    environment. A payload comes in three parts: its base64 zip `archive`, and the script text before (`head`) and after
    (`tail`) it.
    """

    def __init__(self, source: str, command: str, options: dict[str, Any]) -> None:
        self.started_with = command, options
        ours, theirs = socket.socketpair()
        self._socket, self._channel = ours, ours.makefile("rwb")
        with theirs:
            script = BOOTSTRAP.format(source=source, descriptor=theirs.fileno()).encode()
            shell = subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **options,
            )
        shell.communicate(script)
        # The server first reports the paths that its Python read at startup, such as the folders on sys.path.
        self._read_at_start: list[str] = []
        with contextlib.suppress(EOFError, OSError):
            self._read_at_start = pickle.load(self._channel)
        self._file_versions = _file_versions(self._read_at_start)

    def is_usable(self) -> bool:
        """Whether the process is alive and up to date. After a task installs a Python package, it is not."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            has_ended = bool(selector.select(0))
        return not has_ended and _file_versions(self._read_at_start) == self._file_versions

    def run(self, head: bytes, archive: bytes, tail: bytes) -> tuple[int, bytes, bytes]:
        try:
            pickle.dump((head, archive, tail), self._channel, protocol=4)
            self._channel.flush()
            result: tuple[int, bytes, bytes] = pickle.load(self._channel)
        except (EOFError, OSError):
            return 1, b"", b"The Python that ran the module was killed."
        return result

    def close(self) -> None:
        with contextlib.suppress(OSError), self._socket:
            self._channel.close()


class ForkServerPool:
    """A pool of fork servers. One is reused only for the same command line, which includes the task's `environment`."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._idle: list[ForkServer] = []

    def run(self, command: str, head: bytes, archive: bytes, tail: bytes, **options: Any) -> tuple[int, bytes, bytes]:
        with self._lock:
            server = next((one for one in reversed(self._idle) if one.started_with == (command, options)), None)
            if server:
                self._idle.remove(server)
        if server and not server.is_usable():
            server.close()
            server = None
        if not server:
            server = ForkServer(self._source, command, options)
            # The server did not start. Run the payload the usual way, to get Ansible's own result or error.
            if not server.is_usable():
                server.close()
                return _run_command(command, head + archive + tail, **options)
        result = server.run(head, archive, tail)
        with self._lock:
            self._idle.append(server)
            surplus = self._idle.pop(0) if len(self._idle) > MAX_IDLE_SERVERS else None
        if surplus:
            surplus.close()
        return result
