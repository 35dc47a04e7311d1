"""Finds the moment for a fault, and tells whether it met any work."""

import contextlib
import threading

import psycopg

from hack.balancer import Balancer
from hack.processes import until

PATIENCE_SECONDS = 15
RUNNING = """
SELECT run.id, replica, mode <> 'Database' FROM run JOIN runner ON runner.id = runner_id WHERE state = 'running'
"""
HEARD = "SELECT DISTINCT id FROM replica WHERE state = 'live' AND heartbeat_at > now() - interval '2 seconds'"


class Wire(Balancer):
    """A program's way to PostgreSQL. A trap may hold up what passes, and strike meanwhile."""

    trap = None

    def passes(self, data, *, upstream):
        if trap := self.trap:
            trap(self, data, upstream)
        return True


def is_at(moment, data, upstream):
    """A claim has committed and its answer is on the way; or a result is on the way, and has not."""
    if moment == "mid-claim":
        return not upstream and b"troupe_claim" in data and data.count(b"-") >= 4
    return upstream and b"troupe_finish" in data


class Aim:
    def __init__(self, stack, wires, marks):
        self._stack, self._wires, self._marks = stack, wires, marks
        self._trapping = threading.Lock()

    def _runs(self, part):
        """Those that the part has a hand in. An operator speaks for the socket RTEs."""
        with contextlib.suppress(psycopg.Error):
            runs = self._stack.sql(RUNNING)
            if part.role == "RTE":
                return [run for run, replica, _ in runs if replica.endswith(f"-{part.process.port}")]
            return [run for run, _, _ in runs]
        return []

    def _is_playing(self, part):
        """For an RTE, by the marks: a task of its own is in flight."""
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

    def await_witnesses(self):
        """A restore relies on what status and the RTEs know, so it waits until every program is back."""
        for program in self._stack.operators + self._stack.rtes:
            program.ready()
        until(self._all_are_heard, "the RTEs' heartbeats", 120, pause=0.3)

    def _all_are_heard(self):
        with contextlib.suppress(psycopg.Error):
            return len(self._stack.sql(HEARD)) == len(self._stack.rtes)

    def strike(self, part, moment, begin):
        """Calls `begin` once, at that moment if it comes. True if it did."""
        if moment != "mid-run":
            with self._trapping:
                return self._spring(part, moment, begin)
        landed = False
        with contextlib.suppress(TimeoutError):
            landed = until(lambda: self._is_playing(part), "work", PATIENCE_SECONDS, pause=0.1)
        begin()
        return bool(landed)

    def _spring(self, part, moment, begin):
        once, sprung = threading.Lock(), threading.Event()

        def trap(wire, data, upstream):
            if not is_at(moment, data, upstream) or (part.wire and wire is not part.wire):
                return
            is_its_own = part.wire or any(run.bytes in data or str(run).encode() in data for run in self._runs(part))
            if is_its_own and once.acquire(blocking=False):
                begin()
                sprung.set()

        for wire in self._wires:
            wire.trap = trap
        try:
            if sprung.wait(PATIENCE_SECONDS) or not once.acquire(blocking=False):
                return sprung.wait()
            begin()
            return False
        finally:
            for wire in self._wires:
                wire.trap = None
