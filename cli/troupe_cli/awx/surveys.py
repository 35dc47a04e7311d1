"""Converts what AWX asks at launch into a Template's parameters.

AWX has two ways to ask: a survey, whose questions set variables, and "prompt on launch" flags, which let the user
override fields of the template, such as its limit.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from troupe_cli.awx.objects import AwxObject, Fields, ReportNotes, quoted
from troupe_cli.awx.secret_detector import SecretDetector
from troupe_cli.awx.secret_names import is_secret_name
from troupe_cli.awx.yaml_io import JINJA
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS
from troupe_core.launching import parameters
from troupe_core.values.phrases import some_of

# This is the parameter type for each type of survey question.
PARAMETER_TYPES = {"text": "string", "textarea": "text", "password": "secret", "integer": "integer", "float": "number"}
PARAMETER_TYPES |= {"multiplechoice": "string", "multiselect": "list"}
PLAIN_WORD = r"[\w.@\\][\w.@\\-]*"
# A prompt lets the user override one of these fields. Its flag is `ask_FIELD_on_launch`, except as FLAG_WORDS says.
PROMPT_FIELDS = (
    *("limit", "job_tags", "job_type", "scm_branch", "skip_tags", "diff_mode", "verbosity", "inventory", "credentials"),
    *("execution_environment", "labels", "forks", "job_slice_count", "timeout", "instance_groups"),
)
FLAG_WORDS = {"job_tags": "tags", "credentials": "credential"}
# Only these fields have an equivalent parameter. Its `as` makes the value set a field of the Job, not a variable.
PROMPT_PARAMETERS: dict[str, Body] = {
    "limit": {"name": "limit", "title": "Only these hosts or groups", "as": "limit"},
    "inventory": {"name": "inventory", "title": "Inventory", "as": "inventory"},
    "job_tags": {"name": "tags", "title": "Only these tags", "type": "list", "as": "tags"},
    "skip_tags": {"name": "skip_tags", "title": "Skip these tags", "type": "list", "as": "skipTags"},
    "diff_mode": {"name": "diff", "title": "Show changes", "type": "boolean", "as": "diff"},
    "verbosity": {"name": "verbosity", "title": "Verbosity", "type": "integer", "min": 0, "max": 5, "as": "verbosity"},
    "job_type": {"name": "check", "title": "Check mode", "type": "boolean", "as": "check"},
    "scm_branch": {"name": "ref", "title": "Branch, tag or commit", "pattern": r"\w[\w./-]*", "as": "ref"},
}


def prompted_fields(item: AwxObject) -> list[str]:
    """Return the fields that a template prompts for. Config as code may leave `_on_launch` off a flag's name."""
    flags = {name: f"ask_{FLAG_WORDS.get(name, name)}" for name in PROMPT_FIELDS}
    return [name for name, flag in flags.items() if item.flag(f"{flag}_on_launch") or item.flag(flag)]


