"""The warm server in a container of its own, which the RTE reaches through a socket file in a shared folder.

Playbooks run in this container under the same uid, and the sandbox cannot stop them from connecting to a socket file.
So the socket exists only while no playbook does: it is removed when an RTE has connected, and created again when that
RTE is gone and all its playbooks are dead. Helpers such as git run in the RTE's container, where they may outlive this
server. To keep those out, a client must also send the key from a file that the sandbox hides.
"""

import contextlib
import os
import pwd
import secrets
import signal
import socket
import sys
from pathlib import Path

from troupe_engine.commands import ansible_playbook_path
from troupe_engine.greeting import KEY_FILE, SOCKET_FILE
from troupe_engine.process import linux, server

KEY_WAIT_SECONDS = 2
SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")


def _adjust_environment() -> None:
    """Turns the container's environment, which holds the image's ENV and the pool's `env`, into that of playbooks."""
    for name in [name for name in os.environ if name in SHELL_VARIABLES or name.startswith("RTE_")]:
        del os.environ[name]
    with contextlib.suppress(KeyError):
        os.environ["USER"] = os.environ["LOGNAME"] = pwd.getpwuid(os.getuid()).pw_name
    # A playbook that calls `ansible` must find this installation, also if the pool names a Python that is not on PATH.
    programs, path = os.path.dirname(ansible_playbook_path()), os.get_exec_path()
    os.environ["PATH"] = os.pathsep.join(path if programs in path else [programs, *path])


def _accept_rte(folder: Path) -> tuple[socket.socket, int]:
    """Waits for an RTE. Returns its connection, and the lock on its state directory that it sends with the key."""
    key = secrets.token_hex(16).encode()
    for name in (KEY_FILE, SOCKET_FILE):
        (folder / name).unlink(missing_ok=True)
    (folder / KEY_FILE).write_bytes(key)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(folder / SOCKET_FILE))
        listener.listen()
        while True:
            channel, _ = listener.accept()
            channel.settimeout(KEY_WAIT_SECONDS)
            with contextlib.suppress(OSError):
                sent, descriptors, _, _ = socket.recv_fds(channel, len(key), 1)
                if descriptors and secrets.compare_digest(sent, key):
                    (folder / SOCKET_FILE).unlink()
                    channel.settimeout(None)
                    return channel, descriptors[0]
                for descriptor in descriptors:
                    os.close(descriptor)
            channel.close()


def main(shared: str) -> None:
    folder = Path(shared).absolute()
    # A shell starts a background program with this signal ignored, and playbooks would inherit that.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    wants_speedups = os.environ.get("RTE_SPEEDUPS", "").lower() not in ("0", "false", "f", "no", "n", "off")
    _adjust_environment()
    os.chdir(folder)  # The trial run needs a folder to write to.
    greeting, speedups = server.start_up(loads_ansible=True, wants_speedups=wants_speedups)
    while True:
        print("the engine is waiting for the RTE", file=sys.stderr)
        channel, lock = _accept_rte(folder)
        server.serve(channel, greeting, speedups)
        # The next RTE waits for the lock, and so knows that the last one's playbooks are dead.
        linux.kill_process_tree(children := linux.ChildSignal())
        children.close()
        channel.close()
        os.close(lock)
