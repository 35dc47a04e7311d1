"""Turns each resource into the row that the console's lists show and search.

Fields are copied by name and never wholesale, because a Job's status holds the key to its output, which must not reach
a browser.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from troupe_core.api.cronjob import CronJob
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job, LogAccess, playbook_name
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.project import Project
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.runner import Runner
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.client.launches import offered_inventories
from troupe_core.client.origins import describe_inventory
from troupe_web.pool_health import summarize_health

MESSAGE_CHARS = 300
COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*m")
NO_STATUS_MESSAGE = "waiting for Troupe to pick it up"
# The page shows these labels instead of the phase, which would hide what is going on or that someone has to act.
STATES: dict[str | None, str] = {
    Reason.WAITING_FOR_APPROVAL: "Needs approval",
    Reason.RECORDING_INPUTS: "Preparing",
    Reason.PREVIEWING: "Previewing",
    Reason.REJECTED: "Rejected",
    Reason.OUTSIDE_WINDOW: "Held",
    Reason.WAITING_FOR_START_TIME: "Scheduled",
    Reason.ROLLOUT_PAUSED: "Paused",
}


@dataclass(frozen=True, slots=True)
class ListRow:
    """One resource in a list. Only `shown` is sent to the browser."""

    shown: Body
    words: str = ""
    """The text that a search looks in, in lower case."""
    labels: dict[str, str] = field(default_factory=dict)
    log: LogAccess | None = None
    """Where to read the output, if this is a running Job."""
    waiting: Launch | None = None
    """The Launch itself, if it waits for an approval."""
    is_routine: bool = False
    """Whether this is an internal Job, which lists hosts or records a step's inputs, and has not failed."""
    inventories: frozenset[str] = frozenset()
    """The Inventories that this Template names or offers."""
    resource: AnyResource | None = None
    """The resource itself, if the timeline may need it."""


def pick_fields(body: Body, *names: str) -> Body:
    """Returns the named fields that the JSON object has."""
    return {name: body[name] for name in names if name in body}


