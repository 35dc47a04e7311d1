"""Creates join tokens, with which a remote RTE (the program that runs Ansible) registers itself as a Runner.

A token is `<id>.<secret>`. The id names a Secret in the operator's namespace, which holds the secret and the token's
limits.
"""

import re
import secrets
from typing import Any

from troupe_core import USE_LABEL

TOKEN = re.compile(r"([a-z0-9]{6})\.([a-z0-9]{16,64})")


def secret_name(token_id: str) -> str:
    return f"troupe-join-{token_id}"


def new_token(namespace: str, expiration: str | None, uses: int | None) -> tuple[str, dict[str, Any]]:
    """Returns a token that lets runners join that namespace, and the manifest of the Secret that makes it valid."""
    token_id, secret = secrets.token_hex(3), secrets.token_hex(16)
    terms = {"token-secret": secret, "namespace": namespace, "expiration": expiration, "uses": uses}
    return f"{token_id}.{secret}", {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(token_id), "labels": {USE_LABEL: "join"}},
        "stringData": {key: str(value) for key, value in terms.items() if value},
    }
