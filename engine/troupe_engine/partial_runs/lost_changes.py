"""Decides whether a retry must call a host `incomplete` because the log of its changes in an earlier run is lost.

A task that reports no change may then have made one before. That matters only if the task notifies a handler which does
not run anyway, or if another task asks whether its result is changed.
"""

import re
from collections import defaultdict
from typing import Any

from troupe_engine.checkpoints.change_log import StartEntry
from troupe_engine.partial_runs.earlier_changes import EarlierChanges
from troupe_engine.partial_runs.host_selection import HostSelection
from troupe_engine.partial_runs.slicing import LOCALHOST
from troupe_engine.playbook.outline import Play
from troupe_engine.playbook.tasks import to_text

LOST = "the record of what an earlier run changed is lost"
NOT_KEPT = "what an earlier run registered there was too large to keep, or is from another version of ansible-core"
# Ansible's test for a changed result has both names.
CHANGED_TESTS = {"changed", "change"}


def _words_in(task: Any, variables: Any) -> set[str]:
    """Returns the words in a task, and in the templates of the variables that it names."""
    words, texts = set[str](), [to_text([task.get_ds(), task.when])]
    while texts:
        new = set(re.findall(r"\w+", texts.pop())) - words
        words |= new
        values = (variables.get(word) for word in new if word not in ("vars", "hostvars"))
        texts += [text for value in values if "{{" in (text := to_text(value))]
    return words


class LostChanges:
    """Watches the tasks that fall into a gap of the change log, and fills `incomplete_reasons` by host."""

    def __init__(
        self, earlier: EarlierChanges, selection: HostSelection, plays: list[Play], *, checkpoints_lost: bool
    ) -> None:
        self._play_numbers = {play.key: play.number for play in plays}
        self.earlier, self._selection = earlier, selection
        starts = earlier.starts.values()
        self._unrecorded = {host: play for start in starts for host, play in start["unrecorded"].items()}
        """Maps each host that has no log at all to the last play that it may have been changed in."""
        # A run by an earlier release of Troupe has written no change log, and so no start entry.
        if checkpoints_lost or not starts:
            self._unrecorded |= {host: point["play"] for host, point in selection.resume_points.items()}
        self._truncated_runs = [start for run, start in earlier.starts.items() if run not in earlier.ended_runs]
        is_exact = all(start["is_first"] for start in starts) and not earlier.is_over_budget
        self._recorded_until = dict(selection.last_started) if self._truncated_runs and is_exact else {}
        """If only the end of a log is lost: the last task that each host started. Before it, the log is complete."""
        self._doubtful_variables: dict[str, set[str]] = defaultdict(set)
        self._doubtful_handlers: dict[str, dict[str, None]] = defaultdict(dict)
        self._notified: dict[str, set[str]] = defaultdict(set)
        self.incomplete_reasons: dict[str, str] = {}

    def start_entry(self, *, plans_slices: bool) -> StartEntry:
        """Returns the first entry of this run's log, which passes the known gaps on to later runs."""
        hosts = self._selection.assigned if self._selection.is_one_of_several_slices else None
        if plans_slices:  # The first run of a sliced Job runs tasks only on localhost.
            hosts = set(LOCALHOST)
        is_first = not (self._selection.resume_points or self._truncated_runs)
        return StartEntry(what="start", hosts=hosts, unrecorded=self._unrecorded, is_first=is_first)

    def _is_in_gap(self, host: str, play: Play) -> bool:
        """Whether the log cannot tell what an earlier run did to the host at its current task."""
        if host in self._unrecorded and play.number <= self._play_numbers.get(self._unrecorded[host], play.number):
            return True
        is_truncated = any(start["hosts"] is None or host in start["hosts"] for start in self._truncated_runs)
        return is_truncated and host not in self._recorded_until

    def begin_task(
        self, host: str, play: Play, fingerprint: str, task: Any, variables: Any, too_large: set[str]
    ) -> None:
        """`too_large` names the host's variables whose earlier results were logged without their data."""
        if (point := self._recorded_until.get(host)) and (
            play.number > self._play_numbers.get(point["play"], -1)
            or (point["play"] == play.key and point["step"] in (None, fingerprint))
        ):
            del self._recorded_until[host]
        if (names := self._doubtful_variables.get(host, set()) | too_large) and host not in self.incomplete_reasons:
            words = _words_in(task, variables)
            if words & CHANGED_TESTS and (read := words & names):
                cause = NOT_KEPT if read & too_large else LOST
                question = f"the task '{task.get_name()}' asks whether '{min(read)}' is changed"
                self.incomplete_reasons[host] = f"{question}, and {cause}"

    def end_task(self, host: str, play: Play, registered: set[str], notify: list[str], *, changed: bool) -> None:
        if not (self._unrecorded or self._truncated_runs):
            return
        self._doubtful_variables[host] -= registered
        if changed:
            self.add_notified(host, notify)
        elif self._is_in_gap(host, play):
            self._doubtful_variables[host] |= registered
            self._doubtful_handlers[host] |= dict.fromkeys(notify)

    def skip_include(self, host: str, play: Play, task: Any) -> None:
        if play.source.handlers and self._is_in_gap(host, play):
            cause = f"the tasks that '{task.get_name()}' no longer includes may have notified a handler"
            self.incomplete_reasons.setdefault(host, f"{cause}, and {LOST}")

    def add_notified(self, host: str, names: list[str]) -> None:
        """These handlers run in any case, so it does not matter whether an earlier run notified them too."""
        self._notified[host].update(names)

    def finish_play(self, host: str) -> None:
        notified = self._notified.pop(host, ())
        if name := next((name for name in self._doubtful_handlers.pop(host, ()) if name not in notified), None):
            self.incomplete_reasons.setdefault(host, f"the handler '{name}' may still have to run: {LOST}")
