"""Cuts a playbook's hosts into slices, or says why slices would not give plain Ansible's result."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_rte.engine.following.reads import is_fact
from troupe_rte.engine.following.survey import (
    GROWS_INVENTORY,
    Outline,
    Play,
    Survey,
    action_of,
    regroups_before,
    text_of,
)
from troupe_rte.engine.protocol import PlannedSlice, SliceScope, Slicing

LOCALHOST = {"localhost", "127.0.0.1", "::1"}
# In a task's JSON: hostvars[HOST].NAME, hostvars.HOST['NAME'], and map('extract', hostvars, 'NAME').
QUOTE = r"""(?:'|\\")"""
OTHER_HOSTS_VARIABLE = re.compile(
    rf"""hostvars(?:(?:\[(?!\s*(?:inventory_hostname\s*\]|{QUOTE}localhost))(?:[^\[\]]|\[[^\[\]]*\])*\]|\.(?!localhost)\w+)"""
    rf"""(?:\.|\[{QUOTE})|\s*,\s*\[?{QUOTE})(\w+)"""
)
ONE_OF_A_GROUP = re.compile(r"[^~].*\[-?\d[\d:-]*\]")


class NotSliceableError(PermanentError):
    def __init__(self, play: Play, cause: str) -> None:
        super().__init__(Reason.NOT_SLICEABLE, f"the play '{play.key}' cannot run in slices: {cause}")


def is_local(hosts: Collection[str] | None) -> bool:
    return hosts is not None and LOCALHOST.issuperset(hosts)


def _acts_for_all(task: Any) -> str | None:
    """Why a task needs its whole batch in one run."""
    action = action_of(task)
    if action in ("end_batch", "clear_host_errors"):
        how = f"is 'meta: {action}'"
    elif task.run_once:
        how = "has run_once"
    elif task.delegate_facts and action in ("set_fact", "include_vars"):
        how = "sets another host's variables"
    else:
        return None
    return f"the task '{task.get_name()}' {how}"


def _per_slice(slicing: Slicing) -> str:
    one_by_one = " and slices.parallel: 1" if slicing["parallel"] > 1 else ""
    return f"if it is meant for each slice, set serial: {slicing['size']}{one_by_one}"


def obstacle_in(task: Any, slicing: Slicing, *, batch_is_split: bool, play_is_split: bool) -> str | None:
    """Why a task cannot run in one slice of several."""
    action, name = action_of(task), task.get_name()
    if action in GROWS_INVENTORY:
        return f"the task '{name}' may add hosts that are in no slice; do that in a first play, on localhost"
    if action == "end_play" and play_is_split:
        return f"the task '{name}' would end it for one slice alone"
    if batch_is_split and (cause := _acts_for_all(task) or (task.any_errors_fatal and "it has any_errors_fatal")):
        return f"{cause}, and its hosts are in several slices; {_per_slice(slicing)}"
    if batch_is_split and task.throttle and slicing["parallel"] > 1:
        return f"the task '{name}' has a throttle, which would count within a slice; set slices.parallel: 1"
    return None


class Plan:
    """Slices for the plays from `first` on. `takes` says whether a host is to get a play."""

    def __init__(self, survey: Survey, first: int, slicing: Slicing, takes: Callable[[str, Play], bool]) -> None:
        self._survey, self._first, self._slicing = survey, first, slicing
        self._plays = survey.plays[first:]
        self.unknown = [play for play in self._plays if survey.pattern(play, now=True) is None]
        self._hosts = {
            play.number: [host for host in survey.hosts(play) or () if takes(host, play)] for play in self._plays
        }
        numbers: defaultdict[str, list[int]] = defaultdict(list)
        for number, hosts in self._hosts.items():
            for host in hosts:
                numbers[host].append(number)
        local = {play.number for play in self._plays if is_local(survey.hosts(play))}
        # A play on localhost alone speaks for the whole Job, so it keeps its place even if `all` has localhost too.
        self._plays_of = {host: tuple(sorted(local.intersection(its)) or its) for host, its in numbers.items()}
        self._last_play = {host: its[-1] for host, its in numbers.items()}
        # The hosts of earlier plays go first.
        self.hosts = sorted(numbers, key=lambda host: (*self._plays_of[host], len(survey.plays)))
        self._slice_of = {host: place // slicing["size"] for place, host in enumerate(self.hosts)}
        self.is_one_slice = len(self.hosts) <= slicing["size"]

    def slices(self, outline: Outline) -> list[PlannedSlice]:
        if not self.is_one_slice:
            for play in self._plays:
                if cause := self._obstacle(play, outline):
                    raise NotSliceableError(play, cause)
        size, waiting = self._slicing["size"], self._waiting()
        return [
            PlannedSlice(
                hosts=self.hosts[start : start + size],
                scope=SliceScope(first_play=self._first, alone=self.is_one_slice, waits=start // size in waiting),
            )
            for start in range(0, len(self.hosts), size)
        ]

    def _is_split(self, hosts: list[str]) -> bool:
        return len({self._slice_of[host] for host in hosts if host in self._slice_of}) > 1

    def _obstacle(self, play: Play, outline: Outline) -> str | None:
        # Each slice makes such groups of its own hosts, so nobody sees them whole.
        regrouped = regroups_before(outline, play)
        pattern, batches = self._survey.pattern(play) or [], self._survey.batches(play)
        if regrouped and any(map(ONE_OF_A_GROUP.fullmatch, pattern)):
            return "its hosts are a part of a group, after a group_by"
        if not (regrouped or self._hosts[play.number]):
            return None
        regrouped = regrouped and not (self._hosts[play.number] and is_local(self._hosts[play.number]))
        play_is_split = regrouped or self._is_split(self._hosts[play.number])
        batch_is_split = regrouped or any(map(self._is_split, batches))
        is_rolling = play.source.serial and (len(batches) > 1 or regrouped or play.source.order == "shuffle")
        if play_is_split and is_rolling and self._slicing["parallel"] > 1:
            return "slices side by side would work on more hosts than serial allows; set slices.parallel: 1"
        if batch_is_split and play.source.max_fail_percentage is not None:
            return f"it has max_fail_percentage, and its hosts are in several slices; {_per_slice(self._slicing)}"
        tasks = self._survey.tasks(play, included=True)
        is_barrier = play.source.max_fail_percentage is not None or any(task.any_errors_fatal for task in tasks)
        goes_on = any(self._last_play[host] > play.number for host in self._hosts[play.number])
        if play_is_split and is_barrier and goes_on and not batch_is_split:
            return "a failure in it is to stop later plays, and early slices would have had those already"
        for task in tasks:
            if cause := obstacle_in(task, self._slicing, batch_is_split=batch_is_split, play_is_split=play_is_split):
                return cause
            # A delegated gathering gets the facts itself, and a slice notices if any are missing all the same.
            for name in OTHER_HOSTS_VARIABLE.findall(text_of(task.get_ds())):
                if name in outline["names"] or (is_fact(name) and not self._has_facts(name)):
                    return f"the task '{task.get_name()}' reads '{name}' from hostvars, of hosts in other slices"
        return None

    def _has_facts(self, name: str) -> bool:
        from ansible import constants

        inventory = self._survey.inventory
        return (
            constants.CACHE_PLUGIN not in ("memory", "ansible.builtin.memory")
            or any(task.delegate_facts for play in self._survey.plays for task in self._survey.tasks(play))
            or any(name in owner.vars for owner in (*inventory.hosts.values(), *inventory.groups.values()))
        )

    def _waiting(self) -> set[int]:
        """A host's play starts only when the earlier plays that it is not in have finished, as in a whole run."""
        spans = {number: [self._slice_of[host] for host in hosts] for number, hosts in self._hosts.items() if hosts}
        bounds = {number: (min(span), max(span)) for number, span in spans.items()}
        waiting, latest = set(), 0
        for own, plays, last in sorted(
            {(self._slice_of[h], self._plays_of[h], self._last_play[h]) for h in self.hosts}
        ):
            for number, (begins, ends) in bounds.items():
                if number >= last or number in plays:
                    continue
                if ends > own:
                    earlier = self._survey.plays[number].key
                    cause = f"some of its hosts would get it before the play '{earlier}' has finished on others"
                    raise NotSliceableError(self._survey.plays[last], cause)
                if begins < own and min(ends, own - 1) >= latest:
                    waiting.add(latest := own)
        return waiting
