"""API handlers for the Launches and Approvals screens, for one Launch's screen, and for its buttons.

A Launch is one run of a Template. It has one or more steps, and a step may wait for approval. The cluster's admission
policy trusts the console's account, so these handlers check themselves who may abort and who may approve.
"""

from typing import Annotated

from pydantic import Field

from troupe_core import ABORTED_BY
from troupe_core.api.common import Model
from troupe_core.api.launch import Decision, Launch
from troupe_core.api.launch_steps import StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client import actions, launches, step_tree
from troupe_core.runtime.errors import DeclinedError
from troupe_web.context import RequestContext
from troupe_web.rows import STATES, as_json, format_parameters, identity_fields, pick_fields, status_fields
from troupe_web.screens.listing import ListQuery, Search, paginate
from troupe_web.viewer import ForbiddenError, Viewer

SPEC_FIELDS = ("by", "decisions", "resumes", "startAt", "startingDeadlineSeconds", "overrideWindows")


class LaunchQuery(ListQuery):
    template: str = ""
    mine: bool = False


class DecisionBody(Model):
    """A user's approval or rejection of one step."""

    step: str
    approve: bool
    comment: Annotated[str, Field(max_length=1000)] = ""


async def list_launches(context: RequestContext) -> object:
    query, everything = context.parse_query(LaunchQuery), await context.visible_rows(Launch)
    by = await context.viewer.get_username() if query.mine else None
    matches = (row.shown for row in Search(query.search).filter(everything))
    found = [row for row in matches if query.template in ("", row.get("template")) and by in (None, row.get("by"))]
    found.sort(key=lambda shown: (shown["created"], shown["name"]), reverse=True)
    return paginate(found, query.page, len(everything))


def _step_json(step: StepStatus) -> Body:
    """Returns a step's status for the browser, with `hasLog` in place of the details of how to read its output."""
    shown = step.model_dump(mode="json", exclude_none=True, exclude={"log": True, "preview": {"log"}})
    if step.approval:
        shown["approval"]["outputs"] = format_parameters(step.approval.outputs or {})
    if step.preview:
        shown["preview"]["hasLog"] = bool(step.preview.log)
    shown["state"] = STATES.get(step.reason, step.phase)
    return shown | {"hasLog": bool(step.log), "parameters": format_parameters(step.parameters or {})}


def _launch_json(launch: Launch) -> Body:
    spec = launch.body["spec"]
    shown = identity_fields(launch) | status_fields(launch) | pick_fields(spec, *SPEC_FIELDS)
    return shown | {
        "template": spec["templateRef"]["name"],
        "parameters": format_parameters(launch.status.parameters or {}),
        "secrets": launch.secret_names,
        "titles": launch.status.titles or {},
        "defaulted": launch.status.defaulted or [],
        "steps": [_step_json(step) for step in launch.steps],
    }


async def _approval_steps(viewer: Viewer, launch: Launch) -> list[Body]:
    """Returns the Launch's steps that wait for approval, each with whether this user may approve or reject it."""
    found = []
    for step in (step for step in launch.steps if step.awaits_approval and not launch.spec.abort):
        why_not = await launches.why_not_decide(viewer, launch, step, approve=True)
        why_not_reject = await launches.why_not_decide(viewer, launch, step, approve=False)
        may_patch = await viewer.may("patch", Launch.plural, launch.name)
        can = {"approve": may_patch and not why_not, "reject": may_patch and not why_not_reject}
        request = {"step": step.name, "covers": [one.name for one in step_tree.covered_steps(launch, step)]}
        found.append(request | {"can": can, "whyNot": why_not, "description": launch.status.description})
    return found


async def _all_approval_steps(context: RequestContext) -> list[Body]:
    """Returns the waiting steps of every Launch that the user may list."""
    return [
        step | {"launch": _launch_json(row.waiting)}
        for row in await context.visible_rows(Launch)
        if row.waiting
        for step in await _approval_steps(context.viewer.in_namespace(row.waiting.namespace), row.waiting)
    ]


async def count_approvable(context: RequestContext) -> int:
    """Counts the waiting steps that this user may approve, for the badge on the menu."""
    return sum(step["can"]["approve"] for step in await _all_approval_steps(context))


