"""Detects templates that read a value which is different because a host has failed.

Examples are `ansible_play_hosts`, a group from `group_by`, and a variable that the failed host never got to set. A
retry of the failed host does not run such a task again, so the checkpoints must say that its result depended on the
failure.
"""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from jinja2.utils import missing as UNDEFINED

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.playbook.outline import VariableSummary
from troupe_engine.playbook.tasks import is_fact_name
from troupe_engine.versions import templating
from troupe_engine.versions.variables import host_of_variables

PLAY_HOST_LISTS = ("ansible_play_hosts", "ansible_play_batch", "play_hosts")
# A report stays far below PIPE_BUF, so that the writes of several workers cannot interleave.
MAX_REPORT_CHARS = 600


def is_undefined(name: str | None, value: Any) -> bool:
    return value is UNDEFINED or (name == "ansible_facts" and not value)


class FailedHostReads:
    """Ansible evaluates templates in forked workers. Each inherits a copy of this object and reports over a pipe."""

    def __init__(self, summarize: Callable[[], VariableSummary], variable_manager: Any) -> None:
        self.failed_hosts: set[str] = set()
        self.play_has_failed_host = False
        self.regrouped_hosts: set[str] = set()
        """The hosts that `group_by` has put into a group."""
        self.dynamic_groups: set[str] = set()
        """The groups that had no hosts when the playbook started."""
        self.current_host = ""
        """The host whose task starts next. Its worker inherits this name."""
        self._summarize, self._variable_manager = summarize, variable_manager
        self._is_watching = False
        self._sent: set[str] = set()
        self._cached_names: set[str] = set()
        self._influenced_hosts: set[str] = set()

    def start_watching(self) -> None:
        """Wraps Ansible's templating. That slows every variable lookup, so callers wait until a host is missing."""
        from ansible.vars.hostvars import HostVarsVars

        if self._is_watching:
            return
        self._summary, self._is_watching = self._summarize(), True
        self._pipe_out, self._pipe_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._main_pid = os.getpid()

        for method in templating.HOST_VARIABLE_READERS:

            @around(HostVarsVars, method)
            def _(read: Wrapper, variables: Any, *name: Any) -> Any:
                key = str(name[0]) if name else None
                self._on_host_variable(host_of_variables(variables), key, variables._vars.get(key, UNDEFINED))
                return read(variables, *name)

        templating.watch_variables(self._on_read)

        for method in ("getitem", "getattr"):

            @around(templating.environment_class(), method)
            def _(read: Wrapper, environment: Any, owner: Any, key: Any) -> Any:
                is_groups = isinstance(owner, dict) and dict.__contains__(owner, "ungrouped")
                is_dynamic_group = is_groups and isinstance(key, str) and key in self.dynamic_groups
                if is_dynamic_group and self.failed_hosts - self.regrouped_hosts:
                    self._send_report("influenced", self.current_host)
                return read(environment, owner, key)

    def _on_read(self, name: str, value: Any, host: Any) -> None:
        self._on_variable(name)
        # Another host's variable may be a template, which reads that host's variables in turn.
        if isinstance(host, str):
            self._on_host_variable(host, name, value)

    def _on_variable(self, name: str) -> None:
        if name in PLAY_HOST_LISTS and self.play_has_failed_host:
            self._send_report("influenced", self.current_host)

    def _on_host_variable(self, host: str, name: str | None, value: Any) -> None:
        """`name` is None when a template iterates over all of the host's variables."""
        if host != self.current_host and host in self.failed_hosts and self._is_yet_to_be_set(name, value):
            self._send_report("influenced", self.current_host)

    def _is_yet_to_be_set(self, name: str | None, value: Any) -> bool:
        """Whether the variable is undefined, but a task or the gathering of facts might have defined it."""
        return is_undefined(name, value) and (name is None or name in self._names_set_by_tasks() or is_fact_name(name))

    def _names_set_by_tasks(self) -> set[str]:
        """Only a worker caches the answer, because it lives for one task and the names cannot change meanwhile."""
        caches = self._variable_manager._nonpersistent_fact_cache, self._variable_manager._vars_cache
        names = self._cached_names or self._summary["names"].union(*(one for cache in caches for one in cache.values()))
        self._cached_names = names if os.getpid() != self._main_pid else set()
        return names

    def _send_report(self, kind: str, text: str) -> None:
        line = json.dumps([kind, text[:MAX_REPORT_CHARS]]) + "\n"
        if line not in self._sent:
            if os.getpid() != self._main_pid:
                self._sent.add(line)
            with contextlib.suppress(BlockingIOError):  # A full pipe already holds many reports of the same.
                os.write(self._pipe_in, line.encode())

    def _receive_reports(self) -> None:
        received = b""
        with contextlib.suppress(BlockingIOError):
            while self._is_watching:
                received += os.read(self._pipe_out, 2**16)
        for line in received.splitlines():
            self._on_report(*json.loads(line))

    def _on_report(self, kind: str, text: str) -> None:
        self._influenced_hosts.add(text)

    def take_influence(self, host: str) -> set[str]:
        """Returns the failed hosts if their failure influenced the task that `host` has just ended, and else none."""
        self._receive_reports()
        failed_hosts = set(self.failed_hosts) if host in self._influenced_hosts else set()
        self._influenced_hosts.discard(host)
        return failed_hosts
