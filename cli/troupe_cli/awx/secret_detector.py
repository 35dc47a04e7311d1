"""Finds the secrets in the input of an AWX import, so that none is copied into a manifest or the report.

AWX encrypts credentials, but people also put passwords in plain text into variables and URLs. A value counts as a
secret because of its field, its variable's name or its format. It is then masked wherever else it appears.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import re2

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.jinja import Unresolved
from troupe_cli.awx.objects import AwxObject, Fields
from troupe_cli.awx.secret_names import MIN_SEARCH_LENGTH, holds_secret, is_secret_name
from troupe_cli.awx.yaml_io import Vaulted, parse
from troupe_core import MASK

# These formats give a secret away: logins in URLs, private keys, `password=...`, bearer and basic authentication,
# well-known token prefixes, and chat webhooks. The group that matches is the secret.
SECRET_FORMATS = re.compile(
    r"://[^/\s:@\[]*:(?!\d+/)([^\s{]+)@|https?://([^/\s:@{]{20,})@|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)"
    r"|(?i:(?:password|passwd|pwd|token|secret|api_?key|sig)=(?:([^\s&;{\"']{4,})|\"([^\"{$]{4,})\"|'([^'{$]{4,})'))"
    r"|(?i:bearer ([\w.~+/=-]{12,}))"
    r"|(\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hvs\.)[\w-]{10,})|\bBasic ([A-Za-z0-9+/]{16,}=*)"
    r"|(?:hooks\.slack\.com/services|/webhookb2)/([\w@/-]{20,})|/hooks/([A-Za-z0-9]{17}[\w/-]*)"
)
# This matches a `name: value` or `name = value` line in a variable that holds a whole configuration file.
SETTING_LINE = re.compile(
    r"""^[ \t]*"?([\w.-]+)"?[ \t]*[:=][ \t]*["']?([^\s"'{!$][^\s"']*)["']?,?[ \t\r]*$""", re.MULTILINE
)
# AWX exports this in place of a secret.
ENCRYPTED = "$encrypted$"
# These are often used as dummy passwords. They are also ordinary words, so they are not searched for in other text.
DUMMY_PASSWORDS = {"password", "changeme", "replaceme", "secret", "ansible", "redhat", "vagrant", "default", "postgres"}
DUMMY_PASSWORDS |= {"public", "private", ENCRYPTED}
# These fields hold variables, which AWX stores as YAML or JSON text.
VARIABLE_FIELDS = ("extra_vars", "extra_data", "variables", "source_vars")


def _find_secrets(value: Any, is_secret: bool = False, *, in_variables: bool = False) -> Iterator[str]:
    """Yield the secret strings in nested data.

    `is_secret` says that `value` stands under a secret's name. `in_variables` says that it is part of a user's
    variables, where the members of a mapping such as `passwords` are secrets too.
    """
    if isinstance(value, dict):
        for key, one in value.items():
            if key in VARIABLE_FIELDS and isinstance(one, str):
                with contextlib.suppress(ValueError):
                    one = parse(one)
            # A single word, as in `ssh_key: deploy`, is the name of a key and not the key itself.
            is_key_name = str(key).endswith("ssh_key") and str(one).isalpha()
            has_secret_name = holds_secret(value, key, parent_is_secret=is_secret and in_variables) and not is_key_name
            is_secret_default = key == "default" and _asks_for_secret(value)
            yield from _find_secrets(
                one, has_secret_name or is_secret_default, in_variables=in_variables or key in VARIABLE_FIELDS
            )
    elif isinstance(value, list):
        for one in value:
            yield from _find_secrets(one, is_secret, in_variables=in_variables)
    elif isinstance(value, str) and not isinstance(value, Vaulted):
        # A Jinja expression only refers to a secret, but the argument of its `default()` is one.
        if is_secret and (isinstance(value, Unresolved) or re.search(r"\{\s*\{.*\}\}", value)):
            yield from re.findall(r"""\bd(?:efault)?\(\s*['"]([^'"]+)""", value)
        elif is_secret:
            yield value
        yield from (group for found in SECRET_FORMATS.finditer(value) for group in found.groups() if group)
        yield from (text for name, text in SETTING_LINE.findall(value) if "\n" in value and is_secret_name(name))
    elif is_secret and type(value) is int:
        yield str(value)


