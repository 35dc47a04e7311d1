"""Follows each task until its result arrives, since one that is cut off may have changed its host without a word."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from troupe_rte.engine.following.change_log import ChangeLog, Item, Notification, Registered
from troupe_rte.engine.following.registered import only_flags, this_job
from troupe_rte.engine.following.survey import INCLUDES, action_of, registered_names
from troupe_rte.engine.following.task_runs import Origin, TaskResult, as_list
from troupe_rte.engine.patches.patching import Wrapper, around

RESULTS = {f"v2_runner_on_{event}": event for event in ("ok", "failed", "skipped", "unreachable")}


@dataclass(eq=False)
class RunningTask:
    host: str
    play: str
    task: Any
    origin: Origin | None
    """None if it neither notifies nor registers."""
    sender: Origin | None
    """Where a later run delivers its notifications."""
    hosts: list[str]
    """The hosts that it runs for, which are several with `run_once`."""
    for_all: bool
    result: TaskResult | None = None
    event: str | None = None
    """ok, failed, skipped, unreachable or ignored."""
    items_ended: int = 0
    has_lost_connection: bool = False

    @property
    def can_change(self) -> bool:
        never = any(condition is False for condition in as_list(self.task.changed_when))
        return not (never or action_of(self.task) in INCLUDES)

    def notification(self, name: str, *, is_sure: bool) -> Notification:
        assert self.sender
        return Notification(
            what="notification",
            host=self.host,
            play=self.play,
            origin=self.sender,
            name=name,
            is_sure=is_sure,
            ran=set(),
        )


class RunningTasks:
    """While a task runs, the RTE holds entries that count it as a change. Each task is the group of its entries."""

    def __init__(self, log: ChangeLog) -> None:
        from ansible.executor.task_queue_manager import TaskQueueManager

        self._log = log
        self._by_host: dict[str, RunningTask] = {}
        self._cut_off: dict[str, list[RunningTask]] = defaultdict(list)
        self._reached: set[str] = set()

        @around(TaskQueueManager, "send_callback")
        def _(send: Wrapper, manager: Any, method: str, *args: Any, **kwargs: Any) -> None:
            if method == "v2_runner_on_start":
                self._start(self.get(args[0].name))
            elif method.startswith("v2_runner_") and (running := self.get(args[0].host.name)):
                if method in RESULTS:
                    running.result = TaskResult(args[0])
                    running.event = "ignored" if kwargs.get("ignore_errors") else RESULTS[method]
                elif method.startswith("v2_runner_item_"):
                    self._end_item(running, TaskResult(args[0]))
            send(manager, method, *args, **kwargs)

    def add(self, running: RunningTask) -> None:
        self._by_host[running.host] = running

    def get(self, host: str) -> RunningTask | None:
        return self._by_host.get(host)

    def _is_recorded(self, running: RunningTask) -> bool:
        return bool(self._log.is_on and running.origin and running.can_change and running.task.check_mode is not True)

    def _start(self, running: RunningTask | None) -> None:
        if not (running and running.origin and self._is_recorded(running)):
            return
        for name in as_list(running.task.notify):
            self._log.hold(running.notification(str(name), is_sure=False), running)
        if values := {name: only_flags(None) for name in registered_names(running.task)}:
            entry = Registered(
                what="registered",
                host=running.host,
                play=running.play,
                origin=running.origin,
                job=this_job(),
                values=values,
                state="failed",
                cut_at=0,
            )
            self._log.hold(entry, running)

    def _end_item(self, running: RunningTask, result: TaskResult) -> None:
        running.has_lost_connection |= result.unreachable
        if running.has_lost_connection or not self._is_recorded(running):
            return
        if result.changed:
            self._reached.add(running.host)
        if running.task.register:
            running.items_ended += 1
            changed = result.as_registered if result.changed else None
            entry = Item(what="item", host=running.host, count=running.items_ended, changed=changed)
            if changed and not self._log.has_room_for(entry):
                entry["changed"] = only_flags({"changed": True, "results": [changed]})["results"][0]
            self._log.hold(entry, running, None if changed else "count")

    def end(self, host: str) -> None:
        running = self._by_host.pop(host)
        if running.event == "ok":
            self._reached.add(host)
        # A connection may break after the task has done its work, but not if the host has never answered.
        if running.event == "unreachable" and host in self._reached:
            self._cut_off[host].append(running)
        else:
            self._log.release(running)

    def finish_play(self, host: str) -> None:
        """With `ignore_unreachable` or `clear_host_errors`, a host goes on without the task."""
        for running in self._cut_off.pop(host, ()):
            self._log.release(running)
