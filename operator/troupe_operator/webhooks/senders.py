"""Each type of sender: how it proves itself, and what one of its deliveries asks for."""

import base64
import binascii
import contextlib
import hashlib
import hmac
import json
import re
import secrets
import time
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic_core import from_json

from troupe_core.security.encryption import same_secret
from troupe_core.security.signatures import signature, signing_key
from troupe_core.values.pointers import resolve

Headers = Mapping[str, str]
CLOCK_SECONDS = 300
MAX_ALERTS = 2000
FORM = "application/x-www-form-urlencoded"
GITEA_FORM_START = b"payload="
NO_COMMIT = re.compile("0{40}|0{64}")


class BadDeliveryError(Exception):
    """From a sender that has proved itself, so the message may say why."""


class FloatText(str):
    """A JSON number with a fraction or an exponent, as it was written. As a float, the version 1.10 would be 1.1."""

    __slots__ = ()


class Occurrence(NamedTuple):
    """One thing that has happened. It launches once, however often it is delivered."""

    key: str
    event: tuple[str, ...]
    """Its names."""
    body: Any
    """Its numbers are text."""
    is_deletion: bool = False
    """It is a push that deletes a branch or a tag."""
    keyed_body: str | None = None
    """The body in a canonical form, if the sender chose the key and so could use it again with another."""


def _signed_part(headers: Headers, body: bytes) -> bytes:
    """Gitea signs its JSON before it puts that in a form."""
    if "X-Gitea-Signature" not in headers or not body.startswith(GITEA_FORM_START):
        return body
    # The sender is not yet authenticated, and urllib would take most of a second to decode a large body.
    return binascii.a2b_qp(body.removeprefix(GITEA_FORM_START).translate(bytes.maketrans(b"+%", b" =")))


def is_genuine(kind: str, token: str, headers: Headers, body: bytes) -> bool:
    if kind in ("GitHub", "Gitea"):
        header, prefix = ("X-Hub-Signature-256", "sha256=") if kind == "GitHub" else ("X-Gitea-Signature", "")
        digests = [hmac.new(token.encode(), part, "sha256").hexdigest() for part in {body, _signed_part(headers, body)}]
        return any(same_secret(headers.get(header, ""), prefix + digest) for digest in digests)
    if kind == "GitLab":
        return _has_standard_signature(token, headers, body) or same_secret(headers.get("X-Gitlab-Token", ""), token)
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        given = base64.b64decode(given).decode().partition(":")[2] if scheme.lower() == "basic" else given
    return same_secret(given.strip(), token) and scheme.lower() in ("bearer", "basic")


def _has_standard_signature(token: str, headers: Headers, body: bytes) -> bool:
    key, sent_at = signing_key(token), headers.get("webhook-timestamp", "")
    if not (key and sent_at.isascii() and sent_at.isdigit() and abs(int(sent_at[:12]) - time.time()) < CLOCK_SECONDS):
        return False
    expected = signature(key, headers.get("webhook-id", ""), sent_at, body)
    return any(same_secret(given, expected) for given in headers.get("webhook-signature", "").split())


def _json(text: bytes) -> Any:
    try:
        # Only the first parser refuses deep nesting and lone surrogates, and only the second keeps a number's text.
        from_json(text := text.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        return json.loads(text, parse_int=str, parse_float=FloatText)
    except ValueError as error:
        raise BadDeliveryError(f"the body is not JSON in UTF-8: {error}") from None


def _document(kind: str, headers: Headers, body: bytes) -> Any:
    if headers.get("Content-Type", "").startswith("multipart/"):
        raise BadDeliveryError("a multipart body is not taken; send JSON, or a URL-encoded form as curl -d does")
    # `curl -d` calls any body a form.
    if not headers.get("Content-Type", "").startswith(FORM) or body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{[":
        return _json(body) if body.strip() else {}
    try:
        pairs = parse_qsl(body.decode().strip(), keep_blank_values=True, errors="strict", max_num_fields=10_000)
    except ValueError:
        raise BadDeliveryError("the body is not a form in UTF-8 of up to 10,000 fields") from None
    fields: dict[str, list[str]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    if kind != "Token":
        return _json(fields.get("payload", [""])[0].encode())
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def _digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode(errors="replace") if isinstance(text, str) else text).hexdigest()


def occurrences(kind: str, headers: Headers, body: bytes) -> list[Occurrence]:
    if kind in ("GitHub", "Gitea"):
        body = _signed_part(headers, body)  # Otherwise a copy in another encoding would launch again.
    document = _document(kind, headers, body)
    if kind == "Alertmanager":
        return _alerts(document)
    if kind != "Token":
        return [_git_event(kind, headers, body, document)]
    if key := headers.get("Idempotency-Key"):
        return [Occurrence(_digest(key), (), document, keyed_body=json.dumps(document, sort_keys=True))]
    return [Occurrence(_digest(secrets.token_hex()), (), document)]


def _git_event(kind: str, headers: Headers, body: bytes, document: Any) -> Occurrence:
    # GitLab says "Push Hook" in its header, and "push" in its body.
    names = headers.get(f"X-{kind}-Event"), kind == "GitLab" and resolve(document, "/object_kind")
    # GitHub and Gitea do not sign a delivery's id. GitLab does if it signs at all, and keeps it for a repeat.
    mark = headers.get("webhook-id") or headers.get("Idempotency-Key", "") if kind == "GitLab" else ""
    is_deletion = False
    if isinstance(after := resolve(document, "/after"), str):
        # Only GitHub sends `deleted`. It is added for the others, so that one `match` works for all three.
        is_deletion = document["deleted"] = document.get("deleted") is True or bool(NO_COMMIT.fullmatch(after))
    event = tuple(name for name in names if name and isinstance(name, str))
    return Occurrence(_digest(mark.encode(errors="replace") + body), event, document, is_deletion)


def _alerts(group: Any) -> list[Occurrence]:
    """Each as if it had come alone. A group is sent again whenever one of its alerts changes, with all the others."""
    alerts = resolve(group, "/alerts")
    if not isinstance(alerts, list) or len(alerts) > MAX_ALERTS:
        raise BadDeliveryError(f"the body must have a list of up to {MAX_ALERTS:,} alerts, as Alertmanager sends it")
    found = []
    for alert in alerts:
        status, labels, since = (resolve(alert, f"/{name}") for name in ("status", "labels", "startsAt"))
        if not (isinstance(status, str) and isinstance(labels, dict) and isinstance(since, str)):
            raise BadDeliveryError("each alert must have status, labels and startsAt, as Alertmanager sends them")
        alone = {"status": status, "alerts": [alert], "commonLabels": labels}
        alone["commonAnnotations"] = alert.get("annotations")
        key = _digest(repr((status, since, sorted(labels.items()))))
        found.append(Occurrence(key, (status,), ChainMap(alone, group)))
    return found
