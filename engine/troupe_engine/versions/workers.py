"""Stands in for parts of a worker process, for the speed-up that runs a task without one. It needs 2.19 or later."""

from typing import Any

from troupe_engine.versions.task_results import HAS_RESULT_OBJECT


def task_context(worker: Any) -> Any:
    """Returns the context manager within which a worker runs its task."""
    from ansible._internal._task import TaskContext

    if HAS_RESULT_OBJECT:
        return TaskContext.create(task=worker._task, task_vars=worker._task_vars, host_name=worker._host.name)
    return TaskContext(worker._task)


def is_failure(result: Any) -> bool:
    """Reads the last argument with which a worker calls `send_task_result`."""
    return bool(result.failed if HAS_RESULT_OBJECT else result.is_failed())
