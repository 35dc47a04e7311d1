"""Guesses from the name of a variable or field whether its value is a secret, so that the CLI does not store it."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

# The patterns are matched against names in snake case.
SECRET_NAME = re.compile(
    # These count anywhere, as in `dbpassword` but not `tokenizer`. The last two are fields of AWX's Terraform type.
    r"pass(word|wd|phrase)|secret|token(?!iz)|key_data|^(configuration|gce_credentials)$"
    # These short ones count only as whole words, as in `db_pass` and `snmp_community` but not `bypass`.
    r"|(^|_)((?!bypass|compass)[a-z]*(pass|pwd)|(db|root|admin|user|bind)?pw)(_|$)"
    r"|(^|_)(psk|pin|pat|community|authorization|unlock)(_|$)"
    # A key counts only if it is of a secret kind, as in `api_key` but not `sort_key`.
    r"|(api|access|private|priv|license|licence|activation|auth|encryption|account|service|signing|master|config|webhook|ssh)_?key"
)
# A name such as `password_file` or `use_token` is about a secret, but its value is not one.
HARMLESS_NAME = re.compile(
    r"^(update|use|no|ask|is|has)_|(^|_)(file|path|dir|name|names|url|uri|id|length|len|size|user|username|type|method"
    r"|ttl|prompt|policy|version|namespace|age|days|expiry|enabled|required|complexity|history|minlen|endpoint|state"
    r"|lifetime|timeout|authentication|engine|edition|checking)$"
)
# These names end like harmless ones, but their values are secrets.
ALWAYS_SECRET = re.compile(r"(secret_id|webhook_url)$")
# A shorter secret is not searched for in other text, where it would match by chance. `secret_detector` and `jinja` both
# need this, and the first imports the second.
MIN_SEARCH_LENGTH = 6


def _to_snake_case(name: str) -> str:
    """Normalise a name: `adminPassword` and `admin-password` both give `admin_password`."""
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


@cache
def is_secret_name(name: str) -> bool:
    words = _to_snake_case(name)
    return bool(ALWAYS_SECRET.search(words) or (SECRET_NAME.search(words) and not HARMLESS_NAME.search(words)))


def holds_secret(mapping: Mapping[Any, Any], key: object, *, parent_is_secret: bool) -> bool:
    """Return whether `mapping[key]` is a secret, judging by the key and by its surroundings.

    `parent_is_secret` says that the mapping itself has a secret's name, as in `passwords: {ann: ...}`. Its members
    are then secrets, except those with a harmless name: in `db_secret: {user: app}`, the user's name is none.
    """
    # In `{name: DB_PASSWORD, value: ...}`, the name that counts is in a neighbouring key.
    if key == "value" and is_secret_name(str(mapping.get("name") or mapping.get("key"))):
        return True
    return is_secret_name(str(key)) or (parent_is_secret and not HARMLESS_NAME.search(_to_snake_case(str(key))))
