"""The rules that an earlier step's output must pass to become the value of a later step's parameter."""

from typing import Any, Self

from pydantic import BaseModel

from troupe_core.api.parameter import Parameter, Use
from troupe_core.api.template import Template
from troupe_core.launching.parameters.dependencies import explain_not_applicable, rules_for
from troupe_core.launching.parameters.rules import find_problem
from troupe_core.launching.parameters.value_types import Values


class ReplaceableParameter(BaseModel):
    """A parameter that an output may set. It is stored in the plan, since Templates are read only once."""

    declared: Parameter
    choices: list[Any] | None
    refusal: str | None = None
    """Why an output must not differ from `value`. It would make a combination that the form does not allow."""
    value: Any = None

    @classmethod
    def of(cls, template: Template, name: str, values: Values, use: Use) -> Self:
        """Returns the rules for one of the Template's parameters. `values` are the Template's checked values."""
        declared = template.parameters
        parameter, choices, applies = rules_for(declared, name, values, template.found_choices)
        refusal = None
        if not applies:
            refusal = explain_not_applicable(declared, name, values)
        elif dependent := next((one.name for one in declared.values() if name in one.depends_on), None):
            refusal = f"must not differ from the value at the launch, on which '{dependent}' depends"
        rules = parameter.model_copy(update={"choices": None, "choices_from": None, "choices_by": None, "use": use})
        return cls(declared=rules, choices=choices, refusal=refusal, value=values.get(name) if refusal else None)

    def find_problem(self, output: Any) -> str | None:
        if self.refusal and output != self.value:
            return self.refusal
        return find_problem(self.declared, output, self.choices)
