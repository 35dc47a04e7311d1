"""Checks a parameter's value. No message quotes one: it may be a password in the wrong place."""

import contextlib
import functools
import json
import math
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

import re2

from troupe_core import MAX_NAME_CHARS
from troupe_core.api.states import Reason
from troupe_core.api.template import Parameter, Template
from troupe_core.launching import mistakes
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.maskable import COMMON_WORDS, SHORTEST
from troupe_core.values.wording import some_of

MAX_VALUES_BYTES = 128 * 1024
MAX_LINE_CHARS = 4096
# RE2 takes time in proportion to the text and to the pattern's program, so bounds on both bound it.
MAX_PROGRAM = 5000
PATTERN_SECONDS = 0.5
# As JSON. The library takes a ciphertext of 64 KiB, in base64.
MAX_SECRET_BYTES = 32 * 1024
CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Bytes that are not UTF-8 reach Python as surrogates, which the API server would replace.
NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")
NUMBERS = ("integer", "number")
NUMERAL = re.compile(r"[-+]?([0-9]{1,400}|[0-9]{0,400}\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?")
# The API server rounds an integer from INT64 on, and writes a whole float below EXPONENT_FROM as an integer.
INT64, EXPONENT_FROM = 2**63, 1e21
KINDS = {
    "string": "one line of text",
    "text": "text",
    "secret": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "list": "a list of single lines",
}
Values = dict[str, Any]


_seconds_left: ContextVar[float] = ContextVar("seconds left for patterns", default=math.inf)


