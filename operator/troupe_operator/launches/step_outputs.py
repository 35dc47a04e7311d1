"""Collects the `set_stats` outputs that a step gets from earlier steps, and the parameters that those outputs set."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from troupe_core.api.launch import StepStatus
from troupe_core.api.states import Reason
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import PlannedStep
from troupe_core.launching.step_graph import ancestors_of, parents_of
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import RunCipher
from troupe_operator.jobs import outputs


@dataclass
class InheritedOutputs:
    """The merged outputs of the steps before one step. Later steps override earlier ones."""

    values: Values = field(default_factory=dict)
    shown: Values = field(default_factory=dict)
    """The same values as status shows them, with secrets masked."""
    masks: list[str] = field(default_factory=list)
    """The secret strings within the values, which the step must mask in its own output."""
    origins: dict[str, str] = field(default_factory=dict)
    """The step that set each output."""
    missing: dict[str, str] = field(default_factory=dict)
    """The outputs that were set but are not available, each with the cause.

    An older value must not stand in for one.
    """
    lost: str | None = None
    """Says which step's outputs are lost as a whole, so that not even their names are known."""

    def add(self, step: str, found: outputs.JobOutputs) -> None:
        self.values |= found.values
        self.shown |= found.shown
        self.masks += found.masks
        self.origins |= dict.fromkeys(found.values, step)
        self.missing = {name: why for name, why in self.missing.items() if name not in found.values}
        self.mark_missing(found.cut, f"this output of the step '{step}' was too large to pass on")

    def mark_missing(self, names: set[str], why: str) -> None:
        self.missing |= dict.fromkeys(names, why)
        self.values = {name: value for name, value in self.values.items() if name not in names}

    def explain_unknown(self, name: str) -> str | None:
        """Returns why it is not known what this output is, or whether it was set at all."""
        return None if name in self.values else self.missing.get(name, self.lost)

    @parameters.pattern_budget()
    def parameters_for(self, planned: PlannedStep) -> Values:
        """Returns the outputs that replace defaults, as status shows them.

        They are checked like a launcher's values.
        """
        replaced = {}
        for one in planned.replaceable:
            name, use = one.declared.name, one.declared.use
            if name in self.missing and use != "var":
                raise parameters.invalid_parameters(f"the parameter '{name}' has no value: {self.missing[name]}")
            if self.values.get(name) is None:
                continue
            value, whose = self.values[name], f"the output '{name}' of the step '{self.origins[name]}'"
            if use == "ref":
                message = f"{whose} cannot choose the git ref; push to a branch, and use refresh: true"
                raise parameters.invalid_parameters(message)
            if use == "inventory":
                raise parameters.invalid_parameters(
                    f"{whose} cannot choose the Inventory, which is fixed at the launch"
                )
            if use != "var" and self.shown.get(name) != value:
                raise parameters.invalid_parameters(f"{whose} holds a secret, so it cannot set the {use} of a Job")
            if problem := one.find_problem(value):
                message = f"{whose} takes the place of that parameter's default, so it {problem}"
                raise parameters.invalid_parameters(message)
            replaced[name] = self.shown.get(name)
        return replaced


async def merge_outputs(db: Database, cipher: RunCipher, steps: Iterable[StepStatus]) -> InheritedOutputs:
    """Merges the outputs of those of these steps that have ended."""
    merged = InheritedOutputs()
    for step in steps:
        is_lost = step.reason == Reason.LEDGER_LOST
        if not (step.uid and (step.has_outputs or is_lost)):
            continue
        row = None if is_lost else await jobs.load_view(db, step.uid)
        if found := row and row.outputs and outputs.merge_exact(row.outputs, cipher):
            merged.add(step.name, found)
        else:  # The lost outputs may have replaced any earlier one.
            merged.lost = f"the outputs of the step '{step.name}' are too large or no longer kept"
            merged.mark_missing({*merged.values}, merged.lost)
    return merged


async def collect_outputs(
    db: Database, cipher: RunCipher, step: StepStatus, planned: PlannedStep, steps: list[StepStatus]
) -> InheritedOutputs:
    """Merges the outputs of all steps that lead to this one.

    If some are lost, this raises, except for a rollback or cleanup step, which must run with whatever is left.
    """
    ancestors = ancestors_of(step, steps)
    inherited = await merge_outputs(db, cipher, ancestors)
    if inherited.lost:
        leading = step, *parents_of(step, steps), *ancestors
        if not any(edge.when in ("Failed", "Always") for one in leading for edge in one.after or []):
            raise PermanentError(Reason.DEPENDENCY_FAILED, f"{inherited.lost}; rerun the Launch without --resume")
        defaults = {one.declared.name for one in planned.replaceable} - inherited.values.keys()
        inherited.mark_missing(defaults, inherited.lost)
    return inherited


async def find_replaced_defaults(
    db: Database, cipher: RunCipher, step: StepStatus, planned: PlannedStep, steps: list[StepStatus]
) -> Values:
    """Returns the step's parameters that are set by the outputs of the earlier steps that have ended."""
    if not planned.replaceable:
        return {}
    return (await collect_outputs(db, cipher, step, planned, steps)).parameters_for(planned)
