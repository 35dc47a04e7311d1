"""Notes what tasks change in Ansible's own memory, and makes those changes again in a later run."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

from troupe_rte.engine.following import facts
from troupe_rte.engine.patches.marks import as_shown
from troupe_rte.engine.patches.patching import Wrapper, around

# A method's name and its arguments.
Change = tuple[str, tuple[Any, ...], dict[str, Any]]
OF_HOST = ("set_host_facts", "set_nonpersistent_facts", "set_host_variable", "clear_facts")
OF_INVENTORY = ("add_dynamic_host", "add_dynamic_group", "refresh_inventory")
OF_STATS = ("set_custom_stats", "update_custom_stats")
NOTIFICATION = "add_notification"
UNDER_NO_LOG = "under_no_log"


def host_of(change: Change) -> str | None:
    method, arguments, _ = change
    return str(arguments[0]) if method in (*OF_HOST, "add_dynamic_group", NOTIFICATION) else None


def added_host(described: Any) -> str:
    return str(described["host_name"] if isinstance(described, dict) else described.host_name)


def _copied(method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Ansible keeps the very objects that it is given, and later adds to them."""
    if method in OF_STATS:
        return copy.deepcopy(arguments)
    return tuple(dict(argument) if isinstance(argument, dict) else argument for argument in arguments)


class Changes:
    def __init__(self, manager: Any, on_inventory: Callable[[str, Any], None], hide: Callable[[Any], None]) -> None:
        """`on_inventory` gets the method and its first argument, whether a change is new or is made again."""
        self._manager, self._on_inventory, self._hide = manager, on_inventory, hide
        self._made: list[Change] = []
        self._noting, self._is_nested = True, False
        self.not_aggregated: set[str] = set()
        """The outputs that were last set with `aggregate: false`."""
        self.no_log: set[str] = set()
        """The outputs that a task under `no_log` has set or added to."""
        self._owners = {
            **dict.fromkeys(OF_HOST, manager._variable_manager),
            **dict.fromkeys(OF_INVENTORY, manager._inventory),
            **dict.fromkeys(OF_STATS, manager._stats),
        }
        for method, owner in self._owners.items():
            self._note(type(owner), method)
        from ansible.executor.play_iterator import PlayIterator

        self._note(PlayIterator, NOTIFICATION)

    def _note(self, kind: type, method: str) -> None:
        from ansible.inventory.host import Host

        @around(kind, method)
        def _(make: Wrapper, owner: Any, *arguments: Any, **named: Any) -> Any:
            # Some of these call others, and a plugin may have an inventory of its own.
            if self._is_nested or owner is not self._owners.get(method):
                return make(owner, *arguments, **named)
            plain = tuple(argument.name if isinstance(argument, Host) else argument for argument in arguments)
            if self._noting:
                self._made.append((method, _copied(method, plain), named))
            self._is_nested = True
            try:
                answer = make(owner, *arguments, **named)
            finally:
                self._is_nested = False
            if method in OF_STATS and not any(plain[2:]):
                (self.not_aggregated.add if method == "set_custom_stats" else self.not_aggregated.discard)(plain[0])
            if method in OF_INVENTORY:
                self._on_inventory(method, plain[0] if plain else None)
            return answer

    def begin_play(self, iterator: Any) -> None:
        self._owners[NOTIFICATION] = iterator

    @contextlib.contextmanager
    def unnoted(self) -> Iterator[None]:
        noting, self._noting = self._noting, False
        try:
            with facts.replaying():
                yield
        finally:
            self._noting = noting

    def hide_new_outputs(self, result: Any) -> None:
        new = [(UNDER_NO_LOG, arguments, named) for method, arguments, named in self._made if method in OF_STATS]
        for change in new if new and "censored" in as_shown(result) else ():
            self._made.append(change)
            self.repeat(change)

    def registered_on(self, host: str) -> dict[str, Any]:
        """The host's registered variables, and those from `set_fact`."""
        return dict(self._manager._variable_manager._nonpersistent_fact_cache.get(host, {}))

    def repeat_keeping_facts(self, change: Change) -> None:
        """An earlier run's facts must not replace those that this run has gathered, or those in the fact cache."""
        method, arguments, named = change
        cache = self._manager._variable_manager._fact_cache
        if method == "set_host_facts" and cache.contains(host := arguments[0]):
            gathered = cache.get(host)
            arguments = host, {name: value for name, value in arguments[1].items() if name not in gathered}
        with facts.replaying():
            self.repeat((method, arguments, named))

    def peek(self) -> list[Change]:
        return list(self._made)

    def take(self) -> list[Change]:
        made, self._made = self._made, []
        return made

    def repeat(self, change: Change) -> None:
        method, arguments, named = change
        if method == UNDER_NO_LOG:
            name, value, *host = arguments
            self.no_log |= set() if any(host) else {str(name)}
            return self._hide(value)
        arguments = _copied(method, arguments)
        if method == "add_dynamic_group":
            if not (host := self._manager._inventory.get_host(arguments[0])):
                return
            if isinstance(arguments[1], dict):  # In older versions it takes the host, and not its name.
                arguments = host, *arguments[1:]
        getattr(self._owners[method], method)(*arguments, **named)
