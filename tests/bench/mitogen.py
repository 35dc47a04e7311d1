"""What opting in to Mitogen saves, over SSH to this machine."""

import time

from tests.bench.cpu import TEN_STEPS, over_ssh, troupe_cpu
from tests.bench.report import Result, in_turns
from tests.support.plays import playbook
from tests.support.remotes import MITOGEN, Sshd
from tests.support.stack import Stack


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
            sides = (lambda side=side: seconds_and_cpu(stack, side) for side in (spec | {"env": MITOGEN}, spec))
            with_it, without = in_turns(5, *sides)
            for place, figure in enumerate(("create to complete", "RTE-side CPU")):
                yield Result(
                    f"{10 * times} tasks with Mitogen: {figure}", "s", with_it[place], without[place], "without"
                )
