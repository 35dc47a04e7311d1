"""Prints Templates and Launches, as tables and in detail, for `troupe templates`, `troupe get` and `troupe approve`."""

import json
from datetime import datetime

from troupe_cli import render
from troupe_cli.launches.step_table import format_dependencies, print_steps
from troupe_cli.launches.steps import local_message
from troupe_cli.launches.values import describe_allowed
from troupe_cli.terminal import colourize, print_line
from troupe_core import MASK
from troupe_core.api.launch import Launch, LaunchSpec
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.client.template_folders import folder_of
from troupe_core.values.durations import format_duration
from troupe_core.values.local_time import format_local_time


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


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
            "At once": template.max_concurrent,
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
            ((one.name, what, format_dependencies(one)) for one, what in zip(steps, runs, strict=True)),
        )


def _began_at(launch: Launch) -> datetime | None:
    """A Launch that a maintenance window holds before its first playbook has not begun."""
    is_held_at_start = launch.status.hold and launch.status.phase == Phase.PENDING
    return None if is_held_at_start else render.began_at(launch)


def list_launches(launches: list[Launch], *, everywhere: bool) -> None:
    rows = (
        (
            *(one.namespace, one.name, render.format_phase(one.status.phase), one.spec.by),
            render.format_elapsed(_began_at(one), one.status.completion_time),
            *(
                render.format_elapsed(one.metadata.creation_timestamp),
                render.fit_to_terminal(local_message(one.status), beside=75),
            ),
        )[not everywhere :]
        for one in launches
    )
    render.print_table(("NAMESPACE", "NAME", "PHASE", "BY", "DURATION", "AGE", "MESSAGE")[not everywhere :], rows)


def print_values(title: str, values: dict[str, object]) -> None:
    if values:
        print_line(f"\n{title}:")
    # Values are printed as JSON and outside a table, so that an approver sees every space and invisible character.
    for name, value in values.items():
        print_line(f"  {name} = {_to_json(value) if _to_json(value).isprintable() else json.dumps(value)}")


def _describe_start(spec: LaunchSpec) -> str | None:
    seconds = spec.starting_deadline_seconds
    deadline = f", or at most {format_duration(seconds)} later" if seconds else ""
    return format_local_time(spec.start_at) + deadline if spec.start_at else None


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
            "Resumes": spec.resumes and spec.resumes.name + ", at the newest commits" * bool(spec.resumes.latest),
            "Start time": _describe_start(spec),
            "Windows": spec.override_windows and colourize("overridden, so none holds this Launch", "yellow"),
            "Phase": render.format_phase(status.phase),
            "Message": local_message(status) or render.NO_STATUS_YET,
            "Started": render.format_time(_began_at(launch)),
            "Duration": render.format_elapsed(_began_at(launch), status.completion_time),
            "Outputs": status.outputs and _to_json(status.outputs),
        }
    )
    print_values("Parameters", values)
    later_steps = (step for step in launch.steps if step.template and (step.after or step.parent))
    if status.defaulted and any(not step.start_time for step in later_steps):
        print_line(f"  An earlier step's output may replace these defaults: {', '.join(status.defaulted)}")
    for step in launch.steps:
        print_values(f"For the step '{step.name}' alone", step.parameters or {})
    print_steps(launch)
    if spec.decisions:
        print_line()
        verdicts = {True: colourize("approved", "green"), False: colourize("rejected", "red")}
        render.print_table(
            ("STEP", "DECISION", "BY", "COMMENT"),
            ((one.step, verdicts[one.approve], one.by, one.comment) for one in spec.decisions),
        )
