"""Controls which callback plugins get an event, and tells under which name they have shown a task."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.errors import without_excerpt
from troupe_engine.versions.installed import HAS_DATA_TAGGING, VERSION

DISABLED_PLUGIN = SimpleNamespace(disabled=True)
_shown_names: dict[str, str] = {}


@contextlib.contextmanager
def select_callbacks(queue_manager: Any, *, stdout: bool) -> Iterator[None]:
    """Makes `send_callback` reach only the stdout callback, or only all the others."""
    plugins = queue_manager._callback_plugins
    # Before 2.19 the stdout callback has an attribute of its own. From then on it is the first in the list.
    if not hasattr(queue_manager, "_stdout_callback"):
        selected = {"_callback_plugins": plugins[:1] if stdout else plugins[1:]}
    else:
        selected = {"_callback_plugins": []} if stdout else {"_stdout_callback": DISABLED_PLUGIN}
    original = {name: getattr(queue_manager, name) for name in selected}
    vars(queue_manager).update(selected)
    try:
        yield
    finally:
        vars(queue_manager).update(original)


def release_callbacks_after_playbook() -> None:
    """Before 2.19, plain Ansible frees its callback plugins as the playbook ends, and they may rely on `__del__`.

    Troupe's hooks keep the queue manager, and with it the plugins, until the process exits.
    """
    from ansible.executor.playbook_executor import PlaybookExecutor

    if HAS_DATA_TAGGING:
        return

    @around(PlaybookExecutor, "run")
    def _(run: Wrapper, executor: Any) -> Any:
        code = run(executor)
        if queue_manager := executor._tqm:
            queue_manager._callback_plugins, queue_manager._stdout_callback = [], DISABLED_PLUGIN
        return code


def watch_unreported_failures(on_failure: Callable[[str, Any, str], None]) -> None:
    """Calls `on_failure` with the host's name, the task and a message for each failure that no callback is told of.

    Before 2.17, that is an `include_role` whose role cannot be loaded.
    """
    from ansible.errors import AnsibleError
    from ansible.playbook.role_include import IncludeRole
    from ansible.plugins.strategy import StrategyBase

    if VERSION >= (2, 17):
        return
    hosts_by_task: dict[str, list[Any]] = {}

    @around(StrategyBase, "_copy_included_file")
    def _(copy_task: Wrapper, strategy: Any, included_file: Any) -> Any:
        hosts_by_task.clear()
        hosts_by_task[included_file._task._uuid] = included_file._hosts
        return copy_task(strategy, included_file)

    @around(IncludeRole, "get_block_list")
    def _(load: Wrapper, task: Any, *args: Any, **kwargs: Any) -> Any:
        hosts = hosts_by_task.pop(task._uuid, [])
        try:
            return load(task, *args, **kwargs)
        except AnsibleError as error:
            for host in hosts:
                on_failure(host.name, task, without_excerpt(str(error)))
            raise


def remember_shown_name(task: Any) -> None:
    """Call this when a task is announced. 2.15 evaluates a template in its name only for that moment."""
    if VERSION < (2, 16) and "{" in str((task.get_ds() or {}).get("name")):
        _shown_names[task._uuid] = task.name


def with_shown_name(task: Any) -> Any:
    """Returns the task, or a copy of it, with the name under which it was announced."""
    if task._uuid in _shown_names:
        task = copy.copy(task)
        task.name = _shown_names[task._uuid]
    return task
