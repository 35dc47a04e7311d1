"""What can be told of a playbook before its plays run."""

import contextlib
import copy
import hashlib
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from troupe_core import MAX_NAME_CHARS
from troupe_rte.engine.patches.names import short_name

WORKSPACE = re.compile(r'[^" ]*/w/[0-9a-f]{4}/')
INCLUDES = ("include_tasks", "include_role")
GROWS_INVENTORY = ("add_host", "refresh_inventory")
# A pattern with one of these may have effects, or another value by the time that its play starts.
UNSTEADY = re.compile(r"\b(hostvars|lookup|query|q|random|shuffle)\b")


@dataclass(frozen=True)
class Play:
    number: int
    key: str
    """Its name, which outlasts an edit of the plays around it."""
    source: Any
    pattern: Any
    """As written: Ansible overwrites the play's own when it evaluates it."""


class Outline(TypedDict):
    """What hosts may learn in some plays."""

    names: set[str]
    opaque: bool
    """There may be further names."""
    regroups_in: int | None
    """The first play with a group_by."""
    gathers: bool
    """They would gather facts anew that they have from a cache."""


def regroups_before(outline: Outline, play: Play) -> bool:
    return outline["regroups_in"] is not None and outline["regroups_in"] < play.number


def action_of(task: Any) -> str:
    return short_name(task._get_meta() or task.action)


def text_of(source: Any) -> str:
    """Without `str`, which would decrypt a vaulted value."""
    return json.dumps(source, default=lambda value: type(value).__name__, skipkeys=True)


def step_of(task: Any) -> str:
    """Tells a task from others, in every run, and however its lines have moved."""
    role = task._role and task._role.get_name()
    return digest([role, os.path.basename(task.get_path()).partition(":")[0], task.action, task.get_ds()])


def digest(source: Any) -> str:
    return hashlib.sha256(WORKSPACE.sub("", text_of(source)).encode()).hexdigest()[:24]


def includes_of(task: Any) -> Iterator[Any]:
    """The dynamic ones that have brought it in."""
    from ansible.playbook.task_include import TaskInclude

    while task := task._parent:
        if isinstance(task, TaskInclude) and not task.statically_loaded:
            yield task


def registered_names(task: Any) -> set[str]:
    return {task.register} if isinstance(task.register, str) else set(task.register or ())


