"""Caches variables such as `ansible_play_hosts`, which Ansible otherwise rebuilds for each task on each host.

Ansible builds six such lists each time, so a task's cost grows with the square of the number of hosts. Sharing the
lists between hosts is safe, because a worker is a fork and a template gets a copy.
"""

import copy
from collections.abc import Callable
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around

HOST_LIST_VARIABLES = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch", "play_hosts")


class LastValueCache:
    """A cache of one value, which is recomputed when the lists that it was computed from have changed."""

    def __init__(self) -> None:
        self._sources: list[Any] | None = None
        self._value: Any = None

    def get(self, make: Callable[[], Any], *sources: Any) -> Any:
        """Comparing `sources` is a hundred times faster than `make`, because equal lists hold identical objects."""
        if [*sources] != self._sources:
            self._value, self._sources = make(), [*map(copy.copy, sources)]
        return self._value


def install() -> None:
    from ansible.plugins.strategy import StrategyBase
    from ansible.vars.manager import VariableManager

    play_lists, strategy_lists = LastValueCache(), LastValueCache()

    @around(VariableManager, "_get_magic_variables")
    def _(get: Wrapper, manager: Any, play: Any, *args: Any, **kwargs: Any) -> Any:
        hosts, all_hosts = kwargs.get("_hosts"), kwargs.get("_hosts_all")
        if not (play and hosts and all_hosts):
            return get(manager, play, *args, **kwargs)
        cached = play_lists.get(lambda: get(manager, play, *args, **kwargs), hosts, all_hosts, play._removed_hosts)
        # The other magic variables differ by host. Get them cheaply, by passing lists of just one host.
        variables = get(manager, play, *args, **kwargs | {"_hosts": hosts[:1], "_hosts_all": all_hosts[:1]})
        return variables | {name: cached[name] for name in HOST_LIST_VARIABLES if name in cached}

    @around(StrategyBase, "add_tqm_variables")
    def _(add: Wrapper, strategy: Any, variables: Any, play: Any) -> None:
        def make() -> Any:
            made: dict[str, Any] = {}
            add(strategy, made, play)
            return made

        manager = strategy._tqm
        variables |= strategy_lists.get(make, strategy._hosts_cache, manager._failed_hosts, manager._unreachable_hosts)
