"""Makes sure that what follows from a change still follows when a later run finishes the host.

In that run the task reports `ok`, so Ansible would neither notify its handlers nor register a changed result.
"""

from collections import defaultdict
from typing import Any

from troupe_rte.engine.following.batch import Batch
from troupe_rte.engine.following.change_log import (
    ChangeLog,
    EarlierChanges,
    Finished,
    FinishedPlay,
    HandlerEffects,
    Marker,
    Notification,
)
from troupe_rte.engine.following.changes import Change, Changes, host_of
from troupe_rte.engine.following.lessons import Handover
from troupe_rte.engine.following.lost_changes import LostChanges
from troupe_rte.engine.following.notifications import Notifications
from troupe_rte.engine.following.reads import Reads
from troupe_rte.engine.following.registered import RegisteredChanges
from troupe_rte.engine.following.running_tasks import RunningTask, RunningTasks
from troupe_rte.engine.following.share import Share
from troupe_rte.engine.following.survey import INCLUDES, Survey, action_of, includes_of, registered_names, step_of
from troupe_rte.engine.following.task_runs import Origin, Origins, as_list, end_of_section, is_handler
from troupe_rte.engine.patches.patching import Wrapper, around

# Ansible skips the flush at the end of a section if the host has no notification. No handler has this name.
KEEP_FLUSH = "\0"


def _say(line: str) -> None:
    from ansible.utils.display import Display

    Display().display(line, color="cyan")


def _say_changed(host: str, names: set[str]) -> None:
    if names:
        _say(f"changed in an earlier run: [{host}] => {', '.join(sorted(names))}")


def _outermost(handler: Any) -> Any:
    """The handler that was notified, for a task that it has included."""
    return [handler, *filter(is_handler, includes_of(handler))][-1]


