"""Diverts Ansible's commands to the multiplexer, or lets them run the usual way and says so.

Ansible still builds each payload and command line and reads each result, so only the transport differs.
"""

import contextlib
import dataclasses
import importlib.util
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from troupe_rte.engine.acceleration import allow_list
from troupe_rte.engine.acceleration.messages import (
    Become,
    ConnectionLostError,
    Login,
    NotConnectedError,
    Request,
    UnsupportedError,
    send,
)
from troupe_rte.engine.patches.names import short_name
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.patches.signatures import Signatures, changes

WRAPS: Signatures = {
    "ansible.plugins.action:ActionBase": {
        "_execute_module": "self ...",
        "_is_pipelining_enabled": "self module_style wrap_async",
        "_low_level_execute_command": "self cmd sudoable ...",
        "_make_tmp_path": "self ...",
    },
    "ansible.plugins.become:BecomeBase": {"build_become_command": "self cmd shell"},
    "ansible.plugins.connection.ssh:Connection": {
        "_is_tty_requested": "self",
        "exec_command": "self cmd in_data sudoable",
        "put_file": "self in_path out_path",
        "reset": "self",
    },
}
NOTE = "accelerate: "
# A file goes through memory, so sftp carries the larger ones.
MAX_FILE_BYTES = 2**20
PAYLOAD_ARCHIVE = re.compile(rb"(?<=zip_data=')([A-Za-z0-9+/=]+)")


def install() -> None:
    _show_each_note_once()
    if not importlib.util.find_spec("mitogen"):
        _say("this RTE lacks Mitogen")
    elif differences := changes(WRAPS):
        _say(f"this ansible-core is not supported ({differences[0]})")
    else:
        multiplexer = _start_multiplexer()
        _divert_modules(multiplexer)
        _divert_ssh(multiplexer)


def _show_each_note_once() -> None:
    from ansible.utils.display import Display

    said: set[str] = set()

    @around(Display, "display")
    def _(display: Wrapper, own: Any, msg: str, *args: Any, **kwargs: Any) -> None:
        is_note = str(msg).startswith(NOTE)
        if not (is_note and msg in said):  # Each host's worker says the same.
            said.update([msg] if is_note else [])
            display(own, msg, *args, **kwargs)


def _say(obstacle: object) -> None:
    from ansible.utils.display import Display

    Display().display(f"{NOTE}{obstacle}, so such tasks run the usual way", color="cyan")


def _start_multiplexer() -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        try:
            ours.close()
            from troupe_rte.engine.acceleration.multiplexer import Multiplexer

            Multiplexer().serve(theirs)
        finally:
            os._exit(0)
    theirs.close()
    return ours


def _send(multiplexer: socket.socket, request: Request) -> Any:
    from ansible.errors import AnsibleConnectionFailure

    try:
        return send(multiplexer, request)
    except ConnectionLostError as error:
        raise AnsibleConnectionFailure(f"The connection to the host was lost: {error}") from None


@contextlib.contextmanager
def _overridden(instance: Any, name: str, method: Wrapper) -> Iterator[None]:
    vars(instance)[name] = method
    try:
        yield
    finally:
        del vars(instance)[name]


