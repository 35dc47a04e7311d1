"""The types of parameters: which values each one has, and how typed text or JSON becomes such a value."""

import json
import math
import re
from decimal import Decimal
from typing import Any

from troupe_core.api.parameter import Parameter
from troupe_core.values.uploads import UploadedFile

CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Bytes that are not UTF-8 reach Python as surrogates, which the API server would replace.
NOT_TEXT, SURROGATE = re.compile(r"[\x00\ud800-\udfff]"), re.compile(r"[\ud800-\udfff]")
NUMBERS = ("integer", "number")
NUMERAL = re.compile(r"[-+]?([0-9]{1,400}|[0-9]{0,400}\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?")
# The API server rounds integers from INT64 up, and it writes a whole float below EXPONENT_FROM as an integer. So a
# number between the two would not arrive unchanged.
INT64, EXPONENT_FROM = 2**63, 1e21
TYPE_DESCRIPTIONS = {
    "string": "one line of text",
    "text": "text",
    "secret": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "list": "a list of single lines",
    "file": "a file",
}
Values = dict[str, Any]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not isinstance(value, UploadedFile) and not NOT_TEXT.search(value)


def _is_line(value: Any) -> bool:
    return _is_text(value) and not CONTROL.search(value)


def has_type(kind: str, value: Any) -> bool:
    if kind == "number" and type(value) is float:
        return math.isfinite(value) and not INT64 <= abs(value) < EXPONENT_FROM
    if kind in NUMBERS:
        return type(value) is int and abs(value) < INT64
    if kind == "list":
        return isinstance(value, list) and all(map(_is_line, value))
    if kind == "boolean":
        return isinstance(value, bool)
    if kind == "file":
        return isinstance(value, UploadedFile)
    return _is_line(value) if kind == "string" else _is_text(value)


def parse_value(kind: str, text: str) -> Any:
    """Converts typed text to a value of this type.

    Text that is not such a value stays text, for the check to refuse.
    """
    if kind == "boolean":
        return {"true": True, "yes": True, "false": False, "no": False}.get(text.strip().lower(), text)
    if kind in NUMBERS and NUMERAL.fullmatch(text.strip()):
        # The API server stores a manifest's 8.0 or 1e3 as an integer. Every other way to launch must agree with that.
        if abs(number := Decimal(text)) < INT64 and number == int(number):
            return int(number)
        return float(number) if kind == "number" else text
    return text


def convert_value(kind: str, value: Any) -> Any:
    """Converts a value from a form or from JSON, whose numbers are still text, to a parameter's type.

    Text becomes the content of a file. A value that cannot be converted is returned unchanged, for the check to refuse.
    """
    if kind == "file":
        return UploadedFile.of(value.encode()) if type(value) is str and not SURROGATE.search(value) else value
    if kind == "list":
        return [convert_value("string", item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, bool):
        value = json.dumps(value)
    return parse_value(kind, str(value)) if isinstance(value, str) else value


def item_type(parameter: Parameter) -> str:
    return "string" if parameter.type == "list" else parameter.type


def explain_wrong_type(kind: str, value: Any) -> str:
    is_number = type(value) in (int, float)
    if kind in NUMBERS:
        if (is_number or isinstance(value, str)) and NUMERAL.fullmatch(numeral := str(value).strip()):
            if abs(Decimal(numeral)) >= INT64:
                return f"must be {TYPE_DESCRIPTIONS[kind]} with fewer digits"
            if isinstance(value, str) and has_type(kind, parse_value(kind, value)):
                return f"must be {TYPE_DESCRIPTIONS[kind]}, without quotes"
        return f"must be {TYPE_DESCRIPTIONS[kind]}, such as {'12' if kind == 'integer' else '12 or 3.5'}"
    if kind in ("boolean", "list", "file"):
        return f"must be {TYPE_DESCRIPTIONS[kind]}"
    if not isinstance(value, str):
        return "must be text" + (", in quotes" if isinstance(value, int | float) else "")
    if not _is_text(value):
        return "must be text, without binary data"
    return "must be one line of text" if "\n" in value else "must not contain tabs or other invisible characters"
