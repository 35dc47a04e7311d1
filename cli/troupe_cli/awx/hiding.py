"""Tells the input's secrets from its other text, also where they stand in clear."""

import contextlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import re2

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.documents import Vaulted, parse
from troupe_cli.awx.items import Fields, Item
from troupe_cli.awx.resolving import Unresolved
from troupe_core import MASK

SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|(^|_)(pass|pwd|pw|psk|pin|pat|community|authorization|unlock)(_|$)|token(?!iz)"
    r"|(api|private|priv|license|licence|activation|auth|encryption|account|service|signing|master|config|webhook)_?key"
    r"|key_data|^(configuration|gce_credentials)$"
)
# Such a name is about a secret, and holds none.
HARMLESS_NAME = re.compile(
    r"^(update|use|no|ask|is|has)_|_(file|path|dir|name|names|url|uri|id|length|size|user|username|type|method|ttl"
    r"|prompt|policy|version|namespace|age|days|expiry|enabled|required|complexity|history|minlen|endpoint)$"
)
# The group is the secret.
SECRET_TEXT = re.compile(
    r"://[^/\s:@]*:([^/\s{]+)@|https?://([^/\s:@{]{20,})@|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"
    r"|(?i:(?:password|passwd|token|secret|api_?key|sig)=([^\s&{\"']{4,}))|(?i:bearer ([\w.~+/=-]{12,}))"
    r"|(\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hvs\.)[\w-]{10,})|/(?:services|hooks)/([\w/-]{20,})"
)
ENCRYPTED = "$encrypted$"
# These stand in for a secret, and are words that other texts have too.
STAND_INS = {"password", "changeme", "replaceme", "secret", "ansible", "redhat", "vagrant", "default", ENCRYPTED}
SHORTEST_SOUGHT = 6
VARIABLES = ("extra_vars", "extra_data", "variables", "source_vars")


@cache
def names_secret(name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return bool(SECRET_NAME.search(words)) and not HARMLESS_NAME.search(words)


def _secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, one in value.items():
            if key in VARIABLES and isinstance(one, str):
                with contextlib.suppress(ValueError):
                    one = parse(one)
            is_answer = key == "default" and (value.get("type") == "password" or value.get("secret") is True)
            is_answer |= (
                key == "default" and value.get("type") != "multiplechoice" and names_secret(str(value.get("variable")))
            )
            yield from _secrets_in(one, is_answer or names_secret(str(key)))
    elif isinstance(value, list):
        for one in value:
            yield from _secrets_in(one, is_secret)
    elif isinstance(value, str) and not isinstance(value, Vaulted | Unresolved):
        yield from [value] if is_secret and not re.search(r"\{\s*\{.*\}\}", value) else ()
        yield from (group for found in SECRET_TEXT.finditer(value) for group in found.groups() if group)
    elif is_secret and type(value) is int:
        yield str(value)


def fields_of(credential_type: Item) -> dict[str, Fields]:
    inputs = Item("inputs", "", None, credential_type.mapping("inputs"), faults=credential_type.faults)
    return {field.prose("id"): field.fields for field in inputs.parts("field", "fields")}


def _declared(catalog: Catalog) -> Iterator[Any]:
    """Those whose names need not say so."""
    names = {
        name for one in catalog.each("credential_type") for name, field in fields_of(one).items() if field.get("secret")
    }
    for credential in catalog.each("credential"):
        yield from (value for name, value in credential.mapping("inputs").items() if name in names)
    for notification in catalog.each("notification_template"):
        settings = notification.mapping("notification_configuration")
        yield from (value for name, value in settings.items() if str(name).endswith("url") and "icon" not in name)
        headers = settings["headers"] if isinstance(settings.get("headers"), dict) else {}
        yield from (value for name, value in headers.items() if str(name).lower() not in ("content-type", "accept"))


class Hider:
    def __init__(self, catalog: Catalog) -> None:
        found = {*_secrets_in([catalog.documents, [item.fields for item in catalog.items]])}
        found |= {*_secrets_in([*_declared(catalog)], is_secret=True)}
        lines = {
            line.strip() for text in found for line in (text, *(one for one in text.splitlines() if len(one) > 30))
        }
        sought = sorted(one for one in lines if len(one) >= SHORTEST_SOUGHT and one.lower() not in STAND_INS)
        # A plain word counts only as a whole one. RE2 looks for any number of them in one pass.
        options = re2.Options()
        options.longest_match, options.max_mem = True, 2**30
        patterns = (rf"\b{one}\b" if one.isascii() and one.isalpha() else re2.escape(one) for one in sought)
        self._known = re2.compile("|".join(patterns), options) if sought else None

    def scrubbed(self, text: str) -> str:
        return str(self._known.sub(MASK, text)) if self._known and self._known.search(text) else text

    def is_secret(self, name: str, value: Any, *, is_template: bool = True) -> bool:
        """`is_template` says that Jinja in the value would be evaluated."""
        if isinstance(value, Unresolved):
            return value.is_vaulted or any(map(names_secret, (name, *value.lacks)))
        if isinstance(value, Vaulted) or value in ("", None) or not (isinstance(value, str) or type(value) is int):
            return False
        text = str(value)
        is_reference = is_template and bool(re.search(r"\{\{.*\}\}", text))
        return (names_secret(name) and not is_reference) or text.startswith(ENCRYPTED) or self.scrubbed(text) != text
