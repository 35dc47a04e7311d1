"""Notices when a template reads what would be otherwise in a whole run with no failure."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from jinja2.utils import missing as ABSENT

from troupe_rte.engine.following.survey import Outline
from troupe_rte.engine.patches.patching import Wrapper, around

PLAY_HOSTS = ("ansible_play_hosts", "ansible_play_batch", "play_hosts")


def is_fact(name: str) -> bool:
    from ansible import constants

    settings = constants.MAGIC_VARIABLE_MAPPING.values()
    return name.startswith("ansible_") and not (
        name.endswith("_interpreter") or any(name in names for names in settings)
    )


class Reads:
    """Templates are evaluated in forked workers, which inherit this object as it then is, and report through a pipe."""

    def __init__(self, outline: Callable[[], Outline], variables: Any) -> None:
        self.unknown: set[str] = set()
        """Hosts that would have learned things which this run does not have. Reading those refuses the run."""
        self.groups_are_partial = False
        self.failed: set[str] = set()
        """Reading what these never got to learn makes the reader's result one that holds only without them."""
        self.failed_in_play = False
        self.regrouped: set[str] = set()
        self.made_groups: set[str] = set()
        self.reader = ""
        self._make_outline, self._variables = outline, variables
        self._outline: Outline | None = None
        self._told: set[str] = set()
        self._learned: set[str] = set()

    def watch(self) -> None:
        """Costs a little for each variable that is read, so it starts only when a host is missing."""
        from ansible._internal._templating._jinja_bits import AnsibleContext, AnsibleEnvironment
        from ansible.vars.hostvars import HostVarsVars

        if self._outline:
            return
        self._outline = self._make_outline()
        self._out, self._in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._main = os.getpid()

        for method in ("__getitem__", "__contains__", "__iter__"):

            @around(HostVarsVars, method)
            def _(read: Wrapper, variables: Any, *name: Any) -> Any:
                key = str(name[0]) if name else None
                self._read_of_host(str(variables._host), key, variables._vars.get(key, ABSENT))
                return read(variables, *name)

        @around(AnsibleContext, "resolve_or_missing")
        def _(resolve: Wrapper, context: Any, name: str) -> Any:
            if self.groups_are_partial and (name == "groups" or name.startswith(PLAY_HOSTS)):
                self._refuse(f"reads '{name}' after a group_by on hosts that are not in this run")
            if name in PLAY_HOSTS and self.failed_in_play:
                self._tell("without", self.reader)
            value = resolve(context, name)
            # Another host's variable may be a template, which reads that host's variables in turn.
            if isinstance(host := resolve(context, "inventory_hostname"), str):
                self._read_of_host(host, name, value)
            return value

        for method in ("getitem", "getattr"):

            @around(AnsibleEnvironment, method)
            def _(read: Wrapper, environment: Any, owner: Any, key: Any) -> Any:
                is_groups = isinstance(owner, dict) and dict.__contains__(owner, "ungrouped")
                if is_groups and isinstance(key, str) and key in self.made_groups and self.failed - self.regrouped:
                    self._tell("without", self.reader)
                return read(environment, owner, key)

    def _read_of_host(self, host: str, name: str | None, value: Any) -> None:
        if host == self.reader or not (host in self.unknown or host in self.failed):
            return
        assert self._outline
        is_missing = value is ABSENT or (name == "ansible_facts" and not value)
        is_learned = name in self._learned_names()
        is_lacking = is_missing and (name is None or is_learned or is_fact(name))
        may_be_learned = is_missing and self._outline["opaque"] and not str(name).startswith("ansible_")
        if host in self.unknown and (is_learned or is_lacking or may_be_learned or self._is_stale(host, name)):
            self._refuse(f"reads {f'{name!r}' if name else 'all variables'} of {host}, which this run does not have")
        if is_lacking:
            self._tell("without", self.reader)

    def _is_stale(self, host: str, name: str | None) -> bool:
        assert self._outline
        cache = self._variables._fact_cache
        return self._outline["gathers"] and cache.contains(host) and name in ("ansible_facts", *cache.get(host))

    def _learned_names(self) -> set[str]:
        """A worker lives for one task, so it works them out once."""
        assert self._outline
        caches = self._variables._nonpersistent_fact_cache, self._variables._vars_cache
        names = self._learned or self._outline["names"].union(*(one for cache in caches for one in cache.values()))
        self._learned = names if os.getpid() != self._main else set()
        return names

    def _refuse(self, cause: str) -> None:
        from ansible.errors import AnsibleError

        self._tell("refused", cause)
        raise AnsibleError(f"this task {cause}")

    def _tell(self, kind: str, text: str) -> None:
        line = json.dumps([kind, text[:600]]) + "\n"  # Short enough to be written in one piece.
        if line not in self._told:
            self._told |= {line} if os.getpid() != self._main else set()
            with contextlib.suppress(BlockingIOError):  # Then it holds many of the same.
                os.write(self._in, line.encode())

    def news(self) -> Iterator[list[str]]:
        received = b""
        with contextlib.suppress(BlockingIOError):
            while self._outline:
                received += os.read(self._out, 2**16)
        return map(json.loads, received.splitlines())
