"""What a Launch is to do. It is worked out once, at admission, so that later edits of its Templates change nothing."""

import graphlib
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from troupe_core.api.job import playbook_name
from troupe_core.api.launch import StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import After, JobApproval, Parameter, Step, Template, TemplateRef
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.launching.validation import Others
from troupe_core.runtime.errors import NotUsableError, PermanentError

COMMIT = re.compile(r"[0-9a-f]{40}")


class ReplaceableParameter(BaseModel):
    """The rules that an earlier step's output must pass to become a parameter's value."""

    declared: Parameter
    choices: list[Any] | None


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
    replaceable: list[ReplaceableParameter] = []
    """The parameters that have no value but a default, so that an earlier step's output sets them.

    One that the workflow declares too is listed twice, since a value must pass both declarations.
    """
    runs_chosen_code: bool = False
    """The launcher has chosen its commit, so nothing of that may run before an approval."""


class Plan(BaseModel):
    by: str
    template: str
    is_exclusive: bool = False
    records_inputs: bool = False
    """False in a plan that version 0.2 stored. Its approvals may have been given without a record."""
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
    defaulted: list[str]
    """The parameters among those that have their default."""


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
def draft(template: Template, others: Others, given: Values, defaulted: Collection[str] = ()) -> Draft:
    """For a Template that is sound. `defaulted` names the given values that were defaults in a resumed Launch."""
    values = _checked(template, given)
    result = Draft([], [], [], values, [name for name in values if given.get(name) is None or name in defaulted])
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
                shown.description = None if runs is template else runs.spec.description
                chosen = {name: value for name, value in values.items() if name not in _fixed(step)}
                planned.runs_chosen_code = _has_chosen_ref(runs, chosen)
            planned.secrets = [name for name in values if runs.parameters[name].type == "secret"]
            if step.after:
                planned.replaceable = _replaceable(
                    template, runs, result.values.keys() - result.defaulted | {*_fixed(step)}
                )
            planned.allows_no_hosts = spec.get("allowNoHosts", False)
            if not planned.allows_no_hosts and any(runs.parameters[name].use == "hosts" for name in values):
                planned.chosen_hosts = len(spec["hosts"])
            _describe(shown, runs, spec)
            shown.refreshed_by = step.name if step.refresh else _refreshed_by(shown, result.steps)
        result.planned.append(planned)
        result.steps.append(shown)
        result.specs.append(spec)
    return result


