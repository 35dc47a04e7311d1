"""The maintenance window of a chaos test, which is open for half of each minute, and the check that it was obeyed."""

import math
import time
from dataclasses import dataclass, field
from datetime import datetime

OPEN_SECONDS = 30
LABELS = {"window": "half-minute"}
# The window selects one Job in this many, so that the others keep the programs busy while it is closed.
EVERY = 5


@dataclass
class Window:
    """The evidence about the window."""

    created: dict[str, float] = field(default_factory=dict)
    """For each Job that the window selects, a time just before it was created."""
    removed_at: float = math.inf

    def apply(self, stack):
        times = {"schedule": "* * * * *", "duration": f"{OPEN_SECONDS}s"}
        stack.create("MaintenanceWindow", "chaos", spec={"type": "Allow", "selector": {"matchLabels": LABELS}} | times)

    def metadata_for(self, number, name):
        """Return the metadata of the Job with this number, which is about to be created."""
        if number % EVERY != 2:
            return None
        self.created[name] = time.time()
        return {"labels": LABELS}

    def remove(self, stack):
        """Delete the window, so that the test need not wait for another opening."""
        self.removed_at = min(self.removed_at, time.time())
        if stack.get("chaos", "maintenancewindows"):
            stack.delete("chaos", "maintenancewindows")

    def next_opening(self, moment):
        """Return the first time from `moment` on at which a Job may start."""
        opening = moment if moment % 60 < OPEN_SECONDS else moment - moment % 60 + 60
        return min(opening, max(moment, self.removed_at))


def starts_outside(window, name, executions, status):
    """Yield a message for each execution of a Job's task whose run began while the window was closed.

    The marks alone show a Job or a retry that did not wait for the next opening. A mark after a closing may come from
    a run that was claimed before it, by a replica that a fault then delayed. The Job's status must show such a run.
    """
    claims = [datetime.fromisoformat(run["startTime"]).timestamp() for run in status.get("runs", [])]
    could_start = {}
    for one in executions:
        if one.first < window.next_opening(could_start.get(one.host, window.created[name])):
            yield f"{name} started on {one.host} at {one.first:.1f}, before its window opened"
        elif window.next_opening(one.first) > one.first and status.get("reason") != "LedgerLost":
            claim = max((claim for claim in claims if claim <= one.first), default=None)
            if claim and window.next_opening(claim) > claim:
                yield f"{name} started on {one.host} at {one.first:.1f}, after its window had closed"
        could_start[one.host] = one.last
