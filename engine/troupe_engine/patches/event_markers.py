"""Prints an invisible marker before and after the output of each Ansible event, such as a task's result on a host.

The opening marker carries the event's kind, host, task and result. `output.events` uses the markers to split the output
into events. This is done by patching Ansible rather than with a callback plugin, so that a project can use any stdout
callback it likes.
"""

import base64
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from troupe_engine.patches.failure_message import failure_message
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import MAX_MESSAGE_CHARS
from troupe_engine.versions import callbacks
from troupe_engine.versions.task_results import TaskResult

RENAMED_EVENTS = {"playbook_on_handler_task_start": "playbook_on_task_start", "on_file_diff": "runner_on_file_diff"}
RESULT_EVENTS = ("runner_on_ok", "runner_on_failed", "runner_on_skipped", "runner_on_unreachable")
FAILURE_EVENTS = ("runner_on_failed", "runner_on_unreachable", "runner_item_on_failed")
# This maps the counters of Ansible's recap to the flag that a failure's marker gets.
COUNTED_AS = {"failures": "failed", "dark": "failed", "rescued": "rescued", "ignored": "ignored"}
# A listener gets the event's kind, the host's name, the task, and the message if the task failed and was neither
# ignored nor rescued.
Listener = Callable[[str, str, Any, str | None], None]


def _write_marker(marker: Mapping[str, Any]) -> None:
    """Prints a marker in ansible-runner's format: JSON in base64, inside terminal codes that erase it again."""
    text = base64.b64encode(json.dumps(marker).encode()).decode()
    sys.stdout.write(f"\x1b[K{text}\x1b[{len(text)}D\x1b[K")
    sys.stdout.flush()


def print_note(line: str) -> None:
    """Adds a line from Troupe to Ansible's output, in the colour that Ansible uses for its own remarks."""
    from ansible.utils.display import Display

    Display().display(line, color="cyan")


class EventMarkers:
    """Patches Ansible to print the markers, and calls `listener` when a task starts or ends on a host."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._main_pid = os.getpid()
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
        callbacks.release_callbacks_after_playbook()
        callbacks.watch_unreported_failures(functools.partial(self._listener, "runner_on_failed"))

        @around(TaskQueueManager, "send_callback")
        def _(send: Wrapper, manager: Any, method: str, *args: Any, **kwargs: Any) -> None:
            with lock:
                marker = self._build_marker(method.removeprefix("v2_"), args)
                with callbacks.select_callbacks(manager, stdout=True):
                    self._print_marked(lock, marker, lambda: send(manager, method, *args, **kwargs))
                with callbacks.select_callbacks(manager, stdout=False):  # What these print is not part of the event.
                    send(manager, method, *args, **kwargs)

        @around(Display, "display")
        def _(display: Wrapper, *args: Any, **kwargs: Any) -> None:
            self._print_marked(lock, {"event": "verbose"}, lambda: display(*args, **kwargs))

        # Ansible counts a failure just before its callback. Only the counter shows whether it was ignored or rescued.
        @around(AggregateStats, "increment")
        def _(increment: Wrapper, stats: Any, what: str, host: str) -> None:
            if what in COUNTED_AS:
                self._counted_as[host] = COUNTED_AS[what]
            increment(stats, what, host)

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            self._iterator = iterator

    def _print_marked(self, lock: Any, marker: Mapping[str, Any], show: Callable[[], Any]) -> Any:
        """Calls `show`, which prints something, between an opening and a closing marker. Markers never nest."""
        if os.getpid() != self._main_pid:  # A worker passes its lines to the main process, which marks them.
            return show()
        with lock:
            if self._in_event:
                return show()
            self._in_event = True
            _write_marker(marker)
            try:
                return show()
            finally:
                self._in_event = False
                _write_marker({})

    def _build_marker(self, kind: str, args: tuple[Any, ...]) -> dict[str, Any]:
        """Returns the opening marker for a callback of this kind with these arguments."""
        marker: dict[str, Any] = {"event": (kind := RENAMED_EVENTS.get(kind, kind))}
        if kind == "runner_on_start":
            host, task = args[0].name, callbacks.with_shown_name(args[1])
            self._started[host] = time.monotonic()
            self._item_messages.pop(host, None)
            self._with_changed_item.discard(host)
            self._listener(kind, host, task, None)
        elif kind == "playbook_on_task_start":
            host, task = None, args[0]
            callbacks.remember_shown_name(task)
        elif kind == "playbook_on_notify":
            return marker | {"host": args[1].name}
        elif kind.startswith("runner_"):
            result = TaskResult(args[0])
            host, task = result.host.name, callbacks.with_shown_name(result.task)
            marker |= self._result_fields(kind, result)
        else:
            return marker
        return marker | {"host": host, "task": str(task.name or task.action)[:MAX_MESSAGE_CHARS]}

    def _result_fields(self, kind: str, result: TaskResult) -> dict[str, Any]:
        host, task, changed = result.host.name, callbacks.with_shown_name(result.task), result.changed
        marker: dict[str, Any] = {"changed": changed}
        message = None
        if kind in FAILURE_EVENTS:
            shown = result.displayed
            message = failure_message(shown)[:MAX_MESSAGE_CHARS]
            if kind in RESULT_EVENTS:
                # A failed item's message says more than the loop's summary does.
                message = self._item_messages.get(host, message) if "results" in shown else message
                marker[self._counted_as.pop(host, "failed")] = True
            else:
                # This is one item of a loop. Ansible has not counted it yet, so predict how the failure will be
                # treated.
                self._item_messages.setdefault(host, message)
                is_rescued = self._iterator.is_any_block_rescuing(self._iterator.get_state_for_host(host))
                marker["ignored" if task.ignore_errors is True else "rescued" if is_rescued else "failed"] = True
        # `origin` feeds the history of changed and failed tasks. A loop's first change is reported at once, because the
        # loop may fail or be killed before it has a result.
        is_first_change = kind == "runner_item_on_ok" and changed and host not in self._with_changed_item
        if is_first_change:
            self._with_changed_item.add(host)
        if is_first_change or (kind in RESULT_EVENTS and (changed or marker.get("failed"))):
            marker["origin"] = [str(task.action), task.get_path(), task.check_mode is True]
        if kind in RESULT_EVENTS:
            marker["seconds"] = time.monotonic() - started if (started := self._started.pop(host, None)) else None
            self._listener(kind, host, task, message if marker.get("failed") else None)
        return marker
