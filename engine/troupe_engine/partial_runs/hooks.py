"""Hooks a slice, a retry or a rerun into ansible-playbook, on top of the hooks that every run has.

Ansible still sees the whole inventory and forms the usual batches. These hooks narrow each batch to the selected hosts
just before it runs. In the first run of a sliced Job they also stop the playbook once the hosts can be divided.
"""

import copy
import sys
from typing import Any

from troupe_core.api.states import Reason, Result
from troupe_engine.channel import Channel
from troupe_engine.partial_runs.errors import IncompleteError
from troupe_engine.partial_runs.run_tracker import PartialRunTracker
from troupe_engine.partial_runs.slicing import plan_slices
from troupe_engine.partial_runs.task_tracker import PartialTaskEventTracker
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.outline import HostBatch, PlaybookOutline
from troupe_engine.protocol import PlaybookOptions
from troupe_engine.results.hooks import PlaybookHooks
from troupe_engine.results.outputs import OutputSender
from troupe_engine.versions.tasks import action_of


class PartialRunHooks(PlaybookHooks):
    _run: PartialRunTracker

    def __init__(self, options: PlaybookOptions, channel: Channel) -> None:
        super().__init__(options, channel)
        self._partial = options["partial_run"]
        self._scope = self._partial["scope"]

    def _create_trackers(self, outline: PlaybookOutline) -> None:
        self._run = PartialRunTracker(self._options, self._channel, outline, self._result_masker.add_secret)
        self._tasks, self._outputs = PartialTaskEventTracker(self._run), OutputSender(self._run)
        self._outputs.is_partly_lost = self._run.saved.is_partly_lost
        self._host_filter.excluded = self._run.selection.hosts_added_since_first_run
        if self._scope:
            self._show_whole_batch_to_templates()

    def _show_whole_batch_to_templates(self) -> None:
        """Makes `ansible_play_batch` list the hosts that are left out too, as it would in a whole run."""
        from ansible.vars.manager import VariableManager

        @around(VariableManager, "_get_magic_variables")
        def _(get: Wrapper, manager: Any, play: Any, *args: Any, **kwargs: Any) -> Any:
            variables = get(manager, play, *args, **kwargs)
            if self._run.batch and "ansible_play_batch" in variables:
                removed = set(play._removed_hosts)
                variables["ansible_play_batch"] = [host for host in self._run.batch.hosts if host not in removed]
                if "play_hosts" in variables:
                    # The copy keeps the tag with which Ansible marks this name as deprecated.
                    variables["play_hosts"] = copy.copy(variables["play_hosts"])
                    variables["play_hosts"][:] = variables["ansible_play_batch"]
            return variables

    def _begin_play(self, play: Any, batches: list[list[str]]) -> None:
        super()._begin_play(play, batches)
        if self._partial["plans_slices"]:
            self._exit_if_slices_are_planned()

    def _exit_if_slices_are_planned(self) -> None:
        from ansible.utils.display import Display

        run, manager = self._run, self._run.queue_manager
        assert self._partial["slicing"]
        if not (plan := plan_slices(run.play, run.outline, run.selection.selects, self._partial["slicing"])):
            return
        run.checkpoints.save(plan.checkpoint)
        if manager._stats.processed:  # The plays on localhost get their recap.
            manager.send_callback("v2_playbook_on_stats", manager._stats)
        if not self._batch_code:
            self._report["slices"] = plan.slices
            hosts, slices = sum(len(one["hosts"]) for one in plan.slices), len(plan.slices)
            Display().display(f"{hosts} host{'s' * (hosts != 1)} in {slices} slice{'s' * (slices != 1)}")
        sys.exit(self._batch_code)

    def _run_batch(self, run: Wrapper, play: Any, batch: HostBatch, hosts: list[Any]) -> None:
        from ansible.executor.task_queue_manager import AnsibleEndPlay

        failed_elsewhere = self._count_failed_in_other_slices(batch)
        if 0 < failed_elsewhere == len(batch.hosts):  # Slices that ran side by side saw none of each other's failures.
            raise IncompleteError(f"every host of a batch failed in the play '{batch.play.key}', which ends a playbook")
        if not batch.selected:
            self._pass_start_at_task(play, hosts[0])
            if self._run.saved.has_play_ended(batch.play.key, set(batch.hosts)):
                raise AnsibleEndPlay(self._batch_code)
            return
        selected = [host for host in hosts if host.name in batch.selected]
        self._run.outline.inventory.restrict_to_hosts(selected)
        failed_before = self._count_failed()
        super()._run_batch(run, play, batch, hosts)
        failed = self._count_failed() - failed_before
        if (
            self._batch_code & self._run.queue_manager.RUN_FAILED_BREAK_PLAY
            or (self._run.batch_has_fatal_failure and failed >= len(selected))
            or failed + failed_elsewhere == len(batch.hosts)
        ):
            self._report["playbook_stopped"] = True
            # Ansible stops the playbook if as many hosts have failed as its list of the batch holds. The hosts that
            # are left out cannot fail, so they are removed from that list.
            hosts[:] = selected

    def _count_failed(self) -> int:
        manager = self._run.queue_manager
        return len(manager._failed_hosts) + len(manager._unreachable_hosts)

    def _count_failed_in_other_slices(self, batch: HostBatch) -> int:
        """Only a Job with a failure budget starts a slice after another one has failed."""
        plays = self._scope.get("failed_in_other_slices") if self._scope else None
        return sum(plays.get(host) == batch.play.key for host in batch.hosts) if plays else 0

    def _pass_start_at_task(self, play: Any, host: Any) -> None:
        """The task for `--start-at-task` may be in a batch that is skipped. Later plays must then run in full."""
        from ansible import context
        from ansible.executor.play_iterator import PlayIterator
        from ansible.playbook.play_context import PlayContext

        manager = self._run.queue_manager
        if context.CLIARGS.get("start_at_task") and not manager._start_at_done:
            manager._inventory.restrict_to_hosts([host])
            variables, play_context = manager._variable_manager, PlayContext(play)
            # A new iterator looks for the task, and clears `start_at_task` if it finds it.
            PlayIterator(manager._inventory, play.copy(), play_context, variables, variables.get_vars(play=play))
            manager._start_at_done = play_context.start_at_task is None

    def _close_results(self, exit_code: int) -> None:
        run, report = self._run, self._report
        if self._partial["plans_slices"] and not exit_code:
            run.hosts_left_to_slices = {host for one in report.setdefault("slices", []) for host in one["hosts"]}
        super()._close_results(exit_code)
        if exit_code and run.play is not run.outline.plays[-1]:  # After a failure, Ansible starts no further playbook.
            report["playbook_stopped"] = True
        if (problem := report.get("problem")) and problem["reason"] == Reason.INCOMPLETE:
            for host in run.results.hosts_with(Result.PENDING, Result.RUNNING, Result.FAILED):
                row = run.results.edit(host)
                row.result, row.message = Result.INCOMPLETE, problem["message"]
        # The hosts that an earlier run finished may have set outputs, which are lost with that run's checkpoints.
        tasks = (task for play in run.outline.plays for task in run.outline.tasks(play))
        if run.saved.is_partly_lost and any(action_of(task) == "set_stats" for task in tasks):
            self._outputs.send_as_lost()
