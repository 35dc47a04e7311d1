"""Tells from a name whether its value is a secret."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token(?!iz)|key_data|^(configuration|gce_credentials)$"
    r"|(^|_)((db|root|admin|user|bind)?(pass|pwd|pw)|psk|pin|pat|community|authorization|unlock)(_|$)"
    r"|(api|private|priv|license|licence|activation|auth|encryption|account|service|signing|master|config|webhook|ssh)_?key"
)
# Such a name is about a secret, and holds none.
HARMLESS_NAME = re.compile(
    r"^(update|use|no|ask|is|has)_|(^|_)(file|path|dir|name|names|url|uri|id|length|len|size|user|username|type|method"
    r"|ttl|prompt|policy|version|namespace|age|days|expiry|enabled|required|complexity|history|minlen|endpoint|state"
    r"|lifetime|timeout|authentication|engine|edition|checking)$"
)
SECRET_ALL_THE_SAME = re.compile(r"(secret_id|webhook_url)$")
# Below this, a secret is too much like other text to be looked for in it.
SHORTEST_SOUGHT = 6


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


@cache
def names_secret(name: str) -> bool:
    words = _words(name)
    return bool(SECRET_ALL_THE_SAME.search(words) or (SECRET_NAME.search(words) and not HARMLESS_NAME.search(words)))


def holds_secret(mapping: Mapping[Any, Any], key: object, *, is_within: bool) -> bool:
    """`is_within` says that the mapping's own name is that of a secret."""
    if key == "value" and names_secret(str(mapping.get("name") or mapping.get("key"))):
        return True
    return names_secret(str(key)) or (is_within and not HARMLESS_NAME.search(_words(str(key))))
