"""A survey and the prompts on launch become parameters."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from troupe_cli.awx.documents import JINJA
from troupe_cli.awx.hiding import Hider
from troupe_cli.awx.items import Fields, Item, Notes, quoted
from troupe_cli.awx.secret_names import names_secret
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS, Parameter
from troupe_core.launching import parameters
from troupe_core.values.wording import some_of

TYPES = {"text": "string", "textarea": "text", "password": "secret", "integer": "integer", "float": "number"}
TYPES |= {"multiplechoice": "string", "multiselect": "list"}
PLAIN_WORD = r"[\w.@\\][\w.@\\-]*"
# The field that each prompt sets.
PROMPTS = {
    "ask_limit_on_launch": "limit",
    "ask_tags_on_launch": "job_tags",
    "ask_job_type_on_launch": "job_type",
    "ask_scm_branch_on_launch": "scm_branch",
    "ask_skip_tags_on_launch": "skip_tags",
    "ask_diff_mode_on_launch": "diff_mode",
    "ask_verbosity_on_launch": "verbosity",
    "ask_inventory_on_launch": "inventory",
    "ask_credential_on_launch": "credentials",
    "ask_execution_environment_on_launch": "execution_environment",
    "ask_labels_on_launch": "labels",
    "ask_forks_on_launch": "forks",
    "ask_job_slice_count_on_launch": "job_slice_count",
    "ask_timeout_on_launch": "timeout",
    "ask_instance_groups_on_launch": "instance_groups",
}
AS_PARAMETERS: dict[str, Body] = {
    "limit": {"name": "limit", "title": "Only these hosts", "type": "list", "as": "hosts"},
    "job_tags": {"name": "tags", "title": "Only these tags", "type": "list", "as": "tags"},
    "job_type": {"name": "check", "title": "Check mode", "type": "boolean", "as": "check"},
    "scm_branch": {"name": "ref", "title": "Branch, tag or commit", "pattern": r"\w[\w./-]*", "as": "ref"},
}


def asked_fields(item: Item) -> list[str]:
    return [name for flag, name in PROMPTS.items() if item.flag(flag) or item.flag(flag.removesuffix("_on_launch"))]


@dataclass
class Survey:
    parameters: dict[str, Body] = field(default_factory=dict)
    defaults: Fields = field(default_factory=dict)
    """As variables. A secret's is only a sign that it has one."""

    @classmethod
    def of(cls, item: Item, hider: Hider) -> "Survey":
        survey, spec = cls(), item.mapping("survey_spec", "survey")
        questions = Item("survey", "", None, spec, faults=item.faults).parts("question", "spec")
        if questions and not item.flag("survey_enabled"):
            item.notes.differ("its survey is turned off, and is left out")
            return survey
        item.read.add("survey_enabled")
        for question in questions:
            question.name = question.text("variable").strip()
            survey._add(question, hider)
            item.notes.take(question.notes, prefix := f"{question.title}: ")
            item.faults |= {prefix + fault: None for fault in question.faults}
        return survey

    def _add(self, question: Item, hider: Hider) -> None:
        name, kind, given = question.name, question.text("type"), question.raw("default")
        if kind not in TYPES:
            return question.fault(f"its type {quoted(kind)} is none of AWX's")
        shown = {
            "title": question.prose("question_name")[:200],
            "description": question.prose("question_description")[:2000],
        }
        body: Body = (
            {"name": name} | {key: hider.scrubbed(text) for key, text in shown.items() if text} | {"type": TYPES[kind]}
        )
        if kind.startswith("multi"):
            body |= _choices(question, kind)
        else:
            body |= _bounds(question, is_text=kind not in ("integer", "float"))
        if kind in ("text", "textarea") and (names_secret(name) or hider.is_secret("", given, is_template=False)):
            body["type"] = "secret"
            question.notes.differ("it seems to hold a secret, so it is one here")
        elif name.startswith("ansible_") and kind in ("text", "textarea"):
            body["pattern"] = PLAIN_WORD + ("" if given is None else f"|{re.escape(str(given))}")
            question.notes.differ("it steers Ansible, so it takes only a plain word")
        is_required = question.flag("required")
        if body["type"] == "secret":
            is_empty = question.fields.get("default") == "" and not is_required and "min" not in body
            self.defaults |= {name: "$encrypted$"} if given is not None else {name: ""} if is_empty else {}
        elif (default := _default(question, body, is_required=is_required)) is not None:
            body["default"] = self.defaults[name] = default
        if "default" not in body and (name in self.defaults or not is_required):
            body["optional"] = True
        self.parameters[name] = {key: value for key, value in body.items() if (key, value) != ("type", "string")}

    def add_prompts(self, fields: list[str], notes: Notes) -> dict[str, Body]:
        """Returns the parameter of each field that has got one."""
        added = {}
        for name in (name for name in fields if name in AS_PARAMETERS):
            body: Body = AS_PARAMETERS[name] | {"optional": True}
            while body["name"] in self.parameters:
                body["name"] += "_"
            self.parameters[body["name"]] = added[name] = body
        if "limit" in added:
            notes.differ("at launch, `limit` takes names of hosts within the Template's own limit, and no patterns")
        if fixed := [quoted(name) for name in fields if name not in AS_PARAMETERS]:
            notes.differ(f"a launcher cannot choose {some_of(fixed)}")
        return added

    def add_variables(self, variables: Fields, hider: Hider, notes: Notes) -> None:
        """AWX lets a launcher set any variable. These are the ones that are known to matter."""
        for name, value in variables.items():
            kind = {bool: "boolean", int: "integer", str: "string"}.get(type(value))
            is_plain = re.fullmatch(r"(?!ansible_|troupe_)[A-Za-z_]\w{0,62}", str(name), re.ASCII | re.IGNORECASE)
            if not (kind and is_plain and parameters.has_type(kind, value)) or hider.is_secret(name, value):
                continue
            has_room = len(self.parameters) < MAX_PARAMETERS - len(AS_PARAMETERS)
            if has_room and name not in self.parameters and not JINJA.search(str(value)) and len(str(value)) <= 1000:
                self.parameters[name] = (
                    {"name": name} | ({} if kind == "string" else {"type": kind}) | {"default": value}
                )
        notes.differ("a launcher can set only its parameters, and not any variable; declare more if you need them")


