"""Writes the keys and passwords from the Secrets of a Job and of its Inventories to files in the run's workspace."""

from pathlib import Path

from troupe_core.api.common import Ref
from troupe_core.api.job_spec import JobCredentials, JobSpec
from troupe_core.api.sources import HostCredentials
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import gather_all
from troupe_engine.protocol import Login
from troupe_rte.prepare import ssh
from troupe_rte.prepare.workspace import Workspace, decode_text, read_password


class Credentials:
    """A run's logins and vault passwords. Call `write_keys` first."""

    def __init__(self, space: Workspace, spec: JobSpec, given: Inputs) -> None:
        self._space, self._spec, self._secrets = space, spec, given.secrets
        self._own = spec.credentials or JobCredentials()
        self._entries = [entry for inventory in spec.inventories for entry in inventory.credentials or []]
        names = dict.fromkeys(map(_name, [self._own.ssh_secret_ref, *(one.ssh_secret_ref for one in self._entries)]))
        # The name None stands for a login without an SSH Secret. The Job's own login comes first.
        self._folders = {name: ssh.login_folder(space, number) for number, name in enumerate(names)}
        self._keys: dict[str | None, str | None] = {}

    async def write_keys(self) -> None:
        async def add(name: str | None) -> None:
            self._keys[name] = await ssh.add_login(
                self._space, self._folders[name], name, self._secrets.get(name or "", {})
            )

        own, *others = self._folders
        self._keys[own] = await ssh.set_up(self._space, own, self._secrets[own] if own else {})
        await gather_all(*map(add, others))

    def login(self, credentials: JobCredentials | HostCredentials) -> Login:
        name, become = _name(credentials.ssh_secret_ref), _name(credentials.become_secret_ref)
        secret = self._secrets[name] if name else {}
        return Login(
            secrets=[name, become],
            ssh_folder=str(self._folders[name]),
            user=decode_text(secret.get("username", b"")).strip() or None,
            key_file=self._keys[name],
            password_file=self._password_file(name) if name and "password" in secret else None,
            become_password_file=self._password_file(become) if become else None,
        )

    def job_login(self) -> Login | None:
        """Returns the Job's own login if it serves only some hosts. On the command line it would serve them all."""
        return self.login(self._own) if self._entries else None

    def arguments(self) -> list[str]:
        """Returns the arguments for ansible-playbook that name the vault passwords and a login for all hosts."""
        login = self.login(self._own)
        options = {
            "private-key": login["key_file"],
            "user": login["user"],
            "connection-password-file": login["password_file"],
            "become-password-file": login["become_password_file"],
        }
        arguments = [f"--{option}={value}" for option, value in options.items() if value and not self._entries]
        lists = [self._own.vault_secret_refs, *(inventory.vault_secret_refs for inventory in self._spec.inventories)]
        vaults = dict.fromkeys(vault.name for references in lists for vault in references or [])
        return arguments + [f"--vault-id={name}@{self._password_file(name)}" for name in vaults]

    def _password_file(self, name: str) -> str:
        if not (password := read_password(self._secrets[name], "password")):
            raise PermanentError(Reason.INVALID_CREDENTIALS, f"the password in the Secret '{name}' is empty")
        return str(self._space.write(Path("passwords", name), password))


def _name(reference: Ref | None) -> str | None:
    return reference.name if reference else None
