"""Decides whether a task's connection and become settings can be used with a Job's `accelerate` option.

`accelerate` runs modules over a persistent Mitogen connection. Only settings that are known to give the same result as
plain Ansible are allowed. Any other raises UnsupportedError, and the task then runs the usual way.
"""

import os
import shlex
from typing import Any

from troupe_engine.acceleration.messages import BecomeSettings, SshLogin, UnsupportedError

BECOME_FLAGS = {"sudo": {"-H", "-S", "-n"}, "su": set()}
# These options of the become plugins are either checked below or have no effect on a module.
BECOME_OPTIONS = {"become_user", "become_exe", "become_flags", "become_pass", "prompt_l10n"}


def _is_builtin(plugin: Any, kind: str, name: str) -> bool:
    """Whether the plugin is Ansible's own. Its file is compared, because a project's plugin can take the same name."""
    import ansible

    return bool(plugin._original_path == f"{ansible.__path__[0]}/plugins/{kind}/{name}.py")


def read_login(connection: Any) -> SshLogin | None:
    """Returns how to log in as Ansible's connection plugin would, or None for the local connection."""
    from ansible import constants

    is_local = _is_builtin(connection, "connection", "local")
    if not (is_local or _is_builtin(connection, "connection", "ssh")):
        raise UnsupportedError(f"the connection '{connection._load_name}' is not supported")
    if not _is_builtin(connection._shell, "shell", "sh"):
        raise UnsupportedError(f"the shell '{connection._shell._load_name}' is not supported")
    if constants.DEFAULT_KEEP_REMOTE_FILES:
        raise UnsupportedError("keep_remote_files is not supported")
    if is_local:
        return None

    option = connection.get_option
    password = option("password") or connection._play_context.password
    obstacles = {
        "a terminal that ssh's arguments ask for": connection._is_tty_requested(),
        "Ansible's own ssh agent": constants.config.get_config_value("SSH_AGENT") != "none" or option("private_key"),
        "pkcs11_provider": option("pkcs11_provider"),
        f"password_mechanism={option('password_mechanism')}": password
        and option("password_mechanism") != "ssh_askpass",
    }
    if obstacle := next(filter(obstacles.get, obstacles), None):
        raise UnsupportedError(f"{obstacle} is not supported")
    connection.host = option("host") or connection._play_context.remote_addr
    # Mitogen would take a login banner that mentions a password for a prompt, and this log level hides banners.
    command = connection._build_command(option("ssh_executable"), "ssh", "-o", "LogLevel=ERROR", "-T", connection.host)
    return SshLogin(tuple(map(os.fsdecode, command)), str(password) if password else None, int(option("timeout")))


def read_become(plugin: Any, login: SshLogin | None) -> BecomeSettings:
    """Returns how to become root as Ansible's become plugin would."""
    method = str(plugin.name)
    if method not in BECOME_FLAGS or not _is_builtin(plugin, "become", method):
        raise UnsupportedError(f"the become method '{method}' is not supported")
    if login is None:
        raise UnsupportedError("become on the local connection is not supported")
    options = plugin.get_options()
    # A process that keeps running as another user would make `userdel` and `usermod` fail for that user.
    if options["become_user"] != "root":
        raise UnsupportedError("a become_user other than root is not supported")
    if (options["become_exe"] or method) != method:
        raise UnsupportedError(f"become_exe '{options['become_exe']}' is not supported")
    flags = str(options["become_flags"] or "").split()
    if not BECOME_FLAGS[method].issuperset(flags):
        raise UnsupportedError(f"become_flags '{shlex.join(flags)}' are not supported")
    if others := sorted(name for name, value in options.items() if value and name not in BECOME_OPTIONS):
        raise UnsupportedError(f"the become option '{others[0]}' is not supported")
    password = options["become_pass"]
    return BecomeSettings(method, tuple(flags), str(password) if password else None)
