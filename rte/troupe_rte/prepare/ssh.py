"""Gives every ssh process of a run, including those for jump hosts, the run's own key, host keys and control sockets.

ssh finds its configuration through the account's home folder and ignores HOME, and all runs share one account. So
wrapper scripts named ssh, scp and sftp are put first on PATH, and they pass a configuration file from the run's
workspace (its private folder). The key is a file, because other runs could reach an ssh-agent's socket.
"""

import os
import re
import shlex
import shutil

from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.errors import ToolError
from troupe_rte.prepare.workspace import Workspace, decode_text, read_password

# ssh uses the first value that it finds for an option. So the wrapper puts the enforced options (`head`) before a
# user's own -F file, and the defaults (`tail`) after it. It also forces ControlPath, because a control socket shared
# between runs would let one Job use another's login.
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
    """Writes the configuration and the wrappers for the Secret `name`, and returns its private key's path, if any.

    `user` is the login name for addresses that do not include one.
    """
    # The folder's name is short because the path of a control socket is limited in length.
    folder = space.root / "s"
    key = await _write_unlocked_key(space, name, secret) if "ssh-privatekey" in secret else None
    known_hosts = space.write(folder / "known_hosts", _normalize_lines(secret.get("known_hosts", b"")))
    head = (
        f'ControlPath "{folder}/%C"\n'
        f'IdentityFile "{key or "none"}"\n'
        f'GlobalKnownHostsFile "{known_hosts}" /etc/ssh/ssh_known_hosts\n'
    )
    dot_ssh = space.home / ".ssh"
    dot_ssh.mkdir(mode=0o700)
    # paramiko reads no ssh configuration, and looks for host keys under HOME.
    space.write(dot_ssh / "known_hosts", known_hosts.read_bytes())
    if re.search(r'["\\%\x00-\x1f]', user):
        raise PermanentError(
            Reason.INVALID_CREDENTIALS, f"the username in the Secret '{name}' has a character that ssh does not accept"
        )
    tail = f'\nMatch all\nUserKnownHostsFile "{dot_ssh}/known_hosts"\nInclude /etc/ssh/ssh_config\n'
    tail += f'Match all\nUser "{user}"\n' if user else ""
    space.write(folder / "head", head)
    space.write(folder / "tail", tail)
    space.write(folder / "config", f'{head}Include "{dot_ssh}/config"\n{tail}')

    values = {"folder": shlex.quote(str(folder)), "control_path": shlex.quote(f'ControlPath="{folder}/%C"')}
    # This wrapper is for a project that sets its own ssh_executable, which it takes as its first argument.
    space.write(folder / "through", WRAPPER.format(program="$1; shift", **values), 0o700)
    if ssh := shutil.which("ssh", path=space.env["PATH"]):
        wrapper = space.write("bin/ssh", WRAPPER.format(program=shlex.quote(ssh), **values), 0o700)
        for program in ("scp", "sftp"):
            real = os.path.join(os.path.dirname(ssh), program)
            space.write(f"bin/{program}", f'#!/bin/sh\nexec {shlex.join([real, "-S", str(wrapper)])} "$@"\n', 0o700)
        space.env["PATH"] = f"{wrapper.parent}{os.pathsep}{space.env['PATH']}"
    return key


def _normalize_lines(content: bytes) -> str:
    """Removes a byte order mark and Windows line ends, and adds the final newline, all of which ssh is strict about."""
    return "".join(f"{line}\n" for line in decode_text(content).strip().splitlines())


async def _write_unlocked_key(space: Workspace, name: str | None, secret: Data) -> str:
    """Writes the private key without its passphrase, and returns its path. ssh-keygen also validates the key."""
    key = space.write("s/key", _normalize_lines(secret["ssh-privatekey"]))
    passphrase = read_password(secret, "passphrase")
    answer = space.write("s/passphrase", passphrase or b"")
    askpass = space.write("s/askpass", f"#!/bin/sh\nexec cat {shlex.quote(str(answer))}\n", 0o700)
    try:
        await space.run_tool(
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
