"""`make bench ARGS="start cpu"` runs the named measures; without names, all those that need no cluster."""

import importlib
import os
import platform
import sys

from hack import tools
from hack.kubernetes import ControlPlane
from hack.postgres import Postgres
from tests.bench.report import HEADER
from tests.support.stack import Servers, scratch

LOCAL = ["start"]


def main():
    tools.ensure("test")
    print(f"{os.cpu_count()} {platform.machine()} cores" + (", Kubernetes under qemu" if tools.is_emulated() else ""))
    with scratch() as (folder, started):
        plane = ControlPlane(folder / "kubernetes", started)
        servers = Servers(plane.api, Postgres(folder / "postgres", started).url)
        plane.install_crds()
        print(f"\n{HEADER}")
        for name in sys.argv[1:] or LOCAL:
            for result in importlib.import_module(f"tests.bench.{name}").measure(servers):
                print(result.row(), flush=True)


main()
