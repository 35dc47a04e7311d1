"""Plans a Launch: orders the Template's steps, and builds the spec of each step's Job from the parameters.

The operator makes the plan once, when it accepts the Launch, and stores it in the database. Later edits of the
Templates therefore do not affect that Launch.
"""

import graphlib
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from troupe_core import TEMPLATE_LABEL
from troupe_core.api.job import playbook_name
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import Body
from troupe_core.api.template import After, JobApproval, Step, Template, TemplateRef
from troupe_core.launching import parameters
from troupe_core.launching.commits import describe_sources
from troupe_core.launching.definitions import Definitions, with_ref
from troupe_core.launching.nesting import StepTemplates, nested_name, pause_approval, pause_step_name
from troupe_core.launching.parameters import ReplaceableParameter, Values, invalid_parameters
from troupe_core.launching.step_graph import ancestors_of
from troupe_core.launching.step_values import TemplateValues
from troupe_core.values import host_patterns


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

    A parameter that workflows declare too is listed once more for each, since a value must pass all declarations.
    """
    runs_chosen_code: bool = False
    """Whether the launcher chose the commit. Nothing from it, not even an inventory script, may run before approval."""
    asks_ahead: bool = False
    """Whether the step asks for its approval at once, and not only after the steps that it waits for."""
    labels: list[dict[str, str]] = []
    """The labels of each Template that leads to the step's Job, outermost first. Maintenance windows select by them."""


class Plan(BaseModel):
    """What the operator must remember of a Launch besides its status. This is stored as JSON in the database."""

    by: str
    template: str
    records_inputs: bool = False
    """False in a plan that version 0.2 stored, which did not record inputs before it asked for approval."""
    steps: list[PlannedStep]
    """The steps, in the same order as in the Launch's status."""
    secrets: dict[str, str] = {}
    """The secret parameters and the files, still encrypted as in the Launch's spec."""
    start_at: datetime | None = None
    starting_deadline: datetime | None = None
    """The Launch fails if no playbook has started by this time."""
    takes_latest: bool = False
    """Whether the steps that run look up their branches, in place of using the commits of the results that are kept."""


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

    def add(self, planned: PlannedStep, status: StepStatus, runs: TemplateValues | None = None) -> None:
        """Appends a step. `runs` is given if it runs a Job."""
        self.planned.append(planned)
        self.steps.append(status)
        self.specs.append(job_spec(runs.template, runs.values) if runs else None)
        self.runs.append((runs.template, runs.values) if runs else None)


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


@parameters.pattern_budget()
def draft_plan(
    template: Template, step_templates: StepTemplates, given: Values, defaulted: Collection[str] = ()
) -> Draft:
    """Checks the given values and plans each step. The Template must have passed `validation.check`.

    When a Launch is resumed, `defaulted` names the given values that were only defaults in the earlier Launch.
    """
    launched = TemplateValues.for_launch(template, given, defaulted)
    draft = Draft([], [], [], [], launched.values, [name for name in launched.values if name not in launched.given])
    _add_steps(draft, launched, step_templates, parent=None)
    describe_sources(draft.steps, draft.specs)
    return draft


def resolve_draft(draft: Draft, definitions: Definitions) -> None:
    """Replaces the references to Projects and Inventories in the specs of the draft's Jobs."""
    draft.specs[:] = [spec and definitions.resolve(spec) for spec in draft.specs]
    describe_sources(draft.steps, draft.specs)


def _add_steps(draft: Draft, level: TemplateValues, step_templates: StepTemplates, parent: str | None) -> None:
    """Appends the steps of the Launch's Template, or of the nested workflow that the step `parent` runs."""
    for step in _order_steps(level.template):
        name = nested_name(parent, step.name)
        planned = PlannedStep(name=name, join=step.join, continue_on_failure=step.continue_on_failure, approval=None)
        status = StepStatus(
            name=name,
            parent=parent,
            within=[one.name for one in level.templates[1:]] or None,
            after=[edge.model_copy(update={"step": nested_name(parent, edge.step)}) for edge in step.after or []]
            or None,
            join="Any" if step.join == "Any" else None,
            refreshed_by=name if step.refresh else None,
        )
        if step.approval:
            planned.approval = JobApproval(**step.approval.model_dump())
            draft.add(planned, status)
            continue
        runs = level
        if level.template.spec.steps and step.template_ref and (template := step_templates[step.template_ref.name]):
            runs, limit = level.for_step(step, name, template), template.max_concurrent
            status.turn = Turn(template=template.name, max_concurrent=limit) if limit else None
        if runs.template.spec.steps:
            status.workflow, status.description = runs.template.name, runs.template.spec.description
            draft.add(planned, status)
            _add_steps(draft, runs, step_templates, parent=name)
        else:
            _add_job_step(draft, planned, status, runs)


def _add_job_step(draft: Draft, planned: PlannedStep, status: StepStatus, runs: TemplateValues) -> None:
    template, values = runs.template, runs.values
    draft.add(planned, status, runs)
    spec = draft.specs[-1] or {}
    ancestors = {one.name for one in ancestors_of(status, draft.steps) if not one.pause_of}
    planned.approval, planned.labels = template.spec.approval, [*map(window_labels, runs.templates)]
    # Only approvers need these details, and status has limited room.
    if planned.approval or any(one.approval and one.name in ancestors for one in draft.planned):
        status.parameters = runs.overrides or None
        status.description = template.spec.description if runs.outer else None
        planned.runs_chosen_code = runs.has_chosen_ref()
    planned.secrets = [name for name in values if template.parameters[name].is_encrypted]
    if ancestors:
        planned.replaceable = runs.list_replaceable()
    planned.allows_no_hosts = spec.get("allowNoHosts", False)
    if not planned.allows_no_hosts and any(template.parameters[name].use == "hosts" for name in values):
        planned.chosen_hosts = len(spec["hosts"])
    _describe_job(status, template, spec)
    if approval := pause_approval(template):
        name, within = pause_step_name(status.name), [one.name for one in runs.templates[1:]] or None
        pause = PlannedStep(name=name, join="All", continue_on_failure=planned.continue_on_failure, approval=approval)
        draft.add(pause, StepStatus(name=name, parent=status.parent, within=within, pause_of=status.name))


def window_labels(template: Template) -> dict[str, str]:
    """Returns the labels by which maintenance windows select the Template."""
    return template.metadata.labels | {TEMPLATE_LABEL: template.name}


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
