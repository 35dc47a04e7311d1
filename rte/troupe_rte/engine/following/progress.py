"""Hooks the following of a run into Ansible."""

import contextlib
import copy
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from troupe_core.api.states import Reason, Result
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.wording import some_of
from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following import facts
from troupe_rte.engine.following.changes import added_host
from troupe_rte.engine.following.course import Course, check_hosts
from troupe_rte.engine.following.outputs import OutputSender
from troupe_rte.engine.following.survey import Survey
from troupe_rte.engine.following.targets import TargetFinder
from troupe_rte.engine.following.tasks import Tasks
from troupe_rte.engine.patches import problems
from troupe_rte.engine.patches.hiding import Hiding
from troupe_rte.engine.patches.marks import Marks
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import Note, PlaybookOptions, Problem, Report, TargetChecks


class Progress:
    _course: Course
    _tasks: Tasks
    _outputs: OutputSender

    def __init__(self, options: PlaybookOptions, channel: Channel) -> None:
        self._options, self._channel = options, channel
        self._report = Report(matched=False)
        self._hiding = Hiding(options["workspace"])
        self._executor: Any = None
        self._survey: Survey | None = None
        self._has_begun = False
        self._result = 0
        self._left_out: set[str] = set()

    def install(self) -> None:
        Marks(lambda *event: self._tasks.on_event(*event)).install()
        self._hiding.install()
        problems.catch(self._note_problem)
        self._follow_plays()
        self._follow_tasks()

    def _note_problem(self, problem: Problem) -> None:
        self._report.setdefault("problem", problem)

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        """As Ansible's own error, a refusal stands in the output and ends the playbook."""
        from ansible.errors import AnsibleError

        try:
            yield
        except PermanentError as refusal:
            self._note_problem(Problem(reason=refusal.reason, message=str(refusal)))
            raise AnsibleError(str(refusal)) from None

    def _follow_plays(self) -> None:
        from ansible.executor.play_iterator import PlayIterator
        from ansible.executor.playbook_executor import PlaybookExecutor
        from ansible.executor.task_queue_manager import TaskQueueManager
        from ansible.playbook import Playbook

        @around(PlaybookExecutor, "run")
        def _(run: Wrapper, executor: Any) -> Any:
            self._executor = executor
            self._limit_hosts(executor._inventory)
            facts.follow(executor._variable_manager, self._options, self._channel)
            return run(executor)

        loaded: list[Any] = []

        # All at once, and not each in its turn: a host is not through while a later playbook has plays for it.
        @around(Playbook, "load")
        def _(load: Wrapper, path: str, **means: Any) -> Any:
            if self._executor and not self._survey:
                loaded.extend(load(one, **means) for one in (path, *self._executor._playbooks[1:]))
                self._survey = Survey([play for playbook in loaded for play in playbook.get_plays()], self._executor)
                if checks := self._options.get("target_checks"):
                    with self._refusals():
                        self._check_targets(self._survey, checks)
                if self._options["plays_nothing"]:
                    self._report_inventory(self._survey)
            return loaded.pop(0) if loaded else load(path, **means)

        @around(PlaybookExecutor, "_get_serialized_batches")
        def _(get_batches: Wrapper, executor: Any, play: Any) -> Any:
            if not self._has_begun:
                self._begin()
            batches = get_batches(executor, play)
            with self._refusals():
                self._course.begin_play(play, [[str(host.name) for host in batch] for batch in batches])
                if self._options["lists_hosts"]:
                    self._list()
            self._batches = iter(batches)
            return batches

        @around(TaskQueueManager, "run")
        def _(run: Wrapper, manager: Any, play: Any) -> Any:
            with self._refusals():
                return self._run_batch(lambda: run(manager, play=play), play, next(self._batches))

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            if self._has_begun and (batch := self._course.batch):
                batch.iterator = iterator
                iterator.batch_size = len(batch.hosts)  # For max_fail_percentage.
                self._course.changes.begin_play(iterator)

    def _report_inventory(self, survey: Survey) -> NoReturn:
        with self._refusals():
            found = survey.groups_by_host()
            check_hosts(found, len(found))
        self._report["inventory"], self._report["matched"] = found, bool(found)
        sys.exit(0)

    def _check_targets(self, survey: Survey, checks: TargetChecks) -> None:
        from ansible.utils.display import Display

        finder = TargetFinder(survey, self._executor, self._options)
        check_hosts(finder.hosts, len(finder.hosts))
        if checks["approved"] and (
            left_out := finder.check_as_recorded(checks["approved"], is_first_run=checks["is_first_run"])
        ):
            self._report["left_out"] = left_out
            self._left_out.update(left_out)
            survey.inventory_changed()
            Display().display(f"Left out, because the approval does not cover them: {some_of(left_out)}", color="cyan")
        if checks["needs_every_host"] and checks["is_first_run"]:
            finder.check_all_matched(self._options["host_limit"] or [])
        if checks["records"]:
            self._report["targets"], self._report["matched"] = finder.record(), bool(finder.hosts)
            sys.exit(0)

    def _begin(self) -> None:
        from ansible.vars.manager import VariableManager

        assert self._survey
        self._course = course = Course(
            self._options, self._channel, self._survey, self._executor._tqm, self._hiding.hide
        )
        self._tasks, self._outputs = Tasks(course), OutputSender(course, self._channel)
        self._has_begun = True
        if course.share.is_whole:
            return

        @around(VariableManager, "_get_magic_variables")
        def _(get: Wrapper, manager: Any, play: Any, *args: Any, **kwargs: Any) -> Any:
            variables = get(manager, play, *args, **kwargs)
            if course.batch and "ansible_play_batch" in variables:
                removed = set(play._removed_hosts)
                variables["ansible_play_batch"] = [host for host in course.batch.hosts if host not in removed]
                if "play_hosts" in variables:
                    # With its tag, and for this host alone.
                    variables["play_hosts"] = copy.copy(variables["play_hosts"])
                    variables["play_hosts"][:] = variables["ansible_play_batch"]
            return variables

    def _limit_hosts(self, inventory: Any) -> None:
        """By name, since --limit would take a name for a pattern or a group."""
        from ansible.utils.display import Display

        if (
            self._options["host_limit"] is None
            and self._options["part"] is None
            and "target_checks" not in self._options
        ):
            return
        limit = set(self._options["host_limit"] or ())
        if unknown := sorted(limit - {"localhost", *inventory.hosts}) if not self._options["part"] else ():
            Display().warning(f"spec.hosts names hosts that are not in the inventory: {', '.join(unknown[:20])}")

        # A host that the playbook itself adds is part of what was approved.
        @around(type(inventory), "add_dynamic_host")
        def _(add: Wrapper, asked: Any, described: Any, *args: Any, **more: Any) -> Any:
            if (name := added_host(described)) in self._left_out:
                self._left_out.remove(name)
                self._report["left_out"].remove(name)
            return add(asked, described, *args, **more)

        @around(type(inventory), "get_hosts")
        def _(
            get: Wrapper, asked: Any, pattern: Any = "all", ignore_limits: bool = False, *args: Any, **more: Any
        ) -> Any:
            hosts = get(asked, pattern, ignore_limits, *args, **more)
            if ignore_limits or asked._sources is not inventory._sources:
                return hosts
            strangers = self._course.share.strangers if self._has_begun else ()
            if not (limit or strangers or self._left_out):
                return hosts
            within = (host for host in hosts if not limit or host.name in limit)
            return [host for host in within if host.name not in strangers and host.name not in self._left_out]

    def _list(self) -> None:
        from ansible.utils.display import Display

        if (slices := self._course.slices()) is None:
            return
        manager = self._course.manager
        if manager._stats.processed:
            manager.send_callback("v2_playbook_on_stats", manager._stats)
        if not self._result:
            self._report["slices"] = slices
            hosts = sum(len(one["hosts"]) for one in slices)
            Display().display(f"{hosts} host{'s' * (hosts != 1)} in {len(slices)} slice{'s' * (len(slices) != 1)}")
        sys.exit(self._result)

    def _run_batch(self, run: Wrapper, play: Any, hosts: list[Any]) -> int:
        from ansible.executor.task_queue_manager import AnsibleEndPlay

        course = self._course
        batch = course.begin_batch([str(host.name) for host in hosts])
        ends_play = False
        try:
            if batch.own:
                course.survey.inventory.restrict_to_hosts([host for host in hosts if host.name in batch.own])
                self._result = int(run())
                if batch.is_doomed or self._result & course.manager.RUN_FAILED_BREAK_PLAY:
                    # Ansible stops when as many hosts have failed as this list holds, and those left out cannot.
                    hosts[:] = [host for host in hosts if host.name in batch.own]
            else:
                self._pass_start_at_task(play, hosts[0])
                ends_play = course.handover.has_ended(course.play.key, set(batch.hosts))
        except AnsibleEndPlay as ending:
            self._result, ends_play = int(ending.result), True
        course.end_batch(ends_play=ends_play)
        course.guard.check_reads(course.play)
        if ends_play:
            raise AnsibleEndPlay(self._result)
        return self._result

    def _pass_start_at_task(self, play: Any, host: Any) -> None:
        """The task to start at may be in a batch that is left out."""
        from ansible import context
        from ansible.executor.play_iterator import PlayIterator
        from ansible.playbook.play_context import PlayContext

        manager = self._course.manager
        if context.CLIARGS.get("start_at_task") and not manager._start_at_done:
            manager._inventory.restrict_to_hosts([host])
            variables, play_context = manager._variable_manager, PlayContext(play)
            PlayIterator(manager._inventory, play.copy(), play_context, variables, variables.get_vars(play=play))
            manager._start_at_done = play_context.start_at_task is None

    def _follow_tasks(self) -> None:
        from ansible.plugins.strategy import StrategyBase

        @around(StrategyBase, "_queue_task")
        def _(queue: Wrapper, strategy: Any, host: Any, task: Any, task_vars: Any, play_context: Any) -> None:
            self._outputs.before_task(task)
            self._tasks.queue(queue, strategy, host, task, task_vars, play_context)

        @around(StrategyBase, "_execute_meta")
        def _(execute: Wrapper, strategy: Any, task: Any, play_context: Any, iterator: Any, target_host: Any) -> Any:
            return self._tasks.meta(execute, strategy, task, play_context, iterator, target_host)

        # One at a time, which tells whose result has made a change.
        @around(StrategyBase, "_process_pending_results")
        def _(
            process: Wrapper, strategy: Any, iterator: Any, one_pass: bool = False, max_passes: int | None = None
        ) -> Any:
            results: list[Any] = []
            while len(results) != (1 if one_pass else max_passes) and (next_ := process(strategy, iterator, True)):
                results += next_
                self._course.changes.hide_new_outputs(next_[0])
                self._tasks.processed(next_[0].host, next_[0].task)
            self._outputs.after_results()
            return results

    def finish(self, code: int) -> None:
        if self._has_begun:
            self._close(code)
        self._channel.send(Note(report=self._report))

    def _close(self, code: int) -> None:
        from ansible import context

        course, report = self._course, self._report
        report["matched"] = course.matched
        if self._options["lists_hosts"] and not code:
            report.setdefault("slices", [])
        planned = {host for one in report["slices"] for host in one["hosts"]} if "slices" in report else None
        start = context.CLIARGS.get("start_at_task")
        if start and not (code or planned or course.manager._start_at_done):
            self._note_problem(Problem(reason=Reason.PLAYBOOK_ERROR, message=f"no task matches startAtTask '{start}'"))
            for host in course.roster.having(Result.OK):
                course.roster.edit(host).result = Result.PENDING
        if "problem" not in report:
            course.close(succeeded=not code, planned=planned)
        elif report["problem"]["reason"] == Reason.INCOMPLETE:
            for host in course.roster.having(Result.PENDING, Result.RUNNING, Result.FAILED):
                row = course.roster.edit(host)
                row.result, row.message = Result.INCOMPLETE, report["problem"]["message"]
        course.roster.send()
        self._outputs.close()
