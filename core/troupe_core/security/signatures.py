"""Computes Standard Webhooks signatures. Notifiers sign their messages so, and GitLab signs its webhooks so."""

import base64
import binascii
import hmac

SHORTEST_KEY = 16


def signing_key(secret: str) -> bytes | None:
    """Decodes a `whsec_...` secret. Returns None unless it is valid base64 of a key that is long enough."""
    try:
        key = base64.b64decode(secret.removeprefix("whsec_").rstrip("=").encode() + b"==")
    except binascii.Error:
        return None
    is_exact = base64.b64encode(key).decode().rstrip("=") == secret.removeprefix("whsec_").rstrip("=")
    return key if is_exact and len(key) >= SHORTEST_KEY else None


def signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode(errors="replace") + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
