"""Encrypts secrets, so that neither the database nor its backups reveal them, and hashes and compares tokens.

The salt and the purpose strings here are part of the stored format. Changing one makes existing data unreadable.
"""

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
    """Encrypts with AES-256-GCM, under a key that is derived from ENCRYPTION_SECRET.

    `owner` names the row that a value belongs to. It is authenticated, so a value that is copied to another row does
    not decrypt.
    """

    def __init__(self, secret: str) -> None:
        key = hashlib.scrypt(secret.encode(), salt=b"troupe.run/seal", n=2**13, r=8, p=1, dklen=32)
        self._key, self._cipher = key, AESGCM(key)
        self.key_id = hmac.new(key, b"key id", "sha256").hexdigest()[:16]

    def derive(self, purpose: str) -> bytes:
        """Returns a separate key for one purpose. It reveals neither the main key nor the keys for other purposes."""
        return hmac.digest(self._key, purpose.encode(), "sha256")

    def key_for(self, namespace: str) -> str:
        """Returns the key of a namespace's `RunCipher`. It decrypts nothing else, so an untrusted RTE may have it."""
        return self.derive(f"handover {namespace}").hex()

    def encrypt(self, plain: bytes, owner: str) -> bytes:
        return _encrypt(self._cipher, plain, owner.encode())

    def decrypt(self, encrypted: bytes, owner: str) -> bytes:
        return _decrypt(self._cipher, encrypted, owner.encode())


class RunCipher:
    """Compresses and encrypts what a run saves for later runs, such as its outputs and its hosts' variables.

    The RTE encrypts that data itself, so it is plain text neither on the RTE's disk nor in the database.
    """

    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(bytes.fromhex(key))

    def encrypt(self, plain: bytes) -> str:
        return base64.b64encode(_encrypt(self._cipher, zlib.compress(plain), None)).decode()

    def is_own(self, encrypted: str) -> bool:
        """Whether the value was encrypted with this key."""
        try:
            _decrypt(self._cipher, base64.b64decode(encrypted), None)
        except (InvalidTag, ValueError):
            return False
        return True

    def decrypt(self, encrypted: str, limit: int) -> bytes | None:
        """Returns None if the value was encrypted with another key, or expands to more than `limit` bytes."""
        inflater = zlib.decompressobj()
        try:
            plain = inflater.decompress(_decrypt(self._cipher, base64.b64decode(encrypted), None), limit)
        except (InvalidTag, ValueError, zlib.error):
            return None
        return plain if inflater.eof else None


def fingerprint(token: str) -> str:
    """Returns a hash that identifies a token without revealing it."""
    return hashlib.sha256(b"troupe.run/token:" + token.encode()).hexdigest()[:32]


def join_proof(token: str, namespace: str) -> str:
    """Returns a hash that ties a token to one namespace. Unlike a fingerprint, it is useless in any other."""
    return hmac.new(token.encode(), f"troupe.run/joined:{namespace}".encode(), "sha256").hexdigest()[:32]


def same_secret(given: str, expected: str) -> bool:
    """Compares in constant time, so that timing reveals nothing of the expected value."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
