"""Saves the CPU time that Ansible's main process spends polling while tasks run.

Ansible's strategy sleeps in two loops: for 0.1 ms between looks for a free worker, and for 1 ms between looks for a
result. Neither loop has a hook, so this module gives `ansible.plugins.strategy` its own stand-in for the `time` module,
whose `sleep` blocks until there is something to look at. The loops themselves still decide what happens next.
"""

import select
import threading
import time
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around

# No wait lasts longer than this, so that Ansible still notices a worker that has died without sending a result.
MAX_WAIT_SECONDS = 0.1


class StrategyTime:
    """Stands in for the `time` module inside `ansible.plugins.strategy`, and nowhere else."""

    def __init__(self, result_poll_seconds: float) -> None:
        self._result_poll_seconds = result_poll_seconds
        self.result_arrived = threading.Event()
        self.awaited_workers: list[Any] | None = None
        """The strategy's worker slots while it is queueing a task, and None at other times."""

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        if self.awaited_workers is not None:
            _wait_for_worker_exit(self.awaited_workers)
            time.sleep(seconds)
        elif seconds == self._result_poll_seconds:
            self.result_arrived.wait(max(seconds, MAX_WAIT_SECONDS))
            self.result_arrived.clear()
        else:
            time.sleep(seconds)


def _wait_for_worker_exit(workers: list[Any]) -> None:
    """Waits for a running worker to exit. One that has already exited does not count: `throttle` may bar its slot."""
    exits = select.poll()
    for worker in workers:
        if worker and worker._popen and worker._popen.returncode is None:
            exits.register(worker.sentinel, select.POLLIN)
    exits.poll(1000 * MAX_WAIT_SECONDS)


def install() -> None:
    from ansible import constants
    from ansible.executor.task_queue_manager import FinalQueue
    from ansible.plugins import strategy as strategy_module

    strategy_module.time = strategy_time = StrategyTime(constants.DEFAULT_INTERNAL_POLL_INTERVAL)

    @around(FinalQueue, "get")
    def _(get: Wrapper, queue: Any) -> Any:
        # When Ansible's results thread asks for the next result, it has handed the previous one to the strategy.
        strategy_time.result_arrived.set()
        return get(queue)

    @around(strategy_module.StrategyBase, "_queue_task")
    def _(queue_task: Wrapper, strategy: Any, *args: Any, **kwargs: Any) -> None:
        strategy_time.awaited_workers = strategy._workers
        try:
            queue_task(strategy, *args, **kwargs)
        finally:
            strategy_time.awaited_workers = None
