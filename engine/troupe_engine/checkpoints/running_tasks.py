"""Tracks each task until its result arrives, because an interrupted task may have changed its host without saying so.

When a task with `notify` or `register` starts, entries that count it as a change are held in the change log. They are
released when the result arrives, so they are stored only if the run is cut off during the task.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from troupe_engine.checkpoints import change_log
from troupe_engine.checkpoints.task_runs import TaskRun
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.tasks import TASK_INCLUDES, as_list
from troupe_engine.versions.task_results import TaskResult
from troupe_engine.versions.tasks import action_of, registered_names

RESULT_CALLBACKS = {f"v2_runner_on_{event}": event for event in ("ok", "failed", "skipped", "unreachable")}


@dataclass(eq=False)
class RunningTask:
    """One task on one host. The object itself is the group of its held entries in the change log."""

    host: str
    play: str
    task: Any
    task_run: TaskRun | None
    """None if the task has neither `notify` nor `register`."""
    notified_at: TaskRun | None
    """The point in the play at which a later run is to deliver this task's notifications."""
    hosts: list[str]
    """The hosts that the task runs for, which are several with `run_once`."""
    for_all: bool
    result: TaskResult | None = None
    event: str | None = None
    """How the task ended: ok, failed, skipped, unreachable or ignored."""
    items_ended: int = 0
    has_lost_connection: bool = False

    @property
    def can_change(self) -> bool:
        never = any(condition is False for condition in as_list(self.task.changed_when))
        return not (never or action_of(self.task) in TASK_INCLUDES)

    @property
    def notify_names(self) -> list[str]:
        """The evaluated names from the result if it has any, and else `notify` as written."""
        return (self.result.notifications if self.result else []) or [*map(str, as_list(self.task.notify))]

    def notify_entry(self, name: str, *, is_sure: bool) -> change_log.NotifyEntry:
        assert self.notified_at
        return change_log.NotifyEntry(
            what="notification",
            host=self.host,
            play=self.play,
            origin=self.notified_at,
            name=name,
            is_sure=is_sure,
            ran=set(),
        )

    def register_entry(self, values: dict[str, Any]) -> change_log.RegisterEntry:
        assert self.task_run
        return change_log.RegisterEntry(
            what="registered",
            host=self.host,
            play=self.play,
            origin=self.task_run,
            job=change_log.current_job_name(),
            values=values,
            state="whole" if self.event == "ok" else "failed",
            cut_at=None if self.result else 0,
        )


class RunningTasks:
    """The task in progress on each host, kept up to date from Ansible's callbacks."""

    def __init__(self, log: change_log.ChangeLog) -> None:
        from ansible.executor.task_queue_manager import TaskQueueManager

        self._log = log
        self.by_host: dict[str, RunningTask] = {}
        self._disconnected: dict[str, list[RunningTask]] = defaultdict(list)
        self._reached_hosts: set[str] = set()

        @around(TaskQueueManager, "send_callback")
        def _(send: Wrapper, manager: Any, method: str, *args: Any, **kwargs: Any) -> None:
            if method == "v2_runner_on_start":
                self._start(self.by_host.get(args[0].name))
            elif method.startswith("v2_runner_") and (running := self.by_host.get(TaskResult(args[0]).host.name)):
                if method in RESULT_CALLBACKS:
                    running.result = TaskResult(args[0])
                    running.event = "ignored" if kwargs.get("ignore_errors") else RESULT_CALLBACKS[method]
                elif method.startswith("v2_runner_item_"):
                    self._end_item(running, TaskResult(args[0]))
            send(manager, method, *args, **kwargs)

    def _is_logged(self, running: RunningTask) -> bool:
        is_real = self._log.is_enabled and running.task.check_mode is not True
        return bool(is_real and running.task_run and running.can_change)

    def _start(self, running: RunningTask | None) -> None:
        if not (running and self._is_logged(running)):
            return
        for name in running.notify_names:
            self._log.hold(running.notify_entry(name, is_sure=False), running)
        if values := {name: change_log.only_flags(None) for name in registered_names(running.task)}:
            self._log.hold(running.register_entry(values), running)

    def _end_item(self, running: RunningTask, result: TaskResult) -> None:
        running.has_lost_connection |= result.unreachable
        if running.has_lost_connection or not self._is_logged(running):
            return
        if result.changed:
            self._reached_hosts.add(running.host)
        if running.task.register:
            running.items_ended += 1
            changed = result.as_registered if result.changed else None
            entry = change_log.LoopItemEntry(what="item", host=running.host, count=running.items_ended, changed=changed)
            if changed and not self._log.has_room_for(entry):
                entry["changed"] = change_log.only_flags({"changed": True, "results": [changed]})["results"][0]
            # Of the items without a change only the latest count matters, so they share one key.
            self._log.hold(entry, running, None if changed else "count")

    def end(self, host: str) -> None:
        running = self.by_host.pop(host)
        if running.event == "ok":
            self._reached_hosts.add(host)
        # A connection may break after the task has done its work, but not if the host has never answered.
        if running.event == "unreachable" and host in self._reached_hosts:
            self._disconnected[host].append(running)
        else:
            self._log.release(running)

    def finish_play(self, host: str) -> None:
        """With `ignore_unreachable` or `clear_host_errors` a host finishes the play, so its lost tasks do not count."""
        for running in self._disconnected.pop(host, ()):
            self._log.release(running)
