"""Launches, and the inbox of approvals."""

from typing import Annotated

from pydantic import Field

from troupe_core import ABORTED_BY
from troupe_core.api.common import Model
from troupe_core.api.launch import Decision, Launch, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client import actions, launching
from troupe_core.runtime.errors import DeclinedError
from troupe_web.rows import STATES, as_json, legible, naming, picked, standing
from troupe_web.screens.listing import ListQuery, Search, page_of
from troupe_web.viewer import ForbiddenError, Viewer
from troupe_web.visit import Visit


class LaunchQuery(ListQuery):
    template: str = ""
    mine: bool = False


class Verdict(Model):
    step: str
    approve: bool
    comment: Annotated[str, Field(max_length=1000)] = ""


async def overview(visit: Visit) -> object:
    asked, everything = visit.query(LaunchQuery), await visit.rows(Launch)
    by = await visit.viewer.me() if asked.mine else None
    found = [
        shown
        for shown in (row.shown for row in Search(asked.search).among(everything))
        if asked.template in ("", shown.get("template")) and by in (None, shown.get("by"))
    ]
    found.sort(key=lambda shown: (shown["created"], shown["name"]), reverse=True)
    return page_of(found, asked.page, len(everything))


def _step(step: StepStatus) -> Body:
    shown = step.model_dump(mode="json", exclude_none=True, exclude={"log": True, "preview": {"log"}})
    if step.preview:
        shown["preview"]["hasLog"] = bool(step.preview.log)
    shown["state"] = STATES.get(step.reason, step.phase)
    return shown | {"hasLog": bool(step.log), "parameters": legible(step.parameters or {})}


def _launch(launch: Launch) -> Body:
    spec = launch.body["spec"]
    values = launch.status.parameters or {}
    return (
        naming(launch)
        | standing(launch)
        | picked(spec, "by", "decisions", "resumes")
        | {
            "template": spec["templateRef"]["name"],
            "parameters": legible(values),
            "secrets": launch.secret_names,
            "titles": launch.status.titles or {},
            "defaulted": launch.status.defaulted or [],
            "steps": [_step(step) for step in launch.steps],
        }
    )


async def _gates(viewer: Viewer, launch: Launch) -> list[Body]:
    found = []
    for step in (step for step in launch.steps if step.awaits_approval and not launch.spec.abort):
        why_not = [await launching.why_not_decide(viewer, launch, step, approve=one) for one in (True, False)]
        may_patch = await viewer.may("patch", Launch.plural, launch.name)
        can = {"approve": may_patch and not why_not[0], "reject": may_patch and not why_not[1]}
        of = {"namespace": launch.namespace, "template": launch.spec.template_ref.name}
        found.append(
            of | {"step": step.name, "can": can, "whyNot": why_not[0], "description": launch.status.description}
        )
    return found


async def open_gates(visit: Visit) -> list[Body]:
    return [
        gate | {"launch": _launch(row.waiting)}
        for row in await visit.rows(Launch)
        if row.waiting
        for gate in await _gates(visit.viewer.within(row.waiting.namespace), row.waiting)
    ]


async def approvals(visit: Visit) -> object:
    gates = await open_gates(visit)
    gates.sort(key=lambda gate: (not gate["can"]["approve"], gate["launch"]["created"], gate["launch"]["name"]))
    return page_of(gates, visit.query(ListQuery).page, len(gates))


async def _may_abort(viewer: Viewer, launch: Launch) -> bool:
    """As the admission policy has it, which lets the console abort any."""
    template = launch.body["spec"]["templateRef"]["name"]
    is_concerned = launch.spec.by == await viewer.me() or await viewer.may("approve", Template.plural, template)
    return is_concerned and await viewer.may("patch", Launch.plural, launch.name)


async def resuming_launch(visit: Visit, found: Launch) -> str | None:
    if launching.why_not_resumable(found) or not await visit.viewer.may("list", Launch.plural):
        return None
    # An older Launch of the same name may have been resumed too.
    created = naming(found)["created"]
    later = (row.shown for row in await visit.rows_in(Launch, found.namespace) if row.shown["created"] >= created)
    return next((shown["name"] for shown in later if shown.get("resumes") == found.name), None)


async def launch(visit: Visit) -> object:
    found, is_deleted = await visit.current_or_archived(Launch)
    viewer, shown = visit.viewer, _launch(found)
    may_repeat = found.is_final and not is_deleted and await may_launch(viewer, shown["template"])
    resumed_by = await resuming_launch(visit, found)
    can = {
        "abort": not (found.is_final or is_deleted or found.spec.abort) and await _may_abort(viewer, found),
        "again": may_repeat,
        "resume": may_repeat and not (resumed_by or launching.why_not_resumable(found)),
        "openJobs": await viewer.may("get", "jobs"),
    }
    return shown | {
        "isDeleted": is_deleted,
        "resumedBy": resumed_by,
        "abortedBy": found.signer(ABORTED_BY),
        "outputs": found.status.outputs and as_json(found.status.outputs),
        "gates": [] if is_deleted else await _gates(viewer, found),
        "can": can,
    }


async def may_launch(viewer: Viewer, template: str) -> bool:
    rights = ("create", Launch.plural, ""), ("launch", Template.plural, template), ("get", Template.plural, template)
    return all([await viewer.may(*right) for right in rights])


async def abort(visit: Visit) -> None:
    if not await _may_abort(visit.viewer, found := await visit.current(Launch)):
        raise ForbiddenError("only its launcher and its approvers may abort a Launch")
    await actions.abort(visit.viewer, found)
    await visit.note("aborted", found)


async def decide(visit: Visit) -> None:
    viewer, asked, found = visit.viewer, await visit.body(Verdict), await visit.current(Launch)
    if not (gate := next((step for step in found.steps if step.name == asked.step and step.awaits_approval), None)):
        raise DeclinedError(f"that step no longer waits for approval: {standing(found)['message']}")
    if obstacle := await launching.why_not_decide(viewer, found, gate, approve=asked.approve):
        raise ForbiddenError(obstacle)
    decision = Decision(step=gate.name, by=await viewer.me(), approve=asked.approve, comment=asked.comment or None)
    await launching.add_decision(viewer, found, decision)
    await visit.note(f"{'approved' if asked.approve else 'rejected'} '{gate.name}' of", found)