def ancestors_of(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    """All steps that lead to this one, in the order of `steps`."""
    names = {edge.step for edge in step.after or []}
    for other in reversed(steps):
        names |= {edge.step for edge in other.after or [] if other.name in names}
    return [other for other in steps if other.name in names]


def _refreshed_by(step: StepStatus, earlier: list[StepStatus]) -> str | None:
    refreshing = [
        one.name
        for one in ancestors_of(step, earlier)
        if one.refreshed_by == one.name and step.repository and one.repository == step.repository
    ]
    return refreshing[-1] if refreshing else None


def _replaceable(workflow: Template, runs: Template, with_value: set[str]) -> list[ReplaceableParameter]:
    """With the choices as they are now, since a Launch reads its Templates only once."""
    found, job = [], runs.spec.job
    for name, own in runs.parameters.items():
        if name in with_value or own.type == "secret":
            continue
        for template in (one for one in (runs, workflow) if name in one.parameters):
            declared = template.parameters[name]
            choices = template.found_choices[name] if declared.choices_from else declared.choices
            rules = declared.model_copy(update={"choices": None, "choices_from": None, "use": own.use})
            found.append(ReplaceableParameter(declared=rules, choices=choices))
        if own.use == "hosts" and job and job.hosts:
            found.append(ReplaceableParameter(declared=found[-1].declared, choices=job.hosts))
    return found


def _fixed(step: Step) -> Values:
    return {name: value for name, value in (step.parameters or {}).items() if value is not None}


def _handed_on(values: Values, step: Step, runs: Template) -> Values:
    try:
        return _checked(runs, {name: values[name] for name in values.keys() & runs.parameters.keys()} | _fixed(step))
    except PermanentError as error:
        raise parameters.refused(f"for the step '{step.name}', {error}") from None


def _has_chosen_ref(template: Template, chosen: Values) -> bool:
    """Whether the launcher has freely chosen the code of a step behind an approval. That must be a commit."""
    for name, one in template.parameters.items():
        if one.use == "ref" and chosen.get(name, one.default) != one.default:
            if not COMMIT.fullmatch(chosen[name]):
                why = "since a branch or tag could move after its approval"
                raise parameters.refused(f"the parameter '{name}' must be a full commit of 40 characters, {why}")
            return not (one.choices or one.choices_from)  # Those are the Template's own code.
    return False


def with_ref(spec: Body, ref: str) -> Body:
    return spec | {"source": spec["source"] | {"git": spec["source"]["git"] | {"ref": ref}}}


def job_spec(template: Template, values: Values) -> Body:
    spec: Body = template.body["spec"]["job"]
    for name, value in values.items():
        one, items = template.parameters[name], value if isinstance(value, list) else [value]
        if one.use == "hosts" and "hosts" in spec and not set(items) <= set(spec["hosts"]):
            raise parameters.refused(f"the parameter '{name}' must be {parameters.allowed(one, spec['hosts'])}")
    return with_values(spec, template.parameters, values)


def with_values(spec: Body, declared: Mapping[str, Parameter], values: Values) -> Body:
    """A launcher's values reach only the fields named here, and no secret reaches any."""
    spec = dict(spec)
    for name, value in values.items():
        use = declared[name].use
        if use == "var" and declared[name].type != "secret":
            spec["parameters"] = spec.get("parameters", {}) | {name: value}
        elif use in ("hosts", "tags"):
            spec[use] = list(dict.fromkeys(value)) if isinstance(value, list) else [value]
        elif use == "check":
            spec["check"] = value
        elif use == "ref":
            spec = with_ref(spec, value)
    return spec


def listing_spec(spec: Body) -> Body:
    """Of a Job that only lists the hosts which this one would run on."""
    needless = {"locks", "slices", "retry", "resumes", "changesFrom", "suspend", "abort", "startAtTask"}
    needless.add("ttlSecondsAfterFinished")
    return {name: value for name, value in spec.items() if name not in needless} | {"listHosts": True}


def recording_spec(spec: Body) -> Body:
    """Of the Job that records this one's inputs. It changes nothing, so it may start again if its pod is lost."""
    if "resumes" in spec:  # A rerun of failed hosts keeps the other hosts in its plays' host lists.
        bound = {"hosts": spec["resumes"]["hosts"]} if "hosts" in spec["resumes"] else {}
        spec = {name: value for name, value in spec.items() if name != "hosts"} | bound
    return listing_spec(spec) | {"retry": {"maxRetries": 3, "when": ["Abandoned"], "backoffSeconds": 0}}


def default_listing_spec(template: Template) -> Body:
    """A launcher may choose other hosts than the default, so that one does not count."""
    usual = (one for one in template.parameters.values() if one.default is not None and one.use != "hosts")
    return listing_spec(job_spec(template, {one.name: one.default for one in usual}))


def _describe(shown: StepStatus, template: Template, spec: Body) -> None:
    playbook, git = spec["playbook"], spec.get("source", {}).get("git")
    shown.template, shown.sliced = template.name, "slices" in spec or None
    shown.check = spec.get("check") or None
    shown.playbook = playbook_name(playbook)[:500]
    if git:
        shown.repository = f"{git['url']} at {git.get('ref', 'HEAD')}"
        shown.repository_url = git["url"]
        shown.revision = git["ref"] if COMMIT.fullmatch(git.get("ref", "")) else None
