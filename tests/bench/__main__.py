"""Runs benchmarks and prints their results as a Markdown table.

`make bench ARGS="start cpu"` runs the named modules of this package. Without names it runs the quick ones.
"""

import importlib
import os
import platform
import sys

from hack import tools
from tests.bench import cluster
from tests.bench.report import HEADER
from tests.support.stack import own_servers

QUICK = ["start", "cpu", "claim", "throughput", "sources", "writes", "sockets", "zones", "launches", "messages", "awx"]
QUICK += ["inventories"]
SLOW = [
    "start_versions",
    "history",
    "export",
    "artifacts",
    "windows",
    "fleet",
    "scale",
    "console",
    "awx_api",
    "cluster",
]


def run_benchmark(name):
    """Run one benchmark. All but `cluster` get a fresh local API server and PostgreSQL."""
    if name == "cluster":
        yield from cluster.measure()
    else:
        with own_servers() as servers:
            yield from importlib.import_module(f"tests.bench.{name}").measure(servers)


def main():
    if unknown := set(sys.argv[1:]) - {*QUICK, *SLOW}:
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(QUICK + SLOW)}")
    tools.ensure("test")
    print(f"{os.cpu_count()} {platform.machine()} cores" + (", Kubernetes under qemu" if tools.is_emulated() else ""))
    print(f"\n{HEADER}")
    for name in sys.argv[1:] or QUICK:
        for result in run_benchmark(name):
            print(result.row(), flush=True)


main()
