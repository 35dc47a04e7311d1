"""Gives Ansible the Job's fact cache, and reports what tasks put into it."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from troupe_rte.engine.channel import Channel
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.patches.read_only_caches import stores_nothing
from troupe_rte.engine.protocol import MAX_MESSAGE_CHARS, CachedFacts, FactNote, Note, PlaybookOptions

_is_replaying = ContextVar("is_replaying", default=False)


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    """Facts that are set meanwhile are not stored. An earlier run has done so, and the cache may have newer ones."""
    token = _is_replaying.set(True)
    try:
        yield
    finally:
        _is_replaying.reset(token)


def _shareable(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Another runner may have stored them, and Ansible runs a discovered interpreter as a command."""
    return {name: value for name, value in facts.items() if "discovered_interpreter" not in name}


def _system(facts: Mapping[str, Any]) -> str | None:
    parts = (facts.get(f"ansible_{name}") for name in ("distribution", "distribution_version"))
    network = (facts.get(f"ansible_net_{name}") for name in ("system", "version"))
    return next(filter(None, (" ".join(map(str, filter(None, some))) for some in (parts, network))), None)


class FactCache:
    """The Job's cache, in front of the project's own cache plugin.

    As with `jsonfile`, a host's entry is read when it is first needed, unless it has expired by then. From that moment
    the run keeps its own copy.
    """

    def __init__(self, plugin: Any, path: str, timeout: float) -> None:
        self._plugin, self._path, self.timeout = plugin, path, timeout
        self._position = 0
        self._stored: dict[str, CachedFacts] = {}
        self._in_use: dict[str, Any] = {}
        self._cleared: set[str] = set()

    def read_new_lines(self) -> None:
        with open(self._path, "rb") as file:
            file.seek(self._position)
            for line in map(json.loads, file):  # As plain data, which Ansible never takes for a template.
                if "gone" in line:
                    gone = set(line["gone"])
                    self._stored = {host: one for host, one in self._stored.items() if one["version"] not in gone}
                elif line["host"] not in self._cleared:
                    self._stored[line["host"]] = line
            self._position = file.tell()

    def has_entry(self, host: str) -> bool:
        """Whether the host's facts come from the Job's cache, and not from the plugin."""
        stored = self._stored.get(host)
        if host not in self._in_use and stored and not 0 < self.timeout < time.time() - stored["time"]:
            self._in_use[host] = _shareable(stored["facts"])
        return host in self._in_use

    def contains(self, host: str) -> bool:
        return self.has_entry(host) or bool(self._plugin.contains(host))

    def get(self, host: str) -> Any:
        return self._in_use[host] if self.has_entry(host) else self._plugin.get(host)

    def delete(self, host: str) -> None:
        # The database may not have the deletion yet, and must not bring the entry back.
        self._cleared.add(host)
        self._in_use.pop(host, None)
        self._stored.pop(host, None)
        self._plugin.delete(host)

    def set(self, host: str, facts: Any) -> None:
        self._in_use[host] = facts
        self._plugin.set(host, facts)


def _install_cache(variables: Any, path: str, channel: Channel) -> FactCache:
    from ansible import constants
    from ansible.executor.task_queue_manager import TaskQueueManager

    variables._fact_cache = cache = FactCache(variables._fact_cache, path, float(constants.CACHE_PLUGIN_TIMEOUT))
    cache.read_new_lines()

    @around(TaskQueueManager, "run")
    def _(run: Wrapper, manager: Any, play: Any) -> Any:
        channel.send(Note(refresh_facts=True))
        channel.settle()
        cache.read_new_lines()
        return run(manager, play=play)

    return cache


def follow(variables: Any, options: PlaybookOptions, channel: Channel) -> None:
    cache = _install_cache(variables, options["facts"], channel) if options["facts"] else None

    def is_stored(manager: Any) -> bool:
        return manager is variables and not stores_nothing(options) and not _is_replaying.get()

    @around(type(variables), "set_host_facts")
    def _(set_facts: Wrapper, manager: Any, host: str, facts: Mapping[str, Any]) -> None:
        had_entry = cache and cache.has_entry(host)
        set_facts(manager, host, facts)
        system = _system(facts)
        note = FactNote(host=str(host), system=system and system[:MAX_MESSAGE_CHARS])
        if cache and is_stored(manager) and _shareable(facts):
            # Only the new facts are sent, so that those which another Job has set meanwhile stay.
            note["facts"] = json.dumps(_shareable(facts if had_entry else cache.get(host)), default=str, skipkeys=True)
            note["timeout"] = 0 if had_entry else cache.timeout
        if manager is variables and (system or "facts" in note):
            channel.send(Note(facts=note))

    @around(type(variables), "clear_facts")
    def _(clear: Wrapper, manager: Any, hostname: str) -> None:
        clear(manager, hostname)
        if cache and is_stored(manager):
            channel.send(Note(facts=FactNote(host=str(hostname), system=None, facts=None)))
