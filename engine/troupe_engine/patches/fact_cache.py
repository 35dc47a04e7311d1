"""Makes Ansible read facts from the Job's fact cache (`spec.factCache`), which Troupe keeps in its database.

The Ansible process has no access to the database. The RTE, which started it, writes the cached facts to a file as lines
of JSON, and appends to that file when other Jobs change the cache. This module only reads.
"""

import contextlib
import json
import time
from collections.abc import Mapping
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import CachedFacts, PlaybookOptions
from troupe_engine.versions.literals import as_literal


def without_interpreter(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Removes the discovered interpreter from facts that are shared between Jobs.

    Ansible runs that value as a command, and the facts may have been stored by another, less trusted runner.
    """
    return {name: value for name, value in facts.items() if "discovered_interpreter" not in name}


class FactCache:
    """Wraps the project's own cache plugin, and answers from the Job's cache where that has an entry.

    As with Ansible's `jsonfile` plugin, a host's entry is loaded when it is first needed, unless it has expired by
    then. From then on the run keeps its own copy.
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
        """Reads what has been appended to the file. A line is a host's entry, or lists versions that are `gone`."""
        with open(self._path, "rb") as file:
            file.seek(self._position)
            for line in map(json.loads, file):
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
            self._in_use[host] = as_literal(without_interpreter(stored["facts"]))
        return host in self._in_use

    def contains(self, host: str) -> bool:
        return self.has_entry(host) or bool(self._plugin.contains(host))

    def get(self, host: str) -> Any:
        return self._in_use[host] if self.has_entry(host) else self._plugin.get(host)

    def delete(self, host: str) -> None:
        # The deletion may not have reached the database yet, so ignore the host in later lines of the file.
        self._cleared.add(host)
        self._in_use.pop(host, None)
        self._stored.pop(host, None)
        with contextlib.suppress(KeyError):  # The plugin lacks a host whose facts came only from the Job's cache.
            self._plugin.delete(host)

    def set(self, host: str, facts: Any) -> None:
        self._in_use[host] = facts
        self._plugin.set(host, facts)


def install(options: PlaybookOptions) -> None:
    """Call this before Ansible parses the inventory, because the `constructed` plugin reads cached facts."""
    if not (path := options["facts"]):
        return
    from ansible import constants
    from ansible.plugins.loader import cache_loader

    caches: dict[str, FactCache] = {}

    @around(cache_loader, "get")
    def _(get: Wrapper, name: str, *args: Any, **kwargs: Any) -> Any:
        if name != constants.CACHE_PLUGIN or args or kwargs:  # Only inventory caches are loaded with options.
            return get(name, *args, **kwargs)
        if name not in caches and (plugin := get(name)) is not None:
            caches[name] = FactCache(plugin, path)
        return caches.get(name)
