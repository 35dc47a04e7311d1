"""Runs, in a retry or a rerun, the handlers that an earlier run notified and never ran.

The notifying task now reports `ok`, so Ansible would not notify them again. Each notification is delivered at the first
flush of handlers after the task that sent it.
"""

from collections.abc import Callable
from typing import Any

from troupe_engine.checkpoints.change_log import ChangeLog, notification_key
from troupe_engine.checkpoints.notifications import HandlerSearch, NotificationTracker, PendingNotification
from troupe_engine.checkpoints.task_runs import TaskRun
from troupe_engine.partial_runs.earlier_changes import EarlierChanges
from troupe_engine.playbook.tasks import fingerprint_of

TaskFilter = Callable[[TaskRun], bool]


class PendingHandlers(NotificationTracker):
    """Adds the notifications of earlier runs to those of this run, which the base class tracks."""

    def __init__(self, log: ChangeLog, earlier: EarlierChanges) -> None:
        super().__init__(log)
        self._without_handler: set[tuple[str, str]] = set()
        """Each host and notification for which the play has had no handler."""
        self._delivered: list[str] = []
        for host, entries in earlier.notifications.items():
            for key, entry in entries.items():
                self._pending[host][key] = PendingNotification(entry, is_due=False, is_from_earlier_run=True)

    def has_undelivered(self, host: str, play: str) -> bool:
        return any(one.is_undelivered for one in self._pending_in(host, play))

    def reach_task(self, host: str, play: str, is_this_task: TaskFilter, names: list[str], *, failed: bool) -> None:
        """Makes the task's earlier notifications due. `names` are what the task would notify in this run."""
        for one in self._pending_in(host, play):
            entry = one.entry
            if not (one.is_undelivered and is_this_task(entry["origin"])):
                continue
            if entry["is_sure"] or not (failed or names):
                one.is_due = True
            elif failed:  # If a `rescue` takes the host further, it must go without these handlers, as in Ansible.
                one.is_from_earlier_run = False
            else:
                # An interrupted task has logged its `notify` as written, which may be a template.
                for name in names:
                    sure = entry | {"name": name, "is_sure": True}
                    self._pending[host][notification_key(sure)] = PendingNotification(sure, is_from_earlier_run=True)
                    self._store(sure)
                self._store(entry | {"ran": None})  # This closes the old entry, which the new ones replace.

    def deliver(self, host: Any, play: str, is_passed: TaskFilter, search: HandlerSearch) -> list[str]:
        """Flushes all notifications that are due, and returns the names of those that came from earlier runs."""
        for one in self._pending_in(host.name, play):
            one.is_due |= one.is_undelivered and is_passed(one.entry["origin"])
        self._delivered = []
        self.flush(host, play, search)
        return [*dict.fromkeys(self._delivered)]

    def _wait_for_handlers(self, host: Any, pending: PendingNotification, handlers: list[Any]) -> None:
        from ansible import constants

        entry = pending.entry
        if not handlers and pending.is_from_earlier_run and (entry["is_sure"] or constants.ERROR_ON_MISSING_HANDLER):
            # The notification stays pending, since a role that is included later may yet bring the handler.
            self._without_handler.add((host.name, entry["name"]))
            return
        super()._wait_for_handlers(host, pending, handlers)
        if pending.is_from_earlier_run and pending.waiting_for:
            self._delivered.append(entry["name"])
            for handler in handlers:
                if fingerprint_of(handler) in pending.waiting_for:
                    handler.notify_host(host)

    def _ends_with_play(self, pending: PendingNotification) -> bool:
        """An earlier notification is kept if the host never came to its task, or if its handler is gone."""
        has_handler = (pending.entry["host"], pending.entry["name"]) not in self._without_handler
        return (pending.is_due and has_handler) or super()._ends_with_play(pending)

    def why_undelivered(self, host: str, play: str | None = None) -> str | None:
        """Says why a handler that an earlier run notified has not run on the host, if there is such a handler."""
        for one in self._pending.get(host, {}).values():
            name, its_play = one.entry["name"], one.entry["play"]
            if one.is_undelivered and play in (None, its_play):
                is_gone = (host, name) in self._without_handler
                cause = "no longer has that handler" if is_gone else "did not get as far as its handlers on this host"
                return f"an earlier run notified '{name}', and the play '{its_play}' {cause}"
        return None
