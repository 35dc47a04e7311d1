"""Reads Ansible's errors: their message, the place in a file that they are about, and their kind.

From 2.19 on, the place is a tag on the value that an error is about. Before, it is an attribute of that value, and the
error's text ends in an excerpt of the file.
"""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import HAS_DATA_TAGGING

EXCERPT = re.compile(r"\s*The error appears to be in '.*", re.DOTALL)
# Ansible tries every file as JSON first, which says nothing about an error in YAML.
JSON_ATTEMPT = re.compile(r"We were unable to read either as JSON nor YAML.*?\n\n", re.DOTALL)
INVENTORY_WARNING = re.compile(r"\n\* Failed to parse .*? with \S+ plugin: (.*)", re.DOTALL)


class Place(NamedTuple):
    path: str
    line: int | None = None
    """None if the whole file is meant."""
    column: int | None = None


def _place_of(value: Any) -> Place | None:
    if HAS_DATA_TAGGING:
        from ansible._internal._datatag._tags import Origin

        origin = value if isinstance(value, Origin) else Origin.get_tag(value)
        return Place(origin.path, origin.line_num, origin.col_num) if origin and origin.path else None
    place = Place(*getattr(value, "ansible_pos", ("",)))
    return place if place.path and not place.path.startswith("<") else None


def place_of_vault(vaulttext: Any, filename: Any = None, obj: Any = None) -> Place | None:
    """Takes the arguments of `decrypt_and_get_vault_id`, and returns where the encrypted text came from."""
    if HAS_DATA_TAGGING:
        return _place_of(vaulttext)
    return Place(os.fsdecode(filename)) if filename else _place_of(obj)


def without_excerpt(message: str) -> str:
    return message if HAS_DATA_TAGGING else JSON_ATTEMPT.sub("", EXCERPT.sub("", message))


def _error_chain(error: BaseException) -> list[BaseException]:
    """Returns the error and its causes."""
    chain = [error]
    while len(chain) < 10 and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    return chain


def describe_error(error: BaseException) -> str:
    """Returns the error's message, with its file and line, and with an inventory script's stderr if there is any."""
    place = _place_of(getattr(error, "obj", None))
    prefix = f"{place.path}, line {place.line}: " if place and place.line else ""
    helps = {getattr(cause, "_help_text", None) or "" for cause in _error_chain(error)}
    stderr = (text for text in helps if text.startswith("Standard error"))
    return " ".join([prefix + without_excerpt(str(error)), *stderr])


def is_vault_error(error: BaseException) -> bool:
    """Whether the error, or one of its causes, says that a vault cannot be decrypted."""
    from ansible.parsing.vault import AnsibleVaultError, AnsibleVaultFormatError

    kinds = [AnsibleVaultError, AnsibleVaultFormatError]
    if HAS_DATA_TAGGING:
        from ansible._internal._templating._jinja_common import UndecryptableVaultError

        kinds.append(UndecryptableVaultError)
    return any(isinstance(cause, tuple(kinds)) for cause in _error_chain(error))


def watch_inventory_errors(on_error: Callable[[str], None]) -> None:
    """Calls `on_error` with the message of each inventory plugin that has failed, which Ansible only warns of."""
    from ansible.utils.display import Display

    if HAS_DATA_TAGGING:

        @around(Display, "error_as_warning")
        def _(warn: Wrapper, display: Any, msg: str | None, exception: BaseException, **more: Any) -> None:
            if msg and msg.startswith("Failed to parse inventory"):
                on_error(describe_error(exception))
            warn(display, msg, exception, **more)

    else:

        @around(Display, "warning")
        def _(warn: Wrapper, display: Any, msg: str, *args: Any, **kwargs: Any) -> None:
            if failure := INVENTORY_WARNING.match(str(msg)):
                on_error(without_excerpt(failure[1]))
            warn(display, msg, *args, **kwargs)


def hide_excerpts(is_hidden: Callable[[str], bool]) -> None:
    """Keeps Ansible's warnings and errors from quoting lines of the files whose path `is_hidden` accepts."""
    if HAS_DATA_TAGGING:
        from ansible._internal._errors._error_utils import SourceContext

        @around(SourceContext, "from_origin")
        def _(quote: Wrapper, origin: Any) -> Any:
            is_secret = origin.path and is_hidden(origin.path)
            return SourceContext.error("it may hold secrets", origin) if is_secret else quote(origin)

    else:
        from ansible.errors import AnsibleError

        @around(AnsibleError, "_get_error_lines_from_file")
        def _(quote: Wrapper, error: Any, file_name: str, line_number: int) -> Any:
            return ("", "") if file_name and is_hidden(file_name) else quote(error, file_name, line_number)
