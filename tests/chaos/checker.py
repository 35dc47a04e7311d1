"""Checks Troupe's guarantees against the evidence of a chaos test.

The truth is the "marks": lines that each playbook appends to a file when it starts, runs and ends on a host. Each check
compares them with what a user can see (status, host results, output and notifications), and yields a message for each
violation.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.chaos.launches import Workflows, steps_outside, wrong_steps
from tests.chaos.windows import Window, starts_outside
from tests.chaos.workload import LINES, SECRET, PlannedJob
from troupe_core.api.states import FINAL_PHASES
from troupe_rte.prepare.relay import OTHER_COMMIT

# At least this share of the faults must hit a program while it has work.
MIN_LANDED_SHARE = 0.6


@dataclass
class Evidence:
    """Everything that a chaos test has collected. The dicts are keyed by the Job's name."""

    orders: list[PlannedJob]
    marks: str
    statuses: dict[str, dict]
    logs: dict[str, str]
    hosts: dict[str, list[dict]]
    leftovers: dict[str, list] = field(default_factory=dict)
    restored: set[str] = field(default_factory=set)
    """The Jobs and Launches that ran between a dump and its restore.

    Only they may lack output, results or a message.
    """
    workflows: Workflows = field(default_factory=lambda: Workflows(""))
    messages: list[dict] | None = None
    """The notifications that the test's webhook has accepted."""
    window: Window = field(default_factory=Window)


@dataclass
class Execution:
    """One execution of the playbook's task on one host, with the times of its first and last mark."""

    host: str
    first: float
    last: float
    word: str
    """The last mark: "start", "alive", "failed" or "end"."""


def parse_marks(marks):
    """Parse the marks into a list of executions for each Job."""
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
    """Check that a playbook ran again on a host only as a requested retry, after a failure or an abandoned run."""
    seen = parse_marks(evidence.marks)
    for order in evidence.orders:
        # The status must also count each retry, unless a restore has made it forget some.
        status = evidence.statuses[order.name]
        attempts = (
            order.retries + 1 if order.name in evidence.restored else min(status.get("attempts", 0), order.retries + 1)
        )
        abandoned = (
            attempts
            if order.name in evidence.restored
            else sum(run["phase"] == "Abandoned" for run in status.get("runs", []))
        )
        for host in order.hosts:
            runs = [run for run in seen[order.name] if run.host == host]
            excused = abandoned + sum(run.word == "failed" for run in runs)
            if len(runs) > min(attempts, 1 + excused) or any(
                overlap(*pair) for pair in itertools.combinations(runs, 2)
            ):
                yield f"{order.name} started {len(runs)} times on {host}, in {attempts} attempts"


def locks_overlapped(evidence):
    """Check that two Jobs with the same lock never ran at the same time."""
    seen, holders = parse_marks(evidence.marks), defaultdict(list)
    for order in evidence.orders:
        for lock in order.locks:
            holders[lock] += [(order.name, run) for run in seen[order.name]]
    for lock, runs in holders.items():
        for (first, one), (second, other) in itertools.combinations(runs, 2):
            if first != second and overlap(one, other):
                yield f"{first} and {second} held {lock} together"


def outside_window(evidence):
    """Check that no Job, slice, retry or step that the window selects started while it was closed."""
    seen = parse_marks(evidence.marks)
    for name in evidence.window.created:
        yield from starts_outside(evidence.window, name, seen[name], evidence.statuses[name])
    yield from steps_outside(evidence.window, evidence.workflows)


def wrong_phase(evidence):
    """Check that each Job has a final phase, and that it agrees with the Job's marks."""
    seen = parse_marks(evidence.marks)
    for order in evidence.orders:
        status = evidence.statuses[order.name]
        last_words = {run.host: run.word for run in seen[order.name]}
        agrees = {
            "Succeeded": last_words == dict.fromkeys(order.hosts, "end"),
            "Failed": "failed" in last_words.values()
            or (order.name in evidence.restored and not last_words and OTHER_COMMIT in status.get("message", "")),
            "Aborted": order.kind == "aborted",
            # Abandoned means "unknown", which any marks agree with. But the requested retries must have been made.
            "Abandoned": status.get("attempts") == order.retries + 1
            or [row["result"] for row in evidence.hosts[order.name]]
            == ["ok"] * len(order.hosts)  # No host is left to retry.
            or (order.name in evidence.restored and status.get("reason") == "LedgerLost"),
        }
        if status.get("phase") not in FINAL_PHASES or not agrees[status["phase"]]:
            yield f"{order.name} is {status.get('phase')} ({status.get('message')}), and its marks end {last_words}"


