"""For each task of each host, Ansible lists all the play's hosts six times. This keeps the lists while they hold.

Hosts can share them, since a worker is a fork and a template gets a copy.
"""

import copy
from collections.abc import Callable
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around

LISTS = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch", "play_hosts")


class Latest:
    def __init__(self) -> None:
        self._sources: list[Any] | None = None
        self._made: Any = None

    def of(self, make: Callable[[], Any], *sources: Any) -> Any:
        """Comparing lists of the very same objects is a hundred times quicker than going through them in Python."""
        if [*sources] != self._sources:
            self._made, self._sources = make(), [*map(copy.copy, sources)]
        return self._made


def install() -> None:
    from ansible.plugins.strategy import StrategyBase
    from ansible.vars.manager import VariableManager

    of_play, of_strategy = Latest(), Latest()

    @around(VariableManager, "_get_magic_variables")
    def _(get: Wrapper, manager: Any, play: Any, *args: Any, **given: Any) -> Any:
        hosts, everyone = given.get("_hosts"), given.get("_hosts_all")
        if not (play and hosts and everyone):
            return get(manager, play, *args, **given)
        whole = of_play.of(lambda: get(manager, play, *args, **given), hosts, everyone, play._removed_hosts)
        variables = get(manager, play, *args, **given | {"_hosts": hosts[:1], "_hosts_all": everyone[:1]})
        return variables | {name: whole[name] for name in LISTS if name in whole}

    @around(StrategyBase, "add_tqm_variables")
    def _(add: Wrapper, strategy: Any, variables: Any, play: Any) -> None:
        def make() -> Any:
            made: dict[str, Any] = {}
            add(strategy, made, play)
            return made

        manager = strategy._tqm
        variables |= of_strategy.of(make, strategy._hosts_cache, manager._failed_hosts, manager._unreachable_hosts)
