"""Judges a chaos run by the playbooks' own marks and by what a user can see."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.chaos.workload import LINES, SECRET, Order
from troupe_core import FINAL_PHASES


@dataclass
class Evidence:
    orders: list[Order]
    marks: str
    statuses: dict[str, dict]
    logs: dict[str, str]
    leftovers: dict[str, list] = field(default_factory=dict)


@dataclass
class Execution:
    host: str
    first: float
    last: float
    word: str


def executions(marks):
    found, current = defaultdict(list), {}
    for job, host, pid, word, time in map(str.split, marks.splitlines()):
        if word == "start":
            current[job, host, pid] = Execution(host, float(time), float(time), word)
            found[job].append(current[job, host, pid])
        current[job, host, pid].last, current[job, host, pid].word = float(time), word
    return found


def overlap(one, other):
    return one.first < other.last and other.first < one.last


def started_twice(evidence):
    seen = executions(evidence.marks)
    for order in evidence.orders:
        # A run may start again only as a retry that was asked for, and that status owns up to.
        attempts = min(evidence.statuses[order.name].get("attempts", 0), order.retries + 1)
        for host in order.hosts:
            runs = [run for run in seen[order.name] if run.host == host]
            if len(runs) > attempts or any(overlap(*pair) for pair in itertools.combinations(runs, 2)):
                yield f"{order.name} started {len(runs)} times on {host}, in {attempts} attempts"


def locks_overlapped(evidence):
    seen, holders = executions(evidence.marks), defaultdict(list)
    for order in evidence.orders:
        for lock in order.locks:
            holders[lock] += [(order.name, run) for run in seen[order.name]]
    for lock, runs in holders.items():
        for (first, one), (second, other) in itertools.combinations(runs, 2):
            if first != second and overlap(one, other):
                yield f"{first} and {second} held {lock} together"


def wrong_phase(evidence):
    seen = executions(evidence.marks)
    for order in evidence.orders:
        status = evidence.statuses[order.name]
        last_words = {run.host: run.word for run in seen[order.name]}
        agrees = {
            "Succeeded": last_words == dict.fromkeys(order.hosts, "end"),
            "Failed": "failed" in last_words.values(),
            "Aborted": order.kind == "aborted",
            # It says "unknown", which any marks agree with; but a retry that was asked for must have been made.
            "Abandoned": status.get("attempts") == order.retries + 1,
        }
        if status.get("phase") not in FINAL_PHASES or not agrees[status["phase"]]:
            yield f"{order.name} is {status.get('phase')} ({status.get('message')}), and its marks end {last_words}"


def broken_output(evidence):
    for order in evidence.orders:
        status, log = evidence.statuses[order.name], evidence.logs[order.name]
        if SECRET in log:
            yield f"the output of {order.name} shows a secret"
        if status.get("phase") != "Succeeded":
            continue
        runs = sum(run["phase"] == "Succeeded" and run.get("slice") != 0 for run in status["runs"])
        for host in order.hosts:
            numbers = [int(number) for number in re.findall(rf'"msg": "{host} line (\d+) \*+"', log)]
            # An abandoned attempt may have got as far as some of these lines.
            if (numbers if status["attempts"] == 1 else numbers[-LINES:]) != list(range(LINES)) or log.count(
                "PLAY RECAP"
            ) < runs:
                yield f"the output of {order.name} has the lines {numbers} for {host}, and {log.count('PLAY RECAP')} recaps"


def left_behind(evidence):
    yield from (f"{kind} left: {found}" for kind, found in evidence.leftovers.items() if found)


CHECKS = (started_twice, locks_overlapped, wrong_phase, broken_output, left_behind)


def violations(evidence):
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}
