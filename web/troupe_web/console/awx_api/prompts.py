"""Translates between the fields of AWX's launch call, such as `limit` and `job_tags`, and a Template's parameters.

AWX ignores a field that the template does not prompt for. That could run a playbook on more hosts or with more tasks
than the caller asked for, so here such a field is refused, unless it is harmless or the Template already has its value.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.launching.parameters import Values, convert_value
from troupe_web.console.awx_api.bodies import parse_variables
from troupe_web.console.awx_api.catalog import Catalog
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.models import Named, Prompts, Settings


class Prompt(NamedTuple):
    flag: str
    """The template's field that says whether it prompts."""
    uses: tuple[str, ...]
    """The values of a parameter's `as` that can take the field, the best first."""


PROMPTS = {
    "limit": Prompt("ask_limit_on_launch", ("limit", "hosts")),
    "job_tags": Prompt("ask_tags_on_launch", ("tags",)),
    "skip_tags": Prompt("ask_skip_tags_on_launch", ("skipTags",)),
    "job_type": Prompt("ask_job_type_on_launch", ("check",)),
    "scm_branch": Prompt("ask_scm_branch_on_launch", ("ref",)),
    "inventory": Prompt("ask_inventory_on_launch", ("inventory",)),
    "verbosity": Prompt("ask_verbosity_on_launch", ("verbosity",)),
    "diff_mode": Prompt("ask_diff_mode_on_launch", ("diff",)),
}
# These fields change only what is printed.
HARMLESS_FIELDS = ("verbosity", "diff_mode")
# AWX can prompt for these fields, and no parameter can set them.
FIXED_FIELDS = (
    *("credential", "credentials", "credential_passwords", "execution_environment"),
    *("forks", "instance_groups", "job_slice_count", "timeout"),
)
# ansible-rulebook adds this variable to every launch.
RULEBOOK_VARIABLE = "ansible_eda"
HOST_PATTERN = re.compile(r"[!&~@*?\[]")


class LaunchBody(BaseModel):
    """The body of a launch call. An empty text counts as a field that is not given."""

    model_config = ConfigDict(extra="allow")

    extra_vars: dict[str, Any] | str | None = None
    limit: str | None = None
    job_tags: str | None = None
    skip_tags: str | None = None
    job_type: Literal["run", "check", ""] | None = None
    scm_branch: str | None = None
    inventory: int | Literal[""] | None = Field(None, validation_alias=AliasChoices("inventory", "inventory_id"))
    verbosity: int | Literal[""] | None = None
    diff_mode: bool | Literal[""] | None = None


def _split(text: str) -> list[str]:
    return [*filter(None, map(str.strip, text.split(",")))]


def convert_variables(template: Template, variables: Body) -> Values:
    """Gives each value its parameter's type where it can. The check of the values refuses the rest."""
    declared = template.parameters
    return {
        name: convert_value(declared[name].type, value) if name in declared else value
        for name, value in variables.items()
        if value is not None or name not in declared
    }


