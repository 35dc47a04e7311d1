"""Marks where each event begins and ends in the output, whatever the callback plugins print for it."""

import base64
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from troupe_rte.engine.patches.failure_message import failure_message
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import MAX_MESSAGE_CHARS

RENAMED = {"playbook_on_handler_task_start": "playbook_on_task_start", "on_file_diff": "runner_on_file_diff"}
RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_skipped", "runner_on_unreachable")
FAILURES = ("runner_on_failed", "runner_on_unreachable", "runner_item_on_failed")
COUNTED_AS = {"failures": "failed", "dark": "failed", "rescued": "rescued", "ignored": "ignored"}
# The event's kind, the host's name, the task, and for a failure that counted, its message.
Listener = Callable[[str, str, Any, str | None], None]


def _write(mark: Mapping[str, Any]) -> None:
    """In the form that ansible-runner's filter finds."""
    text = base64.b64encode(json.dumps(mark).encode()).decode()
    sys.stdout.write(f"\x1b[K{text}\x1b[{len(text)}D\x1b[K")
    sys.stdout.flush()


def as_shown(result: Any) -> Mapping[str, Any]:
    """With `no_log` applied."""
    from ansible.executor.task_result import CallbackTaskResult

    shown = result.as_callback_task_result() if hasattr(result, "_return_data") else None
    data: Mapping[str, Any] = (shown or CallbackTaskResult(result.host, result.task, result.utr)).result
    return data


class Marks:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._process = os.getpid()
        self._in_event = False
        self._iterator: Any = None
        self._started: dict[str, float] = {}
        self._counted_as: dict[str, str] = {}
        self._item_messages: dict[str, str] = {}
        self._with_changed_item: set[str] = set()

    def install(self) -> None:
        from ansible.executor.play_iterator import PlayIterator
        from ansible.executor.stats import AggregateStats
        from ansible.executor.task_queue_manager import TaskQueueManager
        from ansible.utils.display import Display

        lock = Display()._lock

        def marked(mark: Mapping[str, Any], show: Callable[[], Any]) -> Any:
            if os.getpid() != self._process:  # A worker sends its lines to this process.
                return show()
            with lock:
                if self._in_event:
                    return show()
                self._in_event = True
                _write(mark)
                try:
                    return show()
                finally:
                    self._in_event = False
                    _write({})

        @around(TaskQueueManager, "send_callback")
        def _(send: Wrapper, manager: Any, method: str, *args: Any, **kwargs: Any) -> None:
            with lock:
                # The first is the stdout callback. What the others print is no part of the event.
                plugins, mark = manager._callback_plugins, self._describe(method.removeprefix("v2_"), args)
                try:
                    manager._callback_plugins = plugins[:1]
                    marked(mark, lambda: send(manager, method, *args, **kwargs))
                    manager._callback_plugins = plugins[1:]
                    send(manager, method, *args, **kwargs)
                finally:
                    manager._callback_plugins = plugins

        @around(Display, "display")
        def _(display: Wrapper, *args: Any, **kwargs: Any) -> None:
            marked({"event": "verbose"}, lambda: display(*args, **kwargs))

        @around(AggregateStats, "increment")
        def _(increment: Wrapper, stats: Any, what: str, host: str) -> None:
            if what in COUNTED_AS:
                self._counted_as[host] = COUNTED_AS[what]
            increment(stats, what, host)

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            self._iterator = iterator

    def _describe(self, kind: str, args: tuple[Any, ...]) -> dict[str, Any]:
        mark: dict[str, Any] = {"event": (kind := RENAMED.get(kind, kind))}
        if kind == "runner_on_start":
            host, task = args[0].name, args[1]
            self._started[host] = time.monotonic()
            self._item_messages.pop(host, None)
            self._with_changed_item.discard(host)
            self._listener(kind, host, task, None)
        elif kind == "playbook_on_task_start":
            host, task = None, args[0]
        elif kind == "playbook_on_notify":
            return mark | {"host": args[1].name}
        elif kind.startswith("runner_") and hasattr(args[0], "host"):
            host, task = args[0].host.name, args[0].task
            mark |= self._describe_result(kind, args[0])
        else:
            return mark
        return mark | {"host": host, "task": str(task.name or task.action)[:MAX_MESSAGE_CHARS]}

    def _describe_result(self, kind: str, result: Any) -> dict[str, Any]:
        host, task = result.host.name, result.task
        changed = result.is_changed() if hasattr(result, "is_changed") else result.utr.changed
        mark: dict[str, Any] = {"changed": bool(changed)}
        message = None
        if kind in FAILURES:
            shown = as_shown(result)
            message = failure_message(shown)[:MAX_MESSAGE_CHARS]
            if kind in RESULTS:
                # A loop's items say more than its closing result does.
                message = self._item_messages.get(host, message) if "results" in shown else message
                mark[self._counted_as.pop(host, "failed")] = True
            else:
                self._item_messages.setdefault(host, message)
                is_rescued = self._iterator.is_any_block_rescuing(self._iterator.get_state_for_host(host))
                mark["ignored" if task.ignore_errors is True else "rescued" if is_rescued else "failed"] = True
        # History needs a loop's first change at once, since the loop may fail or be cut off before it has a result.
        is_first_change = kind == "runner_item_on_ok" and changed and host not in self._with_changed_item
        if is_first_change:
            self._with_changed_item.add(host)
        if is_first_change or (kind in RESULTS and (changed or mark.get("failed"))):
            mark["origin"] = [str(task.action), task.get_path(), task.check_mode is True]
        if kind in RESULTS:
            mark["seconds"] = time.monotonic() - started if (started := self._started.pop(host, None)) else None
            self._listener(kind, host, task, message if mark.get("failed") else None)
        return mark
