"""Plans a Launch: orders the Template's steps, and builds the spec of each step's Job from the parameters.

The operator makes the plan once, when it accepts the Launch, and stores it in the database. Later edits of the
Templates therefore do not affect that Launch.
"""

import graphlib
import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel

from troupe_core.api.job import playbook_name
from troupe_core.api.launch_steps import StepInventory, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import After, JobApproval, Parameter, Step, Template, TemplateRef
from troupe_core.launching import parameters
from troupe_core.launching.definitions import Definitions, with_ref
from troupe_core.launching.parameters import ReplaceableParameter, Values, invalid_parameters
from troupe_core.launching.validation import StepTemplates
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values import host_patterns

COMMIT = re.compile(r"[0-9a-f]{40}")


class PlannedStep(BaseModel):
    """What the operator must remember of a step besides its status. This is stored as JSON in the database."""

    name: str
    join: Literal["All", "Any"]
    continue_on_failure: bool
    approval: JobApproval | None
    secrets: list[str] = []
    """The names of the secret parameters and the files that the step's Job gets."""
    chosen_hosts: int | None = None
    """How many hosts the launcher named in a parameter. The step fails if it runs on fewer."""
    allows_no_hosts: bool = False
    replaceable: list[ReplaceableParameter] = []
    """The parameters that were given no value, so that an earlier step's output of the same name sets them.

    A parameter that the workflow declares too is listed twice, since a value must pass both declarations.
    """
    runs_chosen_code: bool = False
    """Whether the launcher chose the commit. Nothing from it, not even an inventory script, may run before approval."""


class Plan(BaseModel):
    """What the operator must remember of a Launch besides its status. This is stored as JSON in the database."""

    by: str
    template: str
    is_exclusive: bool = False
    records_inputs: bool = False
    """False in a plan that version 0.2 stored, which did not record inputs before it asked for approval."""
    steps: list[PlannedStep]
    """The steps, in the same order as in the Launch's status."""
    secrets: dict[str, str] = {}
    """The secret parameters and the files, still encrypted as in the Launch's spec."""


class Draft(NamedTuple):
    """A plan that is not stored yet. The first four fields have one entry for each step, in the same order."""

    planned: list[PlannedStep]
    steps: list[StepStatus]
    specs: list[Body | None]
    """The spec of each step's Job, or None for a step that runs no Job."""
    runs: list[tuple[Template, Values] | None]
    """The Template that each step runs, with its checked values."""
    values: Values
    defaulted: list[str]
    """The names in `values` that have their default."""


def _order_steps(template: Template) -> list[Step]:
    """Returns the steps so that each comes after those that it waits for.

    A Template with a single Job becomes one step. A workflow's own `approval` becomes a first step that all others
    follow.
    """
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
    steps_after = [step if step.after else step.model_copy(update={"after": [After(step=itself)]}) for step in order]
    return [Step(name=itself, approval=spec.approval), *steps_after]


def _check_values(template: Template, given: Values) -> Values:
    declared, found = template.parameters, template.found_choices
    looked_up = (name for name, one in declared.items() if one.choices_from and not one.offers_hosts)
    if unknown := [name for name in looked_up if name not in found]:
        message = f"the Template '{template.name}' has no choices for '{unknown[0]}' yet: {template.state[1]}"
        raise NotUsableError(Reason.CHOICES_UNKNOWN, message)
    return parameters.check_values(declared, given, found)


