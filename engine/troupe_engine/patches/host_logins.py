"""Gives each host the user, key and passwords of the first `credentials` entry of an Inventory that matches it.

A login stands where `--user`, `--private-key` and the password options stand in plain Ansible, so a host's variables
and the keyword `remote_user` win over it. It never becomes a variable, which other hosts could read in `hostvars`.
"""

import os
from collections.abc import Iterator
from typing import Any

from troupe_engine.patches.inventory_sources import InventorySources
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import CredentialEntry, Login, PlaybookOptions
from troupe_engine.versions.literals import as_literal


class CredentialMatcher:
    """Finds the entry for each host, by the inventory as it is now.

    A host that an Inventory lists can match only the entries of the Inventories that list it. Otherwise `hosts: all` in
    one Inventory would send its key to the hosts of another. Any other host, as from `add_host`, can match every entry.
    """

    def __init__(self, sources: InventorySources) -> None:
        self._sources = sources
        self.entries = [entry for inventory in sources.inventories for entry in inventory["credentials"]]
        self._by_host: dict[str, CredentialEntry] = {}
        self._matched_for: Any = None

    def update(self) -> None:
        """Matches the patterns again if the inventory has changed, in which case Ansible has replaced its cache."""
        if self.entries and (cache := self._sources.manager._pattern_cache) is not self._matched_for:
            self._by_host = {host: entry for entry, hosts in reversed([*self._match_entries()]) for host in hosts}
            self._matched_for = cache

    def login_of(self, host: str) -> Login | None:
        self.update()
        return entry["login"] if (entry := self._by_host.get(host)) else None

    def unmatched_patterns(self) -> list[str]:
        return [entry["hosts"] for entry, hosts in self._match_entries() if not hosts] if self.entries else []

    def _match_entries(self) -> Iterator[tuple[CredentialEntry, set[str]]]:
        listed = self._sources.listed
        for inventory in self._sources.inventories:
            foreign = set().union(*listed.values()) - listed[inventory["name"]]
            for entry in inventory["credentials"]:
                yield entry, self._sources.match(entry["hosts"], inventory) - foreign


class HostLogins:
    """Patches Ansible to connect with the login of the host that a task runs on, or is delegated to."""

    def __init__(self, options: PlaybookOptions, matcher: CredentialMatcher) -> None:
        self._options, self._matcher = options, matcher
        self._current: Login | None = None
        """The login for the task that this process is about to run. A process prepares one task at a time."""

    def install(self) -> None:
        self._hook_ssh_command()
        if job_login := self._options.get("job_login"):
            default_user = self._take_default_user()
            self._hook_play_context(job_login, default_user)
            self._hook_connection_options(default_user)

    def _take_default_user(self) -> str | None:
        """Removes ansible.cfg's `remote_user` from the tasks, where it would look as if a keyword had set it."""
        from ansible import constants

        user: str | None = constants.DEFAULT_REMOTE_USER
        constants.DEFAULT_REMOTE_USER = None
        return user

    def _hook_play_context(self, job_login: Login, default_user: str | None) -> None:
        from ansible.cli import CLI
        from ansible.playbook.play_context import PlayContext

        logins = [job_login, *(entry["login"] for entry in self._matcher.entries)]
        files = {path for login in logins for path in (login["password_file"], login["become_password_file"]) if path}
        passwords: dict[str | None, Any] = {path: CLI.get_password_from_file(path) for path in files}

        @around(PlayContext, "set_task_and_variable_override")
        def _(override: Wrapper, context: Any, task: Any, variables: Any, templar: Any) -> Any:
            self._current = login = (
                self._matcher.login_of(task.delegate_to or variables.get("inventory_hostname")) or job_login
            )
            own = context.copy()  # Ansible's main process shares one context among all hosts.
            own.remote_user = as_literal(login["user"]) or default_user
            own.private_key_file = login["key_file"] or own.private_key_file
            own.password = passwords.get(login["password_file"], own.password)
            own.become_pass = passwords.get(login["become_password_file"], own.become_pass)
            return override(own, task, variables, templar)

    def _hook_connection_options(self, default_user: str | None) -> None:
        from ansible.plugins.connection import ConnectionBase

        main_pid, path = os.getpid(), os.environ["PATH"]

        @around(ConnectionBase, "set_options")
        def _(set_options: Wrapper, connection: Any, task_keys: Any = None, *args: Any, **kwargs: Any) -> Any:
            if task_keys and (login := self._current):
                user = task_keys.get("remote_user") or as_literal(login["user"]) or default_user
                task_keys = {**task_keys, "remote_user": user, "private_key_file": login["key_file"]}
                # An action such as `synchronize` finds ssh on PATH. Workers would inherit a change in the main process.
                if os.getpid() != main_pid:
                    os.environ["PATH"] = f"{login['ssh_folder']}/bin{os.pathsep}{path}"
            return set_options(connection, task_keys, *args, **kwargs)

    def _hook_ssh_command(self) -> None:
        """Makes ssh, scp and sftp run through the login's own wrapper scripts, which `prepare.ssh` has written.

        A project's `ssh_executable`, `scp_executable` or `sftp_executable` would bypass the wrappers on PATH.
        """
        from ansible.plugins.connection.ssh import Connection

        programs_by_wrapper: dict[str, str] = {}

        @around(Connection, "_build_command")
        def _(build: Wrapper, connection: Any, binary: str, subsystem: str, *args: Any) -> list[bytes]:
            binary = programs_by_wrapper.get(binary, binary)
            command: list[bytes] = build(connection, binary, subsystem, *args)
            index = command.index(os.fsencode(binary))
            folder = self._current["ssh_folder"] if self._current else f"{self._options['workspace']}/s"
            if binary != subsystem == "ssh":
                command.insert(index, os.fsencode(f"{folder}/through"))
            elif binary != subsystem:
                command.insert(index + 1, os.fsencode(f"-S{folder}/bin/ssh"))
            elif self._current:
                command[index] = os.fsencode(f"{folder}/bin/{binary}")
            # Ansible answers a become prompt only if the command's program is the one that this option names.
            if subsystem == "ssh" and (wrapper := os.fsdecode(command[index])) != binary:
                programs_by_wrapper[wrapper] = binary
                connection.set_option("ssh_executable", wrapper)
            return command
