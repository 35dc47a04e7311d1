"""Answers questions about a playbook before its plays run: their hosts, batches and tasks, and the variables they set.

Troupe needs the answers to tell when a host has no further play, and whether a playbook can run in slices. Asking
changes nothing that Ansible later sees.
"""

import contextlib
import copy
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from troupe_core import MAX_NAME_CHARS
from troupe_engine.playbook.tasks import adds_hosts, fingerprint_of, to_text
from troupe_engine.versions.tasks import action_of, load_tasks_file, registered_names
from troupe_engine.versions.templating import evaluate, new_templar

# A host pattern with one of these words may have side effects, or another value by the time that its play starts.
UNSTABLE_PATTERN = re.compile(r"\b(hostvars|lookup|query|q|random|shuffle)\b")


@dataclass(frozen=True)
class Play:
    number: int
    key: str
    """A unique name. Unlike the number, it survives an edit of the plays around this one."""
    source: Any
    """Ansible's own `Play` object."""
    pattern: Any
    """The play's `hosts` as written. Ansible overwrites its own copy when it evaluates the template."""


class HostBatch:
    """The hosts that go through a play together: all of the play's hosts, or as many as `serial` says."""

    def __init__(self, play: Play, hosts: list[str], selected: list[str], *, is_only_batch: bool) -> None:
        self.play, self.hosts, self.is_only_batch = play, hosts, is_only_batch
        self.selected = dict.fromkeys(selected).keys()
        """The hosts that really run, as an ordered set. Only a slice or a retry selects fewer than `hosts`."""
        self.iterator: Any = None
        """Ansible's `PlayIterator` for this batch, once Ansible has created it."""


class VariableSummary(TypedDict):
    """What the tasks of some plays may set on their hosts. It is saved in a checkpoint, so the keys must stay."""

    names: set[str]
    """The variables from `register` and `set_fact`."""
    opaque: bool
    """There may be further names, behind an include or a template."""
    regroups_in: int | None
    """The number of the first play with a `group_by`."""
    gathers: bool
    """Some play gathers facts even if the fact cache has them."""


def has_group_by_before(summary: VariableSummary, play: Play) -> bool:
    return summary["regroups_in"] is not None and summary["regroups_in"] < play.number


