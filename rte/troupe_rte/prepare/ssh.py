"""Gives every ssh process of a run, including those for jump hosts, the run's own key, host keys and control sockets.

ssh finds its configuration through the account's home folder and ignores HOME, and all runs share one account. So
wrapper scripts named ssh, scp and sftp are put first on PATH, and they pass a configuration file from the run's
workspace (its private folder). The key is a file, because other runs could reach an ssh-agent's socket.

Each SSH Secret of a run gets a folder of its own with all of these, so that no host is offered another Secret's key.
"""

import os
import re
import shlex
from pathlib import Path

from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.errors import ToolError
from troupe_rte.prepare.workspace import Workspace, decode_text, read_password

# ssh uses the first value that it finds for an option. So the wrapper puts the enforced options (`head`) before a
# user's own -F file, and the defaults (`tail`) after it. It also forces ControlPath, because a control socket shared
# between runs would let one Job use another's login. An ssh that a ProxyCommand starts finds this same wrapper on PATH.
WRAPPER = """#!/bin/sh
folder={folder}
program={program}
PATH=$folder/bin:$PATH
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
SSHPASS = Path(__file__).with_name("sshpass.sh").read_text()


async def set_up(space: Workspace, name: str | None, secret: Data, user: str = "") -> str | None:
    """Makes the Secret `name` the login of every ssh that is found on PATH, and returns its private key's path, if any.

    `user` is the login name for addresses that do not include one.
    """
    (space.home / ".ssh").mkdir(mode=0o700)
    key = await add_login(space, folder := login_folder(space), name, secret, user)
    # Before 2.19, Ansible needs sshpass for SSH passwords, and not every image has it.
    if not space.find_program("sshpass"):
        space.write(folder / "bin/sshpass", SSHPASS, 0o700)
    space.env["PATH"] = f"{folder}/bin{os.pathsep}{space.env['PATH']}"
    return key


def login_folder(space: Workspace, number: int = 0) -> Path:
    """Returns the folder for a login. Its name is short because the path of a control socket is limited in length."""
    return space.root / f"s{number or ''}"


async def add_login(space: Workspace, folder: Path, name: str | None, secret: Data, user: str = "") -> str | None:
    """Writes the configuration and the wrappers for a Secret into `folder`, and returns its private key's path."""
    key = await _write_unlocked_key(space, folder, name, secret) if "ssh-privatekey" in secret else None
    if "ssh-certificate" in secret:
        await _write_certificate(space, key, name, secret)
    host_keys = _normalize_lines(secret.get("known_hosts", b"")).encode()
    known_hosts = space.write(folder / "known_hosts", host_keys)
    head = (
        f'ControlPath "{folder}/%C"\n'
        f'IdentityFile "{key or "none"}"\n'
        f'GlobalKnownHostsFile "{known_hosts}" /etc/ssh/ssh_known_hosts\n'
    )
    dot_ssh = space.home / ".ssh"
    # paramiko reads no ssh configuration, and looks for host keys under HOME. All logins of a run share this file.
    with (dot_ssh / "known_hosts").open("ab") as file:
        file.write(host_keys)
    if re.search(r'["\\%\x00-\x1f]', user):
        raise PermanentError(
            Reason.INVALID_CREDENTIALS, f"the username in the Secret '{name}' has a character that ssh does not accept"
        )
    tail = f'\nMatch all\nUserKnownHostsFile "{dot_ssh}/known_hosts"\nInclude /etc/ssh/ssh_config\n'
    tail += f'Match all\nUser "{user}"\n' if user else ""
    space.write(folder / "head", head)
    space.write(folder / "tail", tail)
    space.write(folder / "config", f'{head}Include "{dot_ssh}/config"\n{tail}')
    _write_wrappers(space, folder)
    return key


def _write_wrappers(space: Workspace, folder: Path) -> None:
    values = {"folder": shlex.quote(str(folder)), "control_path": shlex.quote(f'ControlPath="{folder}/%C"')}
    # This wrapper is for a project that sets its own ssh_executable, which it takes as its first argument.
    space.write(folder / "through", WRAPPER.format(program="$1; shift", **values), 0o700)
    if ssh := space.find_program("ssh"):
        wrapper = space.write(folder / "bin/ssh", WRAPPER.format(program=shlex.quote(ssh), **values), 0o700)
        for program in ("scp", "sftp"):
            command = shlex.join([os.path.join(os.path.dirname(ssh), program), "-S", str(wrapper)])
            space.write(folder / "bin" / program, f'#!/bin/sh\nexec {command} "$@"\n', 0o700)


def _normalize_lines(content: bytes) -> str:
    """Removes a byte order mark and Windows line ends, and adds the final newline, all of which ssh is strict about."""
    return "".join(f"{line}\n" for line in decode_text(content).strip().splitlines())


async def _write_unlocked_key(space: Workspace, folder: Path, name: str | None, secret: Data) -> str:
    """Writes the private key without its passphrase, and returns its path. ssh-keygen also validates the key."""
    key = space.write(folder / "key", _normalize_lines(secret["ssh-privatekey"]))
    passphrase = read_password(secret, "passphrase")
    answer = space.write(folder / "passphrase", passphrase or b"")
    askpass = space.write(folder / "askpass", f"#!/bin/sh\nexec cat {shlex.quote(str(answer))}\n", 0o700)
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


async def _write_certificate(space: Workspace, key: str | None, name: str | None, secret: Data) -> None:
    """Writes a signed certificate beside its key, under the name at which both ssh and paramiko look for one."""

    def invalid(problem: str) -> PermanentError:
        return PermanentError(Reason.INVALID_CREDENTIALS, f"ssh-certificate in the Secret '{name}' {problem}")

    if not key:
        raise invalid("needs its key in ssh-privatekey")
    certificate = space.write(f"{key}-cert.pub", _normalize_lines(secret["ssh-certificate"]))
    try:
        description = await space.run_tool("ssh-keygen", "-L", "-f", certificate)
    except ToolError:
        raise invalid("is not an OpenSSH certificate, such as id_ed25519-cert.pub") from None
    # ssh would silently leave out a certificate for another key.
    fingerprint = (await space.run_tool("ssh-keygen", "-l", "-f", key)).split()[1]
    if not re.search(rf"Public key: \S+ {re.escape(fingerprint)}\s", description):
        raise invalid("was signed for another key than ssh-privatekey")