class Survey:
    def __init__(self, plays: list[Any], executor: Any) -> None:
        self.plays: list[Play] = []
        self.inventory = executor._inventory
        self._variables, self._loader = executor._variable_manager, executor._loader
        self._hosts: dict[int, list[str] | None] = {}
        self._patterns: dict[int, list[str] | None] = {}
        self._tasks: dict[tuple[int, bool], list[Any]] = {}
        self._opened: set[str] = set()
        self._grows: dict[int, bool] = {}
        seen: Counter[str] = Counter()
        for number, play in enumerate(plays):
            hosts = play.hosts if isinstance(play.hosts, list) else [play.hosts]
            name = " ".join(str(play.name or ",".join(map(str, hosts))).replace("\0", "").split())
            seen[name := name[: MAX_NAME_CHARS - 20]] += 1
            self.plays.append(Play(number, name + (f" ({seen[name]})" if seen[name] > 1 else ""), play, play.hosts))

    def inventory_changed(self) -> None:
        self._hosts.clear()
        self._patterns.clear()

    def pattern(self, play: Play, *, now: bool = False) -> list[str] | None:
        """None if it is not yet known. With `now`, a pattern that may yet change is evaluated all the same."""
        from ansible.inventory.manager import split_host_pattern
        from ansible.template import Templar

        if play.source.finalized:
            return list(map(str, split_host_pattern(play.source.hosts)))
        if not Templar(self._loader).is_template(play.pattern):
            return list(map(str, split_host_pattern(play.pattern)))
        if self._patterns.get(play.number) is None and (now or not UNSTEADY.search(text_of(play.pattern))):
            prompts = {one["name"]: one["default"] for one in play.source.vars_prompt or () if "default" in one}
            # Whatever fails here fails again when the play starts, where Ansible reports it.
            with contextlib.suppress(Exception):
                templar = Templar(self._loader, prompts | self._variables.get_vars(play=play.source))
                self._patterns[play.number] = list(map(str, split_host_pattern(templar.template(play.pattern))))
                self._hosts.pop(play.number, None)
        return self._patterns.get(play.number)

    def started(self, play: Play, hosts: list[str]) -> None:
        self._hosts[play.number] = hosts

    def hosts(self, play: Play) -> list[str] | None:
        if play.number not in self._hosts:
            pattern = self.pattern(play)
            self._hosts[play.number] = None if pattern is None else self.matching(pattern)
        return self._hosts[play.number]

    def matching(self, pattern: list[str], order: str | None = None) -> list[str] | None:
        """Leaves no trace: no warning, no implicit localhost, and no cache entry that would silence a warning."""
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
        """For the inventory's hosts that a play matches. One whose pattern is not yet known may match any."""
        patterns = (self.pattern(play, now=True) for play in self.plays)
        matched = {
            host for pattern in patterns for host in self.matching(["all"] if pattern is None else pattern) or ()
        }
        return {
            str(name): sorted(str(group.name) for group in host.get_groups() if group.name not in ("all", "ungrouped"))
            for name, host in self.inventory.hosts.items()
            if name in matched
        }

    def batches(self, play: Play) -> list[list[str]]:
        """As `serial` cuts the play's hosts. Where that cannot be told, they are one batch."""
        from ansible.template import Templar
        from ansible.utils.helpers import pct_to_int

        source, hosts = play.source, self.hosts(play) or []
        sizes = source.serial if isinstance(source.serial, list) else [source.serial]
        if not any(sizes) or source.order == "shuffle":
            return [hosts]
        try:
            templar = Templar(self._loader, self._variables.get_vars(play=source))
            hosts = self.matching(self.pattern(play) or [], templar.template(source.order)) or []
            sizes = [pct_to_int(size, len(hosts)) for size in templar.template(sizes)]
        except Exception:
            return [hosts]
        cuts = [0]
        while cuts[-1] < len(hosts):
            size = sizes[min(len(cuts), len(sizes)) - 1]
            cuts.append(cuts[-1] + size if size > 0 else len(hosts))
        return [hosts[start:end] for start, end in itertools.pairwise(cuts)]

    def may_gain_hosts(self, play: Play, since: int) -> bool:
        """Whether plays from `since` on may yet make the group or host that this one names."""
        if (pattern := self.pattern(play)) is None:
            return True
        earlier = self.plays[since : play.number]
        return any(map(self._grows_inventory, earlier)) and not all(
            self.matching([term.lstrip("&")]) for term in pattern if term[0] != "!"
        )

    def _grows_inventory(self, play: Play) -> bool:
        if play.number not in self._grows:
            self._grows[play.number] = any(action_of(task) in GROWS_INVENTORY for task in self.tasks(play))
        return self._grows[play.number]

    def tasks(self, play: Play, *, included: bool = False) -> list[Any]:
        """Those that the tags select. With `included`, also those of includes whose name is no template.

        Loading an include changes its play, so that is only for a play which this process does not run.
        """
        if (play.number, included) not in self._tasks:
            blocks = [*play.source.compile(), *play.source.compile_roles_handlers(), *play.source.handlers]
            self._tasks[play.number, included] = list(self._walk(play, blocks, set() if included else None))
        return self._tasks[play.number, included]

    def _walk(self, play: Play, items: list[Any], loaded: set[str] | None) -> Iterator[Any]:
        from ansible.playbook.block import Block
        from ansible.playbook.handler import Handler

        for item in items:
            if isinstance(item, Block):
                yield from self._walk(play, [*item.block, *item.rescue, *item.always], loaded)
                continue
            selected = True
            with contextlib.suppress(Exception):  # A tag may be a template.
                selected = item.evaluate_tags(play.source.only_tags, play.source.skip_tags, {})
            if item.implicit or not (selected or isinstance(item, Handler)):
                continue
            yield item
            if loaded is not None and action_of(item).startswith("include_") and step_of(item) not in loaded:
                loaded.add(step_of(item))
                if blocks := self._load(play, item):
                    self._opened.add(step_of(item))
                    yield from self._walk(play, blocks, loaded)

    def _load(self, play: Play, include: Any) -> list[Any]:
        from ansible.playbook.helpers import load_list_of_blocks

        means = {"play": play.source, "variable_manager": self._variables, "loader": self._loader}
        with contextlib.suppress(Exception):  # What is not seen here is seen when a slice gets to it.
            if action_of(include) == "include_role":
                return [block for blocks in include.get_block_list(**means) for block in blocks]
            if action_of(include) == "include_tasks":
                beside = os.path.dirname(include.get_path().rpartition(":")[0])
                name = include.args.get("_raw_params") or include.args["file"]
                path = self._loader.path_dwim_relative_stack([beside, *include.get_search_path()], "tasks", name)
                tasks = self._loader.load_from_file(path, trusted_as_template=True)
                parent = include.build_parent_block()
                return list(load_list_of_blocks(tasks, parent_block=parent, role=include._role, **means))
        return []

    def outline(self, first: int = 0, *, included: bool = False) -> Outline:
        from ansible import constants

        outline = Outline(names=set(), opaque=False, regroups_in=None, gathers=False)
        for play in self.plays[first:]:
            asked = play.source.gather_facts
            outline["gathers"] |= {"smart": False, "explicit": bool(asked)}.get(
                constants.DEFAULT_GATHERING, asked is not False
            )
            for task in self.tasks(play, included=included):
                action = action_of(task)
                names = set(map(str, task.args)) - {"cacheable"} if action == "set_fact" else set()
                outline["gathers"] |= action == "setup" or action.endswith("_facts")
                outline["names"] |= names | registered_names(task)
                is_closed = action.startswith("include_") and step_of(task) not in self._opened
                outline["opaque"] |= is_closed or any("{" in name for name in names)
                if action == "group_by" and outline["regroups_in"] is None:
                    outline["regroups_in"] = play.number
        return outline
