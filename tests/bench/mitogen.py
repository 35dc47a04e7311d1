"""What opting in to Mitogen saves."""

from tests.bench.cpu import over_ssh, troupe_cpu
from tests.bench.report import Result, in_turns
from tests.support.remotes import MITOGEN, Sshd
from tests.support.stack import Stack


def measure(servers):
    with Stack.open(servers) as stack:
        spec, rte = over_ssh(stack, Sshd(stack)), [stack.start().rte.pid]
        with_it, without = in_turns(
            5, lambda: troupe_cpu(stack, rte, 1, **spec, env=MITOGEN), lambda: troupe_cpu(stack, rte, 1, **spec)
        )
    yield Result("RTE-side CPU of those ten modules with Mitogen", "s", with_it, without, "Troupe without it")
