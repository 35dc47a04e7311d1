"""Defines one host's entry in a fact cache: its stored format, and how newly set facts are merged into it.

A fact cache lets the Jobs of a namespace share Ansible's facts. Each entry is encrypted before it is sent or stored.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

# Entries are decompressed in order to be merged, so their uncompressed size needs a limit too.
MAX_HOST_FACT_BYTES = 8 * 2**20


def entry_version(encrypted: str) -> str:
    """Identifies one write of an entry by the nonce at its start. `troupe_fact_version` gives the same in SQL."""
    return encrypted[:16]


def _walk_strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _walk_strings(item)
    else:
        yield str(value)


@dataclass(frozen=True)
class HostFacts:
    """Holds either all of a host's cached facts, or an update: only the facts that a playbook has just set."""

    host: str
    facts: dict[str, Any]
    masks: list[str] = field(default_factory=list)
    """These secret values occur in the facts. They must stay masked in a later Job that lacks those Secrets."""
    timeout: float = 0
    """An update drops the stored facts if they are older than this many seconds. With 0 they never expire."""
    replaces: bool = False
    """An update drops the stored facts if this is set, because the playbook cleared them before it set these."""

    @classmethod
    def decode(cls, plain: bytes) -> Self:
        """Reads the stored format, which is two lines of JSON: the masks, and then the rest."""
        masks, _, line = plain.partition(b"\n")
        entry = json.loads(line)
        secrets, timeout = [*map(str, json.loads(masks))], float(entry.get("timeout", 0))
        return cls(str(entry["host"]), dict(entry["facts"]), secrets, timeout, bool(entry.get("replaces")))

    def encode(self) -> bytes:
        entry = {"host": self.host, "facts": self.facts, "timeout": self.timeout, "replaces": self.replaces}
        return f"{json.dumps(self.masks)}\n{json.dumps(entry)}".encode()

    def text(self) -> str:
        """Returns all keys and values as one string, in which to search for secrets."""
        return "\0".join(_walk_strings(self.facts))

    def apply_to(self, earlier: "HostFacts | None", age: float = 0) -> "HostFacts":
        """Returns `earlier`, which was stored `age` seconds ago, with this update applied."""
        if earlier is None or earlier.host != self.host or self.replaces or 0 < self.timeout < age:
            return self
        merged = replace(earlier, facts=earlier.facts | self.facts)
        text = merged.text() if earlier.masks else ""
        # An earlier mask is kept only while its secret is still among the facts.
        return replace(merged, masks=sorted({*self.masks, *(mask for mask in earlier.masks if mask in text)}))
