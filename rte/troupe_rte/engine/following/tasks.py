"""Follows each task from its start to its result, and stands in for those that are not to run again."""

from typing import Any

from troupe_core.api.states import Result
from troupe_rte.engine.following.batch import Batch, Occurrence
from troupe_rte.engine.following.changes import NOTIFICATION, added_host
from troupe_rte.engine.following.course import Course
from troupe_rte.engine.following.guard import HARMLESS
from troupe_rte.engine.following.roster import FAILED
from troupe_rte.engine.following.share import STARTED
from troupe_rte.engine.following.survey import INCLUDES, action_of, includes_of, step_of
from troupe_rte.engine.following.task_runs import is_handler
from troupe_rte.engine.patches.patching import Wrapper
from troupe_rte.engine.protocol import MAX_MESSAGE_CHARS, Place, Position

SOUND = ("runner_on_ok", "runner_on_skipped")
LEARNING = ("set_fact", "add_host", "group_by")


class Tasks:
    def __init__(self, course: Course) -> None:
        self._course, self._guard, self._roster = course, course.guard, course.roster
        self._steps: dict[str, str] = {}
        self._occurrences: dict[str, Occurrence] = {}
        """By host, for a task in flight that it runs for all."""
        self._last_events: dict[str, str] = {}
        self._begun: set[str] = set()
        self._latest: tuple[Batch | None, str] = None, ""

    @property
    def _batch(self) -> Batch:
        assert self._course.batch
        return self._course.batch

    def _step(self, task: Any) -> str:
        return self._steps.get(task._uuid) or self._steps.setdefault(task._uuid, step_of(task))

    def _runs_for_all(self, strategy: Any, task: Any, variables: Any) -> bool:
        from ansible.template import Templar

        # Only the linear strategy honours run_once. A handler runs again, since it answers a new change.
        if not hasattr(strategy, "_get_next_task_lockstep") or is_handler(task):
            return False
        run_once = task.run_once and Templar(strategy._loader, variables).template(task.run_once)
        # The tasks of an include do not inherit its run_once, and yet only one host gets them.
        return bool(run_once) or action_of(task) == "add_host" or any(one.run_once is True for one in includes_of(task))

    def _check(self, strategy: Any, task: Any) -> None:
        try:
            self._guard.check_reads(self._course.play)
            self._guard.check_task(self._batch, task)
        except Exception:
            strategy._wait_on_pending_results(self._batch.iterator)  # A refusal cuts no task off.
            raise

    def queue(self, queue: Wrapper, strategy: Any, host: Any, task: Any, variables: Any, *more: Any) -> None:
        batch, name, step = self._batch, host.name, self._step(task)
        self._check(strategy, task)
        batch.catch_up(step)
        for_all = self._runs_for_all(strategy, task, variables)
        batch.begin(name, step, for_all=for_all)
        self._course.follow_ups.begin_task(strategy, name, step, task, variables, for_all=for_all)
        if action_of(task) == "add_host":
            batch.adding_hosts.add(name)
        if for_all:
            occurrence = batch.occurrence(task)
            if once := self._guard.earlier_result(batch, name, occurrence, task):
                reached = [one for one in batch.trails if one not in self._course.manager._unreachable_hosts]
                batch.hand_on(once, reached if task.run_once else [name])
                self._course.follow_ups.end_task(host)
                batch.learn(
                    once["host"] if once["host"] in batch.own else name, self._course.changes.take(), for_all=True
                )
                batch.catch_up(step, through=True)
                self._course.look_ahead(if_inventory_is_new=True)
                strategy._display.display(f"not run again: its result on {once['host']} is handed on", color="cyan")
                return
            self._occurrences[name] = occurrence
        self._guard.reads.reader = name
        queue(strategy, host, task, variables, *more)

    def on_event(self, kind: str, host: str, task: Any, failure: str | None) -> None:
        self._last_events[host] = kind if failure is None else "counted"
        if host not in self._roster.rows:
            return
        row, name = self._roster.edit(host), str(task.get_name())[:MAX_MESSAGE_CHARS]
        row.busy = kind == "runner_on_start"
        self._note_position(task, name, has_ended=not row.busy)
        if row.result in FAILED:  # Its `always` goes on.
            return
        if failure is not None:
            row.result = Result.UNREACHABLE if kind == "runner_on_unreachable" else Result.FAILED
            row.task, row.message, row.path = name, failure, task.get_path()
            row.place = Place(play=self._course.play.key, step=self._steps.get(task._uuid))
            self._guard.reads.failed.add(host)
            self._guard.reads.failed_in_play = True
            self._batch.is_doomed |= bool(task.any_errors_fatal or task.run_once)
        elif row.busy:
            row.result, row.task = Result.RUNNING, name
            row.place = Place(play=self._course.play.key, step=STARTED + self._step(task))
            self._roster.send()
        if row.owed and kind not in ("runner_on_start", "runner_on_skipped"):
            row.owed = None if row.owed == Place(play=self._course.play.key, step=self._step(task)) else row.owed

    def _note_position(self, task: Any, name: str, *, has_ended: bool) -> None:
        """With the free strategy, it is that of the foremost hosts."""
        batch, manager = self._batch, self._course.manager
        if self._latest[0] is not batch:
            self._begun.clear()
        notified, position = getattr(task, "notified_hosts", None), self._roster.position
        is_over = self._latest[1] != task._uuid or not position or position["done"] >= position["total"]
        if task._uuid not in self._begun or (notified and is_over and not has_ended):  # A handler may run again.
            self._begun.add(task._uuid)
            self._latest = batch, task._uuid
            out = manager._failed_hosts.keys() | manager._unreachable_hosts.keys()
            total = 1 if task.run_once is True else len(notified or batch.own - out)
            self._roster.position = Position(
                play=str(self._course.play.source.get_name()), task=name, done=0, total=total
            )
        if has_ended and self._latest[1] == task._uuid and (position := self._roster.position):
            position["done"] += 1
            position["total"] = max(position["total"], position["done"])

    def processed(self, host: Any, task: Any) -> None:
        course, batch, name, action = self._course, self._batch, host.name, action_of(task)
        course.follow_ups.end_task(host)
        changes, event = course.changes.take(), self._last_events.pop(name, None)
        if course.follow_ups.log.is_on:  # The change log knows whether their handlers have run since.
            changes = [change for change in changes if change[0] != NOTIFICATION]
        occurrence = self._occurrences.pop(name, None)
        without = self._guard.take_missed_by(name) - {name}
        if without and action in LEARNING:
            course.without[name] = course.without.get(name, set()) | without
        elif without and action not in HARMLESS:
            batch.acted_without[name] = dict.fromkeys(without, str(task.get_name())) | batch.acted_without.get(name, {})
        batch.learn(name, changes, for_all=bool(occurrence))
        for change in changes:
            if change[0] == "add_dynamic_host":
                self._guard.check_added(added_host(change[1][0]))
        if occurrence and event != "counted" and (event in SOUND or task.ignore_errors is True):
            course.hand_on_files()
            once = batch.once(occurrence, name, task, changes)
            course.hand_on(once | {"without": without, "skipped": event == "runner_on_skipped"})
        batch.catch_up(self._step(task), through=True)
        course.look_ahead(if_inventory_is_new=True)
        if self._guard.reads.failed:
            self._guard.reads.watch()
        if action not in INCLUDES or event == "runner_on_skipped":
            self._finish_if_through(host)
        self._roster.send()

    def meta(self, execute: Wrapper, strategy: Any, task: Any, context: Any, iterator: Any, target_host: Any) -> Any:
        batch, name, action = self._batch, target_host.name, action_of(task)
        self._check(strategy, task)
        once = occurrence = None
        if not task.implicit:
            batch.catch_up(step := self._step(task))
            batch.begin(name, step, for_all=action in ("end_play", "end_batch", "refresh_inventory", "clear_facts"))
            if action in ("end_play", "end_batch"):
                once = self._guard.earlier_result(batch, name, occurrence := batch.occurrence(task), task)
        if once:  # The batch's first host decides for all, and it has.
            task._resolve_conditional = lambda *_: bool(once["ends"])
        self._guard.reads.reader = name
        self._last_events.pop(name, None)
        try:
            results = execute(strategy, task, context, iterator, target_host)
        finally:
            vars(task).pop("_resolve_conditional", None)
        self._course.follow_ups.end_meta(strategy, target_host, task)
        without = self._guard.take_missed_by(name)
        if occurrence and not once:
            ends = None if self._last_events.get(name) == "runner_on_skipped" else action
            self._course.hand_on(
                batch.once(occurrence, name, task, []) | {"ends": ends, "skipped": not ends, "without": without}
            )
        batch.learn(name, self._course.changes.take(), for_all=True)
        self._course.look_ahead(if_inventory_is_new=True)
        self._finish_if_through(target_host)
        self._roster.send()
        return results

    def _finish_if_through(self, host: Any) -> None:
        """So that a host is `ok` while slower ones go on."""
        if self._roster.rows[host.name].result == Result.RUNNING:
            state, following = self._batch.iterator.get_next_task_for_host(host, peek=True)
            if following is None and not state.fail_state:
                self._course.finish_host(host.name)