def _lines(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [line for line in str(value or "").splitlines() if line.strip()]


def _choices(question: Item, kind: str) -> Body:
    question.note_unresolved("choices", given := question.raw("choices"))
    if not (choices := _lines(given)):
        question.fault("it has no choices")
    types = {*map(type, choices)}
    if kind == "multiplechoice" and types == {bool}:
        return {"type": "boolean"}
    if kind == "multiplechoice" and types and types <= {int, float}:
        return {"type": "integer" if types == {int} else "number", "choices": choices}
    if types - {str}:
        question.notes.differ("its choices that are no text reach the playbook as text")
    return {"choices": list(dict.fromkeys(map(str, choices)))}


def _bounds(question: Item, *, is_text: bool) -> Body:
    found = {name: parameters.parsed("number", question.text(name)) for name in ("min", "max")}
    if any(value and isinstance(value, str) for value in found.values()):
        question.fault("its `min` or `max` is no number")
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, str) and not (is_text and name == "min" and value <= 0)
    }


def _default(question: Item, body: Body, *, is_required: bool) -> Any:
    """AWX passes over a default that the question does not allow."""
    given, kind = question.fields.get("default"), body["type"]
    if given is None or (given == "" and (is_required or kind not in ("string", "text"))):
        return None
    question.note_unresolved("default", given)
    value = [*map(str, _lines(given))] if kind == "list" else parameters.parsed(kind, str(given))
    try:
        parameter = Parameter.model_validate(body | {"default": value})
    except ValidationError:
        return None  # The check of the whole Template names the field.
    if not parameters.fault(parameter, value, parameter.choices):
        return value
    if given != "":
        question.notes.differ("its default is not one of its allowed values, and is left out")
    return None
