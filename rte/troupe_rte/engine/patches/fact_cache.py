"""Puts the Job's fact cache in the place of Ansible's fact cache plugin."""

import json
import time
from collections.abc import Mapping
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import CachedFacts, PlaybookOptions


def shareable(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Another runner may have stored them, and Ansible runs a discovered interpreter as a command."""
    return {name: value for name, value in facts.items() if "discovered_interpreter" not in name}


class FactCache:
    """The Job's cache, in front of the project's own cache plugin.

    As with `jsonfile`, a host's entry is read when it is first needed, unless it has expired by then. From that moment
    the run keeps its own copy.
    """

    def __init__(self, plugin: Any, path: str) -> None:
        from ansible import constants

        self._plugin, self._path, self.timeout = plugin, path, float(constants.CACHE_PLUGIN_TIMEOUT)
        self._position = 0
        self._stored: dict[str, CachedFacts] = {}
        self._in_use: dict[str, Any] = {}
        self._cleared: set[str] = set()
        self.read_new_lines()

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look for attributes before `_plugin` is set.
        return getattr(object.__getattribute__(self, "_plugin"), name)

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
            self._in_use[host] = shareable(stored["facts"])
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


def install(options: PlaybookOptions) -> None:
    """Must be called before Ansible parses the inventory, since the `constructed` plugin reads cached facts."""
    if not (path := options["facts"]):
        return
    from ansible import constants
    from ansible.plugins.loader import cache_loader

    caches: dict[str, FactCache] = {}

    @around(cache_loader, "get")
    def _(get: Wrapper, name: str, *args: Any, **kwargs: Any) -> Any:
        if name != constants.CACHE_PLUGIN or args or kwargs:  # An inventory's cache is loaded with options.
            return get(name, *args, **kwargs)
        return caches.get(name) or caches.setdefault(name, FactCache(get(name), path))
