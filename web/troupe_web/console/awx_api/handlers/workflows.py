"""The calls that list a workflow job's steps, and that approve or deny a step."""

from troupe_core.api.launch import Decision
from troupe_core.api.launch_steps import StepStatus
from troupe_core.client import launches
from troupe_core.values.phrases import generate_name_prefix
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.descriptions import describe_approval, describe_node
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.handlers.jobs import STATE_FIELDS
from troupe_web.console.awx_api.launch_store import ApiLaunch
from troupe_web.console.awx_api.listing import Fields, ListQuery, Values
from troupe_web.console.awx_api.models import Approval, Node, Page
from troupe_web.viewer import ForbiddenError

NODE_FIELDS: Fields = {"id": int, "identifier": str, "do_not_run": bool, "job__name": str, "job__status": str}


def _filter_values(node: Node, step: StepStatus, asked_name: str) -> Values:
    job = node.summary_fields.get("job", {})
    # A client that was written for AWX asks for "Approve deploy", which as the name of a step is `approve-deploy`.
    own_name = step.name.removeprefix(f"{step.parent}.")
    is_meant = job and generate_name_prefix(asked_name) in (f"{own_name}-", f"{step.template}-")
    name = asked_name if asked_name and is_meant else job.get("name")
    return vars(node) | {"job__name": name, "job__status": job.get("status")}


async def list_nodes(call: Call) -> Page[Node]:
    """Lists the steps of a workflow job, each after those that it waits for."""
    query, found = ListQuery(call.request, NODE_FIELDS), await call.find_launch(call.id, is_current=True)
    if not (found and found.is_workflow and found.id == call.id):
        raise call.no_such("workflow job")
    nodes = [(describe_node(found, step_id), step) for step_id, step in found.steps.items()]
    asked_name = call.request.query.get("job__name", "")
    return query.answer_from((_filter_values(node, step, asked_name), node) for node, step in nodes)


async def list_approvals(call: Call) -> Page[Approval]:
    """Lists the approvals of the jobs and workflow jobs that have not ended."""
    query = ListQuery(call.request, STATE_FIELDS)
    rows = await call.visible_launches(row for row in await call.backend.launches.rows() if not row.finished)
    approvals = [
        describe_approval(found, step_id) for found in (row.parse() for row in rows) for step_id in found.steps
    ]
    return query.answer_from((vars(approval), approval) for approval in approvals if approval)


async def _find_approval(call: Call) -> tuple[ApiLaunch, Approval]:
    # The approval that continues the rollout of a plain job has the id after that job's.
    for job_id in (call.id, call.id - 1):
        found = await call.find_launch(job_id, is_current=True)
        if found and (approval := describe_approval(found, call.id)):
            return found, approval
    raise call.no_such("approval")


async def get_approval(call: Call) -> Approval:
    """Gets an approval. If a job template needs approval, the approval has the id of the job."""
    return (await _find_approval(call))[1]


async def _decide(call: Call, *, approve: bool) -> None:
    found, _ = await _find_approval(call)
    launch, step = found.launch, found.steps[call.id]
    viewer, by = call.viewer.in_namespace(launch.namespace), await call.viewer.get_username()
    # The collection takes a 400 as success without a change, so a missing right must get a 403.
    if not step.awaits_approval or launch.spec.abort:
        raise RefusalError(400, f"this step no longer waits for approval: {step.message}")
    if any((one.step, one.by) == (step.name, by) for one in launch.spec.decisions or []):
        raise RefusalError(400, "this token has already decided on this step")
    if obstacle := await launches.why_not_decide(viewer, launch, step, approve=approve):
        raise ForbiddenError(obstacle)
    await launches.add_decision(viewer, launch, Decision(step=step.name, by=by, approve=approve))
    await call.record_change(f"{'approved' if approve else 'rejected'} '{step.name}' of", launch)


async def approve(call: Call) -> None:
    """Approves the step. The ServiceAccount that launched it cannot."""
    await _decide(call, approve=True)


async def deny(call: Call) -> None:
    """Rejects the step."""
    await _decide(call, approve=False)