def _asks_for_secret(question: Fields) -> bool:
    """Return whether a survey question, or a field of a credential type, asks for a secret."""
    if question.get("type") == "password" or question.get("secret") is True:
        return True
    return question.get("type") != "multiplechoice" and is_secret_name(str(question.get("variable")))


def fields_of(credential_type: AwxObject) -> dict[str, Fields]:
    """Return the definitions of a custom credential type's input fields, by their ids."""
    inputs = AwxObject("inputs", "", None, credential_type.mapping("inputs"), errors=credential_type.errors)
    return {field.free_text("id"): field.fields for field in inputs.nested_objects("field", "fields")}


def _find_declared_secrets(catalog: Catalog) -> Iterator[Any]:
    """Yield the values that are secret whatever their names: secret fields of credentials, webhook URLs and headers."""
    types = catalog.each("credential_type")
    names = {name for one in types for name, field in fields_of(one).items() if field.get("secret")}
    for credential in catalog.each("credential"):
        yield from (value for name, value in credential.mapping("inputs").items() if name in names)
    for notification in catalog.each("notification_template"):
        settings = notification.mapping("notification_configuration")
        yield from (value for name, value in settings.items() if str(name).endswith("url") and "icon" not in name)
        headers = settings["headers"] if isinstance(settings.get("headers"), dict) else {}
        yield from (value for name, value in headers.items() if str(name).lower() not in ("content-type", "accept"))


class SecretDetector:
    """Collects all the secrets in the input once, and then recognises or masks them in any text."""

    def __init__(self, catalog: Catalog) -> None:
        found = {*_find_secrets([catalog.documents, catalog.extra_vars, [item.fields for item in catalog.items]])}
        found |= {*_find_secrets(catalog.variables, in_variables=True)}
        found |= {*_find_secrets([*_find_declared_secrets(catalog)], is_secret=True)}
        # A long line of a multi-line secret, such as a key, is also searched for by itself.
        found |= {line for text in found for line in text.splitlines() if len(line) > 30}
        lines = {text.strip() for text in found}
        searched = sorted(one for one in lines if len(one) >= MIN_SEARCH_LENGTH and one.lower() not in DUMMY_PASSWORDS)
        # RE2 searches for any number of secrets in one pass. A secret of only letters must match a whole word.
        options = re2.Options()
        options.longest_match, options.max_mem = True, 2**30
        patterns = (rf"\b{one}\b" if one.isascii() and one.isalpha() else re2.escape(one) for one in searched)
        self._known = re2.compile("|".join(patterns), options) if searched else None

    def mask(self, text: str) -> str:
        """Return the text with each known secret replaced by asterisks."""
        return str(self._known.sub(MASK, text)) if self._known and self._known.search(text) else text

    def is_secret(self, name: str, value: Any, *, is_template: bool = True, has_secret_name: bool = False) -> bool:
        """Return whether the value of the variable or field `name` must be kept out of the manifests.

        `is_template` says that Jinja in the value will be evaluated, so that it only refers to a secret.
        `has_secret_name` says that the value is a secret because of the mapping that it is in.
        """
        has_secret_name = has_secret_name or is_secret_name(name)
        if isinstance(value, Unresolved):
            needs_secret = value.is_vaulted or any(map(is_secret_name, value.missing_names))
            return needs_secret or has_secret_name or self.mask(value) != value
        if isinstance(value, Vaulted) or value in ("", None) or not (isinstance(value, str) or type(value) is int):
            return False
        text = str(value)
        is_harmless = text.lower() in ("yes", "no", "true", "false") or (is_template and re.search(r"\{\{.*\}\}", text))
        return (has_secret_name and not is_harmless) or text.startswith(ENCRYPTED) or self.mask(text) != text