@contextlib.contextmanager
def pattern_budget() -> Iterator[None]:
    """A workflow may have thousands of patterns, and as many values for each. This bounds their sum."""
    token = _seconds_left.set(PATTERN_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


@contextlib.contextmanager
def _charged() -> Iterator[None]:
    if _seconds_left.get() < 0:
        raise PermanentError(Reason.INVALID_TEMPLATE, f"its patterns take over {PATTERN_SECONDS} seconds to check")
    began = time.thread_time()
    yield
    _seconds_left.set(_seconds_left.get() - (time.thread_time() - began))


@_charged()
def _matches(expression: Any, text: str) -> bool:
    return bool(expression.fullmatch(text))


@functools.lru_cache(maxsize=8)  # Each item of a list asks for the same pattern.
@_charged()
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 2**20
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    if expression.programsize > MAX_PROGRAM:
        raise ValueError("it is too large; bound the length with min and max")
    return expression


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not NOT_TEXT.search(value)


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
    return _is_line(value) if kind == "string" else _is_text(value)


def parsed(kind: str, text: str) -> Any:
    """One value or item from its spelling. Text that spells none stays text, which the check then refuses."""
    if kind == "boolean":
        return {"true": True, "yes": True, "false": False, "no": False}.get(text.strip().lower(), text)
    if kind in NUMBERS and NUMERAL.fullmatch(text.strip()):
        # The API server stores a manifest's 8.0 or 1e3 as an integer, so they are integers by every route.
        if abs(number := Decimal(text)) < INT64 and number == int(number):
            return int(number)
        return float(number) if kind == "number" else text
    return text


def fitted(kind: str, value: Any) -> Any:
    """Gives a parameter's type to a value from a form or from JSON, in which numbers are still text as written.

    What does not fit stays as it is, for the check to refuse.
    """
    if kind == "list":
        return [fitted("string", item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, bool):
        value = json.dumps(value)
    return parsed(kind, str(value)) if isinstance(value, str) else value


def item_type(parameter: Parameter) -> str:
    return "string" if parameter.type == "list" else parameter.type


def _amount(parameter: Parameter, bound: float) -> str:
    if parameter.type in NUMBERS:
        return f"{bound:.15g}"
    return f"{bound:.15g} {'item' if parameter.type == 'list' else 'character'}{'' if bound == 1 else 's'}"


def bounds(parameter: Parameter) -> str | None:
    least, most = parameter.min, parameter.max
    if most is None:
        return None if least is None else f"at least {_amount(parameter, least)}"
    return f"{'at most' if least is None else f'{least:.15g} to'} {_amount(parameter, most)}"


def _choice(choices: list[Any]) -> str:
    return f"one of {some_of([*map(str, choices)])}" if choices else "one of its choices, but there are none now"


def allowed(parameter: Parameter, choices: list[Any] | None) -> str:
    each = "each " if parameter.type == "list" else ""
    parts = [bounds(parameter), parameter.pattern and f"{each}matching {parameter.pattern}"]
    if choices is not None and not each:
        return _choice(choices)
    return ", ".join(
        filter(None, [KINDS[parameter.type], *parts, None if choices is None else each + _choice(choices)])
    )


def _type_fault(kind: str, value: Any) -> str:
    is_number = type(value) in (int, float)
    if kind in NUMBERS:
        if (is_number or isinstance(value, str)) and NUMERAL.fullmatch(spelt := str(value).strip()):
            if abs(Decimal(spelt)) >= INT64:
                return f"must be {KINDS[kind]} with fewer digits"
            if isinstance(value, str) and has_type(kind, parsed(kind, value)):
                return f"must be {KINDS[kind]}, without quotes"
        return f"must be {KINDS[kind]}, such as {'12' if kind == 'integer' else '12 or 3.5'}"
    if kind in ("boolean", "list"):
        return f"must be {KINDS[kind]}"
    if not isinstance(value, str):
        return "must be text" + (", in quotes" if isinstance(value, int | float) else "")
    if not _is_text(value):
        return "must be text, without binary data"
    return "must be one line of text" if "\n" in value else "must not contain tabs or other invisible characters"


def _size_fault(parameter: Parameter, size: float) -> str | None:
    verb = "be" if parameter.type in NUMBERS else "have"
    if parameter.min is not None and size < parameter.min:
        return f"must {verb} at least {_amount(parameter, parameter.min)}"
    if parameter.max is not None and size > parameter.max:
        return f"must {verb} at most {_amount(parameter, parameter.max)}"
    return None


def _pattern_fault(parameter: Parameter, text: str) -> str | None:
    if not parameter.pattern or _matches(expression := compiled(parameter.pattern), text):
        return None
    # A Launch's status shows the message to others, who must learn nothing of a secret from it.
    mistake = parameter.type != "secret" and mistakes.against_pattern(text, lambda other: _matches(expression, other))
    if parameter.pattern_message:
        return f"{mistake or 'is not in the right form'}. {parameter.pattern_message}"
    return mistake or f"is not in the right form: it must match the pattern {parameter.pattern}"


def _secret_fault(value: str) -> str | None:
    if len(json.dumps(value)) > MAX_SECRET_BYTES:
        return f"must not be longer than {MAX_SECRET_BYTES // 1024} KiB"
    if len(value.strip()) < SHORTEST:
        return f"must have {SHORTEST} characters or more, so that it can be hidden in the output"
    if value.strip().lower() in COMMON_WORDS:
        return "must not be a very common word, which could not be hidden in the output"
    return None


def _broken_rule(parameter: Parameter, item: Any, choices: Collection[Any] | None) -> str | None:
    """For a single value, or for one item of a list."""
    kind, is_whole = item_type(parameter), parameter.type != "list"
    if choices is not None and not (has_type(kind, item) and item in choices):
        is_unquoted = kind in ("string", "text") and isinstance(item, int | float)
        return f"must be {_choice(list(choices))}" + (", in quotes" if is_unquoted else "")
    if not has_type(kind, item):
        return _type_fault(kind, item)
    if not isinstance(item, str):
        return _size_fault(parameter, item)
    needs_content = parameter.use != "var" or (is_whole and parameter.is_required and choices is None)
    if needs_content and mistakes.is_blank(item):
        return "must not be empty" + (" or only spaces" if item else "")
    if is_whole and (problem := _size_fault(parameter, len(item))):
        return problem
    longest = MAX_LINE_CHARS if parameter.use == "var" else MAX_NAME_CHARS
    if (kind == "string" or parameter.pattern) and len(item) > longest:
        return f"must not be longer than {longest} characters"
    if parameter.use == "tags" and "," in item:
        return "must have no comma in a tag"
    return _pattern_fault(parameter, item) or (_secret_fault(item) if kind == "secret" else None)


def _item_fault(parameter: Parameter, item: Any, choices: Collection[Any] | None) -> str | None:
    if not ((problem := _broken_rule(parameter, item, choices)) and isinstance(item, str)):
        return problem
    # A space at either end cannot be seen, so it is named whichever rule it breaks.
    space = mistakes.stray_space(item, lambda bare: not _broken_rule(parameter, bare, choices))
    return ". ".join(filter(None, (space, parameter.pattern_message))) if space else problem


def fault(parameter: Parameter, value: Any, choices: list[Any] | None) -> str | None:
    """The one thing that is wrong with the value, to follow the parameter's name."""
    if parameter.type != "list":
        return _item_fault(parameter, value, choices)
    if not isinstance(value, list):
        return _type_fault("list", value)
    offered = None if choices is None else dict.fromkeys(choices)  # A long list is checked in linear time.
    for place, item in enumerate(value, 1):
        if problem := _item_fault(parameter, item, offered):
            return f"has a mistake in item {place}, which {problem}"
    if not value and parameter.use != "var":
        return "must not be empty"
    if value and parameter.is_required and choices is None and all(map(mistakes.is_blank, value)):
        return "must not be empty or only spaces"
    return _size_fault(parameter, len(value))


@pattern_budget()
def still_allowed(template: Template, earlier: Values) -> Values:
    """The values of an earlier Launch that the Template would accept today."""
    declared, found = template.parameters, template.found_choices
    return {
        name: value
        for name, value in earlier.items()
        if name in declared and not fault(declared[name], value, found.get(name, declared[name].choices))
    }


def refused(message: str) -> PermanentError:
    return PermanentError(Reason.INVALID_PARAMETERS, message)


def check_names(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> None:
    if unknown := sorted(given.keys() - declared.keys()):
        known = f"there are {some_of(list(declared))}" if declared else "it takes none"
        raise refused(f"the Template has no parameter {unknown[0][:63]!r}; {known}")


def checked(declared: Mapping[str, Parameter], given: Values, found_choices: Mapping[str, list[Any]]) -> Values:
    """The given values and the defaults. Secrets are in clear here."""
    check_names(declared, given)
    if len(json.dumps(given)) > MAX_VALUES_BYTES:
        raise refused(f"the parameters hold more than {MAX_VALUES_BYTES // 1024} KiB")
    values = {}
    for name, parameter in declared.items():
        choices = found_choices[name] if parameter.choices_from else parameter.choices
        if (value := parameter.default if given.get(name) is None else given[name]) is None:
            if parameter.is_required:
                raise refused(f"the parameter '{name}' is required: {allowed(parameter, choices)}")
        elif problem := fault(parameter, value, choices):
            raise refused(f"the parameter '{name}' {problem}")
        else:
            values[name] = value
    return values


@pattern_budget()
def check_scheduled(template: Template, given: Values) -> None:
    """Before a CronJob's values are copied into a Launch, which more people may read."""
    if secrets := [
        name for name, one in template.parameters.items() if one.type == "secret" and (name in given or one.is_required)
    ]:
        raise refused(f"the parameter '{secrets[0]}' is a secret, which a CronJob cannot give")
    if template.is_launchable:
        checked(template.parameters, given, template.found_choices)
