"""Decides which hosts run in which plays of a slice, a retry or a rerun.

Such a partial run keeps the inventory, the batches and the host lists of a whole run, and only leaves hosts out of each
batch. So `serial`, `ansible_play_hosts` and patterns such as `web[0]` mean what they always do, as they would not with
`--limit`.
"""

from troupe_engine.checkpoints.records import HostCheckpoint
from troupe_engine.partial_runs.saved_state import SavedState
from troupe_engine.playbook.outline import Play, PlaybookOutline
from troupe_engine.protocol import STARTED_PREFIX, HostScope, ResumePoint


class HostSelection:
    """Says for each host and play whether the host runs, is replayed from its checkpoint, or is unknown here."""

    def __init__(self, scope: HostScope | None, saved: SavedState, outline: PlaybookOutline) -> None:
        """The first run of a sliced Job and a rerun of a whole Job have no scope, and select every host."""
        self.selects_all = scope is None
        self.is_one_of_several_slices = bool(scope and scope["is_one_of_several_slices"])
        self.first_play = scope["first_play"] if scope else 0
        self.assigned = set(scope["hosts"] if scope else ())
        """The hosts that this run is to finish."""
        stopped_at = scope["resume_points"] if scope else {}
        self.resume_points: dict[str, ResumePoint] = {
            host: point | {"step": None} if (point["step"] or "").startswith(STARTED_PREFIX) else point
            for host, point in stopped_at.items()
        }
        """For the hosts that stopped within a play: that play, and the task if one failed."""
        self.last_started: dict[str, ResumePoint] = {
            host: point | {"step": point["step"] and point["step"].removeprefix(STARTED_PREFIX)}
            for host, point in stopped_at.items()
        }
        """For the same hosts: the last task that is known to have started, whether or not it failed."""
        self.succeeded = set(scope["succeeded"] if scope else ())
        self._dropped = set(scope["dropped"] if scope else ())
        self._checkpoints = saved.hosts
        self.hosts_with_checkpoints = {host for _, host in saved.hosts}
        self._matched_by_play = {play.number: set(outline.hosts(play) or ()) for play in outline.plays} if scope else {}
        self.matched_at_start = set().union(*self._matched_by_play.values())
        """The hosts that the plays match before any task has changed the inventory."""
        played = (hosts for number, hosts in self._matched_by_play.items() if number < self.first_play)
        known = self.assigned.union(self.succeeded, self._dropped, *played)
        self.hosts_added_since_first_run = set() if self.is_one_of_several_slices else self.matched_at_start - known
        """A retry or a rerun never widens to these hosts, unless a task adds them."""
        if scope and scope["with_localhost"]:
            self.hosts_added_since_first_run &= outline.inventory.hosts.keys()

    def selects(self, host: str, play: Play) -> bool:
        if self.selects_all:
            return True
        if play.number < self.first_play:
            return False
        has_finished_play = (play.key, host) in self._checkpoints
        if host in self.assigned:
            # A host that stopped within a play starts over from the first play. One that only waited goes on.
            return host in self.resume_points or not has_finished_play
        if self.is_one_of_several_slices or self._is_excluded(host):
            return False
        if host in self.succeeded:
            # A host that has succeeded runs only in a play that a task of this run has newly put it into.
            is_new_to_play = not has_finished_play and host not in self._matched_by_play[play.number]
            return is_new_to_play and host in self.hosts_with_checkpoints
        return True

    def _is_excluded(self, host: str) -> bool:
        return host in self._dropped or host in self.hosts_added_since_first_run

    def select(self, play: Play, hosts: list[str]) -> list[str]:
        # The quick filter comes first, because a slice is a small part of what may be very many hosts.
        candidates = filter(self.assigned.__contains__, hosts) if self.is_one_of_several_slices else hosts
        return [host for host in candidates if self.selects(host, play)]

    def checkpoint_to_replay(self, host: str, play: Play) -> HostCheckpoint | None:
        """Returns what the host had set in the play, if this run leaves it out of that play."""
        return None if self.selects(host, play) else self._checkpoints.get((play.key, host))

    def is_state_unknown(self, host: str, play: Play) -> bool:
        """Whether the host gets this play in another run, of which this run has no checkpoint."""
        return not (self.selects(host, play) or self.checkpoint_to_replay(host, play) or self._is_excluded(host))
