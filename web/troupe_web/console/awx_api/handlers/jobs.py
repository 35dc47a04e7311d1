"""The calls that list, get and cancel jobs and workflow jobs."""

from collections.abc import Callable

from troupe_core.client import actions
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.descriptions import FAILED_STATUSES, describe_launch, describe_step, describe_step_job
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.launch_store import ApiLaunch, LaunchRow
from troupe_web.console.awx_api.listing import Fields, ListQuery, Values
from troupe_web.console.awx_api.models import Approval, Cancellation, Job, Named, Page, WorkflowJob
from troupe_web.screens.launches import may_abort
from troupe_web.viewer import ForbiddenError

STATE_FIELDS: Fields = {"id": int, "name": str, "status": str, "failed": bool, "created": str, "finished": str}
TEMPLATE_ID_FIELDS = ("unified_job_template", "job_template", "workflow_job_template")
JOB_FIELDS: Fields = {**STATE_FIELDS, **dict.fromkeys(TEMPLATE_ID_FIELDS, int)}
OF_WORKFLOW = "unified_job_node__workflow_job"
UNIFIED_FIELDS: Fields = {**JOB_FIELDS, OF_WORKFLOW: int}


async def _describe(call: Call, found: ApiLaunch, job_id: int) -> Job | WorkflowJob | None:
    if job_id == found.id:
        return await describe_launch(call.backend.catalog, found)
    return describe_step_job(found, job_id)


async def _find_job(call: Call, job_id: int) -> Job | WorkflowJob | None:
    if not (found := await call.find_launch(job_id)):
        return None
    if job := await _describe(call, found, job_id):
        return job
    # The client may have learned of a step's job from a replica that is a moment ahead of this one.
    found = await call.find_launch(job_id, is_current=True)
    return await _describe(call, found, job_id) if found else None


def _filter_values(row: LaunchRow, template: Named) -> Values:
    state = {"status": row.status, "failed": row.status in FAILED_STATUSES, "finished": row.finished}
    identity = {"id": row.id, "name": template.name, "created": row.created}
    return identity | state | dict.fromkeys(TEMPLATE_ID_FIELDS, template.id)


async def _list(call: Call, query: ListQuery, is_wanted: Callable[[int], bool]) -> Page[Job | WorkflowJob]:
    """Lists the Launches that exist. Those that are asked for by id may also be steps, or come from the archive."""
    if (ids := query.named_ids()) is not None:
        jobs = [await _find_job(call, job_id) for job_id in ids if is_wanted(job_id)]
        return query.answer_from((vars(job), job) for job in jobs if job)
    catalog = call.backend.catalog
    rows = await call.visible_launches(row for row in await call.backend.launches.rows() if is_wanted(row.id))
    templates = {key: await catalog.name_template(*key) for key in {(row.namespace, row.template) for row in rows}}
    found = query.select((_filter_values(row, templates[row.namespace, row.template]), row) for row in rows)
    return query.answer([await describe_launch(catalog, row.parse()) for row in query.cut(found)], len(found))


async def list_jobs(call: Call) -> Page[Job | WorkflowJob]:
    """Lists the jobs that were launched through this API."""
    query, is_workflow = ListQuery(call.request, JOB_FIELDS), call.is_for_workflow
    return await _list(call, query, lambda job_id: job_ids.is_workflow_id(job_id) == is_workflow)


async def list_unified_jobs(call: Call) -> Page[Job | WorkflowJob] | Page[Job | Approval]:
    """Lists jobs and workflow jobs together, or the jobs and approvals of one workflow job."""
    query = ListQuery(call.request, UNIFIED_FIELDS)
    if OF_WORKFLOW not in call.request.query:
        return await _list(call, query, lambda _: True)
    found = await call.find_launch(int(call.request.query[OF_WORKFLOW]), is_current=True)
    rows: list[tuple[Values, Job | Approval]] = []
    if found and found.is_workflow:
        steps = filter(None, (describe_step(found, step_id) for step_id in found.steps))
        rows = [(vars(step) | {OF_WORKFLOW: found.id}, step) for step in steps]
    return query.answer_from(rows)


async def get_job(call: Call) -> Job | WorkflowJob:
    """Gets a job's status, also after its Launch has been deleted."""
    if job_ids.is_workflow_id(call.id) != call.is_for_workflow or not (job := await _find_job(call, call.id)):
        raise call.no_such("job")
    return job


async def _get_cancellable(call: Call) -> tuple[ApiLaunch, bool]:
    """Returns the job's Launch, and whether the job is still going."""
    found = await call.find_launch(call.id, is_current=True)
    job = await _describe(call, found, call.id) if found else None
    if not (found and job) or job_ids.is_workflow_id(call.id) != call.is_for_workflow:
        raise call.no_such("job")
    return found, not (job.finished or found.is_deleted)


async def get_cancellation(call: Call) -> Cancellation:
    """Says whether the job is still going, and has not been cancelled yet."""
    found, is_going = await _get_cancellable(call)
    return Cancellation(can_cancel=is_going and not found.launch.spec.abort)


async def cancel(call: Call) -> None:
    """Aborts the job's Launch."""
    found, is_going = await _get_cancellable(call)
    if not is_going:
        raise RefusalError(405, "cancelling is not allowed, because the job has ended")
    if found.id != call.id:
        raise RefusalError(400, f"a step cannot be cancelled alone; cancel its workflow job, {found.id}")
    viewer = call.viewer.in_namespace(found.launch.namespace)
    if not await may_abort(viewer, found.launch):
        raise ForbiddenError("only its launcher and its approvers may cancel a job")
    await actions.abort(viewer, found.launch)
    await call.record_change("aborted", found.launch)
