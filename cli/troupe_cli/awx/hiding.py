"""Tells the input's secrets from its other text, also where they stand in clear."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import re2

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.documents import Vaulted, parse
from troupe_cli.awx.items import Fields, Item
from troupe_cli.awx.resolving import Unresolved
from troupe_cli.awx.secret_names import SHORTEST_SOUGHT, holds_secret, names_secret
from troupe_core import MASK

# The group is the secret.
SECRET_TEXT = re.compile(
    r"://[^/\s:@\[]*:(?!\d+/)([^\s{]+)@|https?://([^/\s:@{]{20,})@|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"
    r"|(?i:(?:password|passwd|pwd|token|secret|api_?key|sig)=(?:([^\s&;{\"']{4,})|\"([^\"{$]{4,})\"|'([^'{$]{4,})'))"
    r"|(?i:bearer ([\w.~+/=-]{12,}))"
    r"|(\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hvs\.)[\w-]{10,})|\bBasic ([A-Za-z0-9+/]{16,}=*)"
    r"|(?:hooks\.slack\.com/services|/webhookb2)/([\w@/-]{20,})|/hooks/([A-Za-z0-9]{17}[\w/-]*)"
)
# A line of a file that a variable holds.
SETTING = re.compile(r"""^[ \t]*"?([\w.-]+)"?[ \t]*[:=][ \t]*["']?([^\s"'{!$][^\s"']*)["']?,?[ \t\r]*$""", re.MULTILINE)
ENCRYPTED = "$encrypted$"
# These stand in for a secret, and are words that other texts have too.
STAND_INS = {"password", "changeme", "replaceme", "secret", "ansible", "redhat", "vagrant", "default", "postgres"}
STAND_INS |= {"public", "private", ENCRYPTED}
VARIABLES = ("extra_vars", "extra_data", "variables", "source_vars")


def _secrets_in(value: Any, is_secret: bool = False, *, in_variables: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, one in value.items():
            if key in VARIABLES and isinstance(one, str):
                with contextlib.suppress(ValueError):
                    one = parse(one)
            is_a_keys_name = str(key).endswith("ssh_key") and str(one).isalpha()
            is_named = holds_secret(value, key, is_within=is_secret and in_variables) and not is_a_keys_name
            is_answer = key == "default" and _asks_secret(value)
            yield from _secrets_in(one, is_named or is_answer, in_variables=in_variables or key in VARIABLES)
    elif isinstance(value, list):
        for one in value:
            yield from _secrets_in(one, is_secret, in_variables=in_variables)
    elif isinstance(value, str) and not isinstance(value, Vaulted):
        if is_secret and (isinstance(value, Unresolved) or re.search(r"\{\s*\{.*\}\}", value)):
            yield from re.findall(r"""\bd(?:efault)?\(\s*['"]([^'"]+)""", value)
        elif is_secret:
            yield value
        yield from (group for found in SECRET_TEXT.finditer(value) for group in found.groups() if group)
        yield from (text for name, text in SETTING.findall(value) if "\n" in value and names_secret(name))
    elif is_secret and type(value) is int:
        yield str(value)


def _asks_secret(question: Fields) -> bool:
    if question.get("type") == "password" or question.get("secret") is True:
        return True
    return question.get("type") != "multiplechoice" and names_secret(str(question.get("variable")))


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
        found = {*_secrets_in([catalog.documents, catalog.extra_vars, [item.fields for item in catalog.items]])}
        found |= {*_secrets_in(catalog.variables, in_variables=True)}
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

    def is_secret(self, name: str, value: Any, *, is_template: bool = True, is_named: bool = False) -> bool:
        """`is_template` says that Jinja in the value would be evaluated, and `is_named` that what holds it tells."""
        is_named = is_named or names_secret(name)
        if isinstance(value, Unresolved):
            return value.is_vaulted or is_named or any(map(names_secret, value.lacks)) or self.scrubbed(value) != value
        if isinstance(value, Vaulted) or value in ("", None) or not (isinstance(value, str) or type(value) is int):
            return False
        text = str(value)
        is_harmless = text.lower() in ("yes", "no", "true", "false") or (is_template and re.search(r"\{\{.*\}\}", text))
        return (is_named and not is_harmless) or text.startswith(ENCRYPTED) or self.scrubbed(text) != text
