"""Authenticates and parses the deliveries of each webhook type: GitHub, Gitea, GitLab, Alertmanager and Token."""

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
MAX_CLOCK_SKEW_SECONDS = 300
MAX_ALERTS = 2000
FORM = "application/x-www-form-urlencoded"
GITEA_FORM_START = b"payload="
NO_COMMIT = re.compile("0{40}|0{64}")


class BadDeliveryError(Exception):
    """An authenticated sender's body cannot be parsed. The message is sent back to that sender."""


class FloatText(str):
    """A JSON number with a fraction or an exponent, as it was written. As a float, the version 1.10 would be 1.1."""

    __slots__ = ()


class WebhookEvent(NamedTuple):
    """One push, alert or call in a delivery. Its `key` stays the same in a repeat, so it launches only once."""

    key: str
    names: tuple[str, ...]
    """The sender's names for this type of event, such as `push`, which `match.event` is compared with."""
    body: Any
    """The parsed body. Its numbers are kept as text, so that they reach a parameter exactly as they were written."""
    is_deletion: bool = False
    """The event is a push that deletes a branch or a tag."""
    keyed_body: str | None = None
    """The body in a canonical form, if the sender chose the key and so could use it again with another."""


def _signed_part(headers: Headers, body: bytes) -> bytes:
    """Returns the bytes that the signature covers. Gitea signs its JSON first, and then encodes it as a form."""
    if "X-Gitea-Signature" not in headers or not body.startswith(GITEA_FORM_START):
        return body
    # The sender is not yet authenticated, and urllib would take most of a second to decode a large body.
    return binascii.a2b_qp(body.removeprefix(GITEA_FORM_START).translate(bytes.maketrans(b"+%", b" =")))


def is_authentic(kind: str, token: str, headers: Headers, body: bytes) -> bool:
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
    is_number = sent_at.isascii() and sent_at.isdigit()
    if not (key and is_number and abs(int(sent_at[:12]) - time.time()) < MAX_CLOCK_SKEW_SECONDS):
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


def _parse_body(kind: str, headers: Headers, body: bytes) -> Any:
    if headers.get("Content-Type", "").startswith("multipart/"):
        raise BadDeliveryError("a multipart body is not supported; send JSON, or a URL-encoded form as curl -d does")
    # `curl -d` sends the content type of a form even for JSON, so the body's first character decides.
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


def parse_events(kind: str, headers: Headers, body: bytes) -> list[WebhookEvent]:
    if kind in ("GitHub", "Gitea"):
        body = _signed_part(headers, body)  # Otherwise a replay in another encoding would launch again.
    document = _parse_body(kind, headers, body)
    if kind == "Alertmanager":
        return _alerts(document)
    if kind != "Token":
        return [_git_event(kind, headers, body, document)]
    if key := headers.get("Idempotency-Key"):
        return [WebhookEvent(_digest(key), (), document, keyed_body=json.dumps(document, sort_keys=True))]
    return [WebhookEvent(_digest(secrets.token_hex()), (), document)]


def _git_event(kind: str, headers: Headers, body: bytes, document: Any) -> WebhookEvent:
    # GitLab says "Push Hook" in its header, and "push" in its body.
    names = headers.get(f"X-{kind}-Event"), kind == "GitLab" and resolve(document, "/object_kind")
    # Only GitLab's delivery id is part of the key. GitHub and Gitea do not sign theirs, so a replay could change it.
    delivery_id = headers.get("webhook-id") or headers.get("Idempotency-Key", "") if kind == "GitLab" else ""
    is_deletion = False
    if isinstance(after := resolve(document, "/after"), str):
        # Only GitHub sends `deleted`. It is added for the others, so that one `match` works for all three.
        is_deletion = document["deleted"] = document.get("deleted") is True or bool(NO_COMMIT.fullmatch(after))
    event = tuple(name for name in names if name and isinstance(name, str))
    return WebhookEvent(_digest(delivery_id.encode(errors="replace") + body), event, document, is_deletion)


def _alerts(group: Any) -> list[WebhookEvent]:
    """Splits an Alertmanager group into one event for each alert, whose body looks as if the alert had come alone.

    Alertmanager sends the whole group again whenever one alert changes, and the other alerts must not launch again.
    """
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
        found.append(WebhookEvent(key, (status,), ChainMap(alone, group)))
    return found
