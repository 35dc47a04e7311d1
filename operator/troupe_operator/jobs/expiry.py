"""What a Job or a Launch still needs when it has ended: `spec.ttlSecondsAfterFinished`, and word of a later change."""

import time
from collections.abc import Callable

from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.kube.client import Kube
from troupe_operator.control.conditions import post_event

GITOPS_MARKS = (
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
)
NEEDED_SECONDS = 5


def _is_tracked(ended: Job | Launch) -> bool:
    return any(mark in ended.metadata.labels or mark in ended.metadata.annotations for mark in GITOPS_MARKS)


def _seconds_left(ended: Job | Launch) -> float | None:
    """None for one that is kept."""
    if (ttl := ended.spec.ttl_seconds_after_finished) is None or ended.status.completion_time is None:
        return None
    return ended.status.completion_time.timestamp() + ttl + 1 - time.time()  # completionTime is rounded down.


def seconds_until_tended(ended: Job | Launch) -> float | None:
    if ended.status.observed_generation < ended.metadata.generation:
        return 0
    seconds = _seconds_left(ended)
    return 0 if seconds is not None and _is_tracked(ended) else seconds


async def tend(kube: Kube, ended: Job | Launch, is_needed: Callable[[], bool]) -> float | None:
    """Returns the seconds until it needs this again."""
    if ended.status.observed_generation < (generation := ended.metadata.generation):
        await kube.set_status(ended.body, ended.body["status"] | {"observedGeneration": generation})
        return 0
    if (seconds := _seconds_left(ended)) is None:
        return None
    if _is_tracked(ended):
        message = f"Argo CD or Flux tracks this {ended.kind} and would create it again, so its TTL is ignored"
        await post_event(kube, ended, "TTLIgnored", message, warning=True, name="ttl")
    elif seconds > 0 or is_needed():
        return seconds if seconds > 0 else NEEDED_SECONDS
    else:
        await kube.delete(ended.body)
    return None
