"""Parses the values of a Template's parameters, and checks them against their type, limits, pattern and choices.

No error message quotes a value, because it may be a password that was typed into the wrong field.
"""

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
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.sources import MAX_INVENTORIES
from troupe_core.api.states import Reason
from troupe_core.api.template import Parameter, Template
from troupe_core.launching import mistakes
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.maskable import COMMON_WORDS, MIN_MASKED_CHARS
from troupe_core.values.phrases import some_of

MAX_VALUES_BYTES = 128 * 1024
MAX_LINE_CHARS = 4096
# RE2's time is proportional to the text's length times the compiled pattern's size, so both are limited.
MAX_RE2_PROGRAM_SIZE = 5000
PATTERN_SECONDS = 0.5
# A secret is measured as JSON. The limit keeps its encrypted form under the 64 KiB of base64 that joserfc accepts.
MAX_SECRET_BYTES = 32 * 1024
CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Bytes that are not UTF-8 reach Python as surrogates, which the API server would replace.
NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")
# Ansible splits a host pattern at these characters, and reads a term that starts with @ as the name of a file.
PATTERN_TERM, FILE_TERM = re.compile(r"[^\s,:]"), re.compile(r"(^|[\s,:])[!&]?@")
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
}
Values = dict[str, Any]


_seconds_left: ContextVar[float] = ContextVar("seconds left for patterns", default=math.inf)


