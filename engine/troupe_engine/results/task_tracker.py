"""Tracks each task from its start to its result: updates the host's row and the progress, and records checkpoints."""

from typing import Any

from troupe_core.api.states import Result
from troupe_engine.checkpoints.recorder import RunOnceOccurrence
from troupe_engine.checkpoints.state_changes import NOTIFY_METHOD, StateChange
from troupe_engine.patches.wrappers import Wrapper
from troupe_engine.playbook.outline import HostBatch
from troupe_engine.playbook.tasks import TASK_INCLUDES, fingerprint_of, runs_for_all
from troupe_engine.protocol import MAX_MESSAGE_CHARS, STARTED_PREFIX, ResumePoint, TaskProgress
from troupe_engine.results.host_results import FAILURES
from troupe_engine.results.run_tracker import RunTracker
from troupe_engine.versions.tasks import action_of, peek_next_task

STARTED, OK, SKIPPED = "runner_on_start", "runner_on_ok", "runner_on_skipped"
# This stands in for the callback's name after a failure that was neither ignored nor rescued.
REAL_FAILURE = "real_failure"
META_ACTIONS_FOR_ALL = ("end_play", "end_batch", "refresh_inventory", "clear_facts")


class TaskEventTracker:
    """Tracks the tasks of a whole run. `PartialTaskEventTracker` extends this class."""

    def __init__(self, run: RunTracker) -> None:
        self._run, self._results = run, run.results
        self._fingerprints: dict[str, str] = {}
        self._running_for_all: dict[str, RunOnceOccurrence] = {}
        """By host, the task in progress that it runs on behalf of its batch."""
        self._last_events: dict[str, str] = {}
        # The progress is about one task: the latest that any host of the batch has come to.
        self._started_tasks: set[str] = set()
        self._progress_batch: HostBatch | None = None
        self._progress_task = ""

    @property
    def _batch(self) -> HostBatch:
        assert self._run.batch
        return self._run.batch

    def _fingerprint(self, task: Any) -> str:
        return self._fingerprints.get(task._uuid) or self._fingerprints.setdefault(task._uuid, fingerprint_of(task))

    def queue_task(self, queue: Wrapper, strategy: Any, host: Any, task: Any, variables: Any, context: Any) -> None:
        """Wraps Ansible's `_queue_task`, which hands a task to a worker."""
        if self._begin_task(strategy, host, task, variables):
            self._run.reads.current_host = host.name
            queue(strategy, host, task, variables, context)

    def _begin_task(self, strategy: Any, host: Any, task: Any, variables: Any) -> bool:
        """Returns whether the task is to run, which in a whole run it always is."""
        for_all = runs_for_all(strategy, task, variables)
        self._run.checkpoints.begin_task(host.name, task, self._fingerprint(task), for_all=for_all)
        self._run.changes.begin_task(strategy, host.name, task, for_all=for_all)
        if for_all:
            self._running_for_all[host.name] = self._run.checkpoints.count_occurrence(task)
        return True

    def on_event(self, event: str, host: str, task: Any, failure: str | None) -> None:
        """Is called when a task starts or ends. `failure` is the message of a failure not ignored or rescued."""
        self._last_events[host] = event if failure is None else REAL_FAILURE
        if host not in self._results.rows:
            return
        row, name = self._results.edit(host), str(task.get_name())[:MAX_MESSAGE_CHARS]
        row.is_in_task = event == STARTED
        self._update_progress(task, name, has_ended=not row.is_in_task)
        if row.result not in FAILURES:  # A failed host still runs its `always` tasks, but keeps its failure.
            self._update_row(event, host, task, name, failure)

    def _update_row(self, event: str, host: str, task: Any, name: str, failure: str | None) -> None:
        row, play = self._results.rows[host], self._run.play.key
        if failure is not None:
            row.result = Result.UNREACHABLE if event == "runner_on_unreachable" else Result.FAILED
            row.task, row.message, row.path = name, failure, task.get_path()
            row.position = ResumePoint(play=play, step=self._fingerprints.get(task._uuid))
            self._run.reads.failed_hosts.add(host)
            self._run.reads.play_has_failed_host = True
        elif event == STARTED:
            row.result, row.task = Result.RUNNING, name
            row.position = ResumePoint(play=play, step=STARTED_PREFIX + self._fingerprint(task))
            self._results.send()

    def _update_progress(self, task: Any, name: str, *, has_ended: bool) -> None:
        """With the free strategy, the progress is that of the hosts which are furthest ahead."""
        batch, manager = self._batch, self._run.queue_manager
        if self._progress_batch is not batch:
            self._started_tasks.clear()
        notified, progress = getattr(task, "notified_hosts", None), self._results.progress
        is_over = self._progress_task != task._uuid or not progress or progress["done"] >= progress["total"]
        is_handler_running_again = notified and is_over and not has_ended
        if task._uuid not in self._started_tasks or is_handler_running_again:
            self._started_tasks.add(task._uuid)
            self._progress_batch, self._progress_task = batch, task._uuid
            failed = manager._failed_hosts.keys() | manager._unreachable_hosts.keys()
            total = 1 if task.run_once is True else len(notified or batch.selected - failed)
            play = str(self._run.play.source.get_name())
            self._results.progress = TaskProgress(play=play, task=name, done=0, total=total)
        if has_ended and self._progress_task == task._uuid and (progress := self._results.progress):
            progress["done"] += 1
            progress["total"] = max(progress["total"], progress["done"])

    def end_task(self, host: Any, task: Any) -> None:
        """Is called once Ansible has processed the task's result, and so has set its variables."""
        run = self._run
        run.changes.end_task(host)
        changes, event = run.state.take(), self._last_events.pop(host.name, None)
        if run.changes.log.is_enabled:  # The change log has the notifications, and knows which handlers have run since.
            changes = [change for change in changes if change[0] != NOTIFY_METHOD]
        self._record_task(host.name, task, changes, event)
        run.refresh_forecast()
        if run.reads.failed_hosts:
            run.reads.start_watching()
        if action_of(task) not in TASK_INCLUDES or event == SKIPPED:  # Ansible has yet to add the included tasks.
            self._finish_play_if_last_task(host)
        self._results.send()

    def _record_task(self, host: str, task: Any, changes: list[StateChange], event: str | None) -> None:
        checkpoints, occurrence = self._run.checkpoints, self._running_for_all.pop(host, None)
        if failed_hosts := self._run.reads.take_influence(host) - {host}:
            checkpoints.add_influence(host, task, failed_hosts)
        checkpoints.add_changes(host, changes, for_all=bool(occurrence))
        if occurrence and event != REAL_FAILURE and (event in (OK, SKIPPED) or task.ignore_errors is True):
            self._run.save_new_files()  # A retry skips this task, so it needs the files that the task wrote.
            checkpoints.save_run_once(occurrence, host, task, changes, failed_hosts, skipped=event == SKIPPED)

    def run_meta_task(self, execute: Wrapper, strategy: Any, task: Any, context: Any, iterator: Any, host: Any) -> Any:
        """Wraps Ansible's `_execute_meta`, which runs a `meta` task at once and without a worker."""
        run, name = self._run, host.name
        occurrence = None if task.implicit else self._begin_meta_task(name, task)
        run.reads.current_host = name
        self._last_events.pop(name, None)
        results = execute(strategy, task, context, iterator, host)
        run.changes.end_meta_task(strategy, host, task)
        failed_hosts = run.reads.take_influence(name)
        if occurrence:
            skipped = self._last_events.get(name) == SKIPPED
            run.checkpoints.save_run_once(occurrence, name, task, [], failed_hosts, skipped=skipped)
        run.checkpoints.add_changes(name, run.state.take(), for_all=True)
        run.refresh_forecast()
        self._finish_play_if_last_task(host)
        self._results.send()
        return results

    def _begin_meta_task(self, host: str, task: Any) -> RunOnceOccurrence | None:
        """Returns an occurrence if the task decides for the whole batch, so that its decision must be saved."""
        checkpoints, action = self._run.checkpoints, action_of(task)
        checkpoints.begin_task(host, task, self._fingerprint(task), for_all=action in META_ACTIONS_FOR_ALL)
        return checkpoints.count_occurrence(task) if action in ("end_play", "end_batch") else None

    def _finish_play_if_last_task(self, host: Any) -> None:
        """Lets a host be `ok` while slower hosts of its batch are still running."""
        if self._results.rows[host.name].result == Result.RUNNING:
            state, next_task = peek_next_task(self._batch.iterator, host)
            if next_task is None and not state.fail_state:
                self._run.finish_play(host.name)