class ModuleCall:
    """Stands in for three methods of Ansible's plugins while an action runs one module."""

    def __init__(self, multiplexer: socket.socket, action: Any) -> None:
        self._multiplexer, self._action, self._connection = multiplexer, action, action._connection
        self._exec_command = self._connection.exec_command
        self._login: Login | None = allow_list.login_of(self._connection)
        self._become: Become | None = None

    def run(self, execute: Wrapper) -> Any:
        if self._action._task.async_val:
            raise UnsupportedError("async is not supported")
        with contextlib.ExitStack() as stack:
            if become := self._connection.become:
                self._make_tmp_path()  # Otherwise the module would make one in root's home, and warn of that.
                stack.enter_context(_overridden(become, "build_become_command", self._note_become))
            stack.enter_context(_overridden(self._action, "_is_pipelining_enabled", self._require_pipelining))
            stack.enter_context(_overridden(self._connection, "exec_command", self._run_payload))
            return execute()

    def _make_tmp_path(self) -> bool:
        """Makes the task's temporary folder if plain Ansible would, and returns whether it did."""
        if self._connection._shell.tmpdir or self._connection.is_pipelining_enabled():
            return False
        return bool(self._action._make_tmp_path())

    def _require_pipelining(self, module_style: str, wrap_async: bool = False) -> bool:
        if wrap_async:  # Ansible also gathers facts in parallel that way.
            raise UnsupportedError("async is not supported")
        if module_style != "new":
            raise UnsupportedError("a module that does not use Ansible's Python library is not supported")
        return True

    def _note_become(self, cmd: str, shell: Any) -> str:
        """Ansible calls this only if it would really change the user."""
        self._become = allow_list.become_of(self._connection.become, self._login)
        return cmd

    def _run_payload(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> Any:
        if not sudoable:
            return self._exec_command(cmd, in_data=in_data, sudoable=False)
        parts = PAYLOAD_ARCHIVE.split(in_data or b"", maxsplit=1)
        if len(parts) != 3:
            raise UnsupportedError("this kind of module is not supported")
        arguments: dict[str, Any] = {"command": str(cmd), "head": parts[0], "archive": parts[1], "tail": parts[2]}
        if self._login is None:
            arguments |= {"cwd": os.fsdecode(self._connection.cwd), "env": dict(os.environ)}
        python = str(self._action._used_interpreter).removeprefix("#!")
        request = Request(self._login, "run_module", arguments, self._become, python)
        with contextlib.suppress(NotConnectedError):
            return _send(self._multiplexer, request)
        # Ansible logs in first, so a host that is down or refuses the login is tried once and gets Ansible's error.
        if not self._make_tmp_path():
            self._exec_command("true", sudoable=False)
        return _send(self._multiplexer, dataclasses.replace(request, may_log_in=True))


def _divert_modules(multiplexer: socket.socket) -> None:
    from ansible.plugins.action import ActionBase

    in_module: set[int] = set()

    @around(ActionBase, "_execute_module")
    def _(execute: Wrapper, action: Any, *args: Any, **kwargs: Any) -> Any:
        in_module.add(id(action))
        try:
            try:
                return ModuleCall(multiplexer, action).run(lambda: execute(action, *args, **kwargs))
            except UnsupportedError as obstacle:
                _say(obstacle)
            return execute(action, *args, **kwargs)
        finally:
            in_module.discard(id(action))

    @around(ActionBase, "_low_level_execute_command")
    def _(execute: Wrapper, action: Any, cmd: str, sudoable: bool = True, *args: Any, **kwargs: Any) -> Any:
        if sudoable and id(action) not in in_module:
            _say(f"'{short_name(action._task.action)}' runs commands outside a module")
        return execute(action, cmd, sudoable, *args, **kwargs)


def _divert_ssh(multiplexer: socket.socket) -> None:
    """Ansible's own small commands and uploads use a connection that is open, and otherwise ssh."""
    from ansible.plugins.connection.ssh import Connection

    @around(Connection, "exec_command")
    def _(run: Wrapper, connection: Any, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> Any:
        if not sudoable and not in_data:  # Any other may need a terminal or a become password.
            with contextlib.suppress(UnsupportedError):
                request = Request(allow_list.login_of(connection), "run_command", {"command": str(cmd)})
                return _send(multiplexer, request)
        return run(connection, cmd, in_data=in_data, sudoable=sudoable)

    @around(Connection, "put_file")
    def _(put: Wrapper, connection: Any, in_path: str, out_path: str) -> Any:
        source = Path(os.fsdecode(in_path))
        with contextlib.suppress(UnsupportedError, OSError):
            if source.is_file() and (status := source.stat()).st_size <= MAX_FILE_BYTES:
                arguments = {"path": os.fsencode(out_path), "data": source.read_bytes(), "mode": status.st_mode & 0o777}
                if _send(multiplexer, Request(allow_list.login_of(connection), "write_file", arguments)):
                    return 0, b"", b""
        return put(connection, in_path, out_path)

    @around(Connection, "reset")
    def _(reset: Wrapper, connection: Any) -> None:
        with contextlib.suppress(UnsupportedError):
            _send(multiplexer, Request(allow_list.login_of(connection), "reset"))
        reset(connection)
