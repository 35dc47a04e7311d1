"""Hooks the tracking of results into ansible-playbook, by wrapping the methods that start plays, batches and tasks.

Callback plugins would not do: they are not told of batches, and they cannot stop a run or leave a host out.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from troupe_core.api.states import Reason, Result
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.phrases import some_of
from troupe_engine.channel import Channel
from troupe_engine.patches import playbook_errors
from troupe_engine.patches.event_markers import EventMarkers, print_note
from troupe_engine.patches.host_logins import CredentialMatcher, HostLogins
from troupe_engine.patches.inventory_sources import InventorySources
from troupe_engine.patches.result_masking import ResultMasker
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.outline import HostBatch, PlaybookOutline
from troupe_engine.playbook.targets import TargetFinder
from troupe_engine.protocol import HostScope, PlaybookOptions, PlaybookUpdate, Report, RunProblem, TargetChecks
from troupe_engine.results import facts
from troupe_engine.results.host_filter import HostFilter
from troupe_engine.results.outputs import OutputSender
from troupe_engine.results.run_tracker import RunTracker, check_host_limits
from troupe_engine.results.task_tracker import TaskEventTracker
from troupe_engine.versions.literals import as_literal
from troupe_engine.versions.task_results import TaskResult


class PlaybookHooks:
    """Call `install` before ansible-playbook starts, and `finish` when it exits. `PartialRunHooks` extends this."""

    # These three are created when the first play starts.
    _run: RunTracker
    _tasks: TaskEventTracker
    _outputs: OutputSender
    _scope: HostScope | None = None
    """Only a run of some of the Job's hosts has a scope."""

    def __init__(self, options: PlaybookOptions, channel: Channel) -> None:
        self._options, self._channel = options, channel
        self._report = Report(matched=False)
        self._result_masker = ResultMasker(options["workspace"])
        self._host_filter = HostFilter(options["host_limit"] or (), options.get("host_pattern"))
        self._inventories = InventorySources(options.get("inventories", []))
        self._credentials = CredentialMatcher(self._inventories)
        self._executor: Any = None
        self._outline: PlaybookOutline | None = None
        self._has_begun = False
        self._batch_code = 0
        """What Ansible's `TaskQueueManager.run` returned for the latest batch."""

    def install(self) -> None:
        EventMarkers(lambda *event: self._tasks.on_event(*event)).install()
        self._result_masker.install()
        playbook_errors.report_playbook_errors(self._report_problem)
        self._inventories.install()
        HostLogins(self._options, self._credentials).install()
        self._hook_loading()
        self._hook_plays()
        self._hook_tasks()

    def _report_problem(self, problem: RunProblem) -> None:
        self._report.setdefault("problem", problem)

    @contextlib.contextmanager
    def _as_ansible_error(self) -> Iterator[None]:
        """Turns Troupe's own errors into Ansible's, which Ansible prints in the output before it ends the playbook."""
        from ansible.errors import AnsibleError

        try:
            yield
        except PermanentError as error:
            self._report_problem(RunProblem(reason=error.reason, message=str(error)))
            raise AnsibleError(str(error)) from None

    def _hook_loading(self) -> None:
        from ansible.executor.playbook_executor import PlaybookExecutor
        from ansible.inventory.manager import InventoryManager
        from ansible.playbook import Playbook

        @around(PlaybookExecutor, "run")
        def _(run: Wrapper, executor: Any) -> Any:
            self._executor = executor
            with self._as_ansible_error():
                self._limit_hosts(executor._inventory)
                self._credentials.update()
            facts.install(executor._variable_manager, self._options, self._channel)
            return run(executor)

        @around(InventoryManager, "parse_sources")
        def _(parse: Wrapper, *args: Any, **kwargs: Any) -> Any:
            with self._as_ansible_error():
                return parse(*args, **kwargs)

        loaded: list[Any] = []

        # Ansible loads each playbook in its turn. All are loaded at once here, because a host has not finished
        # while a later playbook has plays for it.
        @around(Playbook, "load")
        def _(load: Wrapper, path: str, **kwargs: Any) -> Any:
            if self._executor and not self._outline:
                loaded.extend(load(one, **kwargs) for one in (path, *self._executor._playbooks[1:]))
                plays = [play for playbook in loaded for play in playbook.get_plays()]
                self._outline = PlaybookOutline(plays, self._executor)
                with self._as_ansible_error():
                    if checks := self._options.get("target_checks"):
                        self._check_targets(self._outline, checks)
                    if self._options["plays_nothing"]:
                        self._report_inventory(self._outline)
            return loaded.pop(0) if loaded else load(path, **kwargs)

    def _limit_hosts(self, inventory: Any) -> None:
        from ansible.utils.display import Display

        if not self._scope and (unknown := sorted(self._host_filter.limit - {"localhost", *inventory.hosts})):
            Display().warning(f"spec.hosts names hosts that are not in the inventory: {', '.join(unknown[:20])}")
        if pattern := self._host_filter.pattern:
            self._executor._variable_manager._options_vars.setdefault("ansible_limit", as_literal(pattern))
        if self._host_filter.limit or pattern or self._scope or "target_checks" in self._options:
            self._host_filter.install(inventory)

    def _report_inventory(self, outline: PlaybookOutline) -> NoReturn:
        found = outline.groups_by_host()
        check_host_limits(found, len(found))
        self._report["inventory"], self._report["matched"] = found, bool(found)
        self._report["unmatched_patterns"] = self._credentials.unmatched_patterns()
        sys.exit(0)

    def _check_targets(self, outline: PlaybookOutline, checks: TargetChecks) -> None:
        """Records the hosts that an approval is to cover, or compares them with those that it did cover."""
        finder = TargetFinder(outline, self._options, self._credentials)
        check_host_limits(finder.hosts, len(finder.hosts))
        scope = None if checks["is_first_run"] else self._scope
        if checks["approved"] and (left_out := finder.check_against_approved(checks["approved"], scope)):
            self._host_filter.unapproved = dict.fromkeys(left_out)
            outline.clear_cache()
            print_note(f"Left out, because the approval does not cover them: {some_of(left_out)}")
        if checks["needs_every_host"] and checks["is_first_run"]:
            finder.check_all_matched(self._options["host_limit"] or [])
        if checks["records"]:
            self._report["targets"], self._report["matched"] = finder.record(), bool(finder.hosts)
            sys.exit(0)

    def _hook_plays(self) -> None:
        from ansible.executor.play_iterator import PlayIterator
        from ansible.executor.playbook_executor import PlaybookExecutor
        from ansible.executor.task_queue_manager import TaskQueueManager

        @around(PlaybookExecutor, "_get_serialized_batches")
        def _(get_batches: Wrapper, executor: Any, play: Any) -> Any:
            if not self._has_begun:
                assert self._outline
                self._create_trackers(self._outline)
                self._has_begun = True
            batches = get_batches(executor, play)
            with self._as_ansible_error():
                self._begin_play(play, [[str(host.name) for host in batch] for batch in batches])
            self._batches = iter(batches)
            return batches

        @around(TaskQueueManager, "run")
        def _(run: Wrapper, manager: Any, play: Any) -> Any:
            with self._as_ansible_error():
                return self._track_batch(lambda: run(manager, play=play), play, next(self._batches))

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            if self._has_begun and (batch := self._run.batch):
                batch.iterator = iterator
                iterator.batch_size = len(batch.hosts)  # `max_fail_percentage` is a share of the whole batch.
                self._run.state.begin_batch(iterator)

    def _create_trackers(self, outline: PlaybookOutline) -> None:
        self._run = RunTracker(self._options, self._channel, outline, self._result_masker.add_secret)
        self._tasks, self._outputs = TaskEventTracker(self._run), OutputSender(self._run)

    def _begin_play(self, play: Any, batches: list[list[str]]) -> None:
        self._run.begin_play(play, batches)

    def _track_batch(self, run: Wrapper, play: Any, hosts: list[Any]) -> int:
        from ansible.executor.task_queue_manager import AnsibleEndPlay

        batch = self._run.begin_batch([str(host.name) for host in hosts])
        try:
            self._run_batch(run, play, batch, hosts)
        except AnsibleEndPlay as ending:
            self._batch_code = int(ending.result)
            self._run.end_batch(ends_play=True)
            raise
        self._run.end_batch(ends_play=False)
        return self._batch_code

    def _run_batch(self, run: Wrapper, play: Any, batch: HostBatch, hosts: list[Any]) -> None:
        self._batch_code = int(run())

    def _hook_tasks(self) -> None:
        from ansible.plugins.strategy import StrategyBase

        @around(StrategyBase, "_queue_task")
        def _(queue: Wrapper, strategy: Any, host: Any, task: Any, task_vars: Any, play_context: Any) -> None:
            with self._as_ansible_error():
                self._credentials.update()  # Otherwise each worker would match all hosts again.
            self._outputs.before_task(task)
            self._tasks.queue_task(queue, strategy, host, task, task_vars, play_context)

        @around(StrategyBase, "_execute_meta")
        def _(execute: Wrapper, strategy: Any, task: Any, play_context: Any, iterator: Any, target_host: Any) -> Any:
            return self._tasks.run_meta_task(execute, strategy, task, play_context, iterator, target_host)

        # Ansible is made to process one result at a time, which shows whose result has set which variables.
        @around(StrategyBase, "_process_pending_results")
        def _(
            process: Wrapper, strategy: Any, iterator: Any, one_pass: bool = False, max_passes: int | None = None
        ) -> Any:
            results: list[Any] = []
            while len(results) != (1 if one_pass else max_passes) and (new := process(strategy, iterator, True)):
                results += new
                self._run.state.mask_outputs_if_no_log(new[0])
                result = TaskResult(new[0])
                self._tasks.end_task(result.host, result.task)
            self._outputs.after_results()
            return results

    def finish(self, exit_code: int) -> None:
        """Sends the final rows, the outputs and the run's report."""
        if self._has_begun:
            self._report["matched"] = self._run.has_matched_a_host
            self._close_results(exit_code)
            self._run.results.send()
            self._outputs.close()
        self._report["left_out"] = list(self._host_filter.unapproved)
        self._channel.send(PlaybookUpdate(report=self._report))

    def _close_results(self, exit_code: int) -> None:
        from ansible import context

        start, results = context.CLIARGS.get("start_at_task"), self._run.results
        # Ansible skips every task and exits with 0 if none has the name to start at.
        if start and not (exit_code or self._report.get("slices") or self._run.queue_manager._start_at_done):
            message = f"no task matches startAtTask '{start}'"
            self._report_problem(RunProblem(reason=Reason.PLAYBOOK_ERROR, message=message))
            for host in results.hosts_with(Result.OK):
                results.edit(host).result = Result.PENDING
        if "problem" not in self._report:
            self._run.close(succeeded=not exit_code)
