"""While a task runs, Ansible looks for its result a thousand times a second, which takes 2% of a core."""

import threading
import time
from types import SimpleNamespace
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around

DEAD_WORKER_POLL_SECONDS = 0.1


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
        if seconds != constants.DEFAULT_INTERNAL_POLL_INTERVAL:
            return time.sleep(seconds)
        arrived.wait(max(seconds, DEAD_WORKER_POLL_SECONDS))
        arrived.clear()

    strategy.time = SimpleNamespace(**vars(time) | {"sleep": sleep})
