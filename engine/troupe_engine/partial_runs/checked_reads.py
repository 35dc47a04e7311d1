"""Fails a template that reads what a slice or a retry does not have, such as a fact of a host in another slice.

Without this check the template would quietly get an undefined or outdated value, and a default might hide that.
"""

from collections.abc import Callable
from typing import Any

from troupe_engine.checkpoints.failed_host_reads import PLAY_HOST_LISTS, FailedHostReads, is_undefined
from troupe_engine.playbook.outline import VariableSummary
from troupe_engine.versions.variables import cached_facts


class CheckedReads(FailedHostReads):
    """The base class watches the templates in Ansible's workers, and carries their reports to the main process."""

    def __init__(self, summarize: Callable[[], VariableSummary], variable_manager: Any) -> None:
        super().__init__(summarize, variable_manager)
        self.unknown_hosts: set[str] = set()
        """The hosts that in a whole run would have set variables which this run does not have."""
        self.groups_are_partial = False
        """A `group_by` has run without some hosts, so `groups` and the play's host lists are too short."""
        self._refusal: str | None = None

    def _on_variable(self, name: str) -> None:
        if self.groups_are_partial and (name == "groups" or name.startswith(PLAY_HOST_LISTS)):
            self._refuse(f"reads '{name}' after a group_by on hosts that are not in this run")
        super()._on_variable(name)

    def _on_host_variable(self, host: str, name: str | None, value: Any) -> None:
        if host != self.current_host and host in self.unknown_hosts and self._may_differ(host, name, value):
            self._refuse(f"reads {f'{name!r}' if name else 'all variables'} of {host}, which this run does not have")
        super()._on_host_variable(host, name, value)

    def _may_differ(self, host: str, name: str | None, value: Any) -> bool:
        if name in self._names_set_by_tasks() or self._is_yet_to_be_set(name, value):
            return True
        if self._summary["opaque"] and is_undefined(name, value) and not str(name).startswith("ansible_"):
            return True
        # A whole run would have replaced a fact from the cache with a newly gathered one.
        cached = cached_facts(self._variable_manager, host) if self._summary["gathers"] else None
        return cached is not None and name in ("ansible_facts", *cached)

    def _refuse(self, cause: str) -> None:
        """The main process is told too, because `ignore_errors` or a `rescue` could swallow the task's error."""
        from ansible.errors import AnsibleError

        self._send_report("refused", cause)
        raise AnsibleError(f"this task {cause}")

    def _on_report(self, kind: str, text: str) -> None:
        if kind == "refused":
            self._refusal = self._refusal or text
        else:
            super()._on_report(kind, text)

    def first_refusal(self) -> str | None:
        self._receive_reports()
        return self._refusal
