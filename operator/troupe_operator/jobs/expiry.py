"""`spec.ttlSecondsAfterFinished`."""

import time

from troupe_core.api.job import Job

GITOPS_MARKS = (
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
)
TRACKED = "Argo CD or Flux tracks this Job and would create it again, so its TTL is ignored"


def is_tracked(job: Job) -> bool:
    return any(mark in job.metadata.labels or mark in job.metadata.annotations for mark in GITOPS_MARKS)


def seconds_left(job: Job) -> float | None:
    """None for a Job that is kept."""
    if (ttl := job.spec.ttl_seconds_after_finished) is None or job.status.completion_time is None:
        return None
    return job.status.completion_time.timestamp() + ttl + 1 - time.time()  # completionTime is rounded down.
