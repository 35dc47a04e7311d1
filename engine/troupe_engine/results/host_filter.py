"""Hides hosts from the plays by their exact names. Ansible's `--limit` would read a name as a pattern or a group."""

from collections.abc import Collection
from typing import Any

from troupe_engine.checkpoints.state_changes import added_host_name
from troupe_engine.patches.wrappers import Wrapper, around


class HostFilter:
    def __init__(self, limit: Collection[str]) -> None:
        self.limit = set(limit)
        """The Job's `spec.hosts`. If there are any, all other hosts are hidden."""
        self.unapproved: dict[str, None] = {}
        """The hosts that were not among the targets when the Job was approved, as an ordered set."""
        self.excluded: Collection[str] = ()
        """Further hosts to hide. A retry puts here those that have joined the inventory since the first attempt."""

    def install(self, inventory: Any) -> None:
        @around(type(inventory), "add_dynamic_host")
        def _(add: Wrapper, manager: Any, host_info: Any, *args: Any, **more: Any) -> Any:
            # A host that the playbook itself adds is part of what was approved.
            self.unapproved.pop(added_host_name(host_info), None)
            return add(manager, host_info, *args, **more)

        @around(type(inventory), "get_hosts")
        def _(
            get: Wrapper, manager: Any, pattern: Any = "all", ignore_limits: bool = False, *args: Any, **more: Any
        ) -> Any:
            hosts = get(manager, pattern, ignore_limits, *args, **more)
            # A copy of the run's inventory shares its `_sources`. An inventory that a plugin has built does not.
            if ignore_limits or manager._sources is not inventory._sources:
                return hosts
            if not (self.limit or self.excluded or self.unapproved):
                return hosts
            within = (host for host in hosts if not self.limit or host.name in self.limit)
            return [host for host in within if host.name not in self.excluded and host.name not in self.unapproved]
