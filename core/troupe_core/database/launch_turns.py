"""The queues of Templates that have `maxConcurrent` or `exclusive`.

A Launch is in the queue of its own Template, and each of its steps may be in that of the step's Template. The entries
follow from the Launch's progress and are stored with it, so they cost no write of their own and cannot outlive it.
"""

from datetime import datetime

from pydantic import BaseModel

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.states import FINAL_PHASES, Reason
from troupe_core.database.connection import Database
from troupe_core.database.rows import Row
from troupe_core.launching.plan import Plan
from troupe_core.launching.step_graph import first_job_step

# A Launch that has not begun keeps its place while it waits for one of these, which delay the later Launches too.
QUEUED_REASONS = (
    *(None, Reason.WAITING_FOR_LOCK, Reason.TEMPLATE_MISSING, Reason.CHOICES_UNKNOWN),
    *(Reason.LEDGER_UNAVAILABLE, Reason.LEDGER_FULL),
)
# The entries that may be held by a window come last, since the caller may find that they do not count.
AHEAD = """
SELECT other.uid, other.name, turn.step, turn.held_labels
FROM launch own JOIN launch other USING (namespace), jsonb_to_recordset(other.turns)
    AS turn(template text, step integer, since timestamptz, granted boolean, held_labels jsonb)
WHERE own.uid = :uid AND other.finished_at IS NULL
    AND turn.template = :template AND (other.uid, turn.step) <> (own.uid, :step)
    AND (turn.granted OR (turn.since, other.arrival, turn.step) < (:since, own.arrival, :step))
ORDER BY NOT turn.granted, turn.held_labels IS NOT NULL, turn.since, other.arrival, turn.step LIMIT :count
"""


class QueueEntry(BaseModel):
    """The place of a Launch or of a step in a Template's queue."""

    template: str
    step: int
    """The step's number, from 1. The Launch's own entry has 0."""
    since: datetime
    granted: bool = False
    """Whether it has its turn, and so counts against the limit."""
    held_labels: list[dict[str, str]] | None = None
    """Set while a maintenance window keeps it from taking its turn: the labels by which windows select it."""


class EntryAhead(Row):
    """An entry that is ahead of another, with the Launch that it belongs to."""

    uid: str
    name: str
    step: int
    held_labels: list[dict[str, str]] | None


def own_entry(launch: Launch) -> QueueEntry:
    """Return the Launch's entry for its own Template. A Launch with `startAt` arrives at that time."""
    created_at, start_at = launch.metadata.creation_timestamp, None if launch.spec_error else launch.spec.start_at
    name = launch.body["spec"]["templateRef"]["name"]
    return QueueEntry(template=name, step=0, since=max(created_at, start_at or created_at))


def list_entries(launch: Launch, progress: LaunchStatus, plan: Plan | None) -> list[QueueEntry]:
    """Return the entries of a Launch that has got this far.

    A Launch whose Template has no limit is listed too, so that it counts if the Template gets one.
    """
    if progress.phase in FINAL_PHASES:
        return []
    if not (steps := progress.steps):
        return [own_entry(launch)] if progress.reason in QUEUED_REASONS and not launch.is_copy else []

    def describe(number: int, step: StepStatus | None, turn: Turn, since: datetime) -> QueueEntry:
        entry = QueueEntry(template=turn.template, step=number, since=since, granted=bool(turn.grant_time))
        if plan and turn.hold and turn.hold.window and (first := first_job_step(step, steps)):
            entry.held_labels = next(one.labels for one in plan.steps if one.name == first.name)
        return entry

    own = own_entry(launch)
    return [
        describe(0, None, progress.turn, own.since) if progress.turn else own.model_copy(update={"granted": True}),
        *(
            describe(number, step, step.turn, step.turn.queue_time)
            for number, step in enumerate(steps, 1)
            if step.turn and step.turn.queue_time and not step.has_ended
        ),
    ]


def as_json(entries: list[QueueEntry]) -> str:
    return f"[{','.join(entry.model_dump_json(exclude_none=True) for entry in entries)}]"


async def list_ahead(db: Database, uid: str, entry: QueueEntry, count: int) -> list[EntryAhead]:
    """Return up to `count` entries that have their turn, or that arrived before this entry of the Launch `uid`."""
    return await db.all(
        EntryAhead, AHEAD, uid=uid, template=entry.template, step=entry.step, since=entry.since, count=count
    )
