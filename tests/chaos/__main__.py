"""Runs one chaos test, prints its statistics and any violations, and exits with 1 if there is a violation."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter

from hack import tools
from tests.chaos.checker import too_few_landed, violations
from tests.chaos.run import run
from tests.support.stack import Stack, own_servers


def main():
    parser = argparse.ArgumentParser("make chaos ARGS=")
    for name, default in (("seed", 1), ("jobs", 80), ("faults", 13)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    tools.ensure("test")
    began = time.monotonic()
    with own_servers() as servers, Stack.open(servers) as stack:
        evidence, injected = run(
            servers, stack, options.seed, options.jobs, options.faults, lambda line: print(line, flush=True)
        )
        if found := violations(evidence) | too_few_landed([landed for _, landed in injected]):
            kept = tempfile.mkdtemp(prefix="troupe-chaos-")
            for path in (
                *stack.folder.glob("*.log"),
                stack.folder / "marks/marks",
                stack.folder / "marks/steps",
                servers.postgres.server.log,
            ):
                shutil.copy(path, kept)
            print(f"logs and marks are in {kept}")
    final_phases = Counter(f"{status.get('phase')} ({status.get('reason')})" for status in evidence.statuses.values())
    print(f"\nseed {options.seed}: {options.jobs} Jobs and {len(injected)} faults in {time.monotonic() - began:.0f} s")
    for title, kind in (
        ("faults", lambda f: f.verb),
        ("on", lambda f: f.part.name.rstrip(" 12")),
        ("at", lambda f: f.moment),
    ):
        counts, hits = (Counter(kind(fault) for fault, hit in injected if hit or not only) for only in (False, True))
        print(f"{title}:", ", ".join(f"{count} {name} ({hits[name]} landed)" for name, count in sorted(counts.items())))
    abandoned = [
        run for status in evidence.statuses.values() for run in status.get("runs", []) if run["phase"] == "Abandoned"
    ]
    print("runs abandoned:", len(abandoned))
    print("affected by a restore:", len(evidence.restored))
    created = evidence.window.created.values()
    closed = sum(evidence.window.next_opening(moment) > moment for moment in created)
    print(f"selected by the window: {len(created)}, of which {closed} were created while it was closed")
    print("final phases:", ", ".join(f"{count} {phase}" for phase, count in final_phases.most_common()))
    launches = Counter(f"{one.get('phase')} ({one.get('reason')})" for one in evidence.workflows.statuses.values())
    print("launches:", ", ".join(f"{count} {phase}" for phase, count in launches.most_common()))
    print("messages:", len(evidence.messages), "with", len({one["id"] for one in evidence.messages}), "ids")
    print("runs:", sum(status.get("runsStarted", 0) for status in evidence.statuses.values()))
    print(
        *(line for lines in found.values() for line in lines), f"violations: {sum(map(len, found.values()))}", sep="\n"
    )
    sys.exit(bool(found))


main()
