"""Reaches the cache plugin in which Ansible's variable manager keeps facts.

Before ansible-core 2.19, the manager holds the plugin inside a mapping, or a plain dict if the plugin failed to load.
"""

from typing import Any

from troupe_engine.versions.installed import HAS_DATA_TAGGING


def get_fact_plugin(variable_manager: Any) -> Any:
    from ansible.plugins.loader import cache_loader

    cache = variable_manager._fact_cache
    if HAS_DATA_TAGGING:
        return cache
    return cache_loader.get("ansible.builtin.memory") if isinstance(cache, dict) else cache._plugin


def set_fact_plugin(variable_manager: Any, plugin: Any) -> None:
    if HAS_DATA_TAGGING:
        variable_manager._fact_cache = plugin
        return
    from ansible.vars.fact_cache import FactCache

    # The constructor would load the configured plugin again.
    variable_manager._fact_cache = FactCache.__new__(FactCache)
    variable_manager._fact_cache._plugin = plugin
