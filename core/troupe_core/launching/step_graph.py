"""Finds how the steps of a Launch relate: which ones a step waits for, and which belong to a nested workflow.

A Launch's steps are one list. A step that runs a workflow is followed by that workflow's steps, which name it as their
`parent`. A step's `after` names only steps that have the same parent.
"""

from troupe_core.api.launch_steps import StepStatus


def steps_within(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    """Returns the steps of the workflow that this step runs, at every depth. A step that runs none has none."""
    found: list[StepStatus] = []
    parents = {step.name}
    for other in steps if step.workflow else ():
        if other.parent in parents:
            parents.add(other.name)
            found.append(other)
    return found


def parents_of(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    """Returns the steps that run the workflows to which this step belongs, outermost first."""
    if not step.parent:
        return []
    parent = next(other for other in steps if other.name == step.parent)
    return [*parents_of(parent, steps), parent]


def ancestors_of(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    """Returns all steps that end before this one can start, in the order of `steps`.

    These are the steps that it or its parents wait for, directly or not, and all steps within those.
    """
    names = {edge.step for one in (step, *parents_of(step, steps)) for edge in one.after or []}
    for other in reversed(steps):
        if other.name in names:
            names.update(edge.step for edge in other.after or [])
    for other in steps:
        if other.parent in names:
            names.add(other.name)
    return [other for other in steps if other.name in names]


def first_job_step(step: StepStatus | None, steps: list[StepStatus]) -> StepStatus | None:
    """Returns the first unfinished step with a Job: this step or one within it, or for None any step."""
    among = (step, *steps_within(step, steps)) if step else steps
    return next((one for one in among if one.template and not one.has_ended), None)
