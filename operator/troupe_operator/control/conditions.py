"""Conditions in the form that kstatus reads, and Kubernetes Events."""

import contextlib
from datetime import UTC, datetime

from troupe_core.kube.client import ApiError, Body, Kube
from troupe_operator.control.store import timestamp


def conditions(seen: Body, holding: dict[str, bool], reason: str, message: str, now: datetime) -> list[Body]:
    since = {
        (old["type"], old["status"]): old["lastTransitionTime"] for old in seen.get("status", {}).get("conditions", [])
    }
    return [
        {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "lastTransitionTime": since.get((kind, str(holds)), timestamp(now)),
        }
        for kind, holds in holding.items()
    ]


def without_none(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if value is not None}


async def post_event(
    kube: Kube, about: Body, reason: str, message: str, *, warning: bool, name: str | None = None
) -> None:
    """Events are a courtesy, so one that cannot be posted is dropped. One with a `name` is posted once."""
    metadata, now = about["metadata"], timestamp(datetime.now(UTC))
    naming = {"name": f"{metadata['uid']}.{name}"} if name else {"generateName": f"{metadata['uid']}."}
    subject = {key: metadata[key] for key in ("namespace", "name", "uid")}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": metadata["namespace"], **naming},
        "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **subject},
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
