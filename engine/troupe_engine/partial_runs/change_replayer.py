"""Makes sure that what should follow from a change still follows when a retry or a rerun finishes the host.

In that run the task reports `ok`, so Ansible would neither notify its handlers nor register a changed result. This
module applies the change log of the earlier runs at the right tasks, while its base class writes the log of this run.
"""

from collections import defaultdict
from typing import Any

from troupe_engine.checkpoints.change_log import ChangeLog, HandlerStateEntry
from troupe_engine.checkpoints.change_recorder import ChangeRecorder
from troupe_engine.checkpoints.failed_host_reads import FailedHostReads
from troupe_engine.checkpoints.running_tasks import RunningTask
from troupe_engine.checkpoints.state_changes import StateRecorder
from troupe_engine.checkpoints.task_runs import TaskRun
from troupe_engine.partial_runs.lost_changes import LostChanges
from troupe_engine.partial_runs.pending_handlers import PendingHandlers
from troupe_engine.partial_runs.registered_results import RegisteredResults
from troupe_engine.partial_runs.replay import apply_keeping_facts
from troupe_engine.patches.event_markers import print_note
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.outline import HostBatch
from troupe_engine.playbook.tasks import TASK_INCLUDES, fingerprint_of
from troupe_engine.versions.tasks import action_of, registered_names

# Ansible skips an implicit flush of handlers if the host has no notification. This one matches no handler's name.
DUMMY_NOTIFICATION = "\0"


def _print_restored(host: str, names: set[str]) -> None:
    if names:
        print_note(f"changed in an earlier run: [{host}] => {', '.join(sorted(names))}")


