"""Processor time and memory of processes."""

import contextlib
import time
from collections import Counter

import psutil

MEBI = 2**20


def family(pid):
    return [root := psutil.Process(pid), *root.children(recursive=True)]


def total(pids, read):
    amount = 0
    for process in (member for pid in pids for member in family(pid)):
        with contextlib.suppress(psutil.NoSuchProcess):
            amount += read(process)
    return amount


def cpu_seconds(*pids):
    """Of these processes and all their descendants, living or ended."""
    return total(pids, lambda process: sum(process.cpu_times()[:4]))


def cpu_by_program(programs):
    """Seconds so far of this machine's processes, by the first of these names that their command line holds."""
    spent = Counter()
    for process in psutil.process_iter(["cmdline", "cpu_times"]):
        command = " ".join(process.info["cmdline"] or [])
        if name := next((name for name, word in programs.items() if word in command), None):
            spent[name] += sum(process.info["cpu_times"][:4])
    return spent


def resident(pid):
    return total([pid], lambda process: process.memory_info().rss) / MEBI


def proportional(pid):
    """Counts pages that forks share once, as a cgroup does."""
    return total([pid], lambda process: process.memory_full_info().pss) / MEBI


def peak(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def percent_of_a_core(pids, seconds):
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [100 * (cpu_seconds(pid) - start) / seconds for pid, start in zip(pids, before, strict=True)]
