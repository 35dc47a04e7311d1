"""The sample project gives plain ansible-playbook's result with RTE_SPEEDUPS=0, and with the newest ansible-core.

The comparison for an RTE with default settings is in tests/database/test_same_as_ansible.py.
"""

import shutil
import subprocess

import pytest

from hack import tools
from hack.kubernetes import ROOT
from tests.support.ansible_python import ANSIBLE_PROGRAMS
from tests.support.ansible_versions import VERSIONS, base_python
from tests.support.differential import PROJECT, SPEC, compare_payloads, run_sample_plainly, summarize
from tests.support.plays import say
from tests.support.remotes import write_files


@pytest.mark.endurance
def test_a_run_without_speed_ups_matches_plain_ansible(stack, tmp_path):
    shutil.copytree(PROJECT, stack.start(RTE_SPEEDUPS=0).playbooks / "project")
    # One speed-up freezes the garbage collector's objects, so a count of 0 shows that the speed-ups are off.
    probe = "import gc\nclass FilterModule:\n    def filters(self):\n        return {'frozen': lambda _: gc.get_freeze_count()}\n"
    write_files(stack.playbooks, {"probe/filter_plugins/probe.py": probe})
    name, probed = stack.job(**SPEC), stack.job(say("{{ 0 | frozen }} frozen"), source={"local": {"path": "probe"}})
    expected = run_sample_plainly(ANSIBLE_PROGRAMS, tmp_path)
    assert stack.ended(name)["failedHosts"] == ["web2"] and summarize(stack.log(name)) == expected
    assert stack.succeeded(probed) and '"0 frozen"' in stack.log(probed)


@pytest.mark.timeout(600)
@pytest.mark.endurance
def test_an_installed_wheel_with_the_newest_ansible_matches_plain_ansible(stack, tmp_path):
    python = base_python(VERSIONS[-1])
    uv, programs = [tools.program("uv"), "--quiet", "--system-certs"], tmp_path / "venv/bin"
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", python, programs.parent], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--compile-bytecode", "--python", programs / "python", *tmp_path.glob("*.whl")],
        check=True,
    )
    compare_payloads(programs / "python", tmp_path, "plain")
    stack.start_installed(programs)
    assert not stack.await_replicas(1)["members"][0]["ansible"].startswith("2.19")
    shutil.copytree(PROJECT, stack.playbooks / "project")
    name = stack.job(**SPEC)
    expected = run_sample_plainly(programs, tmp_path)
    status = stack.ended(name)
    assert (
        summarize(
            subprocess.check_output([programs / "troupe", "logs", name], env=stack.user_env, cwd=tmp_path, text=True)
        )
        == expected
    )
    assert (status["failedHosts"], status["hosts"]["ok"], status["reason"]) == (["web2"], 3, "TaskFailed")
    stats = {"set_stats": {"data": {"count": 1}}}
    assert stack.succeeded(stack.job(stats, inventory={"inline": "h[1:3]"}, slices={"size": 2}))["outputs"] == {
        "count": 3
    }
    assert "line 2" in stack.run(playbook={"inline": "- hosts: all\n  task: []\n"})[0]["message"]
