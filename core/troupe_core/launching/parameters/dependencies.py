"""Implements `onlyIf` and `choicesBy`: what a parameter allows, given the values of the parameters before it.

The operator, the command and the console's server all call `resolve_fields`. The browser has no copy of these rules.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from troupe_core.api.parameter import Found, Parameter, all_choices
from troupe_core.launching.parameters.rules import describe_allowed, find_problem
from troupe_core.launching.parameters.value_types import Values, has_type, item_type, parse_value
from troupe_core.values.phrases import some_of

Declared = Mapping[str, Parameter]
FoundByName = Mapping[str, Found]


class FieldRules(NamedTuple):
    """What one parameter allows, given the values of the earlier ones."""

    parameter: Parameter
    """The declaration without its `onlyIf`, and without a default that is not among the present choices."""
    choices: list[Any] | None
    applies: bool = True


class Field(NamedTuple):
    """One parameter of a form, with the result of checking its value."""

    parameter: Parameter
    """As in FieldRules, so its `default` and `is_required` hold for the present values."""
    choices: list[Any] | None
    applies: bool
    value: Any
    """The given value, or else the default. It is None if there is neither, or if the value is refused."""
    problem: str | None
    """Why the value is refused, as a phrase to follow the parameter's name."""

    @property
    def is_missing(self) -> bool:
        return self.applies and self.parameter.is_required and self.value is None and not self.problem


def as_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def describe_condition(parameter: Parameter) -> str | None:
    """Describes the parameter's `onlyIf`, as in `'cluster' is eu1`."""
    if not (rule := parameter.only_if):
        return None
    return f"'{rule.parameter}' is {'one of ' if rule.values[1:] else ''}{some_of([*map(_as_text, rule.values)])}"


def _offered(parameter: Parameter, found: FoundByName) -> Found | None:
    if parameter.offers_hosts:
        return None
    if parameter.choices_from:
        return found.get(parameter.name, [])
    return parameter.choices_by.choices if parameter.choices_by else parameter.choices


def enforced_choices(parameter: Parameter, found: FoundByName) -> list[Any] | None:
    """Returns the choices outside which a value is refused whatever the other values are, or None if there are none.

    A list of hosts may be out of date, so only the operator refuses a host, after it has refreshed that list.
    """
    return None if (offered := _offered(parameter, found)) is None else all_choices(offered)


def applies(declared: Declared, name: str, values: Values) -> bool:
    """Whether the parameter takes a value. It takes none if its choices depend on one that takes none."""
    parameter = declared[name]
    if (rule := parameter.only_if) and not {*as_items(values.get(rule.parameter))} & {*rule.values}:
        return False
    return not parameter.choices_by or applies(declared, parameter.choices_by.parameter, values)


def rules_for(declared: Declared, name: str, values: Values, found: FoundByName) -> FieldRules:
    """Returns what the parameter allows. `values` holds the checked values of the parameters before it."""
    parameter = declared[name]
    if not parameter.depends_on:
        return FieldRules(parameter, enforced_choices(parameter, found))
    choices, default = _offered(parameter, found), parameter.default
    if isinstance(choices, dict) and parameter.choices_by:
        decider = declared[parameter.choices_by.parameter]
        kind, chosen = item_type(decider), {*as_items(values.get(decider.name))}
        choices = all_choices({key: listed for key, listed in choices.items() if parse_value(kind, key) in chosen})
        default = default if {*as_items(default)} <= {*choices} else None
    resolved = parameter.model_copy(update={"only_if": None, "default": default})
    return FieldRules(resolved, None if choices is None else all_choices(choices), applies(declared, name, values))


def explain_not_applicable(declared: Declared, name: str, values: Values) -> str:
    """Returns why a parameter takes no value, as a phrase to follow its name."""
    parameter = declared[name]
    while parameter.choices_by and not applies(declared, parameter.choices_by.parameter, values):
        parameter = declared[parameter.choices_by.parameter]
    return f"takes a value only if {describe_condition(parameter)}"


def _note_dependency(parameter: Parameter, phrase: str) -> str:
    return f"{phrase} (its choices depend on '{parameter.choices_by.parameter}')" if parameter.choices_by else phrase


def describe_field(field: Field) -> str:
    """Describes the values that a field allows now."""
    return _note_dependency(field.parameter, describe_allowed(field.parameter, field.choices))


def resolve_fields(declared: Declared, given: Values, found: FoundByName) -> Iterator[Field]:
    """Checks each parameter in order. The Template must be valid, so that a parameter refers only to earlier ones."""
    values: Values = {}
    for name in declared:
        parameter, choices, is_applicable = rules_for(declared, name, values, found)
        value, problem = given.get(name), None
        if not is_applicable:
            problem = None if value is None else explain_not_applicable(declared, name, values)
        elif (value := parameter.default if value is None else value) is not None:
            problem = find_problem(parameter, value, choices)
            problem = problem and _note_dependency(parameter, problem)
        values[name] = None if problem else value
        yield Field(parameter, choices, is_applicable, values[name], problem)


def fill_defaults(declared: Declared, given: Values, found: FoundByName) -> Values:
    """Returns the given value or the default of each parameter that applies. It checks only types, so it is cheap."""
    values: Values = {}
    for name in declared:
        parameter, _, is_applicable = rules_for(declared, name, values, found)
        value = parameter.default if given.get(name) is None else given[name]
        if is_applicable and has_type(parameter.type, value):
            values[name] = value
    return values


def is_always_required(declared: Declared, name: str) -> bool:
    """Whether the parameter needs a value whatever the other values are."""
    # Without any values, exactly those parameters apply that no condition governs.
    return declared[name].is_required and applies(declared, name, {})