def wrong_host_result(evidence):
    """Check that each host's result agrees with its last mark."""
    seen = parse_marks(evidence.marks)
    for order in evidence.orders:
        status, rows = evidence.statuses[order.name], {row["host"]: row["result"] for row in evidence.hosts[order.name]}
        last_words = {run.host: run.word for run in seen[order.name]}
        for host in order.hosts:
            result, word = rows.get(host), last_words.get(host)
            agrees = {
                "ok": word == "end",
                "failed": word == "failed",
                "untouched": word is None,
                "incomplete": word == "end",
                "interrupted": True,  # This means "unknown", so any mark agrees.
                # A run that is lost before its first report lists no host at all, which also means "unknown".
                None: word is None
                or order.name in evidence.restored
                or (status.get("phase") == "Abandoned" and not rows),
            }
            if not agrees.get(result) or (status.get("phase") == "Succeeded" and result not in ("ok", None)):
                yield f"{host} is {result} in {order.name}, which is {status.get('phase')}, and its marks end {word}"


def broken_output(evidence):
    """Check that no output shows the secret, and that a succeeded Job's output is complete and in order."""
    for order in evidence.orders:
        status, log = evidence.statuses[order.name], evidence.logs[order.name]
        if SECRET in log:
            yield f"the output of {order.name} shows a secret"
        is_marked_as_lost = order.name in evidence.restored and (not log or "the database lost" in log)
        if status.get("phase") != "Succeeded" or is_marked_as_lost:
            continue
        runs = sum(run["phase"] == "Succeeded" and run.get("slice") != 0 for run in status["runs"])
        for host in order.hosts:
            numbers = [int(number) for number in re.findall(rf'"msg": "{host} line (\d+) \*+"', log)]
            # An abandoned attempt may have printed some of these lines too, so after a retry only the last count.
            if (numbers if status["attempts"] == 1 else numbers[-LINES:]) != list(range(LINES)) or log.count(
                "PLAY RECAP"
            ) < runs:
                yield f"the output of {order.name} has the lines {numbers} for {host}, and {log.count('PLAY RECAP')} recaps"


def wrong_launch(evidence):
    return wrong_steps(evidence.workflows)


def wrong_message(evidence):
    """Check that each Job and Launch sent exactly one notification, for its final phase.

    Resending one id is allowed.
    """
    if evidence.messages is None:
        return
    received = defaultdict(lambda: defaultdict(set))
    for message in evidence.messages:
        received[message["name"]][message.get("phase")].add(message["id"])
    statuses = {order.name: evidence.statuses[order.name] for order in evidence.orders} | evidence.workflows.statuses
    for name, status in statuses.items():
        ids_by_phase = {phase: len(ids) for phase, ids in received.pop(name, {}).items()}
        if name in evidence.restored and status.get("reason") == "LedgerLost":
            # Its real result may have been sent just before the restore erased it.
            ids_by_phase = {phase: count for phase, count in ids_by_phase.items() if phase == status["phase"]}
        if ids_by_phase != {status.get("phase"): 1} and (ids_by_phase or name not in evidence.restored):
            yield f"{name} is {status.get('phase')}, and its numbers of message ids by phase are: {ids_by_phase}"
    yield from (f"the step {name} had a message of its own" for name in received)


def left_behind(evidence):
    yield from (f"{kind} left: {found}" for kind, found in evidence.leftovers.items() if found)


CHECKS = (
    started_twice,
    locks_overlapped,
    outside_window,
    wrong_phase,
    wrong_host_result,
    broken_output,
    wrong_launch,
    wrong_message,
    left_behind,
)


def violations(evidence):
    """Run all checks, and return the messages of those that fail, by the check's name."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}


def too_few_landed(landed):
    """Return a violation if too few faults hit any work, since such a test would prove nothing."""
    return (
        {}
        if sum(landed) >= MIN_LANDED_SHARE * len(landed)
        else {"aim": [f"only {sum(landed)} of {len(landed)} faults landed"]}
    )
