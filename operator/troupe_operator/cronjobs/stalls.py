"""Finds a CronJob's children (its Jobs and Launches) that exist but cannot start.

Such a child neither succeeds nor fails, so without this check nobody would hear that the schedule has stopped working.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from troupe_core.api.job import Job
from troupe_core.api.launch import SKIPPED, Launch
from troupe_core.api.states import Phase, Reason

Child = Job | Launch
# A child counts as stalled only at this age. A Secret may be applied just after its CronJob, or a Runner may still be
# registering.
GRACE_SECONDS = 20
# These waits end by themselves, or somebody has asked for them. An unavailable pool may be scaling up from
# zero, and its Jobs fail after RTE_QUEUE_MINUTES if it is not.
ORDINARY_WAITS = (
    Reason.WAITING_FOR_SLOT,
    Reason.WAITING_FOR_LOCK,
    Reason.WAITING_FOR_LAUNCH,
    Reason.WAITING_FOR_START_TIME,
    Reason.OUTSIDE_WINDOW,
    Reason.RUNNER_UNAVAILABLE,
    Reason.SUSPENDED,
    Reason.ABORTING,
)


class Stall(NamedTuple):
    """A child that will not start until somebody acts, and why."""

    child: Child
    reason: str
    message: str


class StallDetector:
    """Finds stalled children. It needs the unfinished Jobs, by `namespace/name`, to check steps and dependencies."""

    def __init__(self, unfinished_jobs: Mapping[str, Job]) -> None:
        self._jobs = unfinished_jobs

    def find_stalls(self, active: list[Child], now: datetime) -> tuple[list[Stall], float | None]:
        """Returns the stalled children, and the seconds until the grace period of another blocked child ends."""
        found, waits = [], []
        for child in (one for one in active if not one.spec.abort):
            for part in filter(self._is_blocked, self._parts(child)):
                if (left := GRACE_SECONDS - (now - part.metadata.creation_timestamp).total_seconds()) > 0:
                    waits.append(left)
                else:
                    message = f"the {part.kind} '{part.name}' cannot start: {part.status.message}"
                    found.append(Stall(child, part.status.reason or "", message))
                    break
        return found, min(waits, default=None)

    def _parts(self, child: Child) -> Iterator[Child]:
        """Yields what could be blocked: the unfinished Jobs of an admitted Launch, and otherwise the child itself."""
        if isinstance(child, Job) or not child.steps:
            yield child
            return
        for step in child.steps:
            names = (part.job for part in (step.inputs, step.preview, step) if part)
            yield from filter(None, (self._jobs.get(f"{child.namespace}/{name}") for name in names if name))

    def _is_blocked(self, part: Child) -> bool:
        if isinstance(part, Job) and part.status.reason == Reason.WAITING_FOR_JOB:
            # Waiting for a dependency is normal only while one of the dependencies exists and is unfinished.
            return not any(f"{part.namespace}/{one.name}" in self._jobs for one in part.spec.depends_on or [])
        return part.status.phase in (Phase.PENDING, Phase.QUEUED) and part.status.reason not in ORDINARY_WAITS


def find_overdue(active: list[Child], due: datetime) -> Iterator[tuple[Child, str]]:
    """Yields each child from before the scheduled time `due` that still has not started, whatever it waits for."""
    for child in active:
        is_older = child.metadata.creation_timestamp + timedelta(seconds=GRACE_SECONDS) < due
        if is_older and not child.spec.abort and not _has_started(child):
            why = child.status.message or "it has no status"
            yield child, f"the {child.kind} '{child.name}' had not started by the next scheduled time: {why}"


def is_held(child: Child, due: datetime | None) -> bool:
    """Whether a maintenance window has kept the child from starting, at least until the scheduled time `due`."""
    # RTEs start held Jobs without an operator, so after an outage the status may show a hold that has long ended.
    if due and (hold := child.status.hold) and hold.until and hold.until < due:
        return False
    return child.status.reason == Reason.OUTSIDE_WINDOW and not child.spec.abort and not _has_started(child)


def _has_started(child: Child) -> bool:
    if isinstance(child, Job):
        return child.status.start_time is not None
    return any(step.template and step.phase not in (Phase.PENDING, Phase.QUEUED, SKIPPED) for step in child.steps)
