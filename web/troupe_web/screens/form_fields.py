"""Describes the fields of a launch form to the browser, and converts and checks what the user has entered in them."""

import base64
import json
from typing import Any

from troupe_core.api.common import Model
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.launching import mistakes, parameters
from troupe_core.launching.parameters import Field, Values
from troupe_core.values.uploads import UploadedFile
from troupe_web.rows import pick_fields


class EnteredFile(Model):
    base64: str


EnteredValue = str | bool | list[str] | EnteredFile
"""A field's value. Numbers travel as text, because JavaScript would round a large one."""


def to_entered(value: Any) -> Any:
    return json.dumps(value) if type(value) in (int, float) else value


def state_json(field: Field) -> Body:
    """Returns the part of a field's description that can change with the values of earlier fields."""
    parameter, choices = field.parameter, field.choices
    if parameter.use == "verbosity" and choices is None:
        choices = [level for level in range(MAX_VERBOSITY + 1) if not parameters.find_problem(parameter, level, None)]
    return {
        "applies": field.applies,
        "default": to_entered(parameter.default),
        "choices": choices and [*map(to_entered, choices)],
        "isRequired": parameter.is_required,
    }


def field_json(template: Template, field: Field) -> Body:
    """Describes one parameter, so that the browser can choose a control for it."""
    parameter = template.parameters[field.parameter.name]
    return {
        **pick_fields(parameter.wire(), "name", "title", "description", "type", "patternMessage"),
        **state_json(field),
        "dependsOn": parameter.depends_on,
        "choicesBy": parameter.choices_by and parameter.choices_by.parameter,
        "choosesHosts": parameter.name in template.host_parameters,
        "use": parameter.use,
        "offersHosts": parameter.offers_hosts,
        "isRefreshable": bool(parameter.choices_from),
        "bounds": parameters.describe_bounds(parameter),
    }


def _parse_value(name: str, kind: str, entered: EnteredValue) -> Any:
    if not isinstance(entered, EnteredFile):
        return parameters.convert_value(kind, entered)
    try:
        return UploadedFile.of(base64.b64decode(entered.base64, validate=True))
    except ValueError:
        raise parameters.invalid_parameters(f"the file for the parameter '{name}' is not valid base64") from None


def parse_values(template: Template, entered: dict[str, EnteredValue]) -> Values:
    """Converts what the user entered to the types of the parameters."""
    parameters.check_names(declared := template.parameters, entered)
    return {name: _parse_value(name, declared[name].type, value) for name, value in entered.items()}


def find_errors(fields: list[Field], values: Values) -> dict[str, str]:
    """Returns an error message for each parameter whose value, or else whose default, is missing or invalid."""
    problems = {field.parameter.name: "is required" if field.is_missing else field.problem for field in fields}
    if (excess := parameters.find_excess(values)) and not problems[excess[0]]:
        problems[excess[0]] = excess[1]
    return {name: mistakes.as_sentence(problem) for name, problem in problems.items() if problem}
