"""Reads the CPU time and memory of processes, for the benchmarks. Memory is in MiB."""

import contextlib
import time
from collections import Counter

import psutil

MEBI = 2**20


def process_tree(pid):
    return [root := psutil.Process(pid), *root.children(recursive=True)]


def sum_over_trees(pids, read):
    """Return the sum of `read(process)` over these processes and their descendants."""
    amount = 0
    for process in (member for pid in pids for member in process_tree(pid)):
        with contextlib.suppress(psutil.NoSuchProcess):
            amount += read(process)
    return amount


def cpu_seconds(*pids):
    """Return the CPU seconds of these processes and of all their descendants, running or ended."""
    return sum_over_trees(pids, lambda process: sum(process.cpu_times()[:4]))


def cpu_by_program(programs):
    """Return the CPU seconds so far by program. `programs` maps each name to a text in its processes' command lines."""
    spent = Counter()
    for process in psutil.process_iter(["cmdline", "cpu_times"]):
        command = " ".join(process.info["cmdline"] or [])
        if name := next((name for name, word in programs.items() if word in command), None):
            spent[name] += sum(process.info["cpu_times"][:4])
    return spent


def resident(pid):
    return sum_over_trees([pid], lambda process: process.memory_info().rss) / MEBI


def proportional(pid):
    """Return the proportional set size, which like a cgroup counts the pages that forks share only once."""
    return sum_over_trees([pid], lambda process: process.memory_full_info().pss) / MEBI


def peak_memory(pid):
    """Return the highest resident memory that the process itself has had."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def percent_of_a_core(pids, seconds):
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [100 * (cpu_seconds(pid) - start) / seconds for pid, start in zip(pids, before, strict=True)]
