"""Hides hosts from the plays, in addition to Ansible's `--limit`.

That option would read a host's name as a pattern or a group. It also takes only one pattern, and two patterns joined
into one can match more than the first does alone.
"""

from collections.abc import Collection
from typing import Any

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.variables import added_host_name


class HostFilter:
    def __init__(self, limit: Collection[str], pattern: str | None = None) -> None:
        self.pattern = pattern
        """A launcher's host pattern. If there is one, the hosts that it does not match are hidden."""
        self.limit = set(limit)
        """The Job's `spec.hosts`. If there are any, all other hosts are hidden."""
        self.unapproved: dict[str, None] = {}
        """The hosts that were not among the targets when the Job was approved, as an ordered set."""
        self.excluded: Collection[str] = ()
        """Further hosts to hide. A retry puts here those that have joined the inventory since the first attempt."""

    def install(self, inventory: Any) -> None:
        from ansible.errors import AnsibleError

        try:
            self._keep_matching(inventory, [])
        except (AnsibleError, IndexError) as error:
            raise PermanentError(
                Reason.INVALID_INPUT, f"cannot use the host pattern '{self.pattern}': {error}"
            ) from None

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
            hosts = self._keep_matching(manager, hosts)
            if not (self.limit or self.excluded or self.unapproved):
                return hosts
            within = (host for host in hosts if not self.limit or host.name in self.limit)
            return [host for host in within if host.name not in self.excluded and host.name not in self.unapproved]

    def _keep_matching(self, manager: Any, hosts: list[Any]) -> list[Any]:
        from ansible.inventory.manager import split_host_pattern

        if self.pattern is None:
            return hosts
        # `get_hosts` must not see this pattern. It would cache the terms `all,web` under the same key as the play
        # `all` with the limit `web`, and then give that play every host.
        names = {host.name for host in manager._evaluate_patterns(split_host_pattern(self.pattern))}
        return [host for host in hosts if host.name in names]
