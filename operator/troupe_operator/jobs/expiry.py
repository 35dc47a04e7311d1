"""Looks after a finished Job or Launch: deletes it after `ttlSecondsAfterFinished`, and acknowledges spec changes."""

import time
from collections.abc import Callable

from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.kube.client import Kube
from troupe_operator.control.conditions import post_event

# Argo CD and Flux put these labels or annotations on their objects. They would recreate a deleted Job, and so run it
# again.
GITOPS_KEYS = (
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
)
RECHECK_SECONDS = 5


def _is_managed_by_gitops(finished: Job | Launch) -> bool:
    return any(key in finished.metadata.labels or key in finished.metadata.annotations for key in GITOPS_KEYS)


def _seconds_left(finished: Job | Launch) -> float | None:
    """Returns the seconds until the TTL has passed, or None if there is no TTL."""
    if (ttl := finished.spec.ttl_seconds_after_finished) is None or finished.status.completion_time is None:
        return None
    return finished.status.completion_time.timestamp() + ttl + 1 - time.time()  # completionTime is rounded down.


def seconds_until_due(finished: Job | Launch) -> float | None:
    """Returns the seconds until `reconcile_finished` has something to do, or None if it never will."""
    if finished.status.observed_generation < finished.metadata.generation:
        return 0
    seconds = _seconds_left(finished)
    return 0 if seconds is not None and _is_managed_by_gitops(finished) else seconds


async def reconcile_finished(kube: Kube, finished: Job | Launch, is_needed: Callable[[], bool]) -> float | None:
    """Updates `observedGeneration`, and deletes the object once its TTL has passed and `is_needed` is false.

    Returns the seconds after which to call this again, or None.
    """
    if finished.status.observed_generation < (generation := finished.metadata.generation):
        await kube.set_status(finished.body, finished.body["status"] | {"observedGeneration": generation})
        return 0
    if (seconds := _seconds_left(finished)) is None:
        return None
    if _is_managed_by_gitops(finished):
        message = f"Argo CD or Flux tracks this {finished.kind} and would create it again, so its TTL is ignored"
        await post_event(kube, finished, "TTLIgnored", message, warning=True, name="ttl")
    elif seconds > 0 or is_needed():
        return seconds if seconds > 0 else RECHECK_SECONDS
    else:
        await kube.delete(finished.body)
    return None
