"""Conditions in the form that kstatus reads, and Kubernetes Events."""

import contextlib
from datetime import UTC, datetime

from troupe_core.api.common import Condition, Status
from troupe_core.api.resource import AnyResource
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.kube.client import ApiError, Kube

# The messages of these reasons quote neither a playbook's output nor a parameter's value.
HARMLESS_REASONS = {
    *(reason for reason in Reason if {Phase.PENDING, Phase.QUEUED, Phase.SUCCEEDED, Phase.ABORTED} & {*reason.phases}),
    *(Reason.TIMED_OUT, Reason.APPROVAL_TIMED_OUT, Reason.WAITING_FOR_APPROVAL, Reason.APPROVED),
    *(Reason.TEMPLATE_MISSING, Reason.POLICY_MISSING),
}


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


def _event_message(about: AnyResource, reason: str, message: str) -> str:
    """An Event outlives a purge of its Job or Launch, and is often copied to a log store, so it quotes no failure."""
    if about.kind not in ("Job", "Launch") or reason not in {*Reason} - HARMLESS_REASONS:
        return message[:1024]
    target = f"launch/{about.name}" if about.kind == "Launch" else about.name
    return f"for the cause, run: troupe get -n {about.namespace} {target}"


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
        "message": _event_message(about, reason, message),
        "source": {"component": "troupe-operator"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(ApiError):
        await kube.create(event)
