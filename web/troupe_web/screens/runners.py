"""Runners, and the RTEs that ask to join."""

from troupe_core.api.common import Model
from troupe_core.api.runner import Runner
from troupe_core.client import actions
from troupe_web.screens.listing import by_name
from troupe_web.visit import Visit


class Admission(Model):
    fingerprint: str


async def overview(visit: Visit) -> object:
    return {
        "rows": [
            shown | {"canApprove": await visit.viewer.within(shown["namespace"]).may("patch", Runner.plural)}
            for shown in sorted(by_name(await visit.rows(Runner)), key=lambda shown: shown["approved"])
        ]
    }


async def approve(visit: Visit) -> None:
    await actions.approve(visit.viewer, await visit.current(Runner), (await visit.body(Admission)).fingerprint)
