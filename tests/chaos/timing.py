"""Times the faults of a chaos test, so that each hits a program while it has work.

A fault waits for one of three moments: "mid-run", when a task is running; "mid-claim", when a replica's claim of a run
has committed but the answer has not arrived; and "mid-finish", when a run's result is on its way to the database. A
fault has "landed" if its moment came in time.
"""

import contextlib
import threading
import time

import psycopg

from hack.balancer import Balancer
from hack.processes import until

TIMEOUT_SECONDS = 15
HEAD_START_SECONDS = 2
RUNNING = """
SELECT run.id, replica, mode <> 'Database' FROM run JOIN runner ON runner.id = runner_id WHERE state = 'running'
"""
LIVE_REPLICAS = "SELECT DISTINCT id FROM replica WHERE state = 'live' AND heartbeat_at > now() - interval '2 seconds'"


class DatabaseProxy(Balancer):
    """A TCP proxy between one program and PostgreSQL.

    `trap` sees all data before it is passed on, so it can start a fault while that data is held back.
    """

    trap = None

    def passes(self, data, *, upstream):
        if trap := self.trap:
            trap(self, data, upstream)
        return True


def shows_moment(moment, data, upstream):
    """Return whether this data on a database connection shows the moment "mid-claim" or "mid-finish"."""
    if moment == "mid-claim":
        # An answer that has a run contains its UUID, with four dashes.
        return not upstream and b"troupe_claim" in data and data.count(b"-") >= 4
    return upstream and b"troupe_finish" in data


class FaultTimer:
    """Starts each fault at its moment. `marks` is the file in which the playbooks record their progress."""

    def __init__(self, stack, proxies, marks):
        self._stack, self._proxies, self._marks = stack, proxies, marks
        self._trapping = threading.Lock()

    def _runs(self, part):
        """Return the ids of the running runs that a part is involved in: an RTE's own, and for any other part all."""
        with contextlib.suppress(psycopg.Error):
            runs = self._stack.sql(RUNNING)
            if part.role == "RTE":
                return [run for run, replica, _ in runs if replica.endswith(f"-{part.process.port}")]
            return [run for run, _, _ in runs]
        return []

    def _has_work(self, part):
        """Return whether the part has work. For an RTE, the marks must show that one of its tasks is running."""
        ids = [str(run) for run in self._runs(part)]
        if part.role != "RTE" or not ids:
            return bool(ids)
        with self._marks.open("rb") as file:
            file.seek(max(file.seek(0, 2) - 2000, 0))
            last_words = {line.split()[0]: line.split()[3] for line in file.read().decode().splitlines()[1:-1]}
        with contextlib.suppress(psycopg.Error):
            names = self._stack.sql(
                "SELECT name FROM job JOIN run ON job_id = job.id WHERE run.id::text = ANY(%s)", ids
            )
            return any(last_words.get(name) in ("start", "alive") for (name,) in names)

    def wait_for_programs(self):
        """Wait until every operator and RTE is back.

        Recovery from a restore relies on what they and the statuses know.
        """
        for program in self._stack.operators + self._stack.rtes:
            program.ready()
        until(self._all_send_heartbeats, "the RTEs' heartbeats", 120, pause=0.3)

    def _all_send_heartbeats(self):
        with contextlib.suppress(psycopg.Error):
            return len(self._stack.sql(LIVE_REPLICAS)) == len(self._stack.rtes)

    def start_fault(self, parts, moment, begin):
        """Call `begin` once, with the first of `parts` to reach the moment, and return whether the fault landed.

        If none does in time, `begin` gets the first part. That part also has a head start, so that the busiest parts do
        not get all the faults.
        """
        widens_at = time.monotonic() + HEAD_START_SECONDS

        def candidates():
            return parts if time.monotonic() > widens_at else parts[:1]

        if moment == "mid-run":
            working = None
            with contextlib.suppress(TimeoutError):
                working = until(
                    lambda: next(filter(self._has_work, candidates()), None), "work", TIMEOUT_SECONDS, pause=0.1
                )
            begin(working or parts[0])
            return bool(working)
        with self._trapping:
            if not (landed := self._start_on_traffic(candidates, moment, begin)):
                begin(parts[0])
            return landed

    def _is_traffic_of(self, part, wire, data):
        """Return whether the data is the part's.

        An RTE on a socket has no connection of its own, so look for its runs.
        """
        if part.wire:
            return wire is part.wire
        return any(run.bytes in data or str(run).encode() in data for run in self._runs(part))

    def _start_on_traffic(self, candidates, moment, begin):
        """Watch the database connections for the moment, and start the fault then. Return whether that happened."""
        once, started = threading.Lock(), threading.Event()

        def trap(wire, data, upstream):
            if not shows_moment(moment, data, upstream):
                return
            part = next((part for part in candidates() if self._is_traffic_of(part, wire, data)), None)
            if part and once.acquire(blocking=False):
                begin(part)
                started.set()

        for wire in self._proxies:
            wire.trap = trap
        try:
            # After the timeout, taking the lock disarms the trap. If the trap got it first, wait for the fault to
            # start.
            return (started.wait(TIMEOUT_SECONDS) or not once.acquire(blocking=False)) and started.wait()
        finally:
            for wire in self._proxies:
                wire.trap = None
