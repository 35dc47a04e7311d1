"""Patches Ansible for a Job's `accelerate` option, so that modules run over persistent connections.

Ansible's workers send their commands to the multiplexer, a process that holds a Mitogen connection to each host.
Ansible still builds each payload and command line and parses each result, so only the transport differs. A task that
cannot be accelerated runs the usual way, and a note in the output says why.
"""

import contextlib
import dataclasses
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from troupe_engine.acceleration import allow_list, messages
from troupe_engine.patches.event_markers import print_note
from troupe_engine.patches.plugin_names import short_name
from troupe_engine.patches.signatures import Signatures, find_mismatches
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.acceleration import why_not_accelerated

# These are the parameters that the patches expect. If the installed Ansible differs, nothing is accelerated.
WRAPPED_METHODS: Signatures = {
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
NOTE_PREFIX = "accelerate: "
# An accelerated upload is held in memory, so larger files are left to sftp.
MAX_FILE_BYTES = 2**20
PAYLOAD_ARCHIVE = re.compile(rb"(?<=zip_data=')([A-Za-z0-9+/=]+)")


def install() -> None:
    _show_each_note_once()
    if obstacle := why_not_accelerated():
        _show_note(obstacle)
    elif differences := find_mismatches(WRAPPED_METHODS):
        _show_note(f"this ansible-core is not supported ({differences[0]})")
    else:
        multiplexer = _start_multiplexer()
        _redirect_modules(multiplexer)
        _redirect_ssh(multiplexer)


def _show_each_note_once() -> None:
    from ansible.utils.display import Display

    shown: set[str] = set()

    @around(Display, "display")
    def _(display: Wrapper, instance: Any, msg: str, *args: Any, **kwargs: Any) -> None:
        is_note = str(msg).startswith(NOTE_PREFIX)
        if not (is_note and msg in shown):  # The worker of each host would print the same note.
            shown.update([msg] if is_note else [])
            display(instance, msg, *args, **kwargs)


def _show_note(obstacle: object) -> None:
    """Prints a note that says why some tasks are not accelerated."""
    print_note(f"{NOTE_PREFIX}{obstacle}, so such tasks run the usual way")


def _start_multiplexer() -> socket.socket:
    """Forks the multiplexer, and returns the socket to it, which Ansible's workers will inherit."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        try:
            ours.close()
            from troupe_engine.acceleration.multiplexer import Multiplexer

            Multiplexer().serve(theirs)
        finally:
            os._exit(0)
    theirs.close()
    return ours


def _send(multiplexer: socket.socket, request: messages.MultiplexerRequest) -> Any:
    from ansible.errors import AnsibleConnectionFailure

    try:
        return messages.send(multiplexer, request)
    except messages.ConnectionLostError as error:
        raise AnsibleConnectionFailure(f"The connection to the host was lost: {error}") from None


@contextlib.contextmanager
def _override_method(instance: Any, name: str, method: Wrapper) -> Iterator[None]:
    """Replaces a method on one object, and not on its class, for the length of a `with` block."""
    vars(instance)[name] = method
    try:
        yield
    finally:
        del vars(instance)[name]


class ModuleCall:
    """Runs one module through the multiplexer.

    While Ansible's `_execute_module` runs, three methods of its plugins are replaced. Pipelining is forced on, so that
    the payload arrives as stdin. The become command is left out, because the multiplexer becomes root itself. And
    `exec_command` sends the payload to the multiplexer.
    """

    def __init__(self, multiplexer: socket.socket, action: Any) -> None:
        self._multiplexer, self._action, self._connection = multiplexer, action, action._connection
        self._exec_command = self._connection.exec_command
        self._login: messages.SshLogin | None = allow_list.read_login(self._connection)
        self._become: messages.BecomeSettings | None = None

    def run(self, execute: Wrapper) -> Any:
        if self._action._task.async_val:
            raise messages.UnsupportedError("async is not supported")
        with contextlib.ExitStack() as stack:
            if become := self._connection.become:
                # Otherwise the module would create its temporary folder in root's home, and warn about that.
                self._make_tmp_path()
                stack.enter_context(_override_method(become, "build_become_command", self._record_become))
            stack.enter_context(_override_method(self._action, "_is_pipelining_enabled", self._require_pipelining))
            stack.enter_context(_override_method(self._connection, "exec_command", self._run_payload))
            return execute()

    def _make_tmp_path(self) -> bool:
        """Makes the task's temporary folder if plain Ansible would, and returns whether it did."""
        if self._connection._shell.tmpdir or self._connection.is_pipelining_enabled():
            return False
        return bool(self._action._make_tmp_path())

    def _require_pipelining(self, module_style: str, wrap_async: bool = False) -> bool:
        if wrap_async:  # Parallel fact gathering uses async too, without the task asking for it.
            raise messages.UnsupportedError("async is not supported")
        if module_style != "new":
            raise messages.UnsupportedError("a module that does not use Ansible's Python library is not supported")
        return True

    def _record_become(self, cmd: str, shell: Any) -> str:
        """Records the become settings and leaves the command alone. Ansible calls this only if the user changes."""
        self._become = allow_list.read_become(self._connection.become, self._login)
        return cmd

    def _run_payload(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> Any:
        if not sudoable:
            # This is one of Ansible's helper commands, such as mkdir, and not the module.
            return self._exec_command(cmd, in_data=in_data, sudoable=False)
        parts = PAYLOAD_ARCHIVE.split(in_data or b"", maxsplit=1)
        if len(parts) != 3:
            raise messages.UnsupportedError("this kind of module is not supported")
        arguments: dict[str, Any] = {"command": str(cmd), "head": parts[0], "archive": parts[1], "tail": parts[2]}
        if self._login is None:
            arguments |= {"cwd": os.fsdecode(self._connection.cwd), "env": dict(os.environ)}
        python = str(self._action._used_interpreter).removeprefix("#!")
        request = messages.MultiplexerRequest(self._login, "run_module", arguments, self._become, python)
        with contextlib.suppress(messages.NotConnectedError):
            return _send(self._multiplexer, request)
        # There is no connection yet. Let Ansible log in first, so that a host which is down or refuses the login is
        # tried only once and gets Ansible's usual error.
        if not self._make_tmp_path():
            self._exec_command("true", sudoable=False)
        return _send(self._multiplexer, dataclasses.replace(request, may_log_in=True))


def _redirect_modules(multiplexer: socket.socket) -> None:
    """Sends each module through `ModuleCall`, and prints a note for actions such as `raw` that run no module."""
    from ansible.plugins.action import ActionBase

    in_module: set[int] = set()

    @around(ActionBase, "_execute_module")
    def _(execute: Wrapper, action: Any, *args: Any, **kwargs: Any) -> Any:
        in_module.add(id(action))
        try:
            try:
                return ModuleCall(multiplexer, action).run(lambda: execute(action, *args, **kwargs))
            except messages.UnsupportedError as obstacle:
                _show_note(obstacle)
            return execute(action, *args, **kwargs)
        finally:
            in_module.discard(id(action))

    @around(ActionBase, "_low_level_execute_command")
    def _(execute: Wrapper, action: Any, cmd: str, sudoable: bool = True, *args: Any, **kwargs: Any) -> Any:
        if sudoable and id(action) not in in_module:
            _show_note(f"'{short_name(action._task.action)}' runs commands outside a module")
        return execute(action, cmd, sudoable, *args, **kwargs)


def _redirect_ssh(multiplexer: socket.socket) -> None:
    """Sends Ansible's helper commands and small uploads over the multiplexer's connection, if one is open."""
    from ansible.plugins.connection.ssh import Connection

    def send(connection: Any, operation: messages.Operation, arguments: dict[str, Any]) -> Any:
        return _send(multiplexer, messages.MultiplexerRequest(allow_list.read_login(connection), operation, arguments))

    @around(Connection, "exec_command")
    def _(run: Wrapper, connection: Any, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> Any:
        if not sudoable and not in_data:  # Any other command may need a terminal or a become password.
            with contextlib.suppress(messages.UnsupportedError):
                return send(connection, "run_command", {"command": str(cmd)})
        return run(connection, cmd, in_data=in_data, sudoable=sudoable)

    @around(Connection, "put_file")
    def _(put: Wrapper, connection: Any, in_path: str, out_path: str) -> Any:
        source = Path(os.fsdecode(in_path))
        with contextlib.suppress(messages.UnsupportedError, OSError):
            if source.is_file() and (status := source.stat()).st_size <= MAX_FILE_BYTES:
                arguments = {"path": os.fsencode(out_path), "data": source.read_bytes(), "mode": status.st_mode & 0o777}
                if send(connection, "write_file", arguments):
                    return 0, b"", b""
        return put(connection, in_path, out_path)

    @around(Connection, "reset")
    def _(reset: Wrapper, connection: Any) -> None:
        with contextlib.suppress(messages.UnsupportedError):
            send(connection, "reset", {})
        reset(connection)