class PlaybookOutline:
    """The plays of all of a run's playbooks. Answers about hosts are cached until `clear_cache` is called."""

    def __init__(self, plays: list[Any], executor: Any) -> None:
        self.plays: list[Play] = []
        self.inventory, self.queue_manager = executor._inventory, executor._tqm
        self.variables, self.loader = executor._variable_manager, executor._loader
        self._hosts: dict[int, list[str] | None] = {}
        self._patterns: dict[int, list[str] | None] = {}
        self._tasks: dict[tuple[int, bool], list[Any]] = {}
        self._loaded_includes: set[str] = set()
        self._adds_hosts_by_play: dict[int, bool] = {}
        seen: Counter[str] = Counter()
        for number, play in enumerate(plays):
            hosts = play.hosts if isinstance(play.hosts, list) else [play.hosts]
            name = " ".join(str(play.name or ",".join(map(str, hosts))).replace("\0", "").split())
            seen[name := name[: MAX_NAME_CHARS - 20]] += 1
            self.plays.append(Play(number, name + (f" ({seen[name]})" if seen[name] > 1 else ""), play, play.hosts))

    def clear_cache(self) -> None:
        self._hosts.clear()
        self._patterns.clear()

    def pattern(self, play: Play, *, now: bool = False) -> list[str] | None:
        """Returns the terms of the play's `hosts`, or None if its template cannot be evaluated yet.

        With `now`, a template whose value may still change is evaluated all the same.
        """
        from ansible.inventory.manager import split_host_pattern

        if play.source.finalized:
            return list(map(str, split_host_pattern(play.source.hosts)))
        if not new_templar(self.loader).is_template(play.pattern):
            return list(map(str, split_host_pattern(play.pattern)))
        if self._patterns.get(play.number) is None and (now or not UNSTABLE_PATTERN.search(to_text(play.pattern))):
            prompts = {one["name"]: one["default"] for one in play.source.vars_prompt or () if "default" in one}
            # Whatever fails here fails again when the play starts, where Ansible reports it.
            with contextlib.suppress(Exception):
                pattern = evaluate(self.loader, prompts | self.variables.get_vars(play=play.source), play.pattern)
                self._patterns[play.number] = list(map(str, split_host_pattern(pattern)))
                self._hosts.pop(play.number, None)
        return self._patterns.get(play.number)

    def set_hosts(self, play: Play, hosts: list[str]) -> None:
        """Replaces the forecast with the hosts that Ansible has really started the play for."""
        self._hosts[play.number] = hosts

    def hosts(self, play: Play) -> list[str] | None:
        """Returns the hosts that the play would match now, or None if that cannot be told yet."""
        if play.number not in self._hosts:
            pattern = self.pattern(play)
            self._hosts[play.number] = None if pattern is None else self.matching(pattern)
        return self._hosts[play.number]

    def matching(self, pattern: list[str], order: str | None = None) -> list[str] | None:
        """Asks a copy of the inventory, so that no warning, implicit localhost or cache entry is left behind."""
        from ansible import constants
        from ansible.errors import AnsibleError

        inventory = copy.copy(self.inventory)
        inventory.clear_caches()
        inventory._inventory = copy.copy(inventory._inventory)
        mismatch, constants.HOST_PATTERN_MISMATCH = constants.HOST_PATTERN_MISMATCH, "ignore"
        try:
            return [str(host.name) for host in inventory.get_hosts(pattern, ignore_restrictions=True, order=order)]
        except AnsibleError:
            return None
        finally:
            constants.HOST_PATTERN_MISMATCH = mismatch

    def groups_by_host(self) -> dict[str, list[str]]:
        """Lists the inventory's hosts that some play matches. A play whose pattern is unknown may match any host."""
        patterns = (self.pattern(play, now=True) for play in self.plays)
        matched = {host for terms in patterns for host in self.matching(["all"] if terms is None else terms) or ()}
        return {
            str(name): sorted(str(group.name) for group in host.get_groups() if group.name not in ("all", "ungrouped"))
            for name, host in self.inventory.hosts.items()
            if name in matched
        }

    def batches(self, play: Play) -> list[list[str]]:
        """Divides the play's hosts as `serial` will. Where that cannot be told beforehand, they count as one batch."""
        from ansible.utils.helpers import pct_to_int

        source, hosts = play.source, self.hosts(play) or []
        sizes = source.serial if isinstance(source.serial, list) else [source.serial]
        if not any(sizes) or source.order == "shuffle":
            return [hosts]
        try:
            variables = self.variables.get_vars(play=source)
            hosts = self.matching(self.pattern(play) or [], evaluate(self.loader, variables, source.order)) or []
            sizes = [pct_to_int(size, len(hosts)) for size in evaluate(self.loader, variables, sizes)]
        except Exception:
            return [hosts]
        cuts = [0]
        while cuts[-1] < len(hosts):
            size = sizes[min(len(cuts), len(sizes)) - 1]
            cuts.append(cuts[-1] + size if size > 0 else len(hosts))
        return [hosts[start:end] for start, end in itertools.pairwise(cuts)]

    def may_gain_hosts(self, play: Play, since: int) -> bool:
        """Whether a play from number `since` on may yet create a group or host that this play names."""
        if (pattern := self.pattern(play)) is None:
            return True
        earlier = self.plays[since : play.number]
        return any(map(self._adds_hosts, earlier)) and not all(
            self.matching([term.lstrip("&")]) for term in pattern if term[0] != "!"
        )

    def _adds_hosts(self, play: Play) -> bool:
        if play.number not in self._adds_hosts_by_play:
            self._adds_hosts_by_play[play.number] = any(map(adds_hosts, self.tasks(play)))
        return self._adds_hosts_by_play[play.number]

    def tasks(self, play: Play, *, with_includes: bool = False) -> list[Any]:
        """Returns the tasks that the tags select, and the handlers.

        `with_includes` adds the tasks of the includes whose name is no template. Loading an include changes its play,
        so that is safe only for a play which this process does not run.
        """
        if (play.number, with_includes) not in self._tasks:
            blocks = [*play.source.compile(), *play.source.compile_roles_handlers(), *play.source.handlers]
            self._tasks[play.number, with_includes] = list(self._walk(play, blocks, set() if with_includes else None))
        return self._tasks[play.number, with_includes]

    def _walk(self, play: Play, items: list[Any], loaded: set[str] | None) -> Iterator[Any]:
        from ansible.playbook.block import Block
        from ansible.playbook.handler import Handler

        for item in items:
            if isinstance(item, Block):
                yield from self._walk(play, [*item.block, *item.rescue, *item.always], loaded)
                continue
            # Ansible replaces a template in a tag with its value for good, so it must not be evaluated here.
            selected = "{" in to_text(item.tags) or item.evaluate_tags(play.source.only_tags, play.source.skip_tags, {})
            if item.implicit or not (selected or isinstance(item, Handler)):
                continue
            yield item
            if loaded is not None and action_of(item).startswith("include_") and fingerprint_of(item) not in loaded:
                loaded.add(fingerprint_of(item))
                if blocks := self._load_include(play, item):
                    self._loaded_includes.add(fingerprint_of(item))
                    yield from self._walk(play, blocks, loaded)

    def _load_include(self, play: Play, include: Any) -> list[Any]:
        from ansible.playbook.helpers import load_list_of_blocks

        arguments = {"play": play.source, "variable_manager": self.variables, "loader": self.loader}
        with contextlib.suppress(Exception):  # An include that fails to load now is checked when it runs.
            if action_of(include) == "include_role":
                return [block for blocks in include.get_block_list(**arguments) for block in blocks]
            if action_of(include) == "include_tasks":
                beside = os.path.dirname(include.get_path().rpartition(":")[0])
                name = include.args.get("_raw_params") or include.args["file"]
                path = self.loader.path_dwim_relative_stack([beside, *include.get_search_path()], "tasks", name)
                content = load_tasks_file(self.loader, path)
                parent = include.build_parent_block()
                return list(load_list_of_blocks(content, parent_block=parent, role=include._role, **arguments))
        return []

    def summarize_variables(self, first: int = 0, *, with_includes: bool = False) -> VariableSummary:
        """Sums up the plays from number `first` on."""
        from ansible import constants

        summary = VariableSummary(names=set(), opaque=False, regroups_in=None, gathers=False)
        for play in self.plays[first:]:
            asked, policy = play.source.gather_facts, constants.DEFAULT_GATHERING
            summary["gathers"] |= {"smart": False, "explicit": bool(asked)}.get(policy, asked is not False)
            for task in self.tasks(play, with_includes=with_includes):
                action = action_of(task)
                names = set(map(str, task.args)) - {"cacheable"} if action == "set_fact" else set()
                summary["gathers"] |= action == "setup" or action.endswith("_facts")
                summary["names"] |= names | registered_names(task)
                is_unread_include = action.startswith("include_") and fingerprint_of(task) not in self._loaded_includes
                summary["opaque"] |= is_unread_include or any("{" in name for name in names)
                if action == "group_by" and summary["regroups_in"] is None:
                    summary["regroups_in"] = play.number
        return summary
