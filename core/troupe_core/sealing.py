"""Keeps secrets unreadable in the ledger and in its backups."""

import hashlib
import hmac
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


class Seal:
    """AES-256-GCM. `owner` binds a value to its row, so that it cannot be opened as another row's."""

    def __init__(self, secret: str) -> None:
        key = hashlib.scrypt(secret.encode(), salt=b"troupe.run/seal", n=2**13, r=8, p=1, dklen=32)
        self._cipher = AESGCM(key)
        self.key_id = hmac.new(key, b"key id", "sha256").hexdigest()[:16]

    def close(self, plain: bytes, owner: str) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, owner.encode())

    def open(self, sealed: bytes, owner: str) -> bytes:
        return self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], owner.encode())


def fingerprint(token: str) -> str:
    """Names a token without giving it away."""
    return hashlib.sha256(b"troupe.run/token:" + token.encode()).hexdigest()[:32]


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
