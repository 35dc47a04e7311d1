"""Tracks each notification until its handlers have run, and delivers those that earlier runs left pending."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from troupe_rte.engine.following.change_log import ChangeLog, EarlierChanges, Notification, key_of
from troupe_rte.engine.following.survey import step_of
from troupe_rte.engine.following.task_runs import Origin

# Finds the handlers of the present play that a notification's name stands for.
Search = Callable[[str], list[Any]]


@dataclass
class Pending:
    entry: Notification
    is_from_earlier_run: bool = False
    is_due: bool = True
    """Its handlers are to run at the next flush. One from an earlier run first waits for its task's turn."""
    waiting_for: set[str] | None = None
    """Once it has been flushed, the steps of the handlers that have not run yet."""

    @property
    def is_undelivered(self) -> bool:
        return self.is_from_earlier_run and self.waiting_for is None


class Notifications:
    def __init__(self, log: ChangeLog, earlier: EarlierChanges) -> None:
        self._log = log
        self._pending: dict[str, dict[Hashable, Pending]] = defaultdict(dict)
        self._without_handler: set[tuple[str, str]] = set()
        for host, entries in earlier.notifications.items():
            for key, entry in entries.items():
                self._pending[host][key] = Pending(entry, is_from_earlier_run=True, is_due=False)

    def _of(self, host: str, play: str) -> list[Pending]:
        return [one for one in self._pending.get(host, {}).values() if one.entry["play"] == play]

    def _store(self, entry: Notification) -> None:
        self._log.store(entry, entry["host"], key_of(entry))
        if entry["ran"] is None:
            del self._pending[entry["host"]][key_of(entry)]

    def add(self, entry: Notification, handlers: list[Any] | None = None) -> None:
        """With `handlers`, a handler has sent it, and Ansible has passed it on to those without waiting for a flush."""
        alike = (one for one in self._of(entry["host"], entry["play"]) if one.entry["name"] == entry["name"])
        if handlers is None and any(
            one.is_due and one.waiting_for is None and not one.is_from_earlier_run for one in alike
        ):
            return
        waiting_for = None if handlers is None else set(map(step_of, handlers))
        self._pending[entry["host"]][key_of(entry)] = Pending(entry, False, entry["is_sure"], waiting_for)
        self._store(entry)

    def has_undelivered(self, host: str, play: str) -> bool:
        return any(one.is_undelivered for one in self._of(host, play))

    def reach(self, host: str, play: str, is_here: Callable[[Origin], bool], names: list[str], *, failed: bool) -> None:
        """The host has come to the task that sent them. `names` are what that task would notify today."""
        for one in self._of(host, play):
            entry = one.entry
            if not (one.is_undelivered and is_here(entry["origin"])):
                continue
            if entry["is_sure"] or not (failed or names):
                one.is_due = True
            elif failed:  # Should a rescue take the host on, it must go without these handlers, as in Ansible.
                one.is_from_earlier_run = False
            else:
                # A task that was cut off has left its `notify` as written, which may be a template.
                for name in names:
                    sure = entry | {"name": name, "is_sure": True}
                    self._pending[host][key_of(sure)] = Pending(sure, is_from_earlier_run=True)
                    self._store(sure)
                self._store(entry | {"ran": None})

    def flush(self, host: Any, play: str, is_passed: Callable[[Origin], bool], search: Search) -> list[str]:
        """Notifies the handlers that earlier runs have left, and returns the names of those notifications."""
        from ansible import constants

        delivered = []
        for one in self._of(host.name, play):
            entry = one.entry
            one.is_due |= one.is_undelivered and is_passed(entry["origin"])
            if not one.is_due or one.waiting_for is not None:
                continue
            handlers = search(entry["name"])
            if not handlers and one.is_from_earlier_run and (entry["is_sure"] or constants.ERROR_ON_MISSING_HANDLER):
                # It stays pending, since a role that is included later may yet bring the handler.
                self._without_handler.add((host.name, entry["name"]))
                continue
            left = [handler for handler in handlers if step_of(handler) not in (entry["ran"] or ())]
            one.waiting_for = set(map(step_of, left))
            if not left:
                self._store(entry | {"ran": None})
            elif one.is_from_earlier_run:
                delivered.append(entry["name"])
                for handler in left:
                    handler.notify_host(host)
        return [*dict.fromkeys(delivered)]

    def handler_ran(self, hosts: Iterable[str], play: str, handler: str) -> None:
        for one in [one for host in hosts for one in self._of(host, play)]:
            if one.waiting_for and handler in one.waiting_for:
                one.waiting_for.remove(handler)
                one.entry["ran"] = {handler, *(one.entry["ran"] or ())} if one.waiting_for else None
                self._store(one.entry)

    def finish_play(self, host: str, play: str) -> None:
        """Ansible drops what is still pending, as after `end_host`. What never got so far in this run is kept."""
        for one in self._of(host, play):
            is_dropped = one.is_due and (host, one.entry["name"]) not in self._without_handler
            if is_dropped or not one.is_undelivered:
                self._store(one.entry | {"ran": None})

    def undelivered(self, host: str, play: str | None = None) -> str | None:
        """Says why the host lacks a handler that an earlier run has notified."""
        for one in self._pending.get(host, {}).values():
            name, its_play = one.entry["name"], one.entry["play"]
            if one.is_undelivered and play in (None, its_play):
                is_gone = (host, name) in self._without_handler
                cause = "no longer has that handler" if is_gone else "did not get as far as its handlers on this host"
                return f"an earlier run notified '{name}', and the play '{its_play}' {cause}"
        return None
