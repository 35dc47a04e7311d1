"""Keeps a run that must change nothing from writing to the project's fact and inventory cache plugins.

Such a run is a preview (the check-mode run that is shown to an approver) or one that only lists hosts. Ansible would
write to its caches even then, and later runs would read what it wrote.
"""

from collections.abc import Iterable
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import PlaybookOptions


class ReadOnlyCache:
    """Stands in for a cache plugin. It reads from the plugin, and keeps all changes in memory."""

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self._written: dict[str, Any] = {}
        self._deleted: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look for attributes before `_plugin` is set.
        return getattr(object.__getattribute__(self, "_plugin"), name)

    def get(self, key: str) -> Any:
        return self._written[key] if key in self._written or key in self._deleted else self._plugin.get(key)

    def contains(self, key: str) -> bool:
        return key in self._written or (key not in self._deleted and self._plugin.contains(key))

    def keys(self) -> Iterable[str]:
        return [*{*self._plugin.keys()} - self._deleted | self._written.keys()]

    def delete(self, key: str) -> None:
        self._written.pop(key, None)
        self._deleted.add(key)

    def flush(self) -> None:
        for key in self.keys():
            self.delete(key)

    def set(self, key: str, value: Any) -> None:
        self._written[key] = value


def is_read_only_run(options: PlaybookOptions) -> bool:
    """Whether the run must leave every cache as it found it."""
    return options["is_preview"] or options["plays_nothing"]


def install(options: PlaybookOptions) -> None:
    """Call this before Ansible parses the inventory, because parsing may write to a cache."""
    if not is_read_only_run(options):
        return
    from ansible.plugins.loader import cache_loader

    @around(cache_loader, "get")
    def _(get: Wrapper, *args: Any, **kwargs: Any) -> Any:
        plugin = get(*args, **kwargs)
        return plugin if plugin is None or kwargs.get("class_only") else ReadOnlyCache(plugin)
