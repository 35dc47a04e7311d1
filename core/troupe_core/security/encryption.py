"""Keeps secrets unreadable in the ledger and in its backups."""

import base64
import hashlib
import hmac
import os
import zlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


def _encrypt(cipher: AESGCM, plain: bytes, owner: bytes | None) -> bytes:
    nonce = os.urandom(NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, owner)


def _decrypt(cipher: AESGCM, encrypted: bytes, owner: bytes | None) -> bytes:
    return cipher.decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], owner)


class Cipher:
    """AES-256-GCM. `owner` binds a value to its row, so that it cannot be opened as another row's."""

    def __init__(self, secret: str) -> None:
        key = hashlib.scrypt(secret.encode(), salt=b"troupe.run/seal", n=2**13, r=8, p=1, dklen=32)
        self._key, self._cipher = key, AESGCM(key)
        self.key_id = hmac.new(key, b"key id", "sha256").hexdigest()[:16]

    def derive(self, purpose: str) -> bytes:
        """A key that tells nothing of this one, or of those for other purposes."""
        return hmac.digest(self._key, purpose.encode(), "sha256")

    def key_for(self, namespace: str) -> str:
        """The key of a `RunCipher`. It opens nothing else, so an untrusted RTE may have it."""
        return self.derive(f"handover {namespace}").hex()

    def encrypt(self, plain: bytes, owner: str) -> bytes:
        return _encrypt(self._cipher, plain, owner.encode())

    def decrypt(self, encrypted: bytes, owner: str) -> bytes:
        return _decrypt(self._cipher, encrypted, owner.encode())


class RunCipher:
    """For what a run hands on. The RTE seals it, so it is in clear neither in the spool nor in the ledger."""

    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(bytes.fromhex(key))

    def encrypt(self, plain: bytes) -> str:
        return base64.b64encode(_encrypt(self._cipher, zlib.compress(plain), None)).decode()

    def is_own(self, encrypted: str) -> bool:
        """Whether this key has encrypted it."""
        try:
            _decrypt(self._cipher, base64.b64decode(encrypted), None)
        except (InvalidTag, ValueError):
            return False
        return True

    def decrypt(self, encrypted: str, limit: int) -> bytes | None:
        """None if another key has sealed it, or if it holds more than `limit` bytes."""
        inflater = zlib.decompressobj()
        try:
            plain = inflater.decompress(_decrypt(self._cipher, base64.b64decode(encrypted), None), limit)
        except (InvalidTag, ValueError, zlib.error):
            return None
        return plain if inflater.eof else None


def fingerprint(token: str) -> str:
    """Names a token without giving it away."""
    return hashlib.sha256(b"troupe.run/token:" + token.encode()).hexdigest()[:32]


def join_proof(token: str, namespace: str) -> str:
    """Unlike a fingerprint, it is of no use when copied into another namespace."""
    return hmac.new(token.encode(), f"troupe.run/joined:{namespace}".encode(), "sha256").hexdigest()[:32]


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
