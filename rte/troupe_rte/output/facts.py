"""Seals a host's facts for the Job's cache."""

import json
from collections.abc import Iterator

from troupe_core.security.sealing import RunSeal
from troupe_rte.engine.masking import Masker


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


def sealed(host: str, facts: str, masker: Masker, seal: RunSeal) -> str:
    """What this Job masks in them goes along, since the next may not have its Secrets."""
    values = json.loads(facts)
    text = "\0".join(_texts(values))
    masks = sorted({text[start:end] for start, end in masker.spans(text)})
    return seal.close(f"{json.dumps(masks)}\n{json.dumps({'host': host, 'facts': values})}".encode())
