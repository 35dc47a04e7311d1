"""Tests which connection and become settings `accelerate` accepts, and the reason that it gives for the others."""

from types import SimpleNamespace

import ansible
import pytest

from troupe_engine.acceleration.allow_list import read_become, read_login
from troupe_engine.acceleration.messages import BecomeSettings, SshLogin, UnsupportedError

LOGIN = SshLogin(("ssh", "web"), None, 10)


def plugin(kind, name, folder=ansible.__path__[0], **more):
    return SimpleNamespace(name=name, _load_name=name, _original_path=f"{folder}/plugins/{kind}/{name}.py", **more)


def become(name="sudo", **changes):
    options = {"become_user": "root", "become_exe": None, "become_flags": None, "become_pass": None} | changes
    return plugin("become", name, get_options=lambda: options)


def test_sudo_and_su_to_root_are_accepted_with_their_flags_and_password():
    sudo = become(become_flags="-H -S -n", become_pass=1234)
    assert read_become(sudo, LOGIN) == BecomeSettings("sudo", ("-H", "-S", "-n"), "1234")
    assert read_become(become("su", become_exe="su"), LOGIN) == BecomeSettings("su", (), None)


@pytest.mark.parametrize(
    ("given", "login", "reason"),
    [
        (become("doas"), LOGIN, "the become method 'doas' is"),
        (plugin("become", "sudo", "/project"), LOGIN, "the become method 'sudo' is"),
        (become(), None, "become on the local connection is"),
        (become(become_user="postgres"), LOGIN, "a become_user other than root is"),
        (become(become_exe="/opt/sudo"), LOGIN, "become_exe '/opt/sudo' is"),
        (become(become_flags="-H -i"), LOGIN, "become_flags '-H -i' are"),
        (become(sudo_chdir="/srv"), LOGIN, "the become option 'sudo_chdir' is"),
    ],
)
def test_other_become_settings_are_refused_with_the_reason(given, login, reason):
    with pytest.raises(UnsupportedError, match=f"^{reason} not supported$"):
        read_become(given, login)


@pytest.mark.parametrize(
    ("name", "shell", "reason"), [("winrm", "sh", "the connection 'winrm'"), ("ssh", "cmd", "the shell 'cmd'")]
)
def test_another_connection_or_shell_is_refused_with_the_reason(name, shell, reason):
    with pytest.raises(UnsupportedError, match=f"^{reason} is not supported$"):
        read_login(plugin("connection", name, _shell=plugin("shell", shell)))


def test_the_local_connection_needs_no_login():
    assert read_login(plugin("connection", "local", _shell=plugin("shell", "sh"))) is None