@parameters.pattern_budget()
def draft_plan(
    template: Template, step_templates: StepTemplates, given: Values, defaulted: Collection[str] = ()
) -> Draft:
    """Checks the given values and plans each step. The Template must have passed `validation.check`.

    When a Launch is resumed, `defaulted` names the given values that were only defaults in the earlier Launch.
    """
    values = _check_values(template, given)
    result = Draft([], [], [], [], values, [name for name in values if given.get(name) is None or name in defaulted])
    needs_approval: set[str] = set()
    for step in _order_steps(template):
        runs = step_templates.get(step.template_ref.name, template) if step.template_ref else None
        approval = runs.spec.approval if runs else step.approval and JobApproval(**step.approval.model_dump())
        if approval or any(edge.step in needs_approval for edge in step.after or []):
            needs_approval.add(step.name)
        planned = PlannedStep(
            name=step.name, join=step.join, continue_on_failure=step.continue_on_failure, approval=approval
        )
        status, spec = StepStatus(name=step.name, after=step.after), None
        if runs:
            values = result.values if runs is template else _resolve_step_values(result.values, step, runs)
            spec, step_values = job_spec(runs, values), _get_step_values(step)
            if step.name in needs_approval:  # Only approvers need these details, and status has limited room.
                status.parameters = step_values or None
                status.description = None if runs is template else runs.spec.description
                chosen = {name: value for name, value in values.items() if name not in step_values}
                planned.runs_chosen_code = _has_chosen_ref(runs, chosen)
            planned.secrets = [name for name in values if runs.parameters[name].is_encrypted]
            if step.after:
                with_value = result.values.keys() - result.defaulted | {*step_values}
                planned.replaceable = _list_replaceable_parameters(
                    (template, result.values), (runs, values), with_value
                )
            planned.allows_no_hosts = spec.get("allowNoHosts", False)
            if not planned.allows_no_hosts and any(runs.parameters[name].use == "hosts" for name in values):
                planned.chosen_hosts = len(spec["hosts"])
            _describe_job(status, runs, spec)
            status.refreshed_by = step.name if step.refresh else None
        result.planned.append(planned)
        result.steps.append(status)
        result.specs.append(spec)
        result.runs.append((runs, values) if runs else None)
    _describe_sources(result)
    return result


def resolve_draft(draft: Draft, definitions: Definitions) -> None:
    """Replaces the references to Projects and Inventories in the specs of the draft's Jobs."""
    draft.specs[:] = [spec and definitions.resolve(spec) for spec in draft.specs]
    _describe_sources(draft)


