"""Passes a Launch's parameter values down to its steps, through any nested workflows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from troupe_core.api.states import Reason
from troupe_core.api.template import Step, Template
from troupe_core.launching import parameters
from troupe_core.launching.commits import COMMIT
from troupe_core.launching.parameters import ReplaceableParameter, Values, invalid_parameters
from troupe_core.runtime.errors import NotUsableError, PermanentError


def _check_values(template: Template, given: Values) -> Values:
    declared, found = template.parameters, template.found_choices
    looked_up = (name for name, one in declared.items() if one.choices_from and not one.offers_hosts)
    if unknown := [name for name in looked_up if name not in found]:
        message = f"the Template '{template.name}' has no choices for '{unknown[0]}' yet: {template.state[1]}"
        raise NotUsableError(Reason.CHOICES_UNKNOWN, message)
    return parameters.check_values(declared, given, found)


@dataclass(frozen=True)
class TemplateValues:
    """The checked values of the Launch's Template, or of a Template that one of its steps runs."""

    template: Template
    values: Values
    given: set[str]
    """The names to which the launcher or a step gave a value. An output may set the others."""
    overrides: Values = field(default_factory=dict)
    """The values that come from a step, or from a nested workflow's defaults, and not from the Launch."""
    outer: tuple["TemplateValues", ...] = ()
    """The workflows that lead to this Template, outermost first."""

    @classmethod
    def for_launch(cls, template: Template, given: Values, defaulted: Collection[str]) -> Self:
        values = _check_values(template, given)
        return cls(template, values, {name for name in values if given.get(name) is not None and name not in defaulted})

    def for_step(self, step: Step, name: str, template: Template) -> "TemplateValues":
        """Returns the values for a step's Template: this workflow's, overridden by the step's own."""
        own = {key: value for key, value in (step.parameters or {}).items() if value is not None}
        passed = {key: value for key, value in self.values.items() if key in template.parameters} | own
        try:
            values = _check_values(template, passed)
        except PermanentError as error:
            raise invalid_parameters(f"for the step '{name}', {error}") from None
        defaults = values.keys() - passed.keys() if template.spec.steps else ()
        overrides = {key: values[key] for key in values if key in own or key in self.overrides or key in defaults}
        given = self.given & passed.keys() | own.keys()
        return TemplateValues(template, values, given, overrides, (*self.outer, self))

    @property
    def templates(self) -> list[Template]:
        """The Launch's Template, then each nested one that leads here, and this one last."""
        return [one.template for one in (*self.outer, self)]

    def list_replaceable(self) -> list[ReplaceableParameter]:
        """Lists the parameters that an output may set, once for each Template whose rules the output must pass."""
        found, job = [], self.template.spec.job
        for name, own in self.template.parameters.items():
            if name in self.given or own.is_encrypted:
                continue
            for level in (self, *reversed(self.outer)):
                if name not in level.template.parameters:
                    break
                found.append(ReplaceableParameter.of(level.template, name, level.values, own.use))
            if own.use == "hosts" and job and job.hosts:
                found.append(ReplaceableParameter(declared=found[-1].declared, choices=job.hosts))
        return found

    def has_chosen_ref(self) -> bool:
        """Whether the launcher freely chose the git ref of a step that needs approval. Raises unless it is a commit."""
        for name, one in self.template.parameters.items():
            if one.use == "ref" and name not in self.overrides and self.values.get(name, one.default) != one.default:
                if not COMMIT.fullmatch(self.values[name]):
                    why = "since a branch or tag could move after its approval"
                    raise invalid_parameters(f"the parameter '{name}' must be a full commit of 40 characters, {why}")
                return not one.has_choices  # Choices come from the Template's author.
        return False
