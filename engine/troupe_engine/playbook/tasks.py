"""Answers small questions about Ansible's `Task` objects."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from troupe_engine.versions.tasks import action_of
from troupe_engine.versions.templating import new_templar, without_omit_tokens

# Each run has its own working directory, which must not make the same task look different in two runs.
WORKSPACE_PATH = re.compile(r'[^" ]*/w/[0-9a-f]{4}/')
TASK_INCLUDES = ("include_tasks", "include_role")
# These actions change nothing outside Ansible's memory, so running one twice does no harm.
HARMLESS_ACTIONS = ("add_host", "assert", "debug", "fail", "set_fact", "end_play", "end_batch")


def adds_hosts(task: Any) -> bool:
    return action_of(task) in ("add_host", "refresh_inventory")


def to_text(value: Any) -> str:
    """Returns JSON to search or hash. Other objects become their type's name, as `str` would decrypt a vault."""
    return without_omit_tokens(json.dumps(value, default=lambda unknown: type(unknown).__name__, skipkeys=True))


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


def is_handler(task: Any) -> bool:
    from ansible.playbook.handler import Handler

    return isinstance(task, Handler)


def is_linear(strategy: Any) -> bool:
    """Whether the strategy takes all hosts through each task together. Only such a strategy honours `run_once`."""
    return hasattr(strategy, "_get_next_task_lockstep")


def runs_for_all(strategy: Any, task: Any, variables: Any) -> bool:
    """Whether one host runs the task on behalf of its whole batch."""
    # A `run_once` handler does not count: a retry must run it again, since it answers a new change.
    if not is_linear(strategy) or is_handler(task):
        return False
    run_once = task.run_once and new_templar(strategy._loader, variables).template(task.run_once)
    # The tasks of an include do not inherit its `run_once`, and yet only one host gets them.
    return bool(run_once) or action_of(task) == "add_host" or any(one.run_once is True for one in includes_of(task))


def is_fact_name(name: str) -> bool:
    """Whether a variable's name is that of a gathered fact, and not of a connection setting such as `ansible_host`."""
    from ansible import constants

    is_setting = any(name in names for names in constants.MAGIC_VARIABLE_MAPPING.values())
    return name.startswith("ansible_") and not (is_setting or name.endswith("_interpreter"))


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
