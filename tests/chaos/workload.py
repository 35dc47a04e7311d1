"""The Jobs. Each run of a playbook writes to a file outside Troupe, which the checker believes over anything else."""

import itertools
import os
from dataclasses import dataclass

from tests.support.plays import playbook, say, shell
from tests.support.remotes import GitServer

RUNNERS = ("declared", "declared", "outbound", "inbound")
KINDS = ("plain",) * 9 + ("failing", "locked", "locked", "locked", "sliced", "retried", "retried", "aborted")
LINES = 3
SECRET = "chaos-secret-value"


@dataclass
class Order:
    name: str
    kind: str
    runner: str
    hosts: list[str]
    locks: list[str]
    retries: int
    beats: int
    """How long it runs, in tenths of a second."""


class Project:
    """It moves on for every other Job, so that bundles are on their way when faults strike."""

    def __init__(self, stack):
        self._git, self._turns = GitServer(stack), itertools.count()
        stack.secret("git", self._git.login)

    def next_source(self):
        if next(self._turns) % 2 == 0:
            self._git.commit("project", {"filler": os.urandom(300_000)})
        return {"source": {"git": {"url": f"{self._git.url}/project", "secretRef": {"name": "git"}}}}


def orders(chance, count):
    for number in range(count):
        kind = chance.choice(KINDS)
        yield Order(
            name=f"{kind}-{number}",
            kind=kind,
            runner=chance.choice(RUNNERS),
            hosts=list({"sliced": "abc", "retried": "ab"}.get(kind, "a")),
            locks=chance.sample("wxyz", chance.choice([1, 1, 2])) if kind == "locked" else [],
            retries={"retried": 3, "sliced": chance.choice([0, 3])}.get(kind, 0),
            beats=30 if kind == "aborted" else chance.choice([0, 0, 2, 5, 20]),
        )


def spec(order, marks):
    """A line of `marks` is: job, host, the shell's pid, a word, the time. `alive` lines bound a run that is killed."""
    mark = f"mark() {{ echo {order.name} {{{{ inventory_hostname }}}} $$ $1 $(date +%s.%N) >>{marks}; }}"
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
