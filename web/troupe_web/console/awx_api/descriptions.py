"""Describes a Launch and its steps as AWX's jobs, workflow jobs, approvals and workflow nodes."""

import json
from datetime import UTC, datetime

from troupe_core.api.launch_steps import SKIPPED, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.launching.parameters import Values
from troupe_web.console.awx_api.catalog import Catalog
from troupe_web.console.awx_api.launch_store import STATUSES, ApiLaunch
from troupe_web.console.awx_api.models import V2, Approval, Job, Node, Settings, Status, WorkflowJob, format_time
from troupe_web.console.awx_api.prompts import TemplatePrompts

FAILED_STATUSES = ("failed", "error", "canceled")
# AWX shows this in place of a secret.
HIDDEN = "$encrypted$"


def _state(found: ApiLaunch, status: Status, began: datetime | None, ended: datetime | None, why: str | None) -> Body:
    """Returns the fields of `UnifiedJob` that say how far it has got."""
    created = found.launch.metadata.creation_timestamp
    ended = None if status in ("pending", "running") else ended or began or created
    return {
        "status": status,
        "failed": status in FAILED_STATUSES,
        "created": format_time(created),
        "started": began and format_time(began),
        "finished": ended and format_time(ended),
        "elapsed": round(((ended or datetime.now(UTC)) - began).total_seconds(), 3) if began else 0,
        "job_explanation": why or "",
    }


def _links(plural: str, number: int, *related: str) -> Body:
    url = f"{V2}/{plural}/{number}/"
    return {"id": number, "url": url, "related": {name: f"{url}{name}/" for name in related}}


def _job(number: int, template_id: int, fields: Body) -> Job:
    links = _links("jobs", number, "job_events", "stdout", "cancel")
    # The operator ends a Job only after it has stored all of its output.
    is_whole = fields["finished"] is not None
    return Job(**links, **fields, job=number, job_template=template_id, event_processing_finished=is_whole)


async def _describe_values(catalog: Catalog, found: ApiLaunch) -> Body:
    """Returns `extra_vars` and the fields of `Settings`. A value shows only if it is known not to be secret."""
    launch = found.launch
    entry, given = await catalog.templates.find(launch.namespace, found.template), launch.spec.parameters or {}
    values: Values = launch.status.parameters or {}
    settings, not_variables = Settings(), set()
    if entry:
        prompts, declared = await TemplatePrompts.load(catalog, entry.resource), entry.resource.parameters
        if not launch.steps:  # The operator copies the values into status only when it admits the Launch.
            values = {name: given[name] for name in given if name in declared and not declared[name].is_encrypted}
        settings, not_variables = prompts.settings(values), {one.name for one in prompts.by_use.values()}
    variables = {name: values.get(name, HIDDEN) for name in given | values if name not in not_variables}
    return vars(settings) | {"extra_vars": json.dumps(variables)}


async def describe_launch(catalog: Catalog, found: ApiLaunch) -> Job | WorkflowJob:
    status, template = found.launch.status, await catalog.name_template(found.launch.namespace, found.template)
    began = status.start_time if found.status != "pending" else None
    fields = _state(found, found.status, began, status.completion_time, status.message)
    fields |= {"name": template.name, "unified_job_template": template.id, "artifacts": status.outputs or {}}
    fields |= await _describe_values(catalog, found)
    if not found.is_workflow:
        return _job(found.id, template.id, fields)
    links = _links("workflow_jobs", found.id, "workflow_nodes", "cancel")
    return WorkflowJob(**links, **fields, workflow_job=found.id, workflow_job_template=template.id)


def describe_step_job(found: ApiLaunch, step_id: int) -> Job | None:
    """Returns the job of a workflow's step, if it has begun.

    The job has the step's name, because the caller may have no right to know the step's Template.
    """
    step = found.steps.get(step_id)
    if not (step and step.template and (step.start_time or (step.has_failed and not step.approval))):
        return None
    status = "running" if found.is_stopping and step.phase == "Aborted" else STATUSES.get(step.phase, "pending")
    fields = _state(found, status, step.start_time, step.completion_time, step.message)
    return _job(step_id, 0, fields | {"name": step.name, "job_type": "check" if step.check else "run"})


def _approval_status(step: StepStatus) -> Status:
    if step.awaits_approval:
        return "pending"
    if step.approval and len(step.approval.approved_by or ()) >= step.approval.count:
        return "successful"
    return "canceled" if step.phase == "Aborted" else "failed"


def describe_approval(found: ApiLaunch, step_id: int) -> Approval | None:
    """Returns the step's approval, if it has been requested."""
    if not ((step := found.steps.get(step_id)) and step.approval):
        return None
    ended = step.start_time or step.completion_time
    fields = _state(found, _approval_status(step), step.approval.open_time, ended, step.message)
    links = _links("workflow_approvals", step_id, "approve", "deny")
    fields |= {"name": step.name, "description": step.approval.instructions or ""}
    return Approval(**links, **fields, timed_out=step.reason == Reason.APPROVAL_TIMED_OUT)


def describe_step(found: ApiLaunch, step_id: int) -> Job | Approval | None:
    """Returns what a step is at. A step whose Template needs approval is first an approval, and then a job."""
    return describe_step_job(found, step_id) or describe_approval(found, step_id)


def describe_node(found: ApiLaunch, step_id: int) -> Node:
    step = found.steps[step_id]
    node = Node(id=step_id, identifier=step.name, workflow_job=found.id, do_not_run=step.phase == SKIPPED)
    if job := describe_step(found, step_id):
        node.job, node.related = job.id, {"job": job.url}
        node.summary_fields = {
            "job": job.model_dump(include={"id", "name", "type", "status", "failed", "elapsed"}),
            "unified_job_template": {"name": job.name, "unified_job_type": job.type},
        }
    return node