def ancestors_of(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    """Returns all steps that this one waits for, directly or not, in the order of `steps`."""
    names = {edge.step for edge in step.after or []}
    for other in reversed(steps):
        names |= {edge.step for edge in other.after or [] if other.name in names}
    return [other for other in steps if other.name in names]


def _describe_sources(draft: Draft) -> None:
    """Copies into each step's status the repositories that it reads, and which step looks up each commit."""
    for step, spec in zip(draft.steps, draft.specs, strict=True):
        if not spec:
            continue
        inventories = spec.get("inventory", {}).get("resolved", [])
        step.inventories = [StepInventory(name=one["name"]) for one in inventories] or None
        step.repository_url = spec.get("source", {}).get("git", {}).get("url")
        has_refresh = step.refreshed_by == step.name
        for checkout, holder in zip(step.checkouts, (spec, *inventories), strict=True):
            if git := holder.get("source", {}).get("git"):
                checkout.repository = f"{git['url']} at {git.get('ref', 'HEAD')}"
                checkout.revision = git["ref"] if COMMIT.fullmatch(git.get("ref", "")) else None
            checkout.refreshed_by = (
                step.name if has_refresh else _find_refreshing_step(step, checkout.repository, draft)
            )


def _find_refreshing_step(step: StepStatus, repository: str | None, draft: Draft) -> str | None:
    """Returns the last earlier step that reads the same repository and has `refresh`. This step uses its commit."""
    refreshing = [
        one.name
        for one in (ancestors_of(step, draft.steps) if repository else [])
        if one.refreshed_by == one.name and any(checkout.repository == repository for checkout in one.checkouts)
    ]
    return refreshing[-1] if refreshing else None


def _list_replaceable_parameters(
    workflow: tuple[Template, Values], step: tuple[Template, Values], with_value: set[str]
) -> list[ReplaceableParameter]:
    """Lists the step's parameters that an output may set. Each Template comes with its checked values."""
    found, job = [], step[0].spec.job
    for name, own in step[0].parameters.items():
        if name in with_value or own.is_encrypted:
            continue
        for template, values in (step, workflow):
            if name in template.parameters:
                found.append(ReplaceableParameter.of(template, name, values, own.use))
        if own.use == "hosts" and job and job.hosts:
            found.append(ReplaceableParameter(declared=found[-1].declared, choices=job.hosts))
    return found


def _get_step_values(step: Step) -> Values:
    """Returns the values that the workflow's author has set in the step."""
    return {name: value for name, value in (step.parameters or {}).items() if value is not None}


def _resolve_step_values(values: Values, step: Step, step_template: Template) -> Values:
    """Returns the checked values for a step's Template: the Launch's, overridden by the step's own."""
    from_launch = {name: value for name, value in values.items() if name in step_template.parameters}
    try:
        return _check_values(step_template, from_launch | _get_step_values(step))
    except PermanentError as error:
        raise invalid_parameters(f"for the step '{step.name}', {error}") from None


def _has_chosen_ref(template: Template, chosen: Values) -> bool:
    """Whether the launcher freely chose the git ref of a step that needs approval. Raises unless it is a commit."""
    for name, one in template.parameters.items():
        if one.use == "ref" and chosen.get(name, one.default) != one.default:
            if not COMMIT.fullmatch(chosen[name]):
                why = "since a branch or tag could move after its approval"
                raise invalid_parameters(f"the parameter '{name}' must be a full commit of 40 characters, {why}")
            return not one.has_choices  # Choices come from the Template's author.
    return False


def job_spec(template: Template, values: Values) -> Body:
    """Returns the spec of the Template's Job with these values. A parameter may narrow `hosts`, but not widen it."""
    spec: Body = template.body["spec"]["job"]
    for name, value in values.items():
        one, items = template.parameters[name], value if isinstance(value, list) else [value]
        if one.use == "hosts" and "hosts" in spec and not set(items) <= set(spec["hosts"]):
            allowed = parameters.describe_allowed(one, spec["hosts"])
            raise invalid_parameters(f"the parameter '{name}' must be {allowed}")
    return with_values(spec, template.parameters, values)


def with_values(spec: Body, declared: Mapping[str, Parameter], values: Values) -> Body:
    """Returns a copy of a Job's spec with the values applied. They reach only these fields; encrypted ones none."""
    spec = dict(spec)
    for name, value in values.items():
        use, items = declared[name].use, list(dict.fromkeys(value)) if isinstance(value, list) else [value]
        if use == "var" and not declared[name].is_encrypted:
            spec["parameters"] = spec.get("parameters", {}) | {name: value}
        elif use in ("hosts", "tags", "skipTags"):
            spec[use] = items
        elif use in ("check", "diff", "verbosity"):
            spec[use] = value
        elif use == "limit":
            spec["hostPattern"] = host_patterns.join(items)
        elif use == "inventory":
            spec["inventory"] = spec.get("inventory", {}) | {"refs": [{"name": item} for item in items]}
        elif use == "ref":
            spec = with_ref(spec, value)
    return spec


def listing_spec(spec: Body) -> Body:
    """Returns the spec of a Job that runs no task, and only lists the hosts on which the given Job would run."""
    dropped = {"locks", "slices", "retry", "resumes", "changesFrom", "suspend", "abort", "startAtTask"}
    dropped.add("ttlSecondsAfterFinished")
    return {name: value for name, value in spec.items() if name not in dropped} | {"listHosts": True}


def recording_spec(spec: Body) -> Body:
    """Returns the spec of the Job that records the given Job's inputs. It changes nothing, so it may be retried."""
    if "resumes" in spec:  # A rerun of failed hosts still has the other hosts in its plays, so record them all.
        bound = {"hosts": spec["resumes"]["hosts"]} if "hosts" in spec["resumes"] else {}
        spec = {name: value for name, value in spec.items() if name != "hosts"} | bound
    return listing_spec(spec) | {"retry": {"maxRetries": 3, "when": ["Abandoned"], "backoffSeconds": 0}}


def default_listing_spec(template: Template) -> Body:
    """Returns the spec of a Job that lists the hosts a launcher may choose from, so default hosts are ignored."""
    with_default = (one for one in template.parameters.values() if one.default is not None and not one.narrows_hosts)
    return listing_spec(job_spec(template, {one.name: one.default for one in with_default}))


def _describe_job(status: StepStatus, template: Template, spec: Body) -> None:
    """Copies into the step's status what approvers see of its Job."""
    status.template, status.sliced = template.name, "slices" in spec or None
    status.check = spec.get("check") or None
    status.playbook = playbook_name(spec["playbook"])[:500]
