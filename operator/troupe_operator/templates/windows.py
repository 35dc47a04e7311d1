"""Finds the maintenance windows that cover a Template's Jobs, for its status.

The status holds the windows' specs and not their times, so it need not be written when a window opens or closes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from troupe_core.api.holds import label_sets
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.template import Step, Template
from troupe_core.api.template_windows import CoveredJob, TemplateWindows
from troupe_core.launching.plan import window_labels
from troupe_core.schedules.windows import specs_by_name
from troupe_operator.control.store import Store


def _is_later(step: Step, steps: list[Step]) -> bool:
    """Whether the step waits for anything but approvals that are asked for at once."""
    by_name = {one.name: one for one in steps}
    return any(by_name[edge.step].template_ref or by_name[edge.step].after for edge in step.after or [])


def _list_jobs(
    template: Template, others: Mapping[str, Template], outer: CoveredJob, fixed: dict[str, Any]
) -> Iterator[CoveredJob]:
    """Yields the Jobs of a Template. `outer` describes the step that runs it, and `fixed` has the steps' own values."""
    here = outer.model_copy(update={"labels": [*outer.labels, window_labels(template)]})
    if job := template.spec.job:
        here.check = job.check or None
        if chooser := next((one for one in template.parameters.values() if one.use == "check"), None):
            # The default of a parameter with a condition may not apply, and the Job would then be held after all.
            default = job.check if chooser.default is None or chooser.only_if else chooser.default
            here.check = fixed.get(chooser.name, default) or None
            here.check_parameter = None if chooser.name in fixed else chooser.name
        yield here
    for step in (steps := template.spec.steps or []):
        is_rollback = any(edge.when == "Failed" for edge in step.after or [])
        if step.template_ref and step.template_ref.name in others and not is_rollback:
            name, later = (
                f"{outer.step}.{step.name}" if outer.step else step.name,
                outer.later or _is_later(step, steps),
            )
            inner = here.model_copy(update={"step": name, "later": later or None})
            own = {name: value for name, value in (step.parameters or {}).items() if value is not None}
            yield from _list_jobs(others[step.template_ref.name], others, inner, fixed | own)


def describe_windows(
    store: Store[MaintenanceWindow], template: Template, step_templates: list[Template]
) -> TemplateWindows | None:
    """Returns the Template's `status.windows`. `step_templates` has those of all levels, or none if it is invalid."""
    specs = specs_by_name(one for one in store.cached.values() if one.namespace == template.namespace)
    if not specs or template.spec_error:
        return None
    used: dict[str, Any] = {}
    jobs: dict[str, CoveredJob] = {}
    for job in _list_jobs(template, {one.name: one for one in step_templates}, CoveredJob(labels=[]), {}):
        sets = label_sets(job.labels)
        if selecting := {name: spec for name, spec in specs.items() if any(map(spec.selects, sets))}:
            used |= {name: spec.wire() for name, spec in selecting.items()}
            keys = {key for spec in specs.values() for key in spec.match_labels}
            job.labels = [{key: labels[key] for key in sorted(keys & labels.keys())} for labels in job.labels]
            jobs.setdefault(job.model_dump_json(exclude={"step"}), job)
    return TemplateWindows(specs=used, jobs=[*jobs.values()]) if jobs else None
