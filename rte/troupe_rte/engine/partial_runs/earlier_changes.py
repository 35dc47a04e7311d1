"""Adds up the change logs of all earlier runs: which handlers are still pending, and which changes were registered."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from troupe_rte.engine.checkpoints import change_log
from troupe_rte.engine.partial_runs.saved_state import LoggedChange


class TimedRegister(NamedTuple):
    time: int
    """The entry's position among the entries of all earlier runs. The same count is every `time` in this package."""
    entry: change_log.RegisterEntry


class EarlierChanges:
    def __init__(self, log: list[LoggedChange]) -> None:
        self.notifications: dict[str, dict[Hashable, change_log.NotifyEntry]] = defaultdict(dict)
        """By host, the notifications whose handlers have not all run."""
        self.registered: dict[tuple[str, str], list[TimedRegister]] = defaultdict(list)
        """By play and host."""
        self.handler_state: dict[str, list[change_log.HandlerStateEntry]] = defaultdict(list)
        """By host, what the handlers that did run had set."""
        self.finished_at: dict[str, int] = {}
        """By host, the time at which it last finished the whole playbook."""
        self.finished_plays: dict[tuple[str, str], int] = {}
        """By host and play, the time at which the host last finished that play."""
        self.starts: dict[str, change_log.StartEntry] = {}
        """By run. A rerun of a whole Job is not refused for gaps in that Job's log, so its runs are not listed."""
        self.ended_runs: set[str] = set()
        self.is_over_budget = False
        self._latest_register: dict[str, change_log.RegisterEntry] = {}
        # A Job that has both `resumes` and `changesFrom` gets the runs of the first Job twice.
        repeated = {record["run"] for record, is_from_other_job in log if is_from_other_job}
        for time, (record, is_from_other_job) in enumerate(log):
            if not is_from_other_job:
                self._add_marker(record["run"], record["entry"])
            if is_from_other_job or record["run"] not in repeated:
                self._add(time, record["entry"], is_from_other_job=is_from_other_job)

    def _add_marker(self, run: str, entry: change_log.Entry) -> None:
        if entry["what"] == "start":
            self.starts[run] = entry
        elif entry["what"] == "end":
            self.ended_runs.add(run)
        elif entry["what"] == "over_budget":
            self.is_over_budget = True

    def _add(self, time: int, entry: change_log.Entry, *, is_from_other_job: bool) -> None:
        if entry["what"] == "notification":
            self.notifications[entry["host"]][change_log.notification_key(entry)] = entry
            if entry["ran"] is None:
                del self.notifications[entry["host"]][change_log.notification_key(entry)]
        elif entry["what"] == "registered":
            self.registered[entry["play"], entry["host"]].append(TimedRegister(time, entry))
            self._latest_register[entry["host"]] = entry
        elif entry["what"] == "item":
            looping = self._latest_register[entry["host"]]
            looping["cut_at"] = max(looping["cut_at"] or 0, entry["count"])
            for value in looping["values"].values() if entry["changed"] else ():
                value["results"].append(entry["changed"])
        elif entry["what"] == "effects":
            self.handler_state[entry["host"]].append(entry)
        elif entry["what"] == "finished_play":
            self.finished_plays[entry["host"], entry["play"]] = time
        elif entry["what"] == "finished" and (is_from_other_job or not entry["is_incomplete"]):
            self.finished_at[entry["host"]] = time
            self.notifications.pop(entry["host"], None)
            self.handler_state.pop(entry["host"], None)

    def has_finished_since(self, host: str, time: int) -> bool:
        return self.finished_at.get(host, -1) > time

    def has_finished_play_since(self, host: str, play: str, time: int) -> bool:
        return self.finished_plays.get((host, play), -1) > time
