"""Tracks each handler notification until its handlers have run, and writes that progress to the change log.

If the host fails in between, a retry finds in the log which handlers it must still run.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from troupe_engine.checkpoints.change_log import ChangeLog, NotifyEntry, notification_key
from troupe_engine.playbook.tasks import fingerprint_of

# Finds the handlers of the current play that a name in `notify` stands for.
HandlerSearch = Callable[[str], list[Any]]


@dataclass
class PendingNotification:
    entry: NotifyEntry
    is_due: bool = True
    """Its handlers are to run at the next flush."""
    waiting_for: set[str] | None = None
    """The fingerprints of the handlers that have not run yet. None until the notification has been flushed."""
    is_from_earlier_run: bool = False
    """Ansible does not know of such a notification. Only a retry or a rerun has any."""

    @property
    def is_undelivered(self) -> bool:
        return self.is_from_earlier_run and self.waiting_for is None


class NotificationTracker:
    def __init__(self, log: ChangeLog) -> None:
        self._log = log
        self._pending: dict[str, dict[Hashable, PendingNotification]] = defaultdict(dict)

    def _pending_in(self, host: str, play: str) -> list[PendingNotification]:
        return [one for one in self._pending.get(host, {}).values() if one.entry["play"] == play]

    def _store(self, entry: NotifyEntry) -> None:
        """Logs the entry. `ran` is None when no handler is left to run, and then the notification is closed."""
        self._log.store(entry, entry["host"], notification_key(entry))
        if entry["ran"] is None:
            del self._pending[entry["host"]][notification_key(entry)]

    def add(self, entry: NotifyEntry, handlers: list[Any] | None = None) -> None:
        """`handlers` is given if a handler sent the notification. Ansible delivers those without a further flush."""
        alike = (one for one in self._pending_in(entry["host"], entry["play"]) if one.entry["name"] == entry["name"])
        if handlers is None and any(
            one.is_due and one.waiting_for is None and not one.is_from_earlier_run for one in alike
        ):
            return  # Ansible runs a handler once per flush, however many tasks notify it.
        waiting_for = None if handlers is None else set(map(fingerprint_of, handlers))
        pending = PendingNotification(entry, is_due=entry["is_sure"], waiting_for=waiting_for)
        self._pending[entry["host"]][notification_key(entry)] = pending
        self._store(entry)

    def flush(self, host: Any, play: str, search: HandlerSearch) -> None:
        for one in self._pending_in(host.name, play):
            if one.is_due and one.waiting_for is None:
                self._wait_for_handlers(host, one, search(one.entry["name"]))

    def _wait_for_handlers(self, host: Any, pending: PendingNotification, handlers: list[Any]) -> None:
        pending.waiting_for = set(map(fingerprint_of, handlers)).difference(pending.entry["ran"] or ())
        if not pending.waiting_for:
            self._store(pending.entry | {"ran": None})

    def handler_ran(self, hosts: Iterable[str], play: str, handler: str) -> None:
        for one in [one for host in hosts for one in self._pending_in(host, play)]:
            if one.waiting_for and handler in one.waiting_for:
                one.waiting_for.remove(handler)
                one.entry["ran"] = {handler, *(one.entry["ran"] or ())} if one.waiting_for else None
                self._store(one.entry)

    def finish_play(self, host: str, play: str) -> None:
        """Ansible drops the notifications that are still pending at the end of a play, as after `end_host`."""
        for one in self._pending_in(host, play):
            if self._ends_with_play(one):
                self._store(one.entry | {"ran": None})

    def _ends_with_play(self, pending: PendingNotification) -> bool:
        return not pending.is_undelivered
