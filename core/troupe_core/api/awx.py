"""The annotations that say how a Template or an Inventory appears in AWX's launch API.

The console reads them, and `troupe import` writes them.
"""

import hashlib

from troupe_core import GROUP

AWX_GROUP = f"awx.{GROUP}"
# The name that clients look up. Without it, they look up the resource's own name.
NAME_ANNOTATION = f"{AWX_GROUP}/name"
# A number from 1 to 2^31 - 1. Without it, the id is derived from the namespace and the name.
ID_ANNOTATION = f"{AWX_GROUP}/id"
# The name of the organization. Without it, the organization has the namespace's name.
ORGANIZATION_ANNOTATION = f"{AWX_GROUP}/organization"
# This turns on provisioning callbacks for a Template that has a parameter with `as: hosts`.
CALLBACK_KEY_ANNOTATION = f"{AWX_GROUP}/host-config-key-sha256"
# Whoever may read the Template sees the key's hash, and could find a short key from that.
MIN_CALLBACK_KEY_CHARS = 16


def hash_callback_key(key: str) -> str:
    """Returns the value of `CALLBACK_KEY_ANNOTATION` for a host config key."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
