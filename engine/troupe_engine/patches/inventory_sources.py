"""Makes Ansible read each of a Job's Inventories with that Inventory's own environment, plugins and limit.

The variables are set only while the Inventory's sources are parsed. So the read-only cloud login of an inventory plugin
neither replaces the login that the playbook's modules use, nor shows up in a task's environment. This is no barrier
against a playbook that looks for them, since it runs in the same process.
"""

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import InventoryOptions


class InventorySources:
    """Knows which Inventory Ansible is parsing, and remembers the hosts that each one lists."""

    def __init__(self, inventories: list[InventoryOptions]) -> None:
        self.inventories = inventories
        self.listed: dict[str, set[str]] = {}
        """Maps an Inventory's name to the hosts that its sources have added or put into a group."""
        self.manager: Any = None
        """Ansible's `InventoryManager` for the run, once it exists."""
        self._unparsed: list[InventoryOptions] = []
        self._parsing: InventoryOptions | None = None

    def install(self) -> None:
        if self.inventories:
            self._add_plugin_folders()
            self._hook_parsing()
        if any(inventory["credentials"] or inventory["limit"] for inventory in self.inventories):
            self._hook_listing()

    def _add_plugin_folders(self) -> None:
        """These folders are searched last, so that an Inventory does not replace what the playbook would use."""
        from ansible import constants
        from ansible.plugins.loader import inventory_loader

        for folder in (folder for inventory in self.inventories for folder in inventory["plugin_folders"]):
            if os.path.isdir(collections := os.path.join(folder, "collections")):
                constants.COLLECTIONS_PATHS.append(collections)
            if os.path.isdir(plugins := os.path.join(folder, "inventory_plugins")):
                inventory_loader.add_directory(plugins)

    def _hook_parsing(self) -> None:
        from ansible.inventory.manager import InventoryManager

        # This runs again for `meta: refresh_inventory`. Any manager but the first is one that a plugin has built.
        @around(InventoryManager, "parse_sources")
        def _(parse: Wrapper, manager: Any, *args: Any, **kwargs: Any) -> Any:
            self.manager = self.manager or manager
            if manager is self.manager:
                self._unparsed = [one for one in self.inventories for _ in one["sources"]]
                self.listed = {one["name"]: set() for one in self.inventories}
            return parse(manager, *args, **kwargs)

        # The Inventories' sources come first on the command line. This also runs for each file within a folder.
        @around(InventoryManager, "parse_source")
        def _(parse: Wrapper, manager: Any, *args: Any, **kwargs: Any) -> Any:
            if self._parsing or not self._unparsed:
                return parse(manager, *args, **kwargs)
            self._parsing = inventory = self._unparsed.pop(0)
            try:
                with _environment(inventory["env"]):
                    was_parsed = parse(manager, *args, **kwargs)
            finally:
                self._parsing = None
            if inventory["limit"] and inventory not in self._unparsed:
                self._apply_limit(inventory, inventory["limit"])
            return was_parsed

    def match(self, pattern: str, owner: InventoryOptions) -> set[str]:
        """Returns the hosts that one of an Inventory's patterns matches, whatever the Job's limits are.

        It asks a copy of the inventory, so that no warning or implicit localhost is left behind.
        """
        from ansible import constants
        from ansible.errors import AnsibleError
        from ansible.inventory.manager import split_host_pattern

        manager = copy.copy(self.manager)
        manager.clear_caches()
        manager._inventory = copy.copy(manager._inventory)
        mismatch, constants.HOST_PATTERN_MISMATCH = constants.HOST_PATTERN_MISMATCH, "ignore"
        try:
            terms = split_host_pattern(pattern)  # Ansible would take a pattern without terms for `all`.
            return {host.name for host in manager._evaluate_patterns(terms)} if terms else set()
        except (AnsibleError, IndexError) as error:
            message = f"the Inventory '{owner['name']}': cannot use the host pattern '{pattern}': {error}"
            raise PermanentError(Reason.INVENTORY_ERROR, message) from None
        finally:
            constants.HOST_PATTERN_MISMATCH = mismatch

    def _apply_limit(self, inventory: InventoryOptions, limit: str) -> None:
        """Removes the hosts that `limit` does not match, unless an earlier Inventory lists them too."""
        self.manager.reconcile_inventory()  # Until then `all` and `ungrouped` lack some of their hosts.
        own, data = self.listed[inventory["name"]], self.manager._inventory
        own &= self.match(limit, inventory)
        removed = data.hosts.keys() - set().union(*self.listed.values())
        # Ansible's `remove_host` searches every group's list of hosts for each host, which would take minutes.
        for name in removed:
            if data.hosts.pop(name) is data.localhost:
                data.localhost = None
        for group in data.groups.values():
            group.host_names.difference_update(removed)
            group.hosts = [host for host in group.hosts if host.name not in removed]
            group.clear_hosts_cache()
        self.manager.reconcile_inventory()

    def _hook_listing(self) -> None:
        from ansible.inventory.data import InventoryData

        @around(InventoryData, "add_host")
        def _(add: Wrapper, data: Any, host: str, *args: Any, **kwargs: Any) -> Any:
            self._note_host(data, host)
            return add(data, host, *args, **kwargs)

        @around(InventoryData, "add_child")
        def _(add: Wrapper, data: Any, group: str, child: str) -> Any:
            if child not in data.groups:
                self._note_host(data, child)
            return add(data, group, child)

    def _note_host(self, data: Any, host: str) -> None:
        if self._parsing and data is self.manager._inventory:
            self.listed[self._parsing["name"]].add(host)


@contextlib.contextmanager
def _environment(env: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for a while, along with those of Ansible's settings that they stand for."""
    from ansible import constants

    definitions = constants.config.get_configuration_definitions() if env else {}
    affected = [name for name, one in definitions.items() if any(var["name"] in env for var in one.get("env") or ())]
    old_env = {name: os.environ[name] for name in env if name in os.environ}
    old_settings = {name: getattr(constants, name) for name in affected}
    os.environ.update(env)
    try:
        vars(constants).update({name: constants.config.get_config_value(name) for name in affected})
        yield
    finally:
        vars(constants).update(old_settings)
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(old_env)
