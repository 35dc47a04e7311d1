"""Records what tasks change in Ansible's memory: variables, facts, inventory, `set_stats` data and notifications.

Ansible makes each such change through one of a few methods. A change is recorded as the call of that method, so that a
retry can repeat the call for a host that it does not run again.
"""

import copy
from collections.abc import Callable
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.task_results import TaskResult

# A method's name, its positional arguments and its keyword arguments. This stays a plain tuple because it is stored.
StateChange = tuple[str, tuple[Any, ...], dict[str, Any]]
# A function that hides a value in all of the run's output from now on.
Mask = Callable[[Any], None]
VARIABLE_METHODS = ("set_host_facts", "set_nonpersistent_facts", "set_host_variable", "clear_facts")
INVENTORY_METHODS = ("add_dynamic_host", "add_dynamic_group", "refresh_inventory")
STATS_METHODS = ("set_custom_stats", "update_custom_stats")
NOTIFY_METHOD = "add_notification"
# This name is not a method of Ansible. It marks `set_stats` data from a task with `no_log`, which must stay masked.
UNDER_NO_LOG = "under_no_log"


def host_of(change: StateChange) -> str | None:
    """Returns the host that the change applies to, or None if it applies to the whole run."""
    method, arguments, _ = change
    return str(arguments[0]) if method in (*VARIABLE_METHODS, "add_dynamic_group", NOTIFY_METHOD) else None


def copy_arguments(method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Ansible keeps the very objects that it is given and later adds to them, which would alter a recorded change."""
    if method in STATS_METHODS:
        return copy.deepcopy(arguments)
    return tuple(dict(argument) if isinstance(argument, dict) else argument for argument in arguments)


class StateRecorder:
    """Wraps Ansible's methods, and collects their calls until `take` is called at the end of a task."""

    def __init__(self, queue_manager: Any, on_inventory_change: Callable[[str, Any], None], mask: Mask) -> None:
        """`on_inventory_change` gets the method's name and first argument."""
        from ansible.executor.play_iterator import PlayIterator

        self._on_inventory_change, self._mask = on_inventory_change, mask
        self.changes: list[StateChange] = []
        self._is_nested = False
        self.is_recording = True
        self.has_unsent_outputs = False
        """`set_stats` has changed something since `OutputSender` last sent the outputs."""
        self.not_aggregated_outputs: set[str] = set()
        """The names in `set_stats` that were last set with `aggregate: false`."""
        self.no_log_outputs: set[str] = set()
        """The names in `set_stats` that a task with `no_log` has set or added to."""
        self.owners = {
            **dict.fromkeys(VARIABLE_METHODS, queue_manager._variable_manager),
            **dict.fromkeys(INVENTORY_METHODS, queue_manager._inventory),
            **dict.fromkeys(STATS_METHODS, queue_manager._stats),
        }
        """The object on which Ansible calls each method in this run."""
        for method, owner in self.owners.items():
            self._wrap(type(owner), method)
        self._wrap(PlayIterator, NOTIFY_METHOD)

    def _wrap(self, owner_class: type, method: str) -> None:
        from ansible.inventory.host import Host

        @around(owner_class, method)
        def _(call: Wrapper, owner: Any, *arguments: Any, **named: Any) -> Any:
            # Some of these methods call one another, and a plugin may have an inventory object of its own.
            if self._is_nested or owner is not self.owners.get(method):
                return call(owner, *arguments, **named)
            plain = tuple(argument.name if isinstance(argument, Host) else argument for argument in arguments)
            if self.is_recording:
                self.changes.append((method, copy_arguments(method, plain), named))
            self._is_nested = True
            try:
                answer = call(owner, *arguments, **named)
            finally:
                self._is_nested = False
            self.has_unsent_outputs |= method in STATS_METHODS
            if method in STATS_METHODS and not any(plain[2:]):  # A third argument would be a host, for `per_host`.
                names = self.not_aggregated_outputs
                (names.add if method == "set_custom_stats" else names.discard)(plain[0])
            if method in INVENTORY_METHODS:
                self._on_inventory_change(method, plain[0] if plain else None)
            return answer

    def begin_batch(self, iterator: Any) -> None:
        self.owners[NOTIFY_METHOD] = iterator

    def mask_outputs_if_no_log(self, result: Any) -> None:
        """Masks the `set_stats` data that a task has just set, if the task has `no_log`."""
        new = [(arguments, named) for method, arguments, named in self.changes if method in STATS_METHODS]
        for arguments, named in new if new and "censored" in TaskResult(result).displayed else ():
            self.changes.append((UNDER_NO_LOG, arguments, named))
            self.mask_output(*arguments)

    def mask_output(self, name: Any, value: Any, host: Any = None) -> None:
        if not host:
            self.no_log_outputs.add(str(name))
        self._mask(value)

    def registered_on(self, host: str) -> dict[str, Any]:
        """Returns the host's variables from `register` and `set_fact`."""
        return dict(self.owners["set_nonpersistent_facts"]._nonpersistent_fact_cache.get(host, {}))

    def take(self) -> list[StateChange]:
        changes, self.changes = self.changes, []
        return changes
