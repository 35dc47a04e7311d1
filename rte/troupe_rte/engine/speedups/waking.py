"""Ansible looks for a result a thousand times a second, and for a free worker ten thousand. This waits instead."""

import select
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around

DEAD_WORKER_POLL_SECONDS = 0.1


def _await_a_worker(strategy: Any) -> None:
    """With `throttle`, those that have ended may be of no use, so only the living count."""
    ends = select.poll()
    for worker in strategy._workers:
        if worker and worker._popen and worker._popen.returncode is None:
            ends.register(worker.sentinel, select.POLLIN)
    ends.poll(1000 * DEAD_WORKER_POLL_SECONDS)


def install() -> None:
    from ansible import constants
    from ansible.executor.task_queue_manager import FinalQueue
    from ansible.plugins import strategy

    arrived = threading.Event()

    @around(FinalQueue, "get")
    def _(get: Wrapper, queue: Any) -> Any:
        arrived.set()  # The reader is back for more, so it has filed the last one.
        return get(queue)

    def sleep(seconds: float) -> None:
        caller = sys._getframe(1)
        if caller.f_code.co_name == "_queue_task":
            _await_a_worker(caller.f_locals["self"])
        elif seconds == constants.DEFAULT_INTERNAL_POLL_INTERVAL:
            arrived.wait(max(seconds, DEAD_WORKER_POLL_SECONDS))
            return arrived.clear()
        time.sleep(seconds)

    strategy.time = SimpleNamespace(**vars(time) | {"sleep": sleep})
