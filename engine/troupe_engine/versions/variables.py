"""Reads facts and host variables, and the arguments with which tasks change the inventory."""

from collections.abc import Mapping
from typing import Any

from troupe_engine.versions.installed import HAS_DATA_TAGGING, VERSION


def cached_facts(variable_manager: Any, host: str) -> Mapping[str, Any] | None:
    """Returns the host's entry in Ansible's fact cache, if it has one. Before 2.19 that cache is a mapping."""
    cache = variable_manager._fact_cache
    has_entry = cache.contains(host) if HAS_DATA_TAGGING else host in cache
    return cache.get(host) if has_entry else None


def host_of_variables(variables: Any) -> str:
    """Returns the name of the host that a value of `hostvars` belongs to."""
    return str(variables._host if HAS_DATA_TAGGING else variables._vars.get("inventory_hostname"))


def added_host_name(host_info: Any) -> str:
    """Reads the first argument of `add_dynamic_host`."""
    return str(host_info.host_name if VERSION >= (2, 21) else host_info["host_name"])


def grouped_host_argument(host: Any) -> Any:
    """Returns the first argument for `add_dynamic_group`."""
    return host.name if VERSION >= (2, 21) else host
