"""Answers questions about tasks, and about the way in which a strategy takes hosts through them."""

from typing import Any

from troupe_engine.patches.plugin_names import short_name
from troupe_engine.versions.installed import HAS_DATA_TAGGING, VERSION

# A `meta` task's `when` is evaluated by this method of the task.
CONDITION_METHOD = "_resolve_conditional" if HAS_DATA_TAGGING else "evaluate_conditional"


def action_of(task: Any) -> str:
    """Returns the module's short name. For a `meta` task it returns the argument, such as `end_play`."""
    action = short_name(task.action)
    if action == "meta":
        return str(task.args.get("_raw_params") or action)
    # 2.15 still has `include`. Ansible has already expanded it unless it works like `include_tasks`.
    return "include_tasks" if action == "include" else action


def registered_names(task: Any) -> set[str]:
    """From 2.21 on, `register` may map several names to expressions."""
    return {task.register} if isinstance(task.register, str) else set(task.register or ())


def registers_on_whole_batch(task: Any) -> bool:
    """Whether every host of the batch gets the task's variables. From 2.21 on, that includes `add_host`."""
    return bool(task.run_once) or (VERSION >= (2, 21) and action_of(task) == "add_host")


def load_tasks_file(loader: Any, path: str) -> Any:
    return loader.load_from_file(path, trusted_as_template=True) if HAS_DATA_TAGGING else loader.load_from_file(path)


def peek_next_task(iterator: Any, host: Any) -> tuple[Any, Any]:
    """Returns the host's next task, or None, after the state in which the host would get it.

    An implicit flush of handlers does not count if it has nothing to do. Later versions leave such a flush out
    themselves, but 2.15 and the first releases of 2.16 and 2.17 do not.
    """
    state, task = iterator.get_next_task_for_host(host, peek=True)
    while not HAS_DATA_TAGGING and task and task.implicit and action_of(task) == "flush_handlers":
        if state.handler_notifications or any(handler.is_host_notified(host) for handler in iterator.handlers):
            break
        state, task = iterator._get_next_task_from_state(state, host=host)
    return state, task


def notified_by_handler(matching: list[Any]) -> list[Any]:
    """Returns those of the matching handlers that a handler's `notify` reaches. In 2.15 that is only the first."""
    return matching[:1] if VERSION < (2, 16) else matching
