"""Conditions in the form that kstatus reads, and Kubernetes Events."""

import contextlib
from datetime import UTC, datetime

from troupe_core.api.common import Condition, Status
from troupe_core.api.resource import AnyResource
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.kube.client import ApiError, Kube


def holding_in(phase: Phase | None) -> dict[str, bool]:
    """For a Job or a Launch."""
    if phase not in FINAL_PHASES:
        return {"Reconciling": True}
    return {"Complete": True} if phase == Phase.SUCCEEDED else {"Failed": True, "Stalled": True}


def conditions(old: Status, holding: dict[str, bool], reason: str, message: str, now: datetime) -> list[Condition]:
    since = {(one.type, one.status == "True"): one.last_transition_time for one in old.conditions or []}
    return [
        Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=message,
            last_transition_time=since.get((kind, holds), now),
        )
        for kind, holds in holding.items()
    ]


async def post_event(
    kube: Kube, about: AnyResource, reason: str, message: str, *, warning: bool, name: str | None = None
) -> None:
    """Events are a courtesy, so one that cannot be posted is dropped. One with a `name` is posted once."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    naming = {"name": f"{about.uid}.{name}"} if name else {"generateName": f"{about.uid}."}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": about.namespace, **naming},
        "involvedObject": about.as_owner() | {"namespace": about.namespace},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "troupe-operator"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(ApiError):
        await kube.create(event)