@contextlib.contextmanager
def pattern_budget() -> Iterator[None]:
    """Limits the total CPU time that patterns may take within the block or the decorated function.

    A workflow may have thousands of patterns, and thousands of values for each, so a limit for each match is not
    enough.
    """
    token = _seconds_left.set(PATTERN_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


@contextlib.contextmanager
def _charge_pattern_budget() -> Iterator[None]:
    """Subtracts the CPU time of the block from the budget, and raises if the budget was used up before."""
    if _seconds_left.get() < 0:
        raise PermanentError(Reason.INVALID_TEMPLATE, f"its patterns take over {PATTERN_SECONDS} seconds to check")
    began = time.thread_time()
    yield
    _seconds_left.set(_seconds_left.get() - (time.thread_time() - began))


@_charge_pattern_budget()
def _matches(expression: Any, text: str) -> bool:
    return bool(expression.fullmatch(text))


@functools.lru_cache(maxsize=8)  # Each item of a list asks for the same pattern.
@_charge_pattern_budget()
def compile_pattern(pattern: str) -> Any:
    """Compiles a pattern with RE2, which cannot backtrack. Raises ValueError if it is invalid or too large."""
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 2**20
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    if expression.programsize > MAX_RE2_PROGRAM_SIZE:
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

    A value that cannot be converted is returned unchanged, for the check to refuse.
    """
    if kind == "list":
        return [convert_value("string", item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, bool):
        value = json.dumps(value)
    return parse_value(kind, str(value)) if isinstance(value, str) else value


def item_type(parameter: Parameter) -> str:
    return "string" if parameter.type == "list" else parameter.type


def _describe_bound(parameter: Parameter, bound: float) -> str:
    if parameter.type in NUMBERS:
        return f"{bound:.15g}"
    return f"{bound:.15g} {'item' if parameter.type == 'list' else 'character'}{'' if bound == 1 else 's'}"


def describe_bounds(parameter: Parameter) -> str | None:
    """Describes the parameter's `min` and `max`, as in `1 to 9 characters`, or returns None if it has neither."""
    least, most = parameter.min, parameter.max
    if most is None:
        return None if least is None else f"at least {_describe_bound(parameter, least)}"
    return f"{'at most' if least is None else f'{least:.15g} to'} {_describe_bound(parameter, most)}"


def _describe_choices(choices: list[Any]) -> str:
    return f"one of {some_of([*map(str, choices)])}" if choices else "one of its choices, but there are none now"


def describe_allowed(parameter: Parameter, choices: list[Any] | None) -> str:
    """Describes the values that the parameter allows, for prompts and error messages."""
    each = "each " if parameter.type == "list" else ""
    parts = [describe_bounds(parameter), parameter.pattern and f"{each}matching {parameter.pattern}"]
    if choices is not None and not each:
        return _describe_choices(choices)
    parts.append(None if choices is None else each + _describe_choices(choices))
    return ", ".join(filter(None, [TYPE_DESCRIPTIONS[parameter.type], *parts]))


def _explain_wrong_type(kind: str, value: Any) -> str:
    is_number = type(value) in (int, float)
    if kind in NUMBERS:
        if (is_number or isinstance(value, str)) and NUMERAL.fullmatch(numeral := str(value).strip()):
            if abs(Decimal(numeral)) >= INT64:
                return f"must be {TYPE_DESCRIPTIONS[kind]} with fewer digits"
            if isinstance(value, str) and has_type(kind, parse_value(kind, value)):
                return f"must be {TYPE_DESCRIPTIONS[kind]}, without quotes"
        return f"must be {TYPE_DESCRIPTIONS[kind]}, such as {'12' if kind == 'integer' else '12 or 3.5'}"
    if kind in ("boolean", "list"):
        return f"must be {TYPE_DESCRIPTIONS[kind]}"
    if not isinstance(value, str):
        return "must be text" + (", in quotes" if isinstance(value, int | float) else "")
    if not _is_text(value):
        return "must be text, without binary data"
    return "must be one line of text" if "\n" in value else "must not contain tabs or other invisible characters"


def _find_size_problem(parameter: Parameter, size: float) -> str | None:
    verb = "be" if parameter.type in NUMBERS else "have"
    if parameter.min is not None and size < parameter.min:
        return f"must {verb} at least {_describe_bound(parameter, parameter.min)}"
    if parameter.max is not None and size > parameter.max:
        return f"must {verb} at most {_describe_bound(parameter, parameter.max)}"
    return None


def _find_pattern_problem(parameter: Parameter, text: str) -> str | None:
    if not parameter.pattern or _matches(expression := compile_pattern(parameter.pattern), text):
        return None
    # Others can read this message in the Launch's status, so it must give no hint about a secret's content.
    mistake = parameter.type != "secret" and mistakes.explain_pattern_mismatch(
        text, lambda other: _matches(expression, other)
    )
    if parameter.pattern_message:
        return f"{mistake or 'is not in the right form'}. {parameter.pattern_message}"
    return mistake or f"is not in the right form: it must match the pattern {parameter.pattern}"


def _find_secret_problem(value: str) -> str | None:
    if len(json.dumps(value)) > MAX_SECRET_BYTES:
        return f"must not be longer than {MAX_SECRET_BYTES // 1024} KiB"
    if len(value.strip()) < MIN_MASKED_CHARS:
        return f"must have {MIN_MASKED_CHARS} characters or more, so that it can be hidden in the output"
    if value.strip().lower() in COMMON_WORDS:
        return "must not be a very common word, which could not be hidden in the output"
    return None


def _find_field_problem(use: str, item: Any) -> str | None:
    """Returns why the field of the Job that the parameter sets cannot take this value or item."""
    if use in ("tags", "skipTags") and "," in item:
        return "must have no comma in a tag"
    if use == "limit" and not PATTERN_TERM.search(item):
        return "must name a host or a group"
    if use == "limit" and FILE_TERM.search(item):
        return "must not name a file with @"
    if use == "verbosity" and not 0 <= item <= MAX_VERBOSITY:
        return f"must be 0 to {MAX_VERBOSITY}"
    return None


def _find_broken_rule(parameter: Parameter, item: Any, choices: Collection[Any] | None) -> str | None:
    """Returns the first rule that a single value, or one item of a list, breaks."""
    kind, is_single_value = item_type(parameter), parameter.type != "list"
    if choices is not None and not (has_type(kind, item) and item in choices):
        is_unquoted = kind in ("string", "text") and isinstance(item, int | float)
        return f"must be {_describe_choices(list(choices))}" + (", in quotes" if is_unquoted else "")
    if not has_type(kind, item):
        return _explain_wrong_type(kind, item)
    if not isinstance(item, str):
        return _find_size_problem(parameter, item) or _find_field_problem(parameter.use, item)
    needs_content = parameter.use != "var" or (is_single_value and parameter.is_required and choices is None)
    if needs_content and mistakes.is_blank(item):
        return "must not be empty" + (" or only spaces" if item else "")
    if is_single_value and (problem := _find_size_problem(parameter, len(item))):
        return problem
    longest = MAX_LINE_CHARS if parameter.use in ("var", "limit") else MAX_NAME_CHARS
    if (kind == "string" or parameter.pattern) and len(item) > longest:
        return f"must not be longer than {longest} characters"
    if problem := _find_field_problem(parameter.use, item):
        return problem
    return _find_pattern_problem(parameter, item) or (_find_secret_problem(item) if kind == "secret" else None)


def _find_item_problem(parameter: Parameter, item: Any, choices: Collection[Any] | None) -> str | None:
    if not ((problem := _find_broken_rule(parameter, item, choices)) and isinstance(item, str)):
        return problem
    # The user cannot see a space at either end, so the message names that space instead of the rule that it breaks.
    space = mistakes.explain_stray_space(item, lambda stripped: not _find_broken_rule(parameter, stripped, choices))
    return ". ".join(filter(None, (space, parameter.pattern_message))) if space else problem


def find_problem(parameter: Parameter, value: Any, choices: list[Any] | None) -> str | None:
    """Returns what is wrong with the value, as a phrase to follow the parameter's name, or None if it is valid."""
    if parameter.type != "list":
        return _find_item_problem(parameter, value, choices)
    if not isinstance(value, list):
        return _explain_wrong_type("list", value)
    offered = None if choices is None else dict.fromkeys(choices)  # A dict makes each lookup constant time.
    for position, item in enumerate(value, 1):
        if problem := _find_item_problem(parameter, item, offered):
            return f"has a mistake in item {position}, which {problem}"
    if not value and parameter.use != "var":
        return "must not be empty"
    if parameter.use == "inventory" and len(value) > MAX_INVENTORIES:
        return f"must have at most {MAX_INVENTORIES} items"
    if value and parameter.is_required and choices is None and all(map(mistakes.is_blank, value)):
        return "must not be empty or only spaces"
    return _find_size_problem(parameter, len(value))


@pattern_budget()
def keep_allowed(template: Template, earlier: Values) -> Values:
    """Returns those values of an earlier Launch that the Template still accepts."""
    declared = template.parameters
    found = {name: values for name, values in template.found_choices.items() if not declared[name].takes_any_pattern}
    return {
        name: value
        for name, value in earlier.items()
        if name in declared and not find_problem(declared[name], value, found.get(name, declared[name].choices))
    }


def invalid_parameters(message: str) -> PermanentError:
    return PermanentError(Reason.INVALID_PARAMETERS, message)


def check_names(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> None:
    if unknown := sorted(given.keys() - declared.keys()):
        known = f"there are {some_of(list(declared))}" if declared else "it takes none"
        raise invalid_parameters(f"the Template has no parameter {unknown[0][:63]!r}; {known}")


def enforced_choices(parameter: Parameter, found_choices: Mapping[str, list[Any]]) -> list[Any] | None:
    """Returns the choices outside which a value is refused at once, or None if there are none.

    A list of hosts may be out of date, so only the operator refuses a host, after it has refreshed that list.
    """
    if parameter.offers_hosts:
        return None
    return found_choices.get(parameter.name, []) if parameter.choices_from else parameter.choices


def check_values(declared: Mapping[str, Parameter], given: Values, found_choices: Mapping[str, list[Any]]) -> Values:
    """Returns the given values together with the defaults, or raises PermanentError. Secrets must be decrypted."""
    check_names(declared, given)
    if len(json.dumps(given)) > MAX_VALUES_BYTES:
        raise invalid_parameters(f"the parameters hold more than {MAX_VALUES_BYTES // 1024} KiB")
    values = {}
    for name, parameter in declared.items():
        choices = enforced_choices(parameter, found_choices)
        if (value := parameter.default if given.get(name) is None else given[name]) is None:
            if parameter.is_required:
                raise invalid_parameters(f"the parameter '{name}' is required: {describe_allowed(parameter, choices)}")
        elif problem := find_problem(parameter, value, choices):
            raise invalid_parameters(f"the parameter '{name}' {problem}")
        else:
            values[name] = value
    return values


@pattern_budget()
def check_scheduled(template: Template, given: Values) -> None:
    """Checks a CronJob's values before they are copied into a Launch, where more people could read a secret."""
    for name, one in template.parameters.items():
        if one.type == "secret" and (name in given or one.is_required):
            raise invalid_parameters(f"the parameter '{name}' is a secret, which a CronJob cannot give")
    if template.is_launchable:
        check_values(template.parameters, given, template.found_choices)
