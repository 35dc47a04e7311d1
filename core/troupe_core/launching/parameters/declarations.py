"""Checks how a Template declares its parameters, so that its author learns of a mistake before any launch."""

import re
from collections.abc import Iterator
from typing import Any

from troupe_core.api.parameter import Parameter
from troupe_core.api.template import Template
from troupe_core.launching.parameters.dependencies import Declared, resolve_fields
from troupe_core.launching.parameters.patterns import compile_pattern
from troupe_core.launching.parameters.rules import describe_bounds, find_problem
from troupe_core.launching.parameters.value_types import (
    NUMBERS,
    TYPE_DESCRIPTIONS,
    Values,
    has_type,
    item_type,
    parse_value,
)
from troupe_core.values.uploads import FILES_LIMIT, MAX_FILES_BYTES

TYPES_BY_USE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("hosts", "limit", "inventory", "tags", "skipTags"), ("string", "list")),
    **dict.fromkeys(("check", "diff"), ("boolean",)),
    "verbosity": ("integer",),
    "ref": ("string",),
}
RESOURCE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def find_declaration_problems(template: Template) -> Iterator[str]:
    """Yields the problems of the Template's parameters. Each check assumes that the earlier ones have passed."""
    earlier: dict[str, Parameter] = {}
    for name, one in template.parameters.items():
        checks = _find_parameter_problems(one), _find_dependency_problems(one, earlier)
        for found in (*checks, _find_use_problems(one, template), _find_default_problems(one)):
            yield from (f"the parameter '{name}' {problem}" for problem in found)
        earlier[name] = one


def find_combination_problems(declared: Declared, fixed: Values, passed_on: Declared) -> Iterator[tuple[str, str]]:
    """Yields each dependent parameter, with its problem, that a step gets wrong whatever the launcher chooses.

    `fixed` holds the step's own values, and `passed_on` the workflow's parameters.
    """
    if not any(one.depends_on for one in declared.values()):
        return
    undecided = {
        name for name, one in declared.items() if one.choices_from or (name in passed_on and fixed.get(name) is None)
    }
    for field in resolve_fields(declared, fixed, {}):
        if undecided & {(name := field.parameter.name), *declared[name].depends_on}:
            undecided.add(name)
        elif field.problem or field.is_missing:
            yield name, field.problem or "gets no value; give one in the step, or declare it here"


def _find_dependency_problems(one: Parameter, earlier: Declared) -> Iterator[str]:
    for name in one.depends_on:
        if name not in earlier:
            yield f"depends on '{name}', which is not a parameter before it"
        if earlier[name].is_encrypted:
            yield f"depends on '{name}', which is a {earlier[name].type}"
    if rule := one.only_if:
        yield from _find_impossible_values("onlyIf", rule.values, earlier[rule.parameter])
    if not (by := one.choices_by):
        return
    if one.choices:
        yield "has both choices and choicesBy"
    if bool(by.choices) == bool(one.choices_from):
        yield "has choicesBy, which takes its mapping either from its own choices or from choicesFrom"
    if one.offers_hosts:
        yield "has choicesBy, which needs a mapping, and choicesFrom.hosts is a list"
    keys = [parse_value(item_type(earlier[by.parameter]), key) for key in by.choices or ()]
    yield from _find_impossible_values("choicesBy", keys, earlier[by.parameter])


def _find_impossible_values(field: str, values: list[Any], other: Parameter) -> Iterator[str]:
    """Finds values that the other parameter can never have. They are typing mistakes that would hide a field."""
    kind, listed = item_type(other), {*(other.listed_choices or ())}
    for value in values:
        if not has_type(kind, value):
            yield f"has {value!r:.80} in its {field}, but '{other.name}' takes {TYPE_DESCRIPTIONS[kind]}"
        if listed and value not in listed:
            yield f"has {value!r:.80} in its {field}, which is not a choice of '{other.name}'"


def _find_parameter_problems(one: Parameter) -> Iterator[str]:
    if one.name.lower().startswith("troupe_"):
        yield "has a name that is reserved for Troupe's own variables"
    if one.choices and one.choices_from:
        yield "has both choices and choicesFrom"
    if one.is_encrypted and (one.default is not None or one.has_choices):
        yield f"is a {one.type}, so it takes no default and no choices, which would be stored unencrypted"
    if one.type == "file" and max(one.min or 0, one.max or 0) > MAX_FILES_BYTES:
        yield f"has a min or max above {FILES_LIMIT}, which is the limit for files"
    if one.type == "boolean" and (one.has_choices or describe_bounds(one)):
        yield "is a boolean, which takes no choices, min or max"
    if one.min is not None and one.max is not None and one.min > one.max:
        yield "has a min above its max"
    if one.pattern_message and not one.pattern:
        yield "has a patternMessage but no pattern"
    if one.pattern:
        if one.type in (*NUMBERS, "boolean", "file"):
            yield "takes no pattern, since it is not text"
        try:
            compile_pattern(one.pattern)
        except ValueError as error:
            yield f"has a pattern that RE2 does not take: {error}"
    kind = item_type(one)
    if wrong := [choice for choice in one.listed_choices or [] if not has_type(kind, choice)]:
        expected = TYPE_DESCRIPTIONS[kind]
        yield f"has the choice {wrong[0]!r:.80}, which is not {expected}; YAML may need quotes round it"


def _find_default_problems(one: Parameter) -> Iterator[str]:
    if one.default is not None and (problem := find_problem(one, one.default, one.listed_choices)):
        yield f"has a default that is not allowed: it {problem}"


def _find_use_problems(one: Parameter, template: Template) -> Iterator[str]:
    """Checks what a parameter sets (its `as`), and that it gives the launcher no way to run code of their own."""
    job, approval = template.spec.job, template.spec.approval
    is_bounded = one.has_choices or one.pattern
    if one.offers_hosts and not (job and one.type in TYPES_BY_USE["hosts"]):
        yield "offers hosts, which needs a Template with a job, and the type string or list"
    if one.offers_hosts and template.inventory_parameter and not template.offers_inventory_hosts:
        yield "offers the hosts of a chosen Inventory, so the job may have no other, and only names and globs as limit"
    is_text_variable = one.use == "var" and one.type in ("string", "text", "list")
    if one.name.startswith("ansible_") and is_text_variable and not is_bounded:
        yield "configures Ansible itself and could make it run any command, so it needs choices or a pattern"
    if one.use == "var":
        return
    if not job:
        yield f"has as: {one.use}, which belongs in the Template of a step; a workflow only passes values on"
    elif one.type not in TYPES_BY_USE[one.use]:
        yield f"has as: {one.use}, which needs the type {' or '.join(TYPES_BY_USE[one.use])}"
    elif one.use == "limit" and job.host_pattern:
        yield "has as: limit, which would replace the job's hostPattern; put that pattern in the job's limit"
    elif one.use == "inventory" and not one.listed_choices:
        yield "lets the launcher choose the hosts and their credentials, so it needs choices"
    elif one.use == "inventory" and not all(map(RESOURCE_NAME.fullmatch, one.listed_choices or [])):
        yield "has as: inventory, so each of its choices must be the name of an Inventory"
    elif one.use == "ref" and not (job.project_ref or (job.source and job.source.git)):
        yield "has as: ref, which needs a git source"
    elif one.use == "ref" and not is_bounded:
        yield "lets the launcher choose the code, so it needs choices or a pattern"
    elif one.use == "ref" and approval and approval.preview:
        yield "lets the launcher choose the code, which a preview would run before anyone has approved it"
