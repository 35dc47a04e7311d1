"""API handlers for the Runners screen.

A Runner describes a pool of RTEs, the programs that run Ansible. A remote RTE that asks to join gets a Runner that runs
nothing until someone approves it.
"""

from troupe_core.api.common import Model
from troupe_core.api.runner import Runner
from troupe_core.client import actions
from troupe_web.context import RequestContext
from troupe_web.screens.listing import sorted_by_name


class RunnerApprovalBody(Model):
    fingerprint: str
    """The fingerprint that the user saw, so that the approval cannot go to an RTE with another key."""


async def list_runners(context: RequestContext) -> object:
    """Returns all Runners that the user may list, with the unapproved ones first."""
    rows = [
        shown | {"canApprove": await context.viewer.in_namespace(shown["namespace"]).may("patch", Runner.plural)}
        for shown in sorted_by_name(await context.visible_rows(Runner))
    ]
    return {"rows": sorted(rows, key=lambda shown: shown["approved"])}


async def approve_runner(context: RequestContext) -> None:
    runner, body = await context.get_current(Runner), await context.parse_body(RunnerApprovalBody)
    await actions.approve(context.viewer, runner, body.fingerprint)
