"""What a Launch is to do. It is worked out once, at admission, so that later edits of its Templates change nothing."""

import graphlib
import re
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from troupe_core.api.job import playbook_name
from troupe_core.api.launch import StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import After, JobApproval, Step, Template, TemplateRef
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.launching.soundness import Others
from troupe_core.runtime.errors import HopelessError, NotUsableError

COMMIT = re.compile(r"[0-9a-f]{40}")


class PlannedStep(BaseModel):
    name: str
    join: Literal["All", "Any"]
    continue_on_failure: bool
    approval: JobApproval | None
    secrets: list[str] = []
    """The secret parameters that its Job gets."""
    chosen_hosts: int | None = None
    """How many hosts a parameter names."""
    allows_no_hosts: bool = False
    unset_fields: list[str] = []
    """The parameters without a value that would set a field of its Job, which an output cannot."""


class Plan(BaseModel):
    by: str
    template: str
    is_exclusive: bool = False
    steps: list[PlannedStep]
    """In the order of status, which has the rest."""
    secrets: dict[str, str] = {}
    """Encrypted, as the Launch has them."""


class Draft(NamedTuple):
    planned: list[PlannedStep]
    steps: list[StepStatus]
    specs: list[Body | None]
    """Of each step's Job."""
    values: Values


def _in_order(template: Template) -> list[Step]:
    """Each step comes after those that it waits for."""
    spec, itself = template.spec, template.name
    if not spec.steps:
        return [Step(name=itself, template_ref=TemplateRef(name=itself))]
    steps = {step.name: step for step in spec.steps}
    places = {name: place for place, name in enumerate(steps)}
    sorter = graphlib.TopologicalSorter({name: [edge.step for edge in steps[name].after or []] for name in steps})
    sorter.prepare()
    order: list[Step] = []
    while level := sorter.get_ready():
        order += [steps[name] for name in sorted(level, key=places.__getitem__)]
        sorter.done(*level)
    if not spec.approval:
        return order
    gated = [step if step.after else step.model_copy(update={"after": [After(step=itself)]}) for step in order]
    return [Step(name=itself, approval=spec.approval), *gated]


def _checked(template: Template, given: Values) -> Values:
    declared, found = template.parameters, template.found_choices
    if unknown := [name for name, one in declared.items() if one.choices_from and name not in found]:
        message = f"the Template '{template.name}' has no choices for '{unknown[0]}' yet: {template.state[1]}"
        raise NotUsableError(Reason.CHOICES_UNKNOWN, message)
    return parameters.checked(declared, given, found)


@parameters.pattern_budget()
def draft(template: Template, others: Others, given: Values) -> Draft:
    """For a Template that is sound."""
    result = Draft([], [], [], _checked(template, given))
    gated: set[str] = set()
    for step in _in_order(template):
        runs = others.get(step.template_ref.name, template) if step.template_ref else None
        approval = runs.spec.approval if runs else step.approval and JobApproval(**step.approval.model_dump())
        if approval or any(edge.step in gated for edge in step.after or []):
            gated.add(step.name)
        planned = PlannedStep(
            name=step.name, join=step.join, continue_on_failure=step.continue_on_failure, approval=approval
        )
        shown, spec = StepStatus(name=step.name, after=step.after), None
        if runs:
            values = result.values if runs is template else _handed_on(result.values, step, runs)
            spec = job_spec(runs, values)
            if step.name in gated:
                shown.parameters = _fixed(step) or None
                _check_ref(runs, {name: value for name, value in values.items() if name not in _fixed(step)})
            planned.secrets = [name for name in values if runs.parameters[name].type == "secret"]
            planned.unset_fields = [
                name for name, one in runs.parameters.items() if one.use != "var" and name not in values
            ]
            planned.allows_no_hosts = spec.get("allowNoHosts", False)
            if not planned.allows_no_hosts and any(runs.parameters[name].use == "hosts" for name in values):
                planned.chosen_hosts = len(spec["hosts"])
            _describe(shown, runs, spec)
        result.planned.append(planned)
        result.steps.append(shown)
        result.specs.append(spec)
    return result


def _fixed(step: Step) -> Values:
    return {name: value for name, value in (step.parameters or {}).items() if value is not None}


def _handed_on(values: Values, step: Step, runs: Template) -> Values:
    try:
        return _checked(runs, {name: values[name] for name in values.keys() & runs.parameters.keys()} | _fixed(step))
    except HopelessError as error:
        raise parameters.refused(f"for the step '{step.name}', {error}") from None


def _check_ref(template: Template, chosen: Values) -> None:
    for name, one in template.parameters.items():
        if one.use == "ref" and chosen.get(name, one.default) != one.default and not COMMIT.fullmatch(chosen[name]):
            why = "since a branch or tag could move after its approval"
            raise parameters.refused(f"the parameter '{name}' must be a full commit of 40 characters, {why}")


def with_ref(spec: Body, ref: str) -> Body:
    return spec | {"source": spec["source"] | {"git": spec["source"]["git"] | {"ref": ref}}}


def job_spec(template: Template, values: Values) -> Body:
    """A launcher's values reach only the fields named here, and no secret reaches any."""
    spec: Body = dict(template.body["spec"]["job"])
    declared = template.parameters
    for name, value in values.items():
        use = declared[name].use
        items: list[Any] = list(dict.fromkeys(value)) if isinstance(value, list) else [value]
        if use == "var" and declared[name].type != "secret":
            spec["parameters"] = spec.get("parameters", {}) | {name: value}
        elif use == "hosts" and "hosts" in spec and not set(items) <= set(spec["hosts"]):
            raise parameters.refused(
                f"the parameter '{name}' must be {parameters.allowed(declared[name], spec['hosts'])}"
            )
        elif use in ("hosts", "tags"):
            spec[use] = items
        elif use == "check":
            spec["check"] = value
        elif use == "ref":
            spec = with_ref(spec, value)
    return spec


def listing_spec(spec: Body) -> Body:
    """Of a Job that only lists the hosts which this one would run on."""
    needless = ("locks", "slices", "retry", "resumes", "suspend", "abort", "startAtTask", "ttlSecondsAfterFinished")
    # An operator of the last release ignores listHosts, and must then have no task to run.
    listing = {"listHosts": True, "skipTags": ["all", "always"]}
    return {name: value for name, value in spec.items() if name not in needless} | listing


def default_listing_spec(template: Template) -> Body:
    """A launcher may choose other hosts than the default, so that one does not count."""
    usual = (one for one in template.parameters.values() if one.default is not None and one.use != "hosts")
    return listing_spec(job_spec(template, {one.name: one.default for one in usual}))


def _describe(shown: StepStatus, template: Template, spec: Body) -> None:
    playbook, git = spec["playbook"], spec.get("source", {}).get("git")
    shown.template, shown.sliced = template.name, "slices" in spec or None
    shown.playbook = playbook_name(playbook)[:500]
    if git:
        shown.repository = f"{git['url']} at {git.get('ref', 'HEAD')}"
        shown.revision = git["ref"] if COMMIT.fullmatch(git.get("ref", "")) else None
