"""Lets an operator that has just started work on unfinished Jobs before it has listed all Jobs.

The full list includes every finished Job, so on a large cluster new Jobs would have to wait for it. This module
watches only the unfinished ones until that list is complete.
"""

import contextlib
from collections.abc import Callable

from troupe_core.api.job import Job
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.kube.watch import FROM_CACHE, watch_changes
from troupe_operator.control.store import Store

UNFINISHED = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in sorted(FINAL_PHASES))}


async def watch_unfinished_jobs(
    kube: Kube, store: Store[Job], namespace: str | None, admit: Callable[[Job], None], on_gone: Callable[[str], None]
) -> None:
    """Calls `admit` with each unfinished Job, and `on_gone` with the uid of each deleted one."""
    # Kubernetes 1.30 refuses to select by status. After any error, the full list still finds every Job.
    with contextlib.suppress(ApiError):
        # The API server's cache is quick but may be out of date. So the objects are not stored: `admit` queues only a
        # name, and the Job is read afresh.
        async for event in watch_changes(kube, path(Job.plural, namespace), UNFINISHED, since=FROM_CACHE):
            if store.is_listed:
                return
            job = Job(event.body)
            if event.type != "DELETED":
                if job.key not in store.cached:
                    admit(job)
            # A Job that ends stops matching the selector, which the watch also reports as DELETED.
            elif (current := await store.read(job.key)) is None or current.uid != job.uid:
                on_gone(job.uid)