@dataclass(frozen=True)
class TemplatePrompts:
    """What a launch of one Template may set."""

    template: Template
    by_use: dict[str, Parameter]
    inventories: dict[str, Named]
    """The Inventories that the Template uses or offers, by the names of their resources."""

    @classmethod
    async def load(cls, catalog: Catalog, template: Template) -> Self:
        by_use = await catalog.parameters_by_use(template)
        offered = by_use["inventory"].listed_choices if "inventory" in by_use else None
        names = [*_inventory_names(template), *map(str, offered or ())]
        return cls(template, by_use, {name: await catalog.name_inventory(template.namespace, name) for name in names})

    def _use_for(self, field: str) -> str | None:
        return next((use for use in PROMPTS[field].uses if use in self.by_use), None)

    def flags(self) -> Body:
        """Returns the fields of `Prompts`."""
        asked = {prompt.flag: bool(self._use_for(field)) for field, prompt in PROMPTS.items()}
        return Prompts(survey_enabled=bool(self.template.parameters), **asked).model_dump()

    def settings(self, values: Values) -> Settings:
        """Returns what a Launch with these parameter values runs with."""
        job = self.template.body["spec"].get("job", {})
        source = job.get("projectRef") or job.get("source", {}).get("git", {})
        inventories = _inventory_names(self.template)
        own = job | {"ref": source.get("ref"), "inventory": inventories[0] if len(inventories) == 1 else None}
        given = own | {use: values[one.name] for use, one in self.by_use.items() if one.name in values}

        def text(use: str) -> str:
            return ",".join(map(str, value)) if isinstance(value := given.get(use) or "", list) else str(value)

        inventory = self.inventories.get(text("inventory"))
        return Settings(
            limit=text("hosts") or text("limit"),
            job_tags=text("tags"),
            skip_tags=text("skipTags"),
            job_type="check" if given.get("check") else "run",
            scm_branch=text("ref"),
            inventory=inventory.id if inventory else 0,
            verbosity=int(text("verbosity")) if text("verbosity").isdecimal() else 0,
            diff_mode=bool(given.get("diff")),
        )

    def translate(self, body: LaunchBody) -> tuple[Values, Body]:
        """Returns the parameter values that a launch call asks for, and the fields that are ignored."""
        ignored, variables = dict(body.model_extra or {}), parse_variables(body.extra_vars)
        if fixed := next((field for field in FIXED_FIELDS if ignored.get(field)), None):
            raise RefusalError(400, f"{fixed} cannot be set at launch; it is part of the Template")
        if RULEBOOK_VARIABLE in variables and RULEBOOK_VARIABLE not in self.template.parameters:
            ignored["extra_vars"] = {RULEBOOK_VARIABLE: variables.pop(RULEBOOK_VARIABLE)}
        values, own = convert_variables(self.template, variables), self.settings({})
        for field in PROMPTS:
            value, use = getattr(body, field), self._use_for(field)
            if value is None:
                continue
            if value == "" or ((field, value) == ("limit", "all") and not self._needs_limit()):
                ignored[field] = value
            elif use:
                name, wanted = self.by_use[use].name, self._to_parameter_value(use, value)
                if values.setdefault(name, wanted) != wanted:
                    raise RefusalError(400, f"{field} and extra_vars give the parameter '{name}' different values")
            elif field in HARMLESS_FIELDS or value == getattr(own, field):
                ignored[field] = value
            else:
                advice = f"give the Template a parameter with `as: {PROMPTS[field].uses[0]}`"
                raise RefusalError(400, f"this template does not prompt for {field}, so nothing was launched; {advice}")
        return values, ignored

    def _needs_limit(self) -> bool:
        """Whether the limit `all`, which a rulebook with `hosts: all` sends, is not the same as giving none."""
        parameter = self.by_use.get("limit")
        return bool(parameter and (parameter.is_required or parameter.default is not None))

    def _to_parameter_value(self, use: str, value: Any) -> Any:
        kind = self.by_use[use].type
        if use == "check":
            return value == "check"
        if use == "inventory":
            if len(names := [name for name, one in self.inventories.items() if one.id == value]) != 1:
                raise RefusalError(400, f"this template does not offer exactly one inventory with the id {value}")
            value = names[0]
        if use == "hosts" and (HOST_PATTERN.search(value) or (kind != "list" and "," in value)):
            takes = "host names, separated by commas" if kind == "list" else "one host name"
            raise RefusalError(400, f"this template's limit takes {takes}, and no pattern")
        return _split(value) if kind == "list" and use in ("hosts", "tags", "skipTags") else convert_value(kind, value)


def _inventory_names(template: Template) -> list[str]:
    return [ref["name"] for ref in template.body["spec"].get("job", {}).get("inventory", {}).get("refs", [])]