def as_json(value: object) -> str:
    """Formats a value as JSON text on the server, because a browser would round large numbers."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def format_parameters(values: dict[str, Any]) -> dict[str, str]:
    """Formats parameter values so that an approver sees exactly what they hold.

    Plain text is shown as it is. Text that is empty, or has quotes, outer spaces or invisible characters, is shown as
    JSON.
    """

    def text(value: Any, unclear: str = '"') -> str:
        if isinstance(value, list) and value:
            return ", ".join(text(one, '",') for one in value)
        is_plain = isinstance(value, str) and value and value == value.strip() and not set(value) & set(unclear)
        is_printable = str(value).replace("\n", "").isprintable()
        return value if is_plain and is_printable else json.dumps(value, ensure_ascii=not is_printable)

    return {name: text(value) for name, value in values.items()}


def identity_fields(one: AnyResource) -> Body:
    """Returns the fields that identify a resource."""
    created = one.body["metadata"]["creationTimestamp"]
    return {"namespace": one.namespace, "name": one.name, "uid": one.uid, "created": created}


def status_fields(one: Job | Launch) -> Body:
    """Returns the fields that say how far a Job or a Launch has got."""
    # The page has an Approve button, so it shows the message that lacks the `troupe approve` command.
    message = (isinstance(one, Launch) and one.status.approval_message) or one.status.message or NO_STATUS_MESSAGE
    times = pick_fields(one.body.get("status", {}), "reason", "startTime", "completionTime")
    phase = one.status.phase or Phase.PENDING
    state = STATES.get(one.status.reason, phase)
    return times | {"phase": phase, "state": state, "message": message, "cronJob": one.cron_job}


def _build_row(one: AnyResource, shown: Body, *words: object, **more: Any) -> ListRow:
    shown = identity_fields(one) | shown | {"message": COLOUR_CODE.sub("", shown["message"])[:MESSAGE_CHARS]}
    labels = one.metadata.labels
    texts = (shown.get(name) for name in ("namespace", "name", "phase", "state", "reason", "message", "by"))
    return ListRow(shown, " ".join(map(str, filter(None, (*texts, *words, *labels.values())))).lower(), labels, **more)


def _format_assignments(values: dict[str, Any]) -> list[str]:
    """Returns `name=value` for each parameter, so that a search finds it as it is written on the command line."""
    return [f"{name}={text[:MESSAGE_CHARS]}" for name, text in format_parameters(values).items()]


def _state_fields(one: AnyResource) -> Body:
    return dict(zip(("reason", "message"), one.state, strict=True))


def _if_timed(one: Job | Launch) -> Job | Launch | None:
    """Returns a Job or Launch that has its own `startAt` and has not ended."""
    is_timed = "startAt" in one.body["spec"] and not (one.is_final or one.spec_error or one.owner(Launch.kind))
    return one if is_timed else None


def _job_row(job: Job) -> ListRow:
    spec, status = job.body["spec"], job.body.get("status", {})
    shown = status_fields(job) | pick_fields(status, "runner", "hosts", "slices", "progress", "arrival")
    shown |= {"priority": spec["priority"], "by": job.by, "check": spec.get("check")}
    hosts = *spec.get("hosts", [])[:100], *status.get("failedHosts", [])
    log = job.log if job.status.phase == Phase.RUNNING else None
    is_internal = spec.get("listHosts") and any(job.owner(one.kind) for one in (Template, Launch, Project, Inventory))
    is_routine = bool(is_internal) and job.status.phase in (None, Phase.RUNNING, Phase.SUCCEEDED)
    task = status.get("progress", {}).get("task")
    parameters = _format_assignments(spec.get("parameters", {}))
    words = playbook_name(spec["playbook"]), status.get("runner"), task, *hosts, *parameters
    return _build_row(job, shown, *words, log=log, is_routine=is_routine, resource=_if_timed(job))


def _launch_row(launch: Launch) -> ListRow:
    values, template = launch.status.parameters or {}, launch.spec.template_ref.name
    titles = launch.status.titles or {}
    summary = ", ".join(f"{titles.get(name, name)}: {text}" for name, text in format_parameters(values).items())
    shown = status_fields(launch) | {"template": template, "by": launch.spec.by, "parameters": summary[:MESSAGE_CHARS]}
    shown |= pick_fields(launch.body["spec"], "startAt")
    shown["resumes"] = launch.spec.resumes.name if launch.spec.resumes and launch.steps else None
    waits = not launch.spec.abort and any(step.awaits_approval for step in launch.steps)
    words = template, shown["parameters"], *_format_assignments(values)
    return _build_row(launch, shown, *words, waiting=launch if waits else None, resource=_if_timed(launch))


def _template_row(template: Template) -> ListRow:
    spec = template.body["spec"]
    steps = spec.get("steps", [])
    shown = _state_fields(template) | pick_fields(spec, "description")
    needs_approval = template.status.has_nested_approval or any("approval" in one for one in (spec, *steps))
    shown |= {"steps": len(steps), "needsApproval": needs_approval}
    return _build_row(
        template,
        shown,
        spec.get("description"),
        inventories=frozenset(offered_inventories(template)),
        resource=template,
    )


def _inventory_row(inventory: Inventory) -> ListRow:
    shown = _state_fields(inventory) | {"source": describe_inventory(inventory.body["spec"])[:MESSAGE_CHARS]}
    shown |= pick_fields(inventory.body.get("status", {}), "revision", "hostCount", "groupCount", "lastRefreshTime")
    return _build_row(inventory, shown, shown["source"])


def _cron_job_row(cron_job: CronJob) -> ListRow:
    spec = cron_job.body["spec"]
    shown = _state_fields(cron_job) | pick_fields(spec, "suspend")
    shown |= {"schedule": cron_job.schedule_text[:MESSAGE_CHARS], "timeZone": cron_job.time_zone}
    shown |= pick_fields(cron_job.body.get("status", {}), "nextScheduleTime", "lastScheduleTime")
    shown["isStalled"] = any(one.type == "Stalled" and one.status == "True" for one in cron_job.status.conditions or [])
    if "launch" in spec:
        shown["template"] = spec["launch"]["templateRef"]["name"]
    else:
        shown["playbook"] = playbook_name(spec["jobTemplate"]["spec"]["playbook"])
    return _build_row(cron_job, shown, shown.get("template"), shown.get("playbook"), resource=cron_job)


def _runner_row(runner: Runner) -> ListRow:
    shown = _state_fields(runner) | pick_fields(runner.body["spec"], "mode", "default", "approved")
    shown |= pick_fields(runner.body.get("status", {}), "queued", "fingerprint", "members", "stopped")
    return _build_row(runner, shown | summarize_health(runner))


def build_row(one: AnyResource) -> ListRow:
    match one:
        case Job():
            return _job_row(one)
        case Launch() if not one.spec_error:
            return _launch_row(one)
        case Launch():
            return _build_row(one, status_fields(one))
        case Template():
            return _template_row(one)
        case Inventory():
            return _inventory_row(one)
        case CronJob():
            return _cron_job_row(one)
        case MaintenanceWindow():
            return _build_row(one, _state_fields(one), one.body["spec"]["type"], resource=one)
        case Runner():
            return _runner_row(one)
    return ListRow(identity_fields(one))
