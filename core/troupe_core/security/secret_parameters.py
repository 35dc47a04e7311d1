"""Encrypts and decrypts the secret parameters of a Launch, whose spec many people may read.

The client encrypts each value as a JWE, to the public key in the Template's status, and only the operator can decrypt
it. The JWE also names the Launch, its launcher and the parameter, so a copy is useless anywhere else.
"""

import json
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from joserfc import jwe
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from troupe_core.security.encryption import Cipher

HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}


class ParameterScope(NamedTuple):
    """The one parameter of the one Launch for which an encrypted value is valid. The field names are in the JWE."""

    namespace: str
    launch: str
    by: str
    parameter: str


def encrypt(public_key: dict[str, Any], place: ParameterScope, value: str) -> str:
    content = json.dumps(place._asdict() | {"value": value})
    return jwe.encrypt_compact(dict(HEADER), content, OKPKey.import_key(public_key), list(HEADER.values()))


class TemplateKey:
    """A Template's key pair for secret parameters. It is derived from the operator's key, so it is never stored."""

    def __init__(self, cipher: Cipher, namespace: str, template: str) -> None:
        private = X25519PrivateKey.from_private_bytes(cipher.derive(f"parameters {namespace} {template}"))
        self._key = OKPKey.import_key(private)

    def public(self) -> dict[str, Any]:
        return dict(self._key.as_dict(private=False))

    def decrypt(self, token: Any, place: ParameterScope) -> str | None:
        """Returns the value, or None if the token is not a JWE, or was made for another key or another place."""
        try:
            content = json.loads(jwe.decrypt_compact(token, self._key, list(HEADER.values())).plaintext or "")
            value = content.pop("value")
            value.encode()  # This raises unless the value is valid Unicode text.
        # joserfc does not validate the structure of a header, so a malformed one can raise any of these.
        except (JoseError, ValueError, TypeError, LookupError, AttributeError, AssertionError, RecursionError):
            return None
        return str(value) if content == place._asdict() else None
