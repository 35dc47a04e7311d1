"""Adds to the tracking of tasks what a slice, a retry or a rerun needs.

Before each task it checks that the run may go on, and replays the hosts that are left out up to that task. A task that
runs once for a whole batch is not run a second time; its saved result is used instead.
"""

from typing import Any

from troupe_engine.checkpoints.recorder import RunOnceOccurrence
from troupe_engine.checkpoints.records import RunOnceCheckpoint
from troupe_engine.checkpoints.state_changes import StateChange
from troupe_engine.partial_runs.run_tracker import PartialRunTracker
from troupe_engine.patches.wrappers import Wrapper
from troupe_engine.protocol import ResumePoint
from troupe_engine.results.task_tracker import SKIPPED, STARTED, TaskEventTracker
from troupe_engine.versions.tasks import CONDITION_METHOD, registers_on_whole_batch
from troupe_engine.versions.variables import added_host_name


class PartialTaskEventTracker(TaskEventTracker):
    _run: PartialRunTracker

    def _check(self, strategy: Any, task: Any) -> None:
        try:
            self._run.checks.check_reads(self._run.play)
            self._run.checks.check_task(self._run.play, task)
        except Exception:
            strategy._wait_on_pending_results(self._batch.iterator)  # A refusal must not interrupt a running task.
            raise

    def _begin_task(self, strategy: Any, host: Any, task: Any, variables: Any) -> bool:
        run, name, fingerprint = self._run, host.name, self._fingerprint(task)
        self._check(strategy, task)
        run.replay.advance(fingerprint)
        run.changes.inspect_task(name, fingerprint, task, variables)
        super()._begin_task(strategy, host, task, variables)
        occurrence = self._running_for_all.get(name)
        if not (result := occurrence and run.checks.reusable_result(self._batch, name, occurrence, task)):
            return True
        del self._running_for_all[name]
        self._reuse_result(host, task, result)
        strategy._display.display(f"not run again: its earlier result on {result['host']} is used", color="cyan")
        return False

    def _reuse_result(self, host: Any, task: Any, result: RunOnceCheckpoint) -> None:
        run, selected = self._run, self._batch.selected
        reachable = [one for one in selected if one not in run.queue_manager._unreachable_hosts]
        run.replay.apply_run_once(result, reachable if registers_on_whole_batch(task) else [host.name])
        run.changes.end_task(host)
        owner = result["host"] if result["host"] in selected else host.name
        run.checkpoints.add_changes(owner, run.state.take(), for_all=True)
        run.replay.advance(self._fingerprint(task), including_task=True)
        run.refresh_forecast()

    def _update_row(self, event: str, host: str, task: Any, name: str, failure: str | None) -> None:
        super()._update_row(event, host, task, name, failure)
        if failure is not None and (task.any_errors_fatal or task.run_once):
            self._run.batch_has_fatal_failure = True
        row = self._results.rows[host]
        if row.resume_point and event not in (STARTED, SKIPPED):
            here = ResumePoint(play=self._run.play.key, step=self._fingerprint(task))
            row.resume_point = None if row.resume_point == here else row.resume_point

    def _record_task(self, host: str, task: Any, changes: list[StateChange], event: str | None) -> None:
        for method, arguments, _ in changes:
            if method == "add_dynamic_host":
                self._run.checks.check_added_host(added_host_name(arguments[0]))
        super()._record_task(host, task, changes, event)
        self._run.replay.advance(self._fingerprint(task), including_task=True)

    def run_meta_task(self, execute: Wrapper, strategy: Any, task: Any, context: Any, iterator: Any, host: Any) -> Any:
        self._check(strategy, task)
        try:
            return super().run_meta_task(execute, strategy, task, context, iterator, host)
        finally:
            vars(task).pop(CONDITION_METHOD, None)

    def _begin_meta_task(self, host: str, task: Any) -> RunOnceOccurrence | None:
        self._run.replay.advance(self._fingerprint(task))
        occurrence = super()._begin_meta_task(host, task)
        if not (result := occurrence and self._run.checks.reusable_result(self._batch, host, occurrence, task)):
            return occurrence
        # The batch's first host decided for all in an earlier run, so its decision replaces the task's `when`.
        ends = bool(result["ends"])
        setattr(task, CONDITION_METHOD, lambda *_: ends)
        return None
