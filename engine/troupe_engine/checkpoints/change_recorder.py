"""Writes the change log from the tasks of a run: notifications, registered changes, and the handlers that have run.

A task that has changed a host reports `ok` in a retry. The log lets the retry still run what should follow from the
change.
"""

from collections import defaultdict
from typing import Any

from troupe_engine.checkpoints import change_log
from troupe_engine.checkpoints.notifications import NotificationTracker
from troupe_engine.checkpoints.running_tasks import RunningTask, RunningTasks
from troupe_engine.checkpoints.state_changes import StateChange, StateRecorder, host_of
from troupe_engine.checkpoints.task_runs import TaskRun, TaskRunCounter, implicit_flush
from troupe_engine.playbook import tasks
from troupe_engine.playbook.outline import HostBatch
from troupe_engine.versions.tasks import action_of, notified_by_handler, registered_names


def _notified_handler(task: Any) -> Any:
    """Returns the handler that included this task, or the task itself if it is the handler that was notified."""
    return [task, *filter(tasks.is_handler, tasks.includes_of(task))][-1]


class ChangeRecorder:
    """Is told when each task begins and ends, and logs what a retry would need. `ChangeReplayer` extends it."""

    def __init__(self, log: change_log.ChangeLog, state: StateRecorder, notifications: NotificationTracker) -> None:
        self.log, self._state, self._notifications = log, state, notifications
        self._running = RunningTasks(log)
        self._latest_flush: dict[str, TaskRun] = {}
        # While the log has neither kind of entry, it need not say which hosts have finished.
        self._has_handler_entries = self._has_register_entries = False
        self._strategy: Any = None

    def begin_batch(self, batch: HostBatch) -> None:
        self._batch, self._play, self._task_runs = batch, batch.play.key, TaskRunCounter()

    def _search_handlers(self, name: str) -> list[Any]:
        return list(self._strategy.search_handlers_by_notification(name, self._batch.iterator))

    def begin_task(self, strategy: Any, host: str, task: Any, *, for_all: bool) -> None:
        """`for_all` says that the host runs this task on behalf of its whole batch."""
        self._strategy = strategy
        task_run, hosts = None, [host]
        if task.notify or task.register:
            block = self._batch.iterator.get_state_for_host(host).cur_block
            task_run = self._task_runs.count("" if for_all else host, task, block)
        if for_all and task.run_once:
            hosts = list(self._batch.selected)
        elif tasks.is_handler(task) and task.run_once and tasks.is_linear(strategy):
            hosts = [host, *(one.name for one in task.notified_hosts if one.name != host)]
        # A handler's own notifications are tied to the flush, because a retry may not run that handler again.
        notified_at = self._latest_flush.get(host, task_run) if tasks.is_handler(task) else task_run
        self._running.by_host[host] = RunningTask(host, self._play, task, task_run, notified_at, hosts, for_all)

    def end_task(self, host: Any) -> None:
        """Is called once Ansible has processed the task's result."""
        if not (running := self._running.by_host.get(host.name)):
            return
        self._record_result(running)
        if tasks.is_handler(running.task) and running.event in ("ok", "skipped", "ignored"):
            self._record_handler_state(running)
            # A handler that includes tasks has run only when the last of those has.
            if not (running.event == "ok" and action_of(running.task) in tasks.TASK_INCLUDES):
                self._end_handler(host, running.task, running.hosts)
        self._running.end(host.name)

    def _record_result(self, running: RunningTask) -> None:
        result = running.result
        if not (running.task_run and result and running.can_change and result.changed):
            return
        if result.task.check_mode is True:
            return
        if self.log.is_enabled and (names := registered_names(running.task)):
            self._record_registered(running, names)
        is_ok = running.event == "ok"
        for name in running.notify_names if running.event != "ignored" else ():
            # A search fixes the names of templated handlers. After a success Ansible has just searched too.
            handlers = self._search_handlers(name) if is_ok else None
            if handlers != []:
                at_once = notified_by_handler(handlers) if handlers and tasks.is_handler(running.task) else None
                self._notifications.add(running.notify_entry(name, is_sure=is_ok), at_once)
                self._has_handler_entries = True

    def _record_registered(self, running: RunningTask, names: set[str]) -> None:
        values = {name: value for name, value in self._state.registered_on(running.host).items() if name in names}
        entry = running.register_entry(values)
        if not self.log.has_room_for(entry):
            entry["values"] = {name: change_log.only_flags(value) for name, value in values.items()}
            entry["state"] = "too_large"
        if not self.log.has_room_for(entry):
            entry["values"] = {name: change_log.only_flags(None) for name in values}
        self._has_register_entries = True
        # Other hosts need the results of `run_once` and of localhost even after this host has finished.
        is_shared = len(running.hosts) > 1 or running.host == "localhost"
        self.log.store(entry, None if is_shared else running.host)

    def _record_handler_state(self, running: RunningTask) -> None:
        by_host: dict[str, list[StateChange]] = defaultdict(list)
        for change in self._state.changes if running.event != "skipped" else ():
            target = host_of(change) or ""
            by_host[target if target in self._batch.selected else running.host].append(change)
        for host, changes in by_host.items():
            flush, handler = self._latest_flush[running.host], tasks.fingerprint_of(_notified_handler(running.task))
            entry = change_log.HandlerStateEntry(
                what="effects", host=host, play=self._play, origin=flush, handler=handler, changes=changes
            )
            if self.log.has_room_for(entry):
                self.log.store(entry, host)
                self._has_handler_entries = True
            else:
                running.hosts.clear()  # The handler counts as not yet run, so a retry gets its variables by running it.

    def _end_handler(self, host: Any, task: Any, hosts: list[str]) -> None:
        handler = _notified_handler(task)
        if handler is not task:
            _, next_task = self._batch.iterator.get_next_task_for_host(host, peek=True)
            if tasks.is_handler(next_task) and _notified_handler(next_task)._uuid == handler._uuid:
                return  # The handler has included further tasks.
        self._notifications.handler_ran(hosts, self._play, tasks.fingerprint_of(handler))

    def end_meta_task(self, strategy: Any, host: Any, task: Any) -> None:
        self._strategy = strategy
        state = self._batch.iterator.get_state_for_host(host.name)
        if tasks.is_handler(task):
            self._end_handler(host, task, [host.name])
        elif action_of(task) == "flush_handlers" and state.run_state.name == "HANDLERS":
            block = int(state.cur_block)
            flush = implicit_flush(block) if task.implicit else self._task_runs.count(host.name, task, block)
            self._latest_flush[host.name] = flush
            self._flush_handlers(host, task, state)

    def _flush_handlers(self, host: Any, task: Any, state: Any) -> None:
        self._notifications.flush(host, self._play, self._search_handlers)

    def finish_play(self, host: str) -> None:
        self._running.finish_play(host)
        self._notifications.finish_play(host, self._play)
        self._record_finished_play(host)

    def _record_finished_play(self, host: str) -> None:
        if self._has_register_entries:
            self.log.store(change_log.PlayFinishedEntry(what="finished_play", host=host, play=self._play), host)

    def finish_host(self, host: str, *, is_incomplete: bool = False) -> None:
        if not is_incomplete:
            self.log.release(host)
        if self._has_handler_entries or self._has_register_entries:
            self.log.store(change_log.HostFinishedEntry(what="finished", host=host, is_incomplete=is_incomplete))
