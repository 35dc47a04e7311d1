"""Measures the time to a Job's first task, as `start` does, on each supported version of ansible-core."""

from tests.bench.report import Result
from tests.bench.start import compare_starts
from tests.support.ansible_versions import VERSIONS, python_for

ROUNDS = 7


def measure(servers):
    for version in VERSIONS:
        ours, plain = compare_starts(servers, python_for(version), ROUNDS)
        name = f"Create to first task, ansible-core {version}"
        yield Result(name, "s", ours, plain, "plain ansible-playbook", at_most=0.5)
