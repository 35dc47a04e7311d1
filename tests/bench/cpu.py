"""Compares the CPU time of a Job with that of `ansible_runner.run`, the library through which AWX runs Ansible."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from hack import tools
from tests.bench.report import Result, in_turns
from tests.bench.start import PLAYBOOK, SHIPPED_POLL, run_job
from tests.bench.usage import cpu_seconds
from tests.support.plays import playbook
from tests.support.remotes import Sshd, write_files
from tests.support.stack import Stack

TEN_STEPS = (
    {"ping": {}},
    {"tempfile": {"state": "directory"}, "register": "made"},
    {"copy": {"content": "a\n", "dest": "{{ made.path }}/file"}},
    {"lineinfile": {"path": "{{ made.path }}/file", "line": "b"}},
    {"replace": {"path": "{{ made.path }}/file", "regexp": "a", "replace": "c"}},
    {"slurp": {"src": "{{ made.path }}/file"}},
    {"find": {"paths": "{{ made.path }}"}},
    {"command": "true"},
    {"getent": {"database": "passwd", "key": "root"}},
    {"file": {"path": "{{ made.path }}", "state": "absent"}},
)
TEN_TASKS = playbook(*TEN_STEPS)
# This script prints the peer's CPU seconds per run. Its imports are not counted, since a worker pays for them once.
PEER_SCRIPT = """
import json, os, sys, ansible_runner
times, arguments = json.loads(sys.argv[1])
before = sum(os.times()[:4])
for _ in range(times):
    assert ansible_runner.run(quiet=True, playbook="site.yml", **arguments).rc == 0
print((sum(os.times()[:4]) - before) / times)
"""


def runner_cpu(times, play, inventory, cmdline=None):
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {"project/site.yml": play["inline"], "inventory/hosts": inventory})
        env = {
            "PATH": tools.search_path(),
            "HOME": folder,
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_SSH_ARGS": "-C -o ControlMaster=auto -o ControlPersist=2s",
        }
        arguments = json.dumps([times, {"private_data_dir": folder, "cmdline": cmdline}])
        return float(
            subprocess.check_output([sys.executable, "-c", PEER_SCRIPT, arguments], env=env, stdin=subprocess.DEVNULL)
        )


def troupe_cpu(stack, pids, times, **spec):
    """Run `times` Jobs, and return the CPU seconds per Job of the processes `pids` and their descendants."""
    before = cpu_seconds(*pids)
    for _ in range(times):
        run_job(stack, **spec)
    return (cpu_seconds(*pids) - before) / times


def ssh_job_spec(stack, sshd):
    return {
        "playbook": TEN_TASKS,
        "inventory": sshd.inventory(),
        "credentials": {"sshSecretRef": stack.secret("login", sshd.login())},
    }


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start(operator=SHIPPED_POLL)
        everything = stack.operator.pid, stack.rte.pid, servers.postgres.server.pid
        ours, peer = in_turns(
            5,
            lambda: troupe_cpu(stack, everything, 8),
            lambda: runner_cpu(4, PLAYBOOK, "localhost ansible_connection=local"),
        )
        yield Result(
            "CPU of a one-task Job: operator, RTE, PostgreSQL and Ansible",
            "s",
            ours,
            peer,
            "ansible_runner.run",
            at_most=0.6,
        )
        yield Result("Of that, the operator", "s", troupe_cpu(stack, [stack.operator.pid], 20))

        sshd = Sshd(stack)
        spec = ssh_job_spec(stack, sshd)
        login = f"-u {sshd.user} --private-key {sshd.folder}/key --ssh-common-args '-o UserKnownHostsFile=/dev/null'"
        ours, peer = in_turns(
            5,
            lambda: troupe_cpu(stack, [stack.rte.pid], 1, **spec),
            lambda: runner_cpu(1, TEN_TASKS, spec["inventory"]["inline"], login),
        )
        yield Result(
            "RTE-side CPU of ten distinct modules over SSH", "s", ours, peer, "ansible_runner.run", at_most=0.6
        )