class FollowUps:
    def __init__(
        self,
        log: ChangeLog,
        handover: Handover,
        share: Share,
        changes: Changes,
        reads: Reads,
        survey: Survey,
        *,
        lists_hosts: bool,
    ) -> None:
        from ansible.executor.play_iterator import PlayIterator

        self.log, self._changes, self._earlier = log, changes, EarlierChanges(handover.changes)
        self._registered = RegisteredChanges(log, self._earlier, changes, reads)
        self._lost = LostChanges(self._earlier, share, survey, forgotten=handover.forgotten)
        self._notifications = Notifications(self.log, self._earlier)
        self._running = RunningTasks(self.log)
        self._flushes: dict[str, Origin] = {}
        """The latest flush of handlers on each host."""
        self._has_entries = bool(self._earlier.notifications or self._earlier.effects)
        self._strategy: Any = None
        self.log.store(self._lost.start(lists_hosts=lists_hosts))
        self.log.hold(Marker(what="end"))

        @around(PlayIterator, "__init__")
        def _(create: Wrapper, iterator: Any, *args: Any, **kwargs: Any) -> None:
            create(iterator, *args, **kwargs)
            for host in self._batch.own.intersection(iterator.host_states):
                self._keep_flush(host)

    def begin_batch(self, batch: Batch) -> None:
        self._batch, self._play, self._origins = batch, batch.play.key, Origins()
        for host in batch.trails:
            _say_changed(host, self._registered.begin_play(host, self._play))

    def _keep_flush(self, host: str) -> None:
        has_effects = any(entry["play"] == self._play for entry in self._earlier.effects.get(host, ()))
        if has_effects or self._notifications.has_undelivered(host, self._play):
            self._batch.iterator.get_state_for_host(host).handler_notifications.append(KEEP_FLUSH)

    def _search(self, name: str) -> list[Any]:
        return list(self._strategy.search_handlers_by_notification(name, self._batch.iterator))

    def begin_task(self, strategy: Any, host: str, step: str, task: Any, variables: Any, *, for_all: bool) -> None:
        self._strategy = strategy
        too_large = self._registered.too_large.get(host, set())
        self._lost.begin_task(host, self._batch.play, step, task, variables, too_large)
        origin, hosts = None, [host]
        if task.notify or task.register:
            block = self._batch.iterator.get_state_for_host(host).cur_block
            origin = self._origins.count("" if for_all else host, task, block)
        if for_all and task.run_once:
            hosts = list(self._batch.trails)
        elif is_handler(task) and task.run_once and hasattr(strategy, "_get_next_task_lockstep"):
            hosts = [host, *(one.name for one in task.notified_hosts if one.name != host)]
        # What a handler notifies belongs to the flush, since that handler may not run again.
        sender = self._flushes.get(host, origin) if is_handler(task) else origin
        self._running.add(RunningTask(host, self._play, task, origin, sender, hosts, for_all))

    def end_task(self, host: Any) -> None:
        """Ansible has processed the result. A `run_once` task that was not run again has none."""
        if not (running := self._running.get(host.name)):
            return
        task = running.task
        if running.origin:
            self._record(running, running.origin)
            self._restore(running, running.origin)
        if action_of(task) in INCLUDES and running.event == "skipped":
            self._skip_include(running)
        if is_handler(task) and running.event in ("ok", "skipped", "ignored"):
            self._record_effects(running)
            self._end_handler(host, task, running.hosts, has_included=running.event == "ok")
        self._running.end(host.name)

    def _record(self, running: RunningTask, origin: Origin) -> None:
        host, names, result = running.host, registered_names(running.task), running.result
        self._registered.forget(running.hosts, names)
        if not (result and running.can_change):
            return
        notifications = result.notifications or [*map(str, as_list(running.task.notify))]
        self._lost.end_task(host, self._batch.play, names, notifications, changed=result.changed)
        if not result.changed or result.raw.task.check_mode is True:
            return
        is_ok = running.event == "ok"
        if names:
            failed, for_all = not is_ok, len(running.hosts) > 1
            self._registered.record(host, self._play, origin, names, failed=failed, for_all=for_all)
        for name in notifications if running.event != "ignored" else ():
            # Ansible has just searched too, so this does not settle the names of handlers any earlier.
            handlers = self._search(name) if is_ok else None
            if handlers != []:
                entry: Notification = running.notification(name, is_sure=is_ok)
                self._notifications.add(entry, handlers if is_handler(running.task) else None)
                self._has_entries = True

    def _restore(self, running: RunningTask, origin: Origin) -> None:
        result, counted_for = running.result, "" if running.for_all else running.host

        def is_here(earlier: Origin) -> bool:
            return self._origins.matches(counted_for, earlier, origin)

        # Another host of the batch may have run a `run_once` task in the earlier run.
        owners = self._batch.hosts if running.for_all else [running.host]
        names, failed = result.notifications if result else [], running.event not in (None, "ok", "skipped")
        for host in self._batch.own.intersection(owners):
            self._notifications.reach(host, self._play, is_here, names, failed=failed)
        if entries := self._registered.earlier(owners, self._play, is_here):
            for host in running.hosts:
                self._restore_variables(host, entries, origin, changed=not result or result.changed)

    def _restore_variables(self, host: str, entries: list[Any], now: Origin | None, *, changed: bool) -> None:
        _say_changed(host, self._registered.restore(host, entries, now, changed=changed))

    def _skip_include(self, running: RunningTask) -> None:
        step = step_of(running.task)

        def is_inside(origin: Origin) -> bool:
            return step in origin["includes"]

        self._lost.skip_include(running.host, self._batch.play, running.task)
        self._notifications.reach(running.host, self._play, is_inside, [], failed=False)
        by_task = defaultdict(list)
        for timed in self._registered.earlier([running.host], self._play, is_inside):
            by_task[timed[1]["origin"]["task"], timed[1]["origin"]["variables"]].append(timed)
        for entries in reversed(by_task.values()):
            self._restore_variables(running.host, entries, None, changed=False)

    def _record_effects(self, running: RunningTask) -> None:
        by_host: dict[str, list[Change]] = defaultdict(list)
        for change in self._changes.peek() if running.event != "skipped" else ():
            by_host[named if (named := host_of(change) or "") in self._batch.own else running.host].append(change)
        for host, changes in by_host.items():
            origin, handler = self._flushes[running.host], step_of(_outermost(running.task))
            entry = HandlerEffects(
                what="effects", host=host, play=self._play, origin=origin, handler=handler, changes=changes
            )
            if self.log.has_room_for(entry):
                self.log.store(entry, host)
                self._has_entries = True
            else:
                running.hosts.clear()  # It counts as not yet run, so a later run gets its effects by running it.

    def _end_handler(self, host: Any, task: Any, hosts: list[str], *, has_included: bool = False) -> None:
        """A handler that includes tasks has run only when the last of those has."""
        if has_included and action_of(task) in INCLUDES:
            return
        handler = _outermost(task)
        if handler is not task:
            _, following = self._batch.iterator.get_next_task_for_host(host, peek=True)
            if is_handler(following) and _outermost(following)._uuid == handler._uuid:
                return
        self._notifications.handler_ran(hosts, self._play, step_of(handler))

    def end_meta(self, strategy: Any, host: Any, task: Any) -> None:
        self._strategy = strategy
        state = self._batch.iterator.get_state_for_host(host.name)
        if not task.implicit:
            self._lost.begin_task(host.name, self._batch.play, step_of(task), task, {}, set())
        if is_handler(task):
            self._end_handler(host, task, [host.name])
        elif action_of(task) == "flush_handlers" and state.run_state.name == "HANDLERS":
            self._flush(host, task, state)

    def _flush(self, host: Any, task: Any, state: Any) -> None:
        block, name = int(state.cur_block), host.name
        is_last = task.implicit and block == len(state._blocks) - 1
        here = self._flushes[name] = end_of_section(block) if task.implicit else self._origins.count(name, task, block)

        def is_passed(origin: Origin) -> bool:
            """Also for a task that this run does not come to, such as one in a `rescue`."""
            if task.implicit:
                return is_last or origin["block"] <= block
            return origin["block"] < block or self._origins.matches(name, origin, here)

        if delivered := self._notifications.flush(host, self._play, is_passed, self._search):
            self._lost.deliver(name, delivered)
            _say(f"notified in an earlier run: [{name}] => {', '.join(delivered)}")
        for entry in list(self._earlier.effects.get(name, ())):
            if entry["play"] == self._play and is_passed(entry["origin"]):
                self._earlier.effects[name] = [one for one in self._earlier.effects[name] if one is not entry]
                self._repeat_effects(host, entry)
        if not is_last:
            self._keep_flush(name)

    def _repeat_effects(self, host: Any, entry: HandlerEffects) -> None:
        handlers = self._batch.iterator.handlers
        if not any(one.is_host_notified(host) and step_of(one) == entry["handler"] for one in handlers):
            for change in entry["changes"]:
                self._changes.repeat_keeping_facts(change)

    def finish_play(self, host: str) -> bool:
        """Returns whether the host has had all that follows from its changes in this play."""
        self._running.finish_play(host)
        self._notifications.finish_play(host, self._play)
        self._lost.finish_play(host)
        if self.lacks(host, self._play):
            return False
        if self._registered.are_any:
            self.log.store(FinishedPlay(what="finished_play", host=host, play=self._play), host)
        return True

    def lacks(self, host: str, play: str | None = None) -> str | None:
        """Says what the host may still need. Check mode changes nothing, so it leaves that to the real run."""
        return (self._notifications.undelivered(host, play) or self._lost.cause(host)) if self.log.is_on else None

    def lacking_hosts(self) -> set[str]:
        return set(filter(self.lacks, self._earlier.notifications))

    def finish_host(self, host: str, *, is_incomplete: bool = False) -> None:
        if not is_incomplete:
            self.log.release(host)
        if self._has_entries or self._registered.are_any:
            self.log.store(Finished(what="finished", host=host, is_incomplete=is_incomplete))