class ChangeReplayer(ChangeRecorder):
    """Applies the change logs of earlier runs as this run comes to their tasks. `earlier_changes` has an example."""

    _notifications: PendingHandlers

    def __init__(self, log: ChangeLog, state: StateRecorder, reads: FailedHostReads, lost: LostChanges) -> None:
        from ansible.executor.play_iterator import PlayIterator

        earlier = lost.earlier
        super().__init__(log, state, PendingHandlers(log, earlier))
        self._earlier, self._lost = earlier, lost
        self._registered = RegisteredResults(earlier, state, reads)
        self._has_handler_entries = bool(earlier.notifications or earlier.handler_state)
        self._has_register_entries = bool(earlier.registered)

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            for host in self._batch.selected & iterator.host_states.keys():
                self._force_next_flush(host)

    def begin_batch(self, batch: HostBatch) -> None:
        super().begin_batch(batch)
        for host in batch.selected:
            _print_restored(host, self._registered.begin_play(host, self._play))

    def _force_next_flush(self, host: str) -> None:
        has_state = any(entry["play"] == self._play for entry in self._earlier.handler_state.get(host, ()))
        if has_state or self._notifications.has_undelivered(host, self._play):
            self._batch.iterator.get_state_for_host(host).handler_notifications.append(DUMMY_NOTIFICATION)

    def inspect_task(self, host: str, fingerprint: str, task: Any, variables: Any) -> None:
        """Notes whether a task that is about to run tests a variable whose earlier result is not known."""
        too_large = self._registered.too_large.get(host, set())
        self._lost.begin_task(host, self._batch.play, fingerprint, task, variables, too_large)

    def _record_result(self, running: RunningTask) -> None:
        if running.task_run:
            names, result = registered_names(running.task), running.result
            self._registered.forget(running.hosts, names)
            if result and running.can_change:
                self._lost.end_task(running.host, self._batch.play, names, running.notify_names, changed=result.changed)
            super()._record_result(running)  # The log gets this run's own result, before earlier ones are merged in.
            self._replay_task(running, running.task_run)
        if action_of(running.task) in TASK_INCLUDES and running.event == "skipped":
            self._replay_skipped_include(running)

    def _replay_task(self, running: RunningTask, now: TaskRun) -> None:
        """`running` has no result if it is a `run_once` task that was not run again."""
        result, counted_for = running.result, "" if running.for_all else running.host

        def is_this_task(earlier: TaskRun) -> bool:
            return self._task_runs.matches(counted_for, earlier, now)

        # Another host of the batch may have run a `run_once` task in the earlier run.
        owners = self._batch.hosts if running.for_all else [running.host]
        names, failed = result.notifications if result else [], running.event not in (None, "ok", "skipped")
        for host in self._batch.selected & owners:
            self._notifications.reach_task(host, self._play, is_this_task, names, failed=failed)
        if entries := self._registered.find(owners, self._play, is_this_task):
            for host in running.hosts:
                changed = not result or result.changed
                _print_restored(host, self._registered.restore(host, entries, now, changed=changed))

    def _replay_skipped_include(self, running: RunningTask) -> None:
        """The include's condition may be false only because its tasks have done their work in the earlier run."""
        host, fingerprint = running.host, fingerprint_of(running.task)

        def is_included(earlier: TaskRun) -> bool:
            return fingerprint in earlier["includes"]

        self._lost.skip_include(host, self._batch.play, running.task)
        self._notifications.reach_task(host, self._play, is_included, [], failed=False)
        by_task = defaultdict(list)
        for one in self._registered.find([host], self._play, is_included):
            by_task[one.entry["origin"]["task"], one.entry["origin"]["variables"]].append(one)
        for entries in reversed(by_task.values()):
            _print_restored(host, self._registered.restore(host, entries, None, changed=False))

    def end_meta_task(self, strategy: Any, host: Any, task: Any) -> None:
        if not task.implicit:
            self._lost.begin_task(host.name, self._batch.play, fingerprint_of(task), task, {}, set())
        super().end_meta_task(strategy, host, task)

    def _flush_handlers(self, host: Any, task: Any, state: Any) -> None:
        name, flush = host.name, self._latest_flush[host.name]
        is_last = task.implicit and flush["block"] == len(state._blocks) - 1

        def is_passed(earlier: TaskRun) -> bool:
            """This is also true for a task that this run did not come to, such as one in a `rescue`."""
            if task.implicit:
                return is_last or earlier["block"] <= flush["block"]
            return earlier["block"] < flush["block"] or self._task_runs.matches(name, earlier, flush)

        if delivered := self._notifications.deliver(host, self._play, is_passed, self._search_handlers):
            self._lost.add_notified(name, delivered)
            print_note(f"notified in an earlier run: [{name}] => {', '.join(delivered)}")
        remaining = self._earlier.handler_state
        for entry in list(remaining.get(name, ())):
            if entry["play"] == self._play and is_passed(entry["origin"]):
                remaining[name] = [one for one in remaining[name] if one is not entry]
                self._restore_handler_state(host, entry)
        if not is_last:
            self._force_next_flush(name)

    def _restore_handler_state(self, host: Any, entry: HandlerStateEntry) -> None:
        """Sets again what a handler set in an earlier run, unless the handler is about to run anew."""
        handlers = self._batch.iterator.handlers
        if not any(one.is_host_notified(host) and fingerprint_of(one) == entry["handler"] for one in handlers):
            for change in entry["changes"]:
                apply_keeping_facts(self._state, change)

    def _record_finished_play(self, host: str) -> None:
        self._lost.finish_play(host)
        if not self.incomplete_reason(host, self._play):
            super()._record_finished_play(host)

    def incomplete_reason(self, host: str, play: str | None = None) -> str | None:
        """Says what the host may still need. Check mode changes nothing, so it leaves that to the real run."""
        if not self.log.is_enabled:
            return None
        return self._notifications.why_undelivered(host, play) or self._lost.incomplete_reasons.get(host)

    def hosts_with_pending_handlers(self) -> set[str]:
        return set(filter(self.incomplete_reason, self._earlier.notifications))
