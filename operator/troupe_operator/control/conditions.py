"""Builds the conditions in a resource's status, and posts Kubernetes Events.

The conditions follow kstatus, the convention by which tools such as Flux tell whether a resource is ready.
"""

import contextlib
from datetime import UTC, datetime

from troupe_core.api.common import Condition, Status
from troupe_core.api.resource import AnyResource
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.kube.client import ApiError, Kube

# Messages with these reasons quote neither a playbook's output nor a parameter's value, so an Event may repeat them.
HARMLESS_REASONS = {
    *(reason for reason in Reason if {Phase.PENDING, Phase.QUEUED, Phase.SUCCEEDED, Phase.ABORTED} & {*reason.phases}),
    *(Reason.TIMED_OUT, Reason.APPROVAL_TIMED_OUT, Reason.WAITING_FOR_APPROVAL, Reason.APPROVED),
    *(Reason.TEMPLATE_MISSING, Reason.POLICY_MISSING, Reason.REFRESHING),
}


def conditions_for_phase(phase: Phase | None) -> dict[str, bool]:
    """Maps each condition type that a Job or a Launch has in this phase to whether it is true."""
    if phase not in FINAL_PHASES:
        return {"Reconciling": True}
    return {"Complete": True} if phase == Phase.SUCCEEDED else {"Failed": True, "Stalled": True}


def conditions(old: Status, values: dict[str, bool], reason: str, message: str, now: datetime) -> list[Condition]:
    """Builds a condition for each type in `values`. One that has not changed keeps its time from the `old` status."""
    since = {(one.type, one.status == "True"): one.last_transition_time for one in old.conditions or []}
    return [
        Condition(
            type=kind,
            status="True" if is_true else "False",
            reason=reason,
            message=message,
            last_transition_time=since.get((kind, is_true), now),
        )
        for kind, is_true in values.items()
    ]


def _event_message(about: AnyResource, reason: str, message: str) -> str:
    """Replaces a failure's message, which may quote sensitive output, with the command that shows it.

    An Event outlives a purge of its Job or Launch, and many clusters copy Events to a log store.
    """
    if about.kind not in ("Job", "Launch") or reason not in {*Reason} - HARMLESS_REASONS:
        return message[:1024]
    target = f"launch/{about.name}" if about.kind == "Launch" else about.name
    return f"for the cause, run: troupe get -n {about.namespace} {target}"


async def post_event(
    kube: Kube, about: AnyResource, reason: str, message: str, *, warning: bool, name: str | None = None
) -> None:
    """Posts an Event and ignores a failure to do so, since nothing depends on Events.

    With a `name`, the resource gets this Event only once, because the API server refuses a duplicate name.
    """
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
