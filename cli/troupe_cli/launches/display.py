"""Prints Templates and Launches, as tables and in detail, for `troupe templates`, `troupe get` and `troupe approve`."""

import itertools
import json
from collections.abc import Iterator

from troupe_cli import render
from troupe_cli.launches.values import describe_allowed
from troupe_cli.terminal import colourize, print_line
from troupe_core import MASK
from troupe_core.api.launch import Launch, StepStatus
from troupe_core.api.states import Reason
from troupe_core.api.template import After, Template
from troupe_core.client.template_folders import folder_of
from troupe_core.values.phrases import counted


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_dependencies(after: list[After] | None) -> str:
    return ", ".join(edge.step + ("" if edge.when == "Succeeded" else f" ({edge.when})") for edge in after or [])


def list_templates(templates: list[Template]) -> None:
    has_folders = any(folder_of(one.metadata.labels) for one in templates)
    rows = (
        (
            *([folder_of(one.metadata.labels)] if has_folders else []),
            *(one.name, colourize(one.state[0], "green" if one.state[0] == Reason.READY else "yellow")),
            ", ".join(name if parameter.is_required else f"[{name}]" for name, parameter in one.parameters.items()),
            render.fit_to_terminal(one.spec.description, beside=60),
        )
        for one in templates
    )
    render.print_table((*(["FOLDER"] if has_folders else []), "NAME", "STATE", "PARAMETERS", "DESCRIPTION"), rows)


def describe_template(template: Template) -> None:
    approval = template.spec.approval
    render.print_fields(
        {
            "Name": template.key,
            "Description": template.spec.description,
            "State": ": ".join(template.state),
            "Approvals": approval and f"{approval.count}{', after a preview' if approval.preview else ''}",
        }
    )
    if template.parameters:
        print_line()
        rows = (
            (
                name,
                "required" if one.is_required else None if one.default is None else _to_json(one.default),
                ("secret " if one.type == "secret" else "") + describe_allowed(template, one),
                one.description or one.title,
            )
            for name, one in template.parameters.items()
        )
        render.print_table(("PARAMETER", "DEFAULT", "ALLOWED", "DESCRIPTION"), rows)
    if steps := template.spec.steps:
        print_line()
        runs = (one.template_ref.name if one.template_ref else "approval" for one in steps)
        render.print_table(
            ("STEP", "RUNS", "AFTER"),
            ((one.name, what, _format_dependencies(one.after)) for one, what in zip(steps, runs, strict=True)),
        )


def list_launches(launches: list[Launch], *, everywhere: bool) -> None:
    rows = (
        (
            *(one.namespace, one.name, render.format_phase(one.status.phase), one.spec.by),
            render.format_elapsed(one.status.start_time, one.status.completion_time),
            *(
                render.format_elapsed(one.metadata.creation_timestamp),
                render.fit_to_terminal(one.status.message, beside=75),
            ),
        )[not everywhere :]
        for one in launches
    )
    render.print_table(("NAMESPACE", "NAME", "PHASE", "BY", "DURATION", "AGE", "MESSAGE")[not everywhere :], rows)


def _draw_step_names(steps: list[StepStatus]) -> Iterator[str]:
    """Yields the steps' names, with a bracket that joins the steps which can run in parallel."""
    depths: dict[str, int] = {}
    for step in steps:
        depths[step.name] = 1 + max((depths[edge.step] for edge in step.after or []), default=0)
    for _, level in itertools.groupby(depths, depths.get):
        first, *others = level
        yield f"{'┬' if others else '─'} {first}"
        yield from (f"{'└' if name == others[-1] else '├'} {name}" for name in others)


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


def _print_values(title: str, values: dict[str, object]) -> None:
    if values:
        print_line(f"\n{title}:")
    # Values are printed as JSON and outside a table, so that an approver sees every space and invisible character.
    for name, value in values.items():
        print_line(f"  {name} = {_to_json(value) if _to_json(value).isprintable() else json.dumps(value)}")


def describe(launch: Launch) -> None:
    spec, status = launch.spec, launch.status
    values = dict.fromkeys(launch.secret_names, MASK) | (status.parameters or {})
    render.print_fields(
        {
            "Name": launch.key,
            "Template": spec.template_ref.name,
            "Description": status.description,
            "Launched by": spec.by,
            "Aborted by": render.user_fields(launch)["Aborted by"],
            "Resumes": spec.resumes and spec.resumes.name,
            "Phase": render.format_phase(status.phase),
            "Message": status.message or render.NO_STATUS_YET,
            "Started": render.format_time(status.start_time),
            "Duration": render.format_elapsed(status.start_time, status.completion_time),
            "Outputs": status.outputs and _to_json(status.outputs),
        }
    )
    _print_values("Parameters", values)
    if status.defaulted and any(step.after and step.template and not step.start_time for step in launch.steps):
        print_line(f"  An earlier step's output may replace these defaults: {', '.join(status.defaulted)}")
    for step in launch.steps:
        _print_values(f"For the step '{step.name}' alone", step.parameters or {})
    _print_steps(launch)
    if spec.decisions:
        print_line()
        verdicts = {True: colourize("approved", "green"), False: colourize("rejected", "red")}
        render.print_table(
            ("STEP", "DECISION", "BY", "COMMENT"),
            ((one.step, verdicts[one.approve], one.by, one.comment) for one in spec.decisions),
        )


def _print_steps(launch: Launch) -> None:
    if launch.steps:
        print_line()
        rows = (
            (
                *(name, _format_dependencies(step.after), render.format_phase(step.phase)),
                step.hosts and f"{step.hosts.ok}/{step.hosts.total}",
                render.format_elapsed(step.start_time, step.completion_time),
                render.fit_to_terminal(f"from {step.resumed_from}" if step.resumed_from else step.message, beside=70),
            )
            for name, step in zip(_draw_step_names(launch.steps), launch.steps, strict=True)
        )
        render.print_table(("STEP", "AFTER", "PHASE", "HOSTS", "DURATION", "MESSAGE"), rows)
    if running := [step for step in launch.steps if step.template]:
        print_line()
        render.print_table(
            ("STEP", "TEMPLATE", "JOB", "PLAYBOOK"),
            ((one.name, one.template, one.job, _describe_playbook(one)) for one in running),
        )
    if remarks := [f"{step.name}: {remark}" for step in running for remark in _list_remarks(step)]:
        print_line("\n" + "\n".join(remarks))
