"""Checks all the values of a Launch together, and raises the error that its launcher reads."""

import json
from collections.abc import Mapping
from typing import Any

from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.launching.parameters.dependencies import Declared, Field, FoundByName, describe_field, resolve_fields
from troupe_core.launching.parameters.patterns import pattern_budget
from troupe_core.launching.parameters.rules import find_problem
from troupe_core.launching.parameters.value_types import Values
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.phrases import some_of
from troupe_core.values.uploads import FILES_LIMIT, MAX_FILES_BYTES, UploadedFile

MAX_VALUES_BYTES = 128 * 1024


def invalid_parameters(message: str) -> PermanentError:
    return PermanentError(Reason.INVALID_PARAMETERS, message)


def check_names(declared: Declared, given: Mapping[str, Any]) -> None:
    if unknown := sorted(given.keys() - declared.keys()):
        known = f"there are {some_of(list(declared))}" if declared else "it takes none"
        raise invalid_parameters(f"the Template has no parameter {unknown[0][:63]!r}; {known}")


def find_excess(given: Values) -> tuple[str, str] | None:
    """If the values together are too large, returns the name of the largest one and a phrase to follow that name."""
    files = {name: len(value.content) for name, value in given.items() if isinstance(value, UploadedFile)}
    if sum(files.values()) > MAX_FILES_BYTES:
        return max(files, key=files.__getitem__), f"is too large: all files must fit in {FILES_LIMIT}"
    if len(json.dumps(given)) > MAX_VALUES_BYTES:
        largest = max(given, key=lambda name: len(json.dumps(given[name])))
        return largest, f"is too long: all values must fit in {MAX_VALUES_BYTES // 1024} KiB"
    return None


def check_given(declared: Declared, given: Values, found: FoundByName) -> list[Field]:
    """Returns the fields, or raises PermanentError for a value that is refused. A missing value is not an error.

    Nor is a value that cannot be judged yet, because it depends on a missing one.
    """
    check_names(declared, given)
    if excess := find_excess(given):
        raise invalid_parameters(f"the parameter '{excess[0]}' {excess[1]}")
    fields, undecided = [], set[str]()
    for field in resolve_fields(declared, given, found):
        name = field.parameter.name
        if field.is_missing or undecided & {*declared[name].depends_on}:
            undecided.add(name)
        elif field.problem:
            raise invalid_parameters(f"the parameter '{name}' {field.problem}")
        fields.append(field)
    return fields


def check_values(declared: Declared, given: Values, found: FoundByName) -> Values:
    """Returns the given values together with the defaults, or raises PermanentError. Secrets must be decrypted."""
    fields = check_given(declared, given, found)
    if missing := next((field for field in fields if field.is_missing), None):
        raise invalid_parameters(f"the parameter '{missing.parameter.name}' is required: {describe_field(missing)}")
    return {field.parameter.name: field.value for field in fields if field.value is not None}


@pattern_budget()
def keep_allowed(template: Template, earlier: Values) -> Values:
    """Returns those values of an earlier Launch that the Template still accepts."""
    found, kept = template.found_choices, {}
    for field in resolve_fields(template.parameters, earlier, found):
        parameter, listed = field.parameter, found.get(field.parameter.name)
        hosts = listed if parameter.offers_hosts and not parameter.takes_any_pattern else None
        if earlier.get(parameter.name) is None or field.problem:
            continue
        if not (isinstance(hosts, list) and find_problem(parameter, field.value, hosts)):
            kept[parameter.name] = field.value
    return kept


@pattern_budget()
def check_scheduled(template: Template, given: Values) -> None:
    """Checks a CronJob's values before they are copied into a Launch, where more people could read a secret."""
    for name, one in template.parameters.items():
        if one.is_encrypted and (name in given or one.is_required):
            raise invalid_parameters(f"the parameter '{name}' is a {one.type}, which a CronJob cannot give")
    if template.is_launchable:
        check_values(template.parameters, given, template.found_choices)
