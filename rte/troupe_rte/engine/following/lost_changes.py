"""Decides what it means for a host that the record of its changes in an earlier run is lost.

A task that reports no change may then have made one. That matters only if it notifies a handler which does not run
anyway, or if another task asks whether its result is changed.
"""

import re
from collections import defaultdict
from typing import Any

from troupe_rte.engine.following.change_log import EarlierChanges, Start
from troupe_rte.engine.following.share import Share
from troupe_rte.engine.following.slicing import LOCALHOST
from troupe_rte.engine.following.survey import Play, Survey, text_of

LOST = "the record of what an earlier run changed is lost"
CHANGED = {"changed", "change"}


def _words(task: Any, variables: Any) -> set[str]:
    """Those in a task, and in the templates of the variables that it names."""
    words, texts = set[str](), [text_of([task.get_ds(), task.when])]
    while texts:
        new = set(re.findall(r"\w+", texts.pop())) - words
        words |= new
        values = (variables.get(word) for word in new if word not in ("vars", "hostvars"))
        texts += [text for value in values if "{{" in (text := text_of(value))]
    return words


class LostChanges:
    def __init__(self, earlier: EarlierChanges, share: Share, survey: Survey, *, forgotten: bool) -> None:
        self._numbers = {play.key: play.number for play in survey.plays}
        self._share = share
        starts = earlier.starts.values()
        # An RTE of an earlier release has recorded no start, and no changes either.
        self._unrecorded = {host: play for start in starts for host, play in start["unrecorded"].items()}
        if forgotten or not starts:
            self._unrecorded |= {host: place["play"] for host, place in share.owed.items()}
        self._cut_short = [start for run, start in earlier.starts.items() if run not in earlier.ended]
        is_exact = all(start["is_first"] for start in starts) and not earlier.is_over_budget
        self._recorded_until = dict(share.last_started) if self._cut_short and is_exact else {}
        """For a run whose last records are lost: the last task that each host is known to have started."""
        self._unsure_names: dict[str, set[str]] = defaultdict(set)
        self._unsure_handlers: dict[str, dict[str, None]] = defaultdict(dict)
        self._notified: dict[str, set[str]] = defaultdict(set)
        self._causes: dict[str, str] = {}

    def start(self, *, lists_hosts: bool) -> Start:
        hosts = self._share.own if self._share.is_one_of_several else None
        if lists_hosts:  # The first run of a sliced Job plays no other host.
            hosts = set(LOCALHOST)
        is_first = not (self._share.owed or self._cut_short)
        return Start(what="start", hosts=hosts, unrecorded=self._unrecorded, is_first=is_first)

    def _is_cut_short(self, host: str) -> bool:
        return any(start["hosts"] is None or host in start["hosts"] for start in self._cut_short)

    def _is_unsure(self, host: str, play: Play) -> bool:
        if host in self._unrecorded and play.number <= self._numbers.get(self._unrecorded[host], play.number):
            return True
        return self._is_cut_short(host) and host not in self._recorded_until

    def begin_task(self, host: str, play: Play, step: str, task: Any, variables: Any, too_large: set[str]) -> None:
        if (place := self._recorded_until.get(host)) and (
            play.number > self._numbers.get(place["play"], -1)
            or (place["play"] == play.key and place["step"] in (None, step))
        ):
            del self._recorded_until[host]
        if (names := self._unsure_names.get(host, set()) | too_large) and host not in self._causes:
            words = _words(task, variables)
            if words & CHANGED and (read := words & names):
                cause = "what an earlier run registered there was too large to keep" if read & too_large else LOST
                self._causes[host] = f"the task '{task.get_name()}' asks whether '{min(read)}' is changed, and {cause}"

    def end_task(self, host: str, play: Play, names: set[str], notifications: list[str], *, changed: bool) -> None:
        if not (self._unrecorded or self._cut_short):
            return
        self._unsure_names[host] -= names
        if changed:
            self._notified[host].update(notifications)
        elif self._is_unsure(host, play):
            self._unsure_names[host] |= names
            self._unsure_handlers[host] |= dict.fromkeys(notifications)

    def skip_include(self, host: str, play: Play, task: Any) -> None:
        if play.source.handlers and self._is_unsure(host, play):
            cause = f"the tasks that '{task.get_name()}' no longer includes may have notified a handler"
            self._causes.setdefault(host, f"{cause}, and {LOST}")

    def deliver(self, host: str, notifications: list[str]) -> None:
        self._notified[host].update(notifications)

    def finish_play(self, host: str) -> None:
        notified = self._notified.pop(host, ())
        if name := next((name for name in self._unsure_handlers.pop(host, ()) if name not in notified), None):
            self._causes.setdefault(host, f"the handler '{name}' may still have to run: {LOST}")

    def cause(self, host: str) -> str | None:
        return self._causes.get(host)
