"""Gives Ansible the fact cache that Troupe keeps in its database, and reports the facts that tasks set.

The reports go to the RTE, the service that runs Ansible. Without a fact cache they carry only each host's operating
system.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from troupe_engine.channel import Channel
from troupe_engine.patches.fact_cache import FactCache, without_interpreter
from troupe_engine.patches.read_only_caches import is_read_only_run
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.protocol import MAX_MESSAGE_CHARS, NewFacts, PlaybookOptions, PlaybookUpdate
from troupe_engine.versions.fact_plugin import get_fact_plugin, set_fact_plugin

_is_storing_paused = ContextVar("is_storing_paused", default=False)


@contextlib.contextmanager
def without_storing() -> Iterator[None]:
    """Keeps replayed facts out of the cache. An earlier run has stored them, and the cache may have newer ones."""
    token = _is_storing_paused.set(True)
    try:
        yield
    finally:
        _is_storing_paused.reset(token)


def _describe_system(facts: Mapping[str, Any]) -> str | None:
    """Returns a name such as "Debian 12", from the facts of a server or of a network device."""
    parts = (facts.get(f"ansible_{name}") for name in ("distribution", "distribution_version"))
    network = (facts.get(f"ansible_net_{name}") for name in ("system", "version"))
    return next(filter(None, (" ".join(map(str, filter(None, some))) for some in (parts, network))), None)


def _install_cache(variables: Any, path: str, channel: Channel) -> FactCache:
    from ansible.executor.task_queue_manager import TaskQueueManager

    # Ansible has fallen back to another plugin if the configured one failed to load.
    plugin = get_fact_plugin(variables)
    cache = plugin if isinstance(plugin, FactCache) else FactCache(plugin, path)
    set_fact_plugin(variables, cache)

    # Before each batch, the RTE appends to the file what other Jobs have stored meanwhile.
    @around(TaskQueueManager, "run")
    def _(run: Wrapper, manager: Any, play: Any) -> Any:
        channel.send(PlaybookUpdate(refresh_facts=True))
        channel.wait_until_spooled()
        cache.read_new_lines()
        return run(manager, play=play)

    return cache


def install(variables: Any, options: PlaybookOptions, channel: Channel) -> None:
    cache = _install_cache(variables, options["facts"], channel) if options["facts"] else None

    # These hosts got their cache entry in this run, and nothing of it has been sent. The database may still hold an
    # expired entry for them, so the first facts that are sent must be complete and carry the timeout.
    unsent: set[str] = set()

    def should_store(manager: Any) -> bool:
        return manager is variables and not is_read_only_run(options) and not _is_storing_paused.get()

    @around(type(variables), "set_host_facts")
    def _(set_facts: Wrapper, manager: Any, host: str, facts: Mapping[str, Any]) -> None:
        had_entry = cache and cache.has_entry(host) and host not in unsent
        set_facts(manager, host, facts)
        system = _describe_system(facts)
        update = NewFacts(host=str(host), system=system and system[:MAX_MESSAGE_CHARS])
        if cache and should_store(manager) and without_interpreter(facts):
            # Only the new facts are sent, so that those which another Job has set meanwhile stay.
            update["facts"] = json.dumps(
                without_interpreter(facts if had_entry else cache.get(host)), default=str, skipkeys=True
            )
            update["timeout"] = 0 if had_entry else cache.timeout
            unsent.discard(host)
        elif not had_entry:
            unsent.add(host)
        if manager is variables and (system or "facts" in update):
            channel.send(PlaybookUpdate(facts=update))

    @around(type(variables), "clear_facts")
    def _(clear: Wrapper, manager: Any, hostname: str) -> None:
        clear(manager, hostname)
        if cache and should_store(manager):
            channel.send(PlaybookUpdate(facts=NewFacts(host=str(hostname), system=None, facts=None)))
