"""Small questions about Ansible's `Task` and task result objects, answered alike for every supported ansible-core."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from troupe_engine.patches.plugin_names import short_name

# Each run has its own working directory, which must not make the same task look different in two runs.
WORKSPACE_PATH = re.compile(r'[^" ]*/w/[0-9a-f]{4}/')
TASK_INCLUDES = ("include_tasks", "include_role")
# These actions change nothing outside Ansible's memory, so running one twice does no harm.
HARMLESS_ACTIONS = ("add_host", "assert", "debug", "fail", "set_fact", "end_play", "end_batch")


def action_of(task: Any) -> str:
    """Returns the module's short name. For a `meta` task it returns the argument, such as `end_play`."""
    return short_name(task._get_meta() or task.action)


def adds_hosts(task: Any) -> bool:
    return action_of(task) in ("add_host", "refresh_inventory")


def to_text(value: Any) -> str:
    """Returns JSON to search or hash. Other objects become their type's name, as `str` would decrypt a vault."""
    return json.dumps(value, default=lambda unknown: type(unknown).__name__, skipkeys=True)


def digest(value: Any) -> str:
    return hashlib.sha256(WORKSPACE_PATH.sub("", to_text(value)).encode()).hexdigest()[:24]


def fingerprint_of(task: Any) -> str:
    """Identifies a task across runs by its role, file name and YAML, so that moving it within the file changes nothing.

    Stored records call this value `step`.
    """
    role = task._role and task._role.get_name()
    return digest([role, os.path.basename(task.get_path()).partition(":")[0], task.action, task.get_ds()])


def includes_of(task: Any) -> Iterator[Any]:
    """Yields the dynamic includes that brought the task into its play, the innermost first."""
    from ansible.playbook.task_include import TaskInclude

    while task := task._parent:
        if isinstance(task, TaskInclude) and not task.statically_loaded:
            yield task


def registered_names(task: Any) -> set[str]:
    return {task.register} if isinstance(task.register, str) else set(task.register or ())


def is_handler(task: Any) -> bool:
    from ansible.playbook.handler import Handler

    return isinstance(task, Handler)


def is_linear(strategy: Any) -> bool:
    """Whether the strategy takes all hosts through each task together. Only such a strategy honours `run_once`."""
    return hasattr(strategy, "_get_next_task_lockstep")


def runs_for_all(strategy: Any, task: Any, variables: Any) -> bool:
    """Whether one host runs the task on behalf of its whole batch."""
    from ansible.template import Templar

    # A `run_once` handler does not count: a retry must run it again, since it answers a new change.
    if not is_linear(strategy) or is_handler(task):
        return False
    run_once = task.run_once and Templar(strategy._loader, variables).template(task.run_once)
    # The tasks of an include do not inherit its `run_once`, and yet only one host gets them.
    return bool(run_once) or action_of(task) == "add_host" or any(one.run_once is True for one in includes_of(task))


def is_fact_name(name: str) -> bool:
    """Whether a variable's name is that of a gathered fact, and not of a connection setting such as `ansible_host`."""
    from ansible import constants

    is_setting = any(name in names for names in constants.MAGIC_VARIABLE_MAPPING.values())
    return name.startswith("ansible_") and not (is_setting or name.endswith("_interpreter"))


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]


@dataclass(frozen=True)
class TaskResult:
    """The result of a task, or of one item of its loop. From 2.21 on, Ansible keeps it in `utr` and not in a dict."""

    raw: Any

    @property
    def changed(self) -> bool:
        return bool(self.raw.utr.changed if hasattr(self.raw, "utr") else self.raw.is_changed())

    @property
    def unreachable(self) -> bool:
        return bool(self.raw.utr.unreachable if hasattr(self.raw, "utr") else self.raw.is_unreachable())

    @property
    def notifications(self) -> list[str]:
        """The task's `notify` names, with templates evaluated. The list is empty for a skipped task."""
        if hasattr(self.raw, "utr"):
            lists = [one.notify for one in self.raw.utr.loop_results or [self.raw.utr]]
        else:
            results = self.raw._loop_results if self.raw.task.loop else [self.raw._return_data]
            lists = [one.get("_ansible_notify") for one in results]
        return [*dict.fromkeys(str(name) for names in lists for name in as_list(names))]

    @property
    def as_registered(self) -> dict[str, Any]:
        """The result as `register` would store it, without Ansible's internal keys."""
        data = self.raw.utr.as_result_dict() if hasattr(self.raw, "utr") else self.raw._return_data
        return {key: value for key, value in data.items() if not key.startswith("_ansible_") and key != "invocation"}
