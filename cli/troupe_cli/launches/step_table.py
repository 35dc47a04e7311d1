"""Prints the steps of a Launch for `troupe get` and `troupe approve`: their order, their state and what each runs."""

import itertools
import json
from collections.abc import Iterator

from troupe_cli import render
from troupe_cli.terminal import print_line
from troupe_cli.waves import print_waves, rollout_fields
from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import StepStatus
from troupe_core.api.template import After, Step
from troupe_core.client import step_tree
from troupe_core.values.phrases import counted


def _format_condition(edge: After) -> str:
    conditions = [] if edge.when == "Succeeded" else [str(edge.when)]
    if edge.output:
        values = (json.dumps(value, ensure_ascii=False) for value in edge.output.values)
        conditions.append(f"{edge.output.key} is {' or '.join(values)}")
    return f"{edge.step} ({', '.join(conditions)})" if conditions else edge.step


def format_dependencies(step: Step | StepStatus) -> str:
    """Describes what a step waits for, as in `build, patch (needs_reboot is true)`."""
    return (" or " if step.join == "Any" else ", ").join(map(_format_condition, step.after or []))


def _draw_steps(launch: Launch, parent: str | None = None, indent: str = "") -> Iterator[tuple[str, StepStatus]]:
    """Yields each step with its name as drawn: indented within its workflow, and bracketed with its parallel steps."""
    siblings = step_tree.steps_in(launch, parent)
    depths: dict[str, int] = {}
    for step in siblings:
        depths[step.name] = 1 + max((depths[edge.step] for edge in step.after or []), default=0)
    written = (step for step in siblings if not step.pause_of)
    for _, (first, *others) in itertools.groupby(written, lambda step: depths[step.name]):
        for step in (first, *others):
            bracket = "─" if not others else "┬" if step is first else "└" if step is others[-1] else "├"
            yield f"{indent}{bracket} {step.name}", step
            yield from ((f"{indent}│ ─ {one.name}", one) for one in siblings if one.pause_of == step.name)
            if step.workflow:
                yield from _draw_steps(launch, step.name, f"{indent}│ ")


def _describe_playbook(step: StepStatus) -> str:
    if not (step.repository and step.revision):
        return f"{step.playbook} from {step.repository}" if step.repository else f"{step.playbook}"
    if step.repository_url:
        return f"{step.playbook} from {step.repository_url} at {step.revision}"
    return f"{step.playbook} from {step.repository}, commit {step.revision}"  # Earlier releases wrote no URL field.


def _list_remarks(step: StepStatus) -> Iterator[str]:
    """Yields what an approver must know about a step besides its playbook."""
    if step.description:
        yield " ".join(step.description.split())
    for one in step.inventories or []:
        origin = (one.repository and f" from {one.repository}", one.revision and f", commit {one.revision}")
        yield f"It reads the Inventory {one.name}{''.join(filter(None, origin))}."
    if step.rerun_hosts:
        yield f"It runs again only on the {counted(step.rerun_hosts, 'host')} that it did not finish."
    if step.inputs and step.inputs.partial and not (step.start_time or step.has_ended):
        unknown = "commit, requirements" if step.repository and not step.revision else "requirements"
        yield f"Its {unknown} and hosts are not known yet. They are read when it starts."


def print_steps(launch: Launch) -> None:
    if launch.steps:
        print_line()
        rows = (
            (
                *(name, format_dependencies(step), render.format_phase(step.phase)),
                step.hosts and f"{step.hosts.ok}/{step.hosts.total}",
                render.format_elapsed(step.start_time, step.completion_time),
                render.fit_to_terminal(f"from {step.resumed_from}" if step.resumed_from else step.message, beside=70),
            )
            for name, step in _draw_steps(launch)
        )
        render.print_table(("STEP", "AFTER", "PHASE", "HOSTS", "DURATION", "MESSAGE"), rows)
    if running := [step for step in launch.steps if not step.is_approval]:
        print_line()
        runs = (
            (one.name, one.template or one.workflow, one.job, one.template and _describe_playbook(one))
            for one in running
        )
        render.print_table(("STEP", "TEMPLATE", "JOB", "PLAYBOOK"), runs)
    if remarks := [f"{step.name}: {remark}" for step in running for remark in _list_remarks(step)]:
        print_line("\n" + "\n".join(remarks))
    for step in running:
        if step.rollout:
            print_line(f"\nThe rollout of '{step.name}':")
            render.print_fields(rollout_fields(step.rollout))
            print_waves(step.rollout)
