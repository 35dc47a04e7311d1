"""Fills Ansible's fact cache from the Job's, and tells what tasks then put into it."""

import json
from collections.abc import Mapping
from typing import Any

from troupe_rte.engine.channel import Channel
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import MAX_MESSAGE_CHARS, FactNote, Note, PlaybookOptions


def _shareable(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Another runner may have stored them, and Ansible runs a discovered interpreter as a command."""
    return {name: value for name, value in facts.items() if "discovered_interpreter" not in name}


def _system(facts: Mapping[str, Any]) -> str | None:
    parts = (facts.get(f"ansible_{name}") for name in ("distribution", "distribution_version"))
    network = (facts.get(f"ansible_net_{name}") for name in ("system", "version"))
    return next(filter(None, (" ".join(map(str, filter(None, some))) for some in (parts, network))), None)


def follow(variables: Any, options: PlaybookOptions, channel: Channel) -> None:
    if cached := options["facts"]:
        with open(cached) as lines:
            for line in map(json.loads, lines):  # As plain data, which Ansible never takes for a template.
                variables._fact_cache.set(line["host"], _shareable(line["facts"]))

    @around(type(variables), "set_host_facts")
    def _(set_facts: Wrapper, manager: Any, host: str, facts: Mapping[str, Any]) -> None:
        set_facts(manager, host, facts)
        system = _system(facts)
        if manager is variables and (cached or system) and _shareable(facts):
            note = FactNote(host=str(host), system=system and system[:MAX_MESSAGE_CHARS])
            if cached:
                note["facts"] = json.dumps(_shareable(variables._fact_cache.get(host)), default=str, skipkeys=True)
            channel.send(Note(facts=note))

    @around(type(variables), "clear_facts")
    def _(clear: Wrapper, manager: Any, hostname: str) -> None:
        clear(manager, hostname)
        if manager is variables and cached:
            channel.send(Note(facts=FactNote(host=str(hostname), system=None, facts=None)))