@dataclass
class Survey:
    """The parameters of one Template by name: those of its survey, and then those that are added for its prompts."""

    parameters: dict[str, Body] = field(default_factory=dict)
    defaults: Fields = field(default_factory=dict)
    """The questions' defaults, as variables. A secret's default is `$encrypted$`, which later becomes a placeholder."""

    @classmethod
    def of(cls, item: AwxObject, detector: SecretDetector) -> "Survey":
        """Convert the survey of a job template or a workflow. The questions' notes and errors are added to `item`."""
        survey, spec = cls(), item.mapping("survey_spec", "survey")
        questions = AwxObject("survey", "", None, spec, errors=item.errors).nested_objects("question", "spec")
        if questions and not item.flag("survey_enabled"):
            item.notes.warn("its survey is turned off, and is left out")
            return survey
        item.used_fields.add("survey_enabled")
        for question in questions:
            question.name = question.text("variable").strip()
            survey._add_question(question, detector)
            item.notes.merge(question.notes, prefix := f"{question.title}: ")
            item.errors |= {prefix + error: None for error in question.errors}
        return survey

    def _add_question(self, question: AwxObject, detector: SecretDetector) -> None:
        """Convert one question into a parameter."""
        name, kind, given = question.name, question.text("type"), question.raw("default")
        if kind not in PARAMETER_TYPES:
            return question.add_error(f"its type {quoted(kind)} is not one of AWX's")
        title = question.free_text("question_name")[:200]
        description = question.free_text("question_description")[:2000]
        texts = {key: detector.mask(text) for key, text in (("title", title), ("description", description)) if text}
        body: Body = {"name": name, **texts, "type": PARAMETER_TYPES[kind]}
        if kind.startswith("multi"):
            body |= _convert_choices(question, kind)
        else:
            body |= _convert_bounds(question, is_text=kind not in ("integer", "float"))
        if kind in ("text", "textarea") and (is_secret_name(name) or detector.is_secret("", given, is_template=False)):
            body["type"] = "secret"
            question.notes.warn("it seems to ask for a secret, so its parameter has the type `secret`")
        elif name.startswith("ansible_") and kind in ("text", "textarea"):
            # Free text in a variable such as `ansible_ssh_common_args` would let whoever launches run commands.
            body["pattern"] = PLAIN_WORD + ("" if given is None else f"|{re.escape(str(given))}")
            question.notes.warn("it sets one of Ansible's own variables, so it accepts only a plain word")
        is_required = question.flag("required")
        if body["type"] == "secret":
            is_empty = question.fields.get("default") == "" and not is_required and "min" not in body
            self.defaults |= {name: "$encrypted$"} if given is not None else {name: ""} if is_empty else {}
        elif (default := _convert_default(question, body, is_required=is_required)) is not None:
            body["default"] = self.defaults[name] = default
        if "default" not in body and (name in self.defaults or not is_required):
            body["optional"] = True
        # "string" is the default type, so it is left out.
        self.parameters[name] = {key: value for key, value in body.items() if (key, value) != ("type", "string")}

    def add_prompts(self, fields: list[str], notes: ReportNotes) -> dict[str, Body]:
        """Add a parameter for each prompted field that has an equivalent, and return those parameters by field."""
        added = {name: self.add_optional(PROMPT_PARAMETERS[name]) for name in fields if name in PROMPT_PARAMETERS}
        if "limit" in added:
            notes.warn("at launch, `limit` only narrows the Template's own limit, where in AWX it replaces that")
        if fixed := [quoted(name) for name in fields if name not in PROMPT_PARAMETERS]:
            notes.warn(f"{some_of(fixed)} cannot be chosen at launch")
        return added

    def add_optional(self, parameter: Body) -> Body:
        """Add an optional copy of the parameter, under a name that no question has, and return the copy."""
        body: Body = parameter | {"optional": True}
        while body["name"] in self.parameters:
            body["name"] += "_"
        self.parameters[body["name"]] = body
        return body

    def add_variables(self, variables: Fields, detector: SecretDetector, notes: ReportNotes) -> None:
        """Add a parameter for each of the template's simple variables, in place of AWX's prompt for variables.

        That prompt lets a user set any variable, while a Template accepts only its declared parameters.
        """
        for name, value in variables.items():
            kind = {bool: "boolean", int: "integer", str: "string"}.get(type(value))
            is_plain = re.fullmatch(r"(?!ansible_|troupe_)[A-Za-z_]\w{0,62}", str(name), re.ASCII | re.IGNORECASE)
            if not (kind and is_plain and parameters.has_type(kind, value)) or detector.is_secret(name, value):
                continue
            has_room = len(self.parameters) < MAX_PARAMETERS - len(PROMPT_PARAMETERS) - 1
            if has_room and name not in self.parameters and not JINJA.search(str(value)) and len(str(value)) <= 1000:
                self.parameters[name] = {"name": name, **({} if kind == "string" else {"type": kind}), "default": value}
        notes.warn("only its parameters can be set at launch, not any variable; declare more if you need them")


def _as_lines(value: Any) -> list[Any]:
    """Return a list of choices, which AWX stores as a list or as one choice per line."""
    return value if isinstance(value, list) else [line for line in str(value or "").splitlines() if line.strip()]


def _convert_choices(question: AwxObject, kind: str) -> Body:
    """Return the parameter's `choices`, and its `type` if the choices are numbers or booleans."""
    question.report_unresolved("choices", given := question.raw("choices"))
    if not (choices := _as_lines(given)):
        question.add_error("it has no choices")
    types = {*map(type, choices)}
    if kind == "multiplechoice" and types == {bool}:
        return {"type": "boolean"}
    if kind == "multiplechoice" and types and types <= {int, float}:
        return {"type": "integer" if types == {int} else "number", "choices": choices}
    if types - {str}:
        question.notes.warn("the playbook gets all its choices as strings")
    return {"choices": list(dict.fromkeys(map(str, choices)))}


def _convert_bounds(question: AwxObject, *, is_text: bool) -> Body:
    """Return the parameter's `min` and `max`. For text they limit the length, so a minimum of 0 is left out."""
    found = {name: parameters.parse_value("number", question.text(name)) for name in ("min", "max")}
    if any(value and isinstance(value, str) for value in found.values()):
        question.add_error("its `min` or `max` is not a number")
    bounds = {name: value for name, value in found.items() if not isinstance(value, str)}
    return {name: value for name, value in bounds.items() if not (is_text and name == "min" and value <= 0)}


def _convert_default(question: AwxObject, body: Body, *, is_required: bool) -> Any:
    """Return the question's default, or None. As in AWX, a default that the question does not allow is ignored."""
    given, kind = question.fields.get("default"), body["type"]
    if given is None or (given == "" and (is_required or kind not in ("string", "text"))):
        return None
    question.report_unresolved("default", given)
    value = [*map(str, _as_lines(given))] if kind == "list" else parameters.parse_value(kind, str(given))
    try:
        parameter = Parameter.model_validate(body | {"default": value})
    except ValidationError:
        return None  # The validation of the whole Template will report the invalid field.
    if not parameters.find_problem(parameter, value, parameter.choices):
        return value
    if given != "":
        question.notes.warn("its default is not one of its allowed values, and is left out")
    return None
