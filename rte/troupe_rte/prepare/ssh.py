"""Gives every ssh that a workspace starts, those for jump hosts included, its own key, host keys and control sockets.

ssh looks for its files by the account's home, not by HOME, so small wrappers on PATH hand it a configuration.
The key is a file and not an agent, since an agent's socket could be reached by other runs.
"""

import os
import re
import shlex
import shutil

from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.workspace import ToolError, Workspace, password_in, text_of

# The first value that ssh meets for an option wins. So `head` binds, the user's own -F file comes next, and `tail`
# holds defaults. A control path shared between runs would let one use another's login.
WRAPPER = """#!/bin/sh
folder={folder}
program={program}
previous=
for argument do
    shift
    if [ "$previous" = -F ] && [ -f "$argument" ]; then
        cat "$folder/head" "$argument" "$folder/tail" >"$folder/config.$$"
        argument=$folder/config.$$
    fi
    previous=$argument
    set -- "$@" "$argument"
done
exec "$program" -F "$folder/config" -o {control_path} "$@"
"""


async def set_up(space: Workspace, name: str | None, secret: Data, user: str = "") -> str | None:
    """Returns the path of the private key, if the Secret has one. `user` is for an address that names none."""
    folder = space.root / "s"
    key = await _unlock(space, name, secret) if "ssh-privatekey" in secret else None
    known_hosts = space.write(folder / "known_hosts", _lines(secret.get("known_hosts", b"")))
    head = (
        f'ControlPath "{folder}/%C"\n'
        f'IdentityFile "{key or "none"}"\n'
        f'GlobalKnownHostsFile "{known_hosts}" /etc/ssh/ssh_known_hosts\n'
    )
    dot_ssh = space.home / ".ssh"
    dot_ssh.mkdir(mode=0o700)
    space.write(dot_ssh / "known_hosts", known_hosts.read_bytes())  # For paramiko, which reads no configuration.
    if re.search(r'["\\%\x00-\x1f]', user):
        raise PermanentError(
            Reason.INVALID_CREDENTIALS, f"the username in the Secret '{name}' is not one that ssh takes"
        )
    tail = f'\nMatch all\nUserKnownHostsFile "{dot_ssh}/known_hosts"\nInclude /etc/ssh/ssh_config\n'
    tail += f'Match all\nUser "{user}"\n' if user else ""
    space.write(folder / "head", head)
    space.write(folder / "tail", tail)
    space.write(folder / "config", f'{head}Include "{dot_ssh}/config"\n{tail}')

    values = {"folder": shlex.quote(str(folder)), "control_path": shlex.quote(f'ControlPath="{folder}/%C"')}
    # For a project that names its own ssh_executable, which is then the first argument.
    space.write(folder / "through", WRAPPER.format(program="$1; shift", **values), 0o700)
    if ssh := shutil.which("ssh", path=space.env["PATH"]):
        wrapper = space.write("bin/ssh", WRAPPER.format(program=shlex.quote(ssh), **values), 0o700)
        for program in ("scp", "sftp"):
            real = os.path.join(os.path.dirname(ssh), program)
            space.write(f"bin/{program}", f'#!/bin/sh\nexec {shlex.join([real, "-S", str(wrapper)])} "$@"\n', 0o700)
        space.env["PATH"] = f"{wrapper.parent}{os.pathsep}{space.env['PATH']}"
    return key


def _lines(content: bytes) -> str:
    return "".join(f"{line}\n" for line in text_of(content).strip().splitlines())


async def _unlock(space: Workspace, name: str | None, secret: Data) -> str:
    key = space.write("s/key", _lines(secret["ssh-privatekey"]))
    passphrase = password_in(secret, "passphrase")
    answer = space.write("s/passphrase", passphrase or b"")
    askpass = space.write("s/askpass", f"#!/bin/sh\nexec cat {shlex.quote(str(answer))}\n", 0o700)
    try:
        await space.tool(
            *("ssh-keygen", "-p", "-N", "", "-f", key),
            env={"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"},
        )
    except ToolError as error:
        if "incorrect passphrase" not in str(error):
            problem = f"is not a whole private key ({str(error).rpartition(': ')[2]})"
        else:
            problem = "does not open with its passphrase" if passphrase else "is locked, and there is no passphrase"
        raise PermanentError(Reason.INVALID_CREDENTIALS, f"ssh-privatekey in the Secret '{name}' {problem}") from None
    finally:
        answer.unlink()
    return str(key)
