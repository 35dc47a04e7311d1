"""What opting in to pipelining or Mitogen saves, over SSH to this machine."""

import time
from functools import partial

from tests.bench.cpu import TEN_STEPS, over_ssh, troupe_cpu
from tests.bench.report import Result, in_turns
from tests.support.plays import playbook
from tests.support.remotes import MITOGEN, Sshd
from tests.support.stack import Stack

OPTIONS = {"pipelining": [{"name": "ANSIBLE_PIPELINING", "value": "1"}], "Mitogen": MITOGEN}


def seconds_and_cpu(stack, spec):
    began = time.monotonic()
    cpu = troupe_cpu(stack, [stack.rte.pid], 1, **spec)
    return time.monotonic() - began, cpu


def measure(servers):
    with Stack.open(servers) as stack:
        login = over_ssh(stack, Sshd(stack))
        stack.start()
        for times in (1, 5):
            spec = login | {"playbook": playbook(*TEN_STEPS * times)}
            specs = [spec | {"env": env} for env in ([], *OPTIONS.values())]
            plain, *others = in_turns(5, *(partial(seconds_and_cpu, stack, one) for one in specs))
            for name, figures in zip(OPTIONS, others, strict=True):
                for what, ours, usual in zip(("create to complete", "RTE-side CPU"), figures, plain, strict=True):
                    yield Result(f"{10 * times} tasks with {name}: {what}", "s", ours, usual, "without")
