"""A launcher's host pattern only ever narrows a Job's own `limit` and `hosts`."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.host_patterns import generate
from tests.support.marked import RETRY, mark, play

ROOT = Path(__file__).parents[2]
ADD_HOSTS = {"add_host": {"name": "{{ item[0] }}", "groups": "{{ item[1] }}"}, "loop": [["new", "web"], ["bad", "db"]]}
WITHIN_WEB = {"a", "b", "c", "new"}


@pytest.mark.parametrize("cases", [3000, pytest.param(200_000, marks=pytest.mark.endurance)])
def test_generated_patterns_select_exactly_what_both_they_and_the_limit_select(cases):

    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/core:{ROOT}/engine", "LC_ALL": "C.UTF-8"}
    argv = [ANSIBLE_PYTHON, "-m", "tests.support.host_patterns", "1", str(cases)]
    result = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert int(result.stdout) > cases / 20


def marked_hosts(playbook_runner):
    return {line.split()[0] for line in playbook_runner.marks()}


def run_with_new_hosts(playbook_runner, pattern):
    first = play("all", ADD_HOSTS, {"meta": "refresh_inventory"})
    second = play("all:localhost", mark("ran", transient="c"))
    return playbook_runner.run(first, second, limit="web", hostPattern=pattern, **RETRY)


def run_in_slices(playbook_runner, pattern):
    every_host = play("all", mark("ran", transient="c"))
    return playbook_runner.run(every_host, limit="web", hostPattern=pattern, slices={"size": 1}, fixed_after=3, **RETRY)


def test_added_hosts_retries_and_slices_stay_within_both_patterns(playbook_runner):
    job = run_with_new_hosts(playbook_runner, "localhost,~.*,!a")
    assert (job.phase, job.attempts, marked_hosts(playbook_runner)) == ("Succeeded", 2, {"b", "c", "new"}), job.message
    job = run_in_slices(playbook_runner, "db:a")
    assert (job.phase, job.attempts, marked_hosts(playbook_runner)) == ("Succeeded", 2, {"a", "c"}), job.message


def test_a_pattern_is_literal_in_ansible_limit_and_a_bad_one_is_named(playbook_runner):
    shown = play("all", mark("limit", "{{ ansible_limit }}"))
    playbook_runner.run(shown, hostPattern="d,{{ 6 * 7 }}")
    assert playbook_runner.marks() == ["d limit d,{{ 6 * 7 }}"]
    job = playbook_runner.run(shown, hostPattern="a,~(")
    assert job.reason == "InvalidInput" and "'a,~('" in job.message and not playbook_runner.marks()


@pytest.mark.endurance
def test_no_generated_pattern_takes_a_job_outside_its_limit(playbook_runner):
    chance, reached = random.Random(1), set()
    for run in (run_with_new_hosts, run_in_slices) * 10:
        run(playbook_runner, pattern := generate(chance))
        reached |= marked_hosts(playbook_runner)
        assert reached <= WITHIN_WEB, pattern
    assert reached == WITHIN_WEB
