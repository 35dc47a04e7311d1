"""Checks one value against its parameter's type, limits, pattern and choices, and describes what those allow.

No message quotes a value, because it may be a password that was typed into the wrong field.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from troupe_core import MAX_NAME_CHARS
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.parameter import Parameter
from troupe_core.api.sources import MAX_INVENTORIES
from troupe_core.launching import mistakes
from troupe_core.launching.parameters.patterns import compile_pattern, matches
from troupe_core.launching.parameters.value_types import (
    NUMBERS,
    TYPE_DESCRIPTIONS,
    explain_wrong_type,
    has_type,
    item_type,
)
from troupe_core.values.maskable import COMMON_WORDS, MIN_MASKED_CHARS
from troupe_core.values.phrases import some_of
from troupe_core.values.uploads import FILES_LIMIT, MAX_FILES_BYTES, UploadedFile

MAX_LINE_CHARS = 4096
# A secret is measured as JSON, which is what gets encrypted.
MAX_SECRET_BYTES = 32 * 1024
# Ansible splits a host pattern at these characters, and reads a term that starts with @ as the name of a file.
PATTERN_TERM, FILE_TERM = re.compile(r"[^\s,:]"), re.compile(r"(^|[\s,:])[!&]?@")
UNITS = {"list": "item", "file": "byte"}


def _describe_bound(parameter: Parameter, bound: float) -> str:
    if parameter.type in NUMBERS:
        return f"{bound:.15g}"
    return f"{bound:.15g} {UNITS.get(parameter.type, 'character')}{'' if bound == 1 else 's'}"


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


def _find_size_problem(parameter: Parameter, size: float) -> str | None:
    verb = "be" if parameter.type in NUMBERS else "have"
    if parameter.min is not None and size < parameter.min:
        return f"must {verb} at least {_describe_bound(parameter, parameter.min)}"
    if parameter.max is not None and size > parameter.max:
        return f"must {verb} at most {_describe_bound(parameter, parameter.max)}"
    return None


def _find_pattern_problem(parameter: Parameter, text: str) -> str | None:
    if not parameter.pattern or matches(expression := compile_pattern(parameter.pattern), text):
        return None
    # Others can read this message in the Launch's status, so it must give no hint about a secret's content.
    mistake = parameter.type != "secret" and mistakes.explain_pattern_mismatch(
        text, lambda other: matches(expression, other)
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
        return explain_wrong_type(kind, item)
    if isinstance(item, UploadedFile):
        is_too_large = len(item.content) > MAX_FILES_BYTES
        return (
            f"must not be larger than {FILES_LIMIT}"
            if is_too_large
            else _find_size_problem(parameter, len(item.content))
        )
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
        return explain_wrong_type("list", value)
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
