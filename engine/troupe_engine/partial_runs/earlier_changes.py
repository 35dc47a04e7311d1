"""Adds up the change logs of earlier runs, to tell which handlers and `when: x is changed` tasks are still due.

A run is one ansible-playbook process of a Job. Each run writes a change log, a list of entries about the tasks that
changed a host (see `checkpoints.change_log`). For example, in the first run a task changes nginx.conf on web1 and
notifies "restart nginx", which is logged. The next task fails, so the handler never runs. In the retry the file is
already right, so the task reports `ok` and notifies nothing. The retry finds the entry here, and runs the handler.

The logs come from two places. The Job's own history is its earlier runs, and those of the Job that `spec.resumes` names
if it continues that Job's failed hosts. The "other Job" is the one that `spec.changesFrom` names. It is being run
again, perhaps from the start, and only its unfinished follow-ups are taken over.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from troupe_engine.checkpoints import change_log
from troupe_engine.partial_runs.saved_state import LoggedChange


class LoggedRegister(NamedTuple):
    """A changed result that an earlier run registered."""

    position: int
    """The entry's index among the entries of all earlier runs. An entry that was written later has a higher one."""
    entry: change_log.RegisterEntry


class EarlierChanges:
    """The state that the entries add up to. It keeps the entries that it is given, and adds loop items to them."""

    def __init__(self, log: list[LoggedChange]) -> None:
        self.notifications: dict[str, dict[Hashable, change_log.NotifyEntry]] = defaultdict(dict)
        """By host, the notifications whose handlers have not all run."""
        self.registered: dict[tuple[str, str], list[LoggedRegister]] = defaultdict(list)
        """By host and play, the changed results that tasks registered."""
        self.handler_state: dict[str, list[change_log.HandlerStateEntry]] = defaultdict(list)
        """By host, what the handlers that did run had set."""
        self.finished_at: dict[str, int] = {}
        """By host, the position at which it last finished the whole playbook."""
        self.finished_plays: dict[tuple[str, str], int] = {}
        """By host and play, the position at which the host last finished that play."""
        self.starts: dict[str, change_log.StartEntry] = {}
        """The first entry of each run in the Job's own history, by run id. `LostChanges` looks for gaps in these runs.

        The other Job's runs are left out, because a gap in its log must not make this Job's hosts `incomplete`.
        """
        self.ended_runs: set[str] = set()
        """The runs whose log is whole, since it has its `end` entry."""
        self.is_over_budget = False
        """Some run logged more than MAX_STORED_BYTES, and from then on kept its entries only in memory."""
        self._latest_register: dict[str, change_log.RegisterEntry] = {}
        # If `resumes` and `changesFrom` lead to the same Job, its runs are in the log twice, and must count once.
        runs_of_other_job = {record["run"] for record, is_from_other_job in log if is_from_other_job}
        for position, (record, is_from_other_job) in enumerate(log):
            if not is_from_other_job:
                self._add_marker(record["run"], record["entry"])
            if is_from_other_job or record["run"] not in runs_of_other_job:
                self._add(position, record["entry"], is_from_other_job=is_from_other_job)

    def _add_marker(self, run: str, entry: change_log.Entry) -> None:
        if entry["what"] == "start":
            self.starts[run] = entry
        elif entry["what"] == "end":
            self.ended_runs.add(run)
        elif entry["what"] == "over_budget":
            self.is_over_budget = True

    def _add(self, position: int, entry: change_log.Entry, *, is_from_other_job: bool) -> None:
        if entry["what"] == "notification":
            self.notifications[entry["host"]][change_log.notification_key(entry)] = entry
            if entry["ran"] is None:  # `ran` lists the handlers that have run so far, and is None once all have.
                del self.notifications[entry["host"]][change_log.notification_key(entry)]
        elif entry["what"] == "registered":
            self.registered[entry["host"], entry["play"]].append(LoggedRegister(position, entry))
            self._latest_register[entry["host"]] = entry
        elif entry["what"] == "item":
            # The run was interrupted in a task with a loop, so the task has no result of its own. One is built from
            # the items that had ended: `cut_at` is their number, and the results of the changed ones are collected.
            interrupted = self._latest_register[entry["host"]]
            interrupted["cut_at"] = max(interrupted["cut_at"] or 0, entry["count"])
            for value in interrupted["values"].values() if entry["changed"] else ():
                value["results"].append(entry["changed"])
        elif entry["what"] == "effects":
            self.handler_state[entry["host"]].append(entry)
        elif entry["what"] == "finished_play":
            self.finished_plays[entry["host"], entry["play"]] = position
        elif entry["what"] == "finished" and (is_from_other_job or not entry["is_incomplete"]):
            # A host that ended `incomplete` still lacks a follow-up, which a retry must keep in mind. But the other Job
            # has already told the user so, and running it again must not fail for the same reason for ever.
            self.finished_at[entry["host"]] = position
            self.notifications.pop(entry["host"], None)
            self.handler_state.pop(entry["host"], None)

    def has_finished_since(self, host: str, position: int) -> bool:
        """Whether the host finished the playbook after the entry at `position`, and so has acted on that entry."""
        return self.finished_at.get(host, -1) > position

    def has_finished_play_since(self, host: str, play: str, position: int) -> bool:
        return self.finished_plays.get((host, play), -1) > position
