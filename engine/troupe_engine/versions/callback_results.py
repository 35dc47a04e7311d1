"""Changes a task's result on its way to callback plugins, without touching what the playbook registers."""

from collections.abc import Callable
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import HAS_DATA_TAGGING


def filter_callback_results(change: Callable[[Any], Any]) -> None:
    """Makes callback plugins see what `change` returns for a result's data, after `no_log` has been applied."""
    from ansible.executor import task_result

    if HAS_DATA_TAGGING:

        @around(vars(task_result.CallbackTaskResult)["result"], "func")
        def _(read: Wrapper, result: Any) -> Any:
            return change(read(result))

    else:

        @around(task_result.TaskResult, "clean_copy")
        def _(copy: Wrapper, result: Any) -> Any:
            copied = copy(result)
            copied._result = change(copied._result)
            return copied
