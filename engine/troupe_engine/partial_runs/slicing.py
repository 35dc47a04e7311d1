"""Divides a playbook's hosts into slices, or says why slices would not give the result of one plain ansible-playbook.

A slice is a run that takes some of a Job's hosts through all their plays. The first run of a sliced Job plays the
leading plays on localhost, which may build the groups, and then plans the slices for all later plays.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from troupe_engine.checkpoints.records import SlicingCheckpoint
from troupe_engine.partial_runs.errors import NotSliceableError
from troupe_engine.partial_runs.slice_sizes import divide_hosts
from troupe_engine.playbook.outline import Play, PlaybookOutline, VariableSummary, has_group_by_before
from troupe_engine.playbook.tasks import adds_hosts, is_fact_name, to_text
from troupe_engine.protocol import PlannedSlice, SliceScope, Slicing
from troupe_engine.versions.tasks import action_of

LOCALHOST = {"localhost", "127.0.0.1", "::1"}
# This finds NAME in a task's JSON: hostvars[HOST].NAME, hostvars.HOST['NAME'], and map('extract', hostvars, 'NAME').
QUOTE = r"""(?:'|\\")"""
OTHER_HOSTS_VARIABLE = re.compile(
    rf"""hostvars(?:(?:\[(?!\s*(?:inventory_hostname\s*\]|{QUOTE}localhost))(?:[^\[\]]|\[[^\[\]]*\])*\]|\.(?!localhost)\w+)"""
    rf"""(?:\.|\[{QUOTE})|\s*,\s*\[?{QUOTE})(\w+)"""
)
HOSTVARS_BEYOND_LOCALHOST = re.compile(r"\bhostvars\b(?!\W+(localhost|127\.0\.0\.1))")
# A host pattern such as web[0] or web[1:3]. One that starts with ~ is a regular expression.
GROUP_SUBSCRIPT = re.compile(r"[^~].*\[-?\d[\d:-]*\]")
# Says whether a host is to get a play at all. A sliced rerun leaves out the hosts that have succeeded.
HostSelector = Callable[[str, Play], bool]


class SlicePlan(NamedTuple):
    slices: list[PlannedSlice]
    checkpoint: SlicingCheckpoint


def is_local(hosts: Collection[str] | None) -> bool:
    """Whether a play's hosts are known, and none of them is other than localhost."""
    return hosts is not None and LOCALHOST.issuperset(hosts)


def plan_slices(play: Play, outline: PlaybookOutline, selects: HostSelector, slicing: Slicing) -> SlicePlan | None:
    """Returns the slices for this play and the later ones, or None if the first run is to play this one itself."""
    if play.number == 0 and not any(outline.may_gain_hosts(one, 0) for one in outline.plays):
        planner = SlicePlanner(outline, 0, slicing, selects)
        if planner.hosts and planner.is_one_slice:
            return planner.plan()
    if not is_local(outline.hosts(play)):
        return SlicePlanner(outline, play.number, slicing, selects).plan()
    first = next((one for one in outline.plays if not is_local(outline.hosts(one) or ())), None)
    if play.number == 0 and first:
        # This trial refuses what is already sure to be refused, before the plays on localhost change anything.
        planner = SlicePlanner(outline, first.number, slicing, selects)
        planner.divide(outline.summarize_variables(first.number, with_includes=True))
        outline.clear_cache()
    return None


def _why_task_needs_whole_batch(task: Any) -> str | None:
    action = action_of(task)
    if action in ("end_batch", "clear_host_errors"):
        how = f"is 'meta: {action}'"
    elif task.run_once:
        how = "has run_once"
    elif task.delegate_facts and action in ("set_fact", "include_vars"):
        how = "sets another host's variables"
    else:
        return "it has any_errors_fatal" if task.any_errors_fatal else None
    return f"the task '{task.get_name()}' {how}"


def _serial_advice(slicing: Slicing) -> str:
    one_by_one = " and slices.parallel: 1" if slicing["parallel"] > 1 else ""
    serial = json.dumps([*first, slicing["size"]]) if (first := slicing.get("first")) else slicing["size"]
    return f"if it is meant for each slice, set serial: {serial}{one_by_one}"


def why_task_cannot_be_sliced(task: Any, slicing: Slicing, *, batch_is_split: bool, play_is_split: bool) -> str | None:
    """A batch or a play is split if its hosts are in more than one slice."""
    action, name = action_of(task), task.get_name()
    if adds_hosts(task):
        return f"the task '{name}' may add hosts that are in no slice; do that in a first play, on localhost"
    if action == "end_play" and play_is_split:
        return f"the task '{name}' would end it for one slice alone"
    if batch_is_split and (cause := _why_task_needs_whole_batch(task)):
        return f"{cause}, and its hosts are in several slices; {_serial_advice(slicing)}"
    if batch_is_split and task.throttle and slicing["parallel"] > 1:
        return f"the task '{name}' has a throttle, which would count within a slice; set slices.parallel: 1"
    return None


class SlicePlanner:
    """Orders the hosts of the plays from number `first` on, and assigns each to a slice."""

    def __init__(self, outline: PlaybookOutline, first: int, slicing: Slicing, selects: HostSelector) -> None:
        self._outline, self._first, self._slicing = outline, first, slicing
        self._plays = outline.plays[first:]
        self._plays_with_unknown_hosts = [play for play in self._plays if outline.pattern(play, now=True) is None]
        self._hosts_of = {
            play.number: [host for host in outline.hosts(play) or () if selects(host, play)] for play in self._plays
        }
        numbers: defaultdict[str, list[int]] = defaultdict(list)
        for number, hosts in self._hosts_of.items():
            for host in hosts:
                numbers[host].append(number)
        local = {play.number for play in self._plays if is_local(outline.hosts(play))}
        # A play on localhost alone acts for the whole Job, so it keeps its place even if `all` has localhost too.
        self._plays_of = {host: tuple(sorted(local.intersection(its)) or its) for host, its in numbers.items()}
        self._last_play = {host: its[-1] for host, its in numbers.items()}
        # The hosts of earlier plays go first.
        self.hosts = sorted(numbers, key=lambda host: (*self._plays_of[host], len(outline.plays)))
        self._ranges = divide_hosts(len(self.hosts), slicing)
        self._slice_of = {
            host: index for index, part in enumerate(self._ranges) for host in self.hosts[part.start : part.end]
        }
        self.is_one_slice = len(self._ranges) <= 1

    def plan(self) -> SlicePlan:
        summary = self._outline.summarize_variables(self._first, with_includes=not self.is_one_slice)
        if unknown := self._plays_with_unknown_hosts:
            raise NotSliceableError(unknown[0], "its hosts are not known until earlier plays have run")
        for play in self._plays[1:] if not self.is_one_slice else ():
            text = to_text(play.pattern)
            reads_new_groups = has_group_by_before(summary, play) and re.search(r"\{\{.*\bgroups\b", text)
            if HOSTVARS_BEYOND_LOCALHOST.search(text) or reads_new_groups:
                raise NotSliceableError(play, "its hosts depend on what other hosts set in earlier plays")
        patterns = {play.key: self._outline.pattern(play) for play in self._plays}
        return SlicePlan(self.divide(summary), SlicingCheckpoint(kind="listing", patterns=patterns, outline=summary))

    def divide(self, summary: VariableSummary) -> list[PlannedSlice]:
        for play in self._plays if not self.is_one_slice else ():
            if cause := self._why_play_cannot_be_sliced(play, summary):
                raise NotSliceableError(play, cause)
        waiting = self._find_waiting_slices()
        return [
            PlannedSlice(
                hosts=self.hosts[part.start : part.end],
                scope=SliceScope(
                    first_play=self._first,
                    alone=self.is_one_slice,
                    waits=index in waiting or part.starts_later_wave,
                    canary_wave=part.canary_wave,
                ),
            )
            for index, part in enumerate(self._ranges)
        ]

    def _is_split(self, hosts: list[str]) -> bool:
        return len({self._slice_of[host] for host in hosts if host in self._slice_of}) > 1

    def _why_play_cannot_be_sliced(self, play: Play, summary: VariableSummary) -> str | None:
        # With `group_by` each slice groups only its own hosts, so no slice sees such a group whole.
        regrouped, hosts = has_group_by_before(summary, play), self._hosts_of[play.number]
        pattern, batches = self._outline.pattern(play) or [], self._outline.batches(play)
        if regrouped and any(map(GROUP_SUBSCRIPT.fullmatch, pattern)):
            return "its hosts are a part of a group, after a group_by"
        if not (regrouped or hosts):
            return None
        regrouped = regrouped and not (hosts and is_local(hosts))
        play_is_split = regrouped or self._is_split(hosts)
        batch_is_split = regrouped or any(map(self._is_split, batches))
        is_rolling = play.source.serial and (len(batches) > 1 or regrouped or play.source.order == "shuffle")
        if play_is_split and is_rolling and self._slicing["parallel"] > 1:
            return "slices side by side would work on more hosts than serial allows; set slices.parallel: 1"
        if batch_is_split and play.source.max_fail_percentage is not None:
            return f"it has max_fail_percentage, and its hosts are in several slices; {_serial_advice(self._slicing)}"
        tasks = self._outline.tasks(play, with_includes=True)
        stops_on_failure = play.source.max_fail_percentage is not None or any(task.any_errors_fatal for task in tasks)
        has_later_plays = any(self._last_play[host] > play.number for host in hosts)
        if play_is_split and stops_on_failure and has_later_plays and not batch_is_split:
            return "a failure in it should stop later plays, but early slices would already have run those"
        for task in tasks:
            if cause := why_task_cannot_be_sliced(
                task, self._slicing, batch_is_split=batch_is_split, play_is_split=play_is_split
            ):
                return cause
            for name in OTHER_HOSTS_VARIABLE.findall(to_text(task.get_ds())):
                if name in summary["names"] or (is_fact_name(name) and not self._may_have_fact(name)):
                    return f"the task '{task.get_name()}' reads '{name}' from hostvars, of hosts in other slices"
        return None

    def _may_have_fact(self, name: str) -> bool:
        """Whether a slice could know this fact of other slices' hosts. If it then lacks it, the slice itself fails."""
        from ansible import constants

        inventory = self._outline.inventory
        return (
            constants.CACHE_PLUGIN not in ("memory", "ansible.builtin.memory")
            or any(task.delegate_facts for play in self._outline.plays for task in self._outline.tasks(play))
            or any(name in owner.vars for owner in (*inventory.hosts.values(), *inventory.groups.values()))
        )

    def _find_waiting_slices(self) -> set[int]:
        """Returns the slices that may start only when all slices before them have ended.

        As in a whole run, a host's play starts only when the earlier plays that it is not in have finished.
        """
        slices_of = {number: [self._slice_of[host] for host in hosts] for number, hosts in self._hosts_of.items()}
        bounds = {number: (min(slices), max(slices)) for number, slices in slices_of.items() if slices}
        waiting, latest_waiting = set(), 0
        kinds_of_host = {(self._slice_of[host], self._plays_of[host], self._last_play[host]) for host in self.hosts}
        for its_slice, its_plays, last_play in sorted(kinds_of_host):
            for number, (first_slice, last_slice) in bounds.items():
                if number >= last_play or number in its_plays:
                    continue
                if last_slice > its_slice:
                    earlier = self._outline.plays[number].key
                    cause = f"some of its hosts would get it before the play '{earlier}' has finished on others"
                    raise NotSliceableError(self._outline.plays[last_play], cause)
                # An earlier slice that waits may already have waited for that play.
                if first_slice < its_slice and min(last_slice, its_slice - 1) >= latest_waiting:
                    waiting.add(latest_waiting := its_slice)
        return waiting
