"""Gives Launches and steps their turn at a Template that has `maxConcurrent` or `exclusive`, in order of arrival.

A turn is decided here, and `troupe_update_launch` checks the limit again when it is stored, since another operator may
have given away the same place. Whatever waits for its `startAt` or for a maintenance window takes no turn, so it does
not delay what may run now.
"""

from datetime import datetime

from troupe_core.api.holds import Hold, LabelSources
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.database import launch_turns
from troupe_core.database.launch_turns import QueueEntry
from troupe_core.launching.plan import Plan
from troupe_core.launching.step_graph import first_job_step, parents_of
from troupe_core.schedules.windows import find_hold, specs_by_name
from troupe_operator.control.context import Component
from troupe_operator.launches.step_labels import find_label_sources


class Turns(Component):
    """Decides whose turn has come. It changes only the progress that it is given, and stores nothing."""

    async def grant(self, launch: Launch, plan: Plan, progress: LaunchStatus, now: datetime) -> list[Turn]:
        """Updates each turn for which the Launch or one of its steps waits. Returns those that it has granted."""
        steps, updated = progress.steps or [], []
        if progress.turn and progress.turn.is_waiting:
            hold = await self.find_hold(launch, plan, steps, None, progress.turn, now)
            progress.turn = await self.decide(launch, launch_turns.own_entry(launch), progress.turn, hold, now)
            updated.append(progress.turn)
        for number, step in enumerate(steps, 1):
            if (turn := step.turn) and turn.queue_time and not (turn.grant_time or step.has_ended):
                entry = QueueEntry(template=turn.template, step=number, since=turn.queue_time)
                hold = await self.find_hold(launch, plan, steps, step, turn, now)
                step.turn = await self.decide(launch, entry, turn, hold, now)
                updated.append(step.turn)
        return [turn for turn in updated if turn.grant_time]

    async def find_hold(
        self, launch: Launch, plan: Plan, steps: list[StepStatus], step: StepStatus | None, turn: Turn, now: datetime
    ) -> Hold | None:
        """Returns the `startAt` or the window that keeps the step, or for None the Launch, from taking its turn."""
        if plan.start_at and now < plan.start_at:
            return Hold(until=plan.start_at)
        if launch.spec.override_windows or not (turn.max_concurrent and (first := first_job_step(step, steps))):
            return None
        if first.check or any(one.follows_failure for one in (first, *parents_of(first, steps))):
            return None
        return self._find_window_hold(launch, await find_label_sources(self.stores, launch.namespace, plan, first), now)

    async def decide(self, launch: Launch, entry: QueueEntry, turn: Turn, hold: Hold | None, now: datetime) -> Turn:
        """Returns a copy of the turn that is either granted, or says what it waits for."""
        behind = None
        if turn.max_concurrent and not hold:
            behind = await self.find_launch_ahead(launch, entry, turn.max_concurrent, now)
        return turn.model_copy(update={"hold": hold, "behind": behind, "grant_time": None if hold or behind else now})

    async def find_launch_ahead(self, launch: Launch, entry: QueueEntry, limit: int, now: datetime) -> str | None:
        """Returns the name of a Launch that is ahead of this entry, if those ahead of it reach the limit."""
        ahead = {
            (one.uid, one.step): one.name
            for one in await launch_turns.list_ahead(self.db, launch.uid, entry, limit)
            if not (one.held_labels and self._find_window_hold(launch, one.held_labels, now))
        }
        if len(ahead) < limit:
            ahead |= self._list_ahead_in_status(launch, entry)
        return next(iter(ahead.values())) if len(ahead) >= limit else None

    def _list_ahead_in_status(self, launch: Launch, entry: QueueEntry) -> dict[tuple[str, int], str]:
        """Finds the entries ahead by the status of other Launches, which knows more than a restored database."""
        found = {}
        for other in self.stores[Launch].cached.values():
            if other.namespace != launch.namespace or other.uid == launch.uid or other.is_copy:
                continue
            turns = [other.status.turn, *(step.turn for step in other.steps)]
            for one in launch_turns.list_entries(other, other.status, plan=None):
                is_held = (turn := turns[one.step]) and turn.hold
                if one.template == entry.template and (one.granted or (one.since < entry.since and not is_held)):
                    found[other.uid, one.step] = other.name
        return found

    def _find_window_hold(self, launch: Launch, sources: LabelSources, now: datetime) -> Hold | None:
        """The cache may lag, which is safe, because the database holds the step's Job in any case."""
        windows = (one for one in self.stores[MaintenanceWindow].cached.values() if one.namespace == launch.namespace)
        return find_hold(specs_by_name(windows), sources, now)
