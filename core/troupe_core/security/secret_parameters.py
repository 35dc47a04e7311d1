"""Encrypts and decrypts the secret parameters and the files of a Launch, whose spec many people may read.

The client encrypts each value as a JWE, to the public key in the Template's status, and only the operator can decrypt
it. The JWE also names the Launch, its launcher and the parameter, so a copy is useless anywhere else.

The plaintext is one line of JSON. A secret is a key of that object, and a file's bytes follow it after a newline.
"""

import json
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from joserfc import jwe
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from troupe_core.security.encryption import Cipher
from troupe_core.values.uploads import MAX_FILES_BYTES, UploadedFile

HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}


class _Registry(jwe.JWERegistry):
    """Raises joserfc's limit on the base64 of a ciphertext, which is too low for a file."""

    max_ciphertext_length = 2 * MAX_FILES_BYTES


REGISTRY = _Registry(algorithms=list(HEADER.values()))


class ParameterScope(NamedTuple):
    """The one parameter of the one Launch for which an encrypted value is valid. The field names are in the JWE."""

    namespace: str
    launch: str
    by: str
    parameter: str


def encrypt(public_key: dict[str, Any], place: ParameterScope, value: str) -> str:
    if isinstance(value, UploadedFile):
        content = json.dumps(place._asdict()).encode() + b"\n" + value.content
    else:
        content = json.dumps(place._asdict() | {"value": value}).encode()
    return jwe.encrypt_compact(dict(HEADER), content, OKPKey.import_key(public_key), registry=REGISTRY)


def _parse(plaintext: bytes) -> tuple[object, str]:
    """Returns the scope that a plaintext names, and its secret or file."""
    line, newline, content = plaintext.partition(b"\n")
    # A client may spread the JSON of a secret over several lines, so its first line need not be a whole object.
    if newline and line.rstrip().endswith(b"}") and "value" not in (scope := json.loads(line)):
        return scope, UploadedFile.of(content)
    value = (scope := json.loads(plaintext)).pop("value")
    value.encode()  # This raises unless the value is valid Unicode text.
    return scope, str(value)


class TemplateKey:
    """A Template's key pair for secret parameters. It is derived from the operator's key, so it is never stored."""

    def __init__(self, cipher: Cipher, namespace: str, template: str) -> None:
        private = X25519PrivateKey.from_private_bytes(cipher.derive(f"parameters {namespace} {template}"))
        self._key = OKPKey.import_key(private)

    def public(self) -> dict[str, Any]:
        return dict(self._key.as_dict(private=False))

    def decrypt(self, token: Any, place: ParameterScope) -> str | None:
        """Returns the secret or the UploadedFile, or None if the token is no JWE for this key and this place."""
        try:
            scope, value = _parse(jwe.decrypt_compact(token, self._key, registry=REGISTRY).plaintext or b"")
        # joserfc does not validate the structure of a header, so a malformed one can raise any of these.
        except (JoseError, ValueError, TypeError, LookupError, AttributeError, AssertionError, RecursionError):
            return None
        return value if scope == place._asdict() else None
