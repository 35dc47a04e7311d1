"""Reads the flat list of steps in a Launch's status as a tree, in which a nested workflow contains its own steps."""

from collections.abc import Iterator

from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import StepStatus
from troupe_core.launching.step_graph import parents_of


def steps_in(launch: Launch, parent: str | None) -> list[StepStatus]:
    """Returns the steps of one workflow: the nested one that the step `parent` runs, or with None the Launch's own."""
    return [step for step in launch.steps if step.parent == parent]


def innermost_first(launch: Launch, parent: str | None = None) -> Iterator[StepStatus]:
    """Yields all steps, each after those that it waits for and those that it contains."""
    for step in steps_in(launch, parent):
        if step.workflow:
            yield from innermost_first(launch, step.name)
        yield step


def is_part_of(launch: Launch, step: StepStatus, name: str | None) -> bool:
    """Whether `name` is the step, a workflow around it, or the rollout that it continues. None stands for all steps."""
    return name in (None, step.name, step.pause_of) or any(one.name == name for one in parents_of(step, launch.steps))


def has_several_steps(launch: Launch) -> bool:
    """Whether messages must name a step. The approval that continues a rollout is not one that the author wrote."""
    return sum(not step.pause_of for step in launch.steps) > 1


def covered_steps(launch: Launch, asking: StepStatus) -> list[StepStatus]:
    """Returns the steps with a Job that an approval lets run: the one that asks, and all that come after it.

    A step whose result is kept from a resumed Launch does not run again, and is left out. The approval that continues
    a rollout covers only the rest of that rollout.
    """
    if asking.pause_of:
        return [step for step in launch.steps if step.name == asking.pause_of]
    later, ending_later = {asking.name}, {one.name for one in parents_of(asking, launch.steps)}
    # One pass is enough, because each step is listed after its parent and the steps that it waits for.
    for step in launch.steps:
        if step.parent in later or any(edge.step in later or edge.step in ending_later for edge in step.after or []):
            later.add(step.name)
    return [step for step in launch.steps if step.name in later and step.template and not step.resumed_from]
