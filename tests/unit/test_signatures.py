"""Tests how the engine reacts when an Ansible method that it wraps is missing or has other parameters.

The engine is the warm server that forks Ansible for each run. It must stop if results depend on that method, and
otherwise only drop the speed-up that uses it.
"""

import re
import socket
import subprocess
from pathlib import Path

import pytest

import troupe_engine
from troupe_engine.checkpoints import state_changes
from troupe_engine.commands import module_command
from troupe_engine.patches.signatures import IN_EVERY_VERSION, find_mismatches
from troupe_engine.speedups.registry import SPEEDUPS
from troupe_engine.versions.installed import NEWEST_TESTED, OLDEST
from troupe_engine.versions.signatures import add_version_signatures

# As sitecustomize.py, this alters one module of Ansible when it is imported, in every process of the engine.
CHANGER = """
import sys
from importlib.machinery import SourceFileLoader
execute = SourceFileLoader.exec_module
def exec_module(loader, module):
    execute(loader, module)
    if module.__name__ == {module!r}:
        exec({change!r}, vars(module))
SourceFileLoader.exec_module = exec_module
"""


def start_server(folder, module, change):
    """Starts the engine with that change to Ansible, and returns "ready" or its problem, and its log."""
    (folder / "sitecustomize.py").write_text(CHANGER.format(module=module, change=change))
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    argv = [*module_command(), "troupe_engine.process.server", str(theirs.fileno())]
    env = {"PYTHONPATH": str(folder), "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=env, cwd=folder, pass_fds=[theirs.fileno()], **options) as server, ours:
        theirs.close()
        is_ready = ours.recv(65536)
        ours.close()
        problem, logged = server.communicate()
        return "ready" if is_ready else problem.strip(), logged


def test_the_engine_does_not_start_if_a_method_that_results_depend_on_has_changed(tmp_path):
    change = "StrategyBase._queue_task = lambda self, host, task, task_vars: None"
    greeting, _ = start_server(tmp_path, "ansible.plugins.strategy", change)
    assert greeting.endswith(
        "_queue_task takes (self host task task_vars), not (self host task task_vars play_context)"
    )


def test_a_change_to_a_method_that_one_speed_up_wraps_drops_only_that_speed_up(tmp_path):
    greeting, logged = start_server(tmp_path, "ansible.executor.module_common", "del _compile_module_ast")
    assert (
        greeting == "ready"
        and re.findall(r"speed-up '(.*)': .* is gone", logged) == ["payloads"]
        and logged.count("\n") == 1
    )


def test_a_failed_warm_up_drops_all_speed_ups(tmp_path):
    greeting, logged = start_server(tmp_path, "ansible.plugins.loader", "del shell_loader.__class__.all")
    assert greeting == "ready" and "going without speed-ups" in logged


@pytest.mark.parametrize(
    ("known", "fits"),
    [("a b c", True), ("a b ...", True), ("x | a b c", True), ("a ...", False), ("a b", False), ("b a c", False)],
)
def test_only_further_optional_parameters_pass(known, fits, monkeypatch):
    monkeypatch.setattr(re, "probe", lambda a, b, c=None: None, raising=False)
    assert (find_mismatches({"re": {"probe": known}}) == []) == fits


def test_each_wrapped_method_is_listed_where_it_belongs():
    def wrapped(*folders):
        texts = (path.read_text() for one in folders for path in Path(troupe_engine.__path__[0], one).glob("*.py"))
        return {name for text in texts for name in re.findall(r'@around\(.*, "(\w+)"\)', text)}

    def listed(*tables):
        return {name for table in tables for methods in table.values() for name in methods}

    by_name = {*state_changes.VARIABLE_METHODS, *state_changes.INVENTORY_METHODS, *state_changes.STATS_METHODS}
    required = wrapped("patches", "checkpoints", "results", "partial_runs") | by_name | {state_changes.NOTIFY_METHOD}
    in_any_version = [add_version_signatures(IN_EVERY_VERSION, version) for version in (OLDEST, NEWEST_TESTED)]
    assert {"send_callback"} < required <= listed(*in_any_version)
    assert {"get"} < wrapped("speedups") <= listed(*(one.wraps for one in SPEEDUPS.values()))
