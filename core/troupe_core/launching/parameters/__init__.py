"""Parses and checks the parameters of a Template and their values. Other packages import only from this module."""

from troupe_core.launching.parameters.checks import (
    MAX_VALUES_BYTES,
    check_given,
    check_names,
    check_scheduled,
    check_values,
    find_excess,
    invalid_parameters,
    keep_allowed,
)
from troupe_core.launching.parameters.declarations import find_combination_problems, find_declaration_problems
from troupe_core.launching.parameters.dependencies import (
    Field,
    describe_condition,
    describe_field,
    enforced_choices,
    fill_defaults,
    is_always_required,
    resolve_fields,
)
from troupe_core.launching.parameters.outputs import ReplaceableParameter
from troupe_core.launching.parameters.patterns import compile_pattern, pattern_budget
from troupe_core.launching.parameters.rules import MAX_SECRET_BYTES, describe_allowed, describe_bounds, find_problem
from troupe_core.launching.parameters.value_types import (
    NUMBERS,
    TYPE_DESCRIPTIONS,
    Values,
    convert_value,
    has_type,
    item_type,
    parse_value,
)

__all__ = [
    "MAX_SECRET_BYTES",
    "MAX_VALUES_BYTES",
    "NUMBERS",
    "TYPE_DESCRIPTIONS",
    "Field",
    "ReplaceableParameter",
    "Values",
    "check_given",
    "check_names",
    "check_scheduled",
    "check_values",
    "compile_pattern",
    "convert_value",
    "describe_allowed",
    "describe_bounds",
    "describe_condition",
    "describe_field",
    "enforced_choices",
    "fill_defaults",
    "find_combination_problems",
    "find_declaration_problems",
    "find_excess",
    "find_problem",
    "has_type",
    "invalid_parameters",
    "is_always_required",
    "item_type",
    "keep_allowed",
    "parse_value",
    "pattern_budget",
    "resolve_fields",
]
