"""Tests the agent and the fork server that `accelerate` leaves on a host, with small payloads in local processes."""

import base64
import io
import os
import shlex
import signal
import subprocess
import sys
import zipfile
from multiprocessing import Pipe

import pytest

from troupe_engine.acceleration import agent

LOADER = "ansible.module_utils._internal._ansiballz._loader"
# This stands in for Mitogen. The agent sees the test's login file and no account, so the machine's own do not matter.
HOST = """
import os, sys, types
from multiprocessing.connection import Connection
from troupe_engine.acceleration import agent

agent.READ_AT_LOGIN, agent.pwd = (sys.argv[2],), types.SimpleNamespace(getpwuid={}.__getitem__)
path = os.path.join(os.path.dirname(agent.__file__), "fork_server.py")
agent.prepare(f"__file__ = {path!r}; exec(compile(open(__file__).read(), __file__, 'exec'))\\n")
channel = Connection(int(sys.argv[1]))
while request := channel.recv():
    agent.start(channel, *request)
"""
# Like Ansible's wrapper, a payload unpacks its archive, puts it first on sys.path and imports the loader.
UNPACK = f"""'
import base64, os, sys
with open(path := os.path.abspath(f"payload-{{os.getpid()}}.zip"), "wb") as file:
    file.write(base64.b64decode(archive))
sys.path.insert(0, path)
import {LOADER} as loader
"""


def archive(flavor="stock"):
    parts, content = LOADER.split("."), io.BytesIO()
    files = {"/".join([*parts[:depth], "__init__.py"]): "" for depth in range(1, len(parts))}
    files["/".join(parts) + ".py"] = f"import os\nIMPORTED_BY, FLAVOR = os.getpid(), {flavor!r}\n"
    files["ansible/failing.py"] = "raise ValueError('the module failed')\n"
    files["ansible/misspelt.py"] = "def (\n"
    with zipfile.ZipFile(content, "w") as packed:
        for name, text in files.items():
            packed.writestr(zipfile.ZipInfo(name), text)
    return base64.b64encode(content.getvalue())


class Host:
    def __init__(self, folder, channel):
        self.folder, self.channel = folder, channel
        self.python = f"PYTHONPATH={shlex.quote(str(folder / 'packages'))} {shlex.quote(sys.executable)}"

    def call(self, operation, **arguments):
        self.channel.send((operation, arguments))
        return self.channel.recv()

    def run(self, code, **changes):
        payload = {"head": b"archive = '", "archive": archive(), "tail": (UNPACK + code).encode()}
        return self.call("run_module", **{"command": self.python, "cwd": str(self.folder)} | payload | changes)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder, (ours, theirs) = tmp_path_factory.mktemp("host"), Pipe()
    (folder / "packages").mkdir()
    command = [sys.executable, "-c", HOST, str(theirs.fileno()), folder / "environment"]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours:
        theirs.close()
        started = Host(folder, ours)
        # The first payload decides which library is preloaded.
        assert started.run("") == (0, b"", b"")
        yield started
        ours.send(None)


def test_a_task_gets_the_preloaded_library_without_the_changes_of_the_task_before(host):
    first = "loader.FLAVOR = os.environ['LEFT_OVER'] = 'changed'; print(os.getppid()); sys.exit(3)"
    code, server, errors = host.run(first, digest="stock")
    assert (code, errors) == (3, b"")
    # The second task names the archive only by its digest.
    second = "print(loader.IMPORTED_BY, loader.FLAVOR, os.getenv('LEFT_OVER'), loader.__file__.startswith(path))"
    assert host.run(second, digest="stock", archive=b"") == (0, server.strip() + b" stock None True\n", b"")


def test_a_projects_own_module_utils_win_over_the_preloaded_ones(host):
    assert host.run("print(loader.FLAVOR)", archive=archive("own")) == (0, b"own\n", b"")


def test_a_traceback_names_the_file_in_the_tasks_own_archive(host):
    code, path, errors = host.run("print(path); import ansible.failing")
    assert code == 1
    assert path.strip() + b"/ansible/failing.py" in errors
    assert errors.endswith(b"ValueError: the module failed\n")


def test_a_module_that_a_signal_ends_gets_the_exit_code_of_a_shell(host):
    assert host.run("os.kill(os.getpid(), 9)") == (128 + signal.SIGKILL, b"", b"")


def test_a_new_python_serves_the_task_after_a_package_is_installed(host):
    before = host.run("print(os.getppid())")[1]
    (host.folder / "packages" / "fresh.py").write_text("NAME = 'fresh'\n")
    os.utime(host.folder / "packages", (1, 1))
    name, after = host.run("import fresh; print(fresh.NAME, os.getppid())")[1].split()
    assert name == b"fresh"
    assert after != before.strip()


def test_a_task_fails_with_a_message_when_its_python_is_killed(host):
    result = host.run("os.kill(loader.IMPORTED_BY, 9)", command=f"OTHER=1 {host.python}")
    assert result == (1, b"", b"The Python that ran the module was killed.")


def test_a_missing_interpreter_gives_the_shells_own_error(host):
    code, output, errors = host.run("", command="./no-python")
    assert (code, output) == (127, b"")
    assert b"no-python" in errors


def test_no_module_runs_after_a_login_file_has_changed(host):
    (login_file := host.folder / "environment").write_text("LANG=C\n")
    try:
        assert host.run("open('ran', 'w')") == agent.OUTDATED
    finally:
        login_file.unlink()
    assert not (host.folder / "ran").exists()


def test_a_command_gets_its_input_and_returns_its_code_and_both_streams(host):
    assert host.call("run_command", command="cat; echo oh >&2; exit 4", stdin=b"hello") == (4, b"hello", b"oh\n")


def test_a_command_that_cannot_start_fails_with_the_reason(host):
    code, _, errors = host.call("run_command", command="true", cwd=str(host.folder / "missing"))
    assert code == 1
    assert b"FileNotFoundError" in errors


def test_a_file_is_written_with_its_mode_unless_its_folder_is_missing(host):
    path = host.folder / "written"
    assert host.call("write_file", path=bytes(path), data=b"text", mode=0o600) is True
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"text", 0o600)
    assert host.call("write_file", path=bytes(host.folder / "missing" / "file"), data=b"", mode=0o600) is False
