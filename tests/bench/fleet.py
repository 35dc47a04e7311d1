"""Compares realistic Jobs with plain Ansible, with and without Mitogen: many tasks over SSH, and many hosts."""

import subprocess
import sys
import time
from functools import partial

from hack import tools
from hack.kubernetes import ROOT
from tests.bench.cpu import TEN_STEPS
from tests.bench.report import Result, in_turns
from tests.bench.start import SHIPPED_POLL
from tests.bench.usage import cpu_seconds
from tests.support.plays import playbook, say
from tests.support.remotes import MITOGEN, Sshd, write_files
from tests.support.stack import Stack

FORKS = 10
MODULES = [step for step in TEN_STEPS if not {"replace", "getent"} & step.keys()]
# These tasks need no connection to a host: they set facts, assert, or are skipped.
ON_THE_CONTROLLER = [
    task
    for number in range(4)
    for task in (
        {"set_fact": {f"fact{number}": f"{{{{ inventory_hostname | upper }}}}-{number}"}},
        {"assert": {"that": f"fact{number} is search(inventory_hostname | upper)"}},
        {"command": "false", "when": f"fact{number} == 'never'"},
    )
]
TWENTY_TASKS = playbook(*MODULES[:4], *ON_THE_CONTROLLER, *MODULES[4:])
ONE_TASK = playbook(say("{{ inventory_hostname }}"))


class Fleet:
    """Thirty SSH hosts, each of which is a port of an sshd on this machine."""

    def __init__(self, stack):
        servers = [Sshd(stack, more_ports=14) for _ in range(2)]
        for server in servers:
            (server.folder / "authorized").write_text((servers[0].folder / "key.pub").read_text())
        self.login = servers[0].login(known_hosts="".join(server.known_hosts for server in servers))
        self.inventory = "".join(
            f"host{port} ansible_host=127.0.0.1 ansible_port={port} ansible_python_interpreter=/usr/bin/python3\n"
            for server in servers
            for port in server.ports
        )


def run_plain(folder, play, inventory, login=None, env=()):
    """Run plain ansible-playbook, and return the elapsed seconds and the CPU seconds."""
    files = {"site.yml": play["inline"], "hosts": inventory} | (login or {})
    write_files(folder, files)
    argv = [tools.program("ansible-playbook"), "-i", f"{folder}/hosts", f"--forks={FORKS}", f"{folder}/site.yml"]
    if login:
        (folder / "ssh-privatekey").chmod(0o600)
        argv += [f"--user={login['username']}", f"--private-key={folder}/ssh-privatekey"]
        argv += [f"--ssh-common-args=-o UserKnownHostsFile={folder}/known_hosts"]
    given = {"PATH": tools.search_path(), "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    given |= {one["name"]: one["value"] for one in env}
    printed = subprocess.check_output([sys.executable, "-m", "tests.bench.plain", *argv], env=given, cwd=ROOT)
    return tuple(map(float, printed.split()))


def run_in_troupe(stack, pids, play, inventory, **spec):
    """Run the playbook as a Job, and return the elapsed seconds and the CPU seconds of the processes `pids`."""
    began, before = time.monotonic(), cpu_seconds(*pids)
    stack.succeeded(stack.job(playbook=play, inventory={"inline": inventory}, forks=FORKS, **spec), seconds=900)
    return time.monotonic() - began, cpu_seconds(*pids) - before


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start(operator=SHIPPED_POLL)
        fleet, folder = Fleet(stack), stack.folder / "plain"
        job = partial(run_in_troupe, stack, (stack.operator.pid, stack.rte.pid, servers.postgres.server.pid))
        on_fleet = partial(
            job, TWENTY_TASKS, fleet.inventory, credentials={"sshSecretRef": stack.secret("login", fleet.login)}
        )
        peer = partial(run_plain, folder, TWENTY_TASKS, fleet.inventory, fleet.login)
        accelerated, mitogen, normal, ansible = in_turns(
            3, partial(on_fleet, accelerate=True), partial(peer, MITOGEN), on_fleet, peer, warm_up=0
        )
        what, name = "20 tasks on 30 SSH hosts", "plain ansible-playbook"
        yield Result(f"Controller CPU of {what}", "s", normal[1], ansible[1], name, at_most=0.75)
        yield Result(f"Time of {what}", "s", normal[0], ansible[0], name)
        yield Result("That time with accelerate", "s", accelerated[0], ansible[0], name, at_most=0.33)
        yield Result("The same, beside Mitogen", "s", accelerated[0], mitogen[0], "plain, with Mitogen", at_most=1)

        def cpu_per_host(run, count):
            return lambda: 1000 * run(ONE_TASK, f"host[1:{count}]")[1] / count

        many, few, of_peer = in_turns(
            1, cpu_per_host(job, 5000), cpu_per_host(job, 500), cpu_per_host(partial(run_plain, folder), 500), warm_up=0
        )
        yield Result("CPU for each of 500 hosts, with one task", "ms", few, of_peer, name)
        yield Result("CPU for each of 5,000 hosts", "ms", many, few, "of 500", at_most=1.1)
