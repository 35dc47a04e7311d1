"""A secret parameter is a JWE. It names the one place where it may stand, so a copy opens nowhere else."""

import json
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from joserfc import jwe
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from troupe_core.security.encryption import Cipher

HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}


class Place(NamedTuple):
    namespace: str
    launch: str
    by: str
    parameter: str


def encrypt(public_key: dict[str, Any], place: Place, value: str) -> str:
    content = json.dumps(place._asdict() | {"value": value})
    return jwe.encrypt_compact(dict(HEADER), content, OKPKey.import_key(public_key), list(HEADER.values()))


class TemplateKey:
    """It follows from the operator's key, so it is stored nowhere."""

    def __init__(self, cipher: Cipher, namespace: str, template: str) -> None:
        private = X25519PrivateKey.from_private_bytes(cipher.derive(f"parameters {namespace} {template}"))
        self._key = OKPKey.import_key(private)

    def public(self) -> dict[str, Any]:
        return dict(self._key.as_dict(private=False))

    def decrypt(self, token: Any, place: Place) -> str | None:
        """None if it is no JWE, or one for another key or place."""
        try:
            content = json.loads(jwe.decrypt_compact(token, self._key, list(HEADER.values())).plaintext or "")
            value = content.pop("value")
            value.encode()  # Only text has this, and half a surrogate pair fails it.
        # The library trusts the shape of a header, and fails in many ways on a wrong one.
        except (JoseError, ValueError, TypeError, LookupError, AttributeError, AssertionError, RecursionError):
            return None
        return str(value) if content == place._asdict() else None
