"""An execution environment that cannot run Ansible says what was found and what is needed, and stays up."""

import ast
import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

import troupe_engine
from tests.support.ansible_versions import python_for
from tests.support.remotes import write_files
from tests.support.sidecar import Sidecar
from troupe_engine.versions.installed import NEWEST_TESTED
from troupe_rte.engine_servers import ChildServer, EngineError, SidecarServer

PYTHON = sys.executable
OLD_PYTHON = {"sitecustomize.py": "import sys; sys.version_info, sys.version = (3, 9, 18), '3.9.18 (main)'"}
NO_ANSIBLE = {"ansible.py": "raise ImportError"}
OLD_ANSIBLE = {"ansible/__init__.py": "", "ansible/release.py": "__version__ = '2.14.3'"}
NO_JINJA = {"jinja2.py": "raise ImportError('no Jinja here')"}


def problem_of(server):
    with pytest.raises(EngineError) as raised:
        asyncio.run(server.connect())
    return str(raised.value)


@pytest.mark.parametrize(
    ("first_line", "arguments", "packages", "expected"),
    [
        (None, [], {}, ["found no Python at 'python3'", "needs Python 3.11"]),
        (PYTHON, ["/opt/python3.13"], {}, ["found no Python at '/opt/python3.13'", "needs Python 3.11"]),
        (f" {PYTHON} -s", [], OLD_PYTHON, [f"found Python 3.9.18 at {PYTHON}", "needs Python 3.11"]),
        (None, [PYTHON], NO_ANSIBLE, ["no Ansible", "needs ansible-core 2.15"]),
        (f"/usr/bin/env {PYTHON}", [], OLD_ANSIBLE, ["ansible-core 2.14.3", "needs ansible-core 2.15"]),
        (PYTHON, [], NO_JINJA, ["found ansible-core 2.", "cannot load it", "no Jinja here"]),
    ],
    ids=["no Python", "wrong python setting", "old Python", "no Ansible", "old Ansible", "broken Ansible"],
)
def test_a_bad_image_reports_its_problem_and_ends_on_sigterm(tmp_path, first_line, arguments, packages, expected):
    write_files(tmp_path / "packages", packages)
    sidecar = Sidecar(tmp_path, first_line, *arguments, PYTHONPATH=tmp_path / "packages")
    try:
        problem = problem_of(SidecarServer(sidecar.shared, 0))
        assert all(part in problem for part in expected), problem
        sidecar.send(signal.SIGTERM)
        assert sidecar.popen.wait(30) == 0
    finally:
        sidecar.stop()


def test_a_python_that_the_rte_starts_itself_is_reported_in_the_same_words(tmp_path):
    write_files(tmp_path, OLD_PYTHON)
    with open(os.devnull) as lock:
        old, missing = (
            problem_of(ChildServer(python, [], {"PYTHONPATH": str(tmp_path)}, tmp_path, lock.fileno()))
            for python in (PYTHON, "/opt/python3.13")
        )
    assert old == f"found Python 3.9.18 at {PYTHON}, but Troupe needs Python 3.11 or later"
    assert missing.startswith("found no Python at '/opt/python3.13'")


def test_the_bootstrap_uses_no_syntax_that_an_old_python_lacks():
    tree = ast.parse(Path(troupe_engine.__path__[0], "bootstrap.py").read_text(), feature_version=(3, 4))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]


@pytest.mark.endurance
def test_an_ansible_core_that_is_newer_than_any_tested_is_used_if_its_methods_are_unchanged(tmp_path):
    write_files(tmp_path / "packages", {"sitecustomize.py": "import ansible.release as r; r.__version__ = '2.99.0'"})
    newest = python_for("{}.{}".format(*NEWEST_TESTED))
    sidecar = Sidecar(tmp_path, newest, PYTHONPATH=tmp_path / "packages", RTE_SPEEDUPS=0)
    try:
        asyncio.run((server := SidecarServer(sidecar.shared, 0)).connect())
        assert server.greeting["ansible"] == "2.99.0"
    finally:
        sidecar.stop()
