"""One host's entry in a fact cache: its stored format, and how a run's new facts are merged into it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

# The operator opens entries to merge them, so their size is bounded before compression too.
MAX_HOST_FACT_BYTES = 8 * 2**20


def version_of(sealed: str) -> str:
    """Identifies one write of an entry by its random nonce. `troupe_fact_version` gives the same in SQL."""
    return sealed[:16]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


@dataclass(frozen=True)
class HostFacts:
    """All of a host's cached facts, or the part of them that a run has just set."""

    host: str
    facts: dict[str, Any]
    masks: list[str] = field(default_factory=list)
    """The secrets in them. They must stay masked in a Job that does not have those Secrets."""
    timeout: float = 0
    """In an update: stored facts that are older than this many seconds have expired, and are dropped. 0 is never."""
    replaces: bool = False
    """In an update: the run cleared the host's facts before it set these."""

    @classmethod
    def decode(cls, plain: bytes) -> Self:
        masks, _, line = plain.partition(b"\n")
        entry = json.loads(line)
        secrets, timeout = [*map(str, json.loads(masks))], float(entry.get("timeout", 0))
        return cls(str(entry["host"]), dict(entry["facts"]), secrets, timeout, bool(entry.get("replaces")))

    def encode(self) -> bytes:
        entry = {"host": self.host, "facts": self.facts, "timeout": self.timeout, "replaces": self.replaces}
        return f"{json.dumps(self.masks)}\n{json.dumps(entry)}".encode()

    def text(self) -> str:
        """All keys and values, for a search for secrets."""
        return "\0".join(_texts(self.facts))

    def on_top_of(self, earlier: "HostFacts | None", age: float = 0) -> "HostFacts":
        """Returns `earlier`, which was stored `age` seconds ago, with this update applied."""
        if earlier is None or earlier.host != self.host or self.replaces or 0 < self.timeout < age:
            return self
        merged = replace(earlier, facts=earlier.facts | self.facts)
        text = merged.text() if earlier.masks else ""
        return replace(merged, masks=sorted({*self.masks, *(mask for mask in earlier.masks if mask in text)}))