async def list_approvals(context: RequestContext) -> object:
    """Returns one page of the inbox: first the steps that this user may approve, oldest first, and then the rest."""
    waiting = await _all_approval_steps(context)
    waiting.sort(key=lambda step: (not step["can"]["approve"], step["launch"]["created"], step["launch"]["name"]))
    return paginate(waiting, context.parse_query(ListQuery).page, len(waiting))


async def may_abort(viewer: Viewer, launch: Launch) -> bool:
    """Applies the admission policy's rule: only the user who launched it, or an approver, may abort a Launch."""
    template = launch.body["spec"]["templateRef"]["name"]
    is_launcher = launch.spec.by == await viewer.get_username()
    is_concerned = is_launcher or await viewer.may("approve", Template.plural, template)
    return is_concerned and await viewer.may("patch", Launch.plural, launch.name)


async def find_resuming_launch(context: RequestContext, found: Launch) -> str | None:
    """Returns the name of the Launch that has already resumed this one, if there is one and the user may see it."""
    if launches.why_not_resumable(found) or not await context.viewer.may("list", Launch.plural):
        return None
    # A Launch names the one that it resumes without a uid. One created before `found` must have resumed an older Launch
    # of the same name.
    created, rows = identity_fields(found)["created"], await context.cluster.rows_in(Launch, found.namespace)
    later = (row.shown for row in rows if row.shown["created"] >= created)
    return next((shown["name"] for shown in later if shown.get("resumes") == found.name), None)


async def get_launch(context: RequestContext) -> object:
    """Returns what a Launch's screen shows. `can` says which buttons this user gets."""
    found, is_deleted = await context.get_current_or_archived(Launch)
    viewer, shown = context.viewer, _launch_json(found)
    may_repeat = found.is_final and not is_deleted and await may_launch(viewer, shown["template"])
    resumed_by = await find_resuming_launch(context, found)
    can = {
        "abort": not (found.is_final or is_deleted or found.spec.abort) and await may_abort(viewer, found),
        "again": may_repeat,
        "resume": may_repeat and not (resumed_by or launches.why_not_resumable(found)),
        "openJobs": await viewer.may("get", "jobs"),
    }
    return shown | {
        "isDeleted": is_deleted,
        "resumedBy": resumed_by,
        "hold": found.status.hold and found.status.hold.wire(),
        "abortedBy": found.printable_annotation(ABORTED_BY),
        "outputs": found.status.outputs and as_json(found.status.outputs),
        "approvalSteps": [] if is_deleted else await _approval_steps(viewer, found),
        "can": can,
    }


async def may_launch(viewer: Viewer, template: str) -> bool:
    """Checks the three permissions that launching takes. An empty name asks about all Templates in the namespace."""
    rights = ("create", Launch.plural, ""), ("launch", Template.plural, template), ("get", Template.plural, template)
    return all([await viewer.may(*right) for right in rights])


async def may_override(viewer: Viewer) -> bool:
    """Whether the user may start a Launch outside its maintenance windows."""
    return await viewer.may("override", "maintenancewindows")


async def abort_launch(context: RequestContext) -> None:
    if not await may_abort(context.viewer, found := await context.get_current(Launch)):
        raise ForbiddenError("only its launcher and its approvers may abort a Launch")
    await actions.abort(context.viewer, found)
    await context.record_change("aborted", found)


async def decide_step(context: RequestContext) -> None:
    viewer, body, found = context.viewer, await context.parse_body(DecisionBody), await context.get_current(Launch)
    if not (step := next((step for step in found.steps if step.name == body.step and step.awaits_approval), None)):
        raise DeclinedError(f"that step no longer waits for approval: {status_fields(found)['message']}")
    if obstacle := await launches.why_not_decide(viewer, found, step, approve=body.approve):
        raise ForbiddenError(obstacle)
    by = await viewer.get_username()
    decision = Decision(step=step.name, by=by, approve=body.approve, comment=body.comment or None)
    await launches.add_decision(viewer, found, decision)
    await context.record_change(f"{'approved' if body.approve else 'rejected'} '{step.name}' of", found)
