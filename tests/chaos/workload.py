"""The random Jobs of a chaos test.

Each playbook appends "marks" to a file outside Troupe as it runs. The checker trusts those over anything that Troupe
reports.
"""

import itertools
import os
from dataclasses import dataclass

from tests.support.plays import playbook, say, shell
from tests.support.remotes import GitServer

RUNNERS = ("declared", "declared", "outbound", "inbound")
KINDS = ("plain",) * 9 + ("failing", "locked", "locked", "locked", "sliced", "retried", "retried", "aborted")
# Each playbook ends by printing this many numbered lines with the secret, to check that output is whole and masked.
LINES = 3
SECRET = "chaos-secret-value"


@dataclass
class PlannedJob:
    """The plan for one Job. `kind` is one of KINDS."""

    name: str
    kind: str
    runner: str
    hosts: list[str]
    locks: list[str]
    retries: int
    beats: int
    """How long its task runs, in tenths of a second."""


class Project:
    """A git project that gets a new commit for every second Job, so that sources are in transit during faults."""

    def __init__(self, stack):
        self._git, self._turns = GitServer(stack), itertools.count()
        stack.secret("git", self._git.login)

    def next_source(self):
        if next(self._turns) % 2 == 0:
            self._git.commit("project", {"filler": os.urandom(300_000)})
        return {"source": {"git": {"url": f"{self._git.url}/project", "secretRef": {"name": "git"}}}}


def plan_jobs(rng, count):
    for number in range(count):
        kind = rng.choice(KINDS)
        yield PlannedJob(
            name=f"{kind}-{number}",
            kind=kind,
            runner=rng.choice(RUNNERS),
            hosts=list({"sliced": "abc", "retried": "ab"}.get(kind, "a")),
            locks=rng.sample("wxyz", rng.choice([1, 1, 2])) if kind == "locked" else [],
            retries={"retried": 3, "sliced": rng.choice([0, 3])}.get(kind, 0),
            beats=30 if kind == "aborted" else rng.choice([0, 0, 2, 5, 20]),
        )


def spec(order, marks):
    """Return the Job's spec. Its task appends lines to the file `marks`.

    A line has the Job, the host, the shell's pid, a word and the time. The "alive" lines show how long a killed task
    ran.
    """
    mark = f"mark() {{ echo {order.name} {{{{ inventory_hostname }}}} $$ $1 $(date +%s.%N) >>{marks}; }}"
    # A "retried" Job fails once on host a, since only the first mkdir succeeds.
    fails = {
        "failing": "true",
        "retried": f"[ {{{{ inventory_hostname }}}} = a ] && mkdir {marks.parent}/{order.name} 2>/dev/null",
    }.get(order.kind, "false")
    work = f"{mark}; mark start; for _ in $(seq {order.beats}); do sleep 0.1; mark alive; done; if {fails}; then mark failed; exit 1; fi; mark end"
    closing = say("{{ inventory_hostname }} line {{ item }} {{ word }}", loop=list(range(LINES)))
    fields = {
        "playbook": playbook(shell(work), closing),
        "inventory": {"inline": "".join(f"{host} ansible_connection=local\n" for host in order.hosts)},
        "runnerRef": {"name": order.runner},
        "varsFrom": [{"secretRef": {"name": "chaos"}}],
        "locks": order.locks,
        "slices": order.kind == "sliced" and {"size": 2, "parallel": 2},
        "retry": order.retries and {"maxRetries": order.retries, "backoffSeconds": 0},
    }
    return {name: value for name, value in fields.items() if value}
