"""Finds the moment for a fault, and tells whether it met any work."""

import contextlib
import threading
import time

import psycopg

from hack.balancer import Balancer
from hack.processes import until

PATIENCE_SECONDS = 15
FIRST_CHOICE_SECONDS = 2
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

    def strike(self, parts, moment, begin):
        """Calls `begin` once, with the part that is at that moment, or in the end with the first. True if one was.

        The first part has a head start, so that the busiest do not take every fault.
        """
        widens_at = time.monotonic() + FIRST_CHOICE_SECONDS

        def candidates():
            return parts if time.monotonic() > widens_at else parts[:1]

        if moment == "mid-run":
            playing = None
            with contextlib.suppress(TimeoutError):
                playing = until(
                    lambda: next(filter(self._is_playing, candidates()), None), "work", PATIENCE_SECONDS, pause=0.1
                )
            begin(playing or parts[0])
            return bool(playing)
        with self._trapping:
            if not (landed := self._spring(candidates, moment, begin)):
                begin(parts[0])
            return landed

    def _speaks(self, part, wire, data):
        if part.wire:
            return wire is part.wire
        return any(run.bytes in data or str(run).encode() in data for run in self._runs(part))

    def _spring(self, candidates, moment, begin):
        once, sprung = threading.Lock(), threading.Event()

        def trap(wire, data, upstream):
            if not is_at(moment, data, upstream):
                return
            part = next((part for part in candidates() if self._speaks(part, wire, data)), None)
            if part and once.acquire(blocking=False):
                begin(part)
                sprung.set()

        for wire in self._wires:
            wire.trap = trap
        try:
            return (sprung.wait(PATIENCE_SECONDS) or not once.acquire(blocking=False)) and sprung.wait()
        finally:
            for wire in self._wires:
                wire.trap = None
