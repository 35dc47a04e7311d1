"""An operator that starts must list every Job, finished ones too. Meanwhile, this tells it of the others."""

import contextlib
from collections.abc import Callable

from troupe_core.api.job import Job
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import ApiError, Kube, path
from troupe_operator.control.store import Store

# Version 0 is answered from the API server's memory. That may be behind, so only names are passed on.
UNFINISHED = {"resourceVersion": 0, "fieldSelector": ",".join(f"status.phase!={one}" for one in sorted(FINAL_PHASES))}


async def follow(
    kube: Kube, store: Store[Job], namespace: str | None, admit: Callable[[str], None], retire: Callable[[str], None]
) -> None:
    with contextlib.suppress(ApiError):  # Kubernetes 1.30 cannot select by status. The list finds them all the same.
        while not store.is_listed:
            async for event in kube.watch(path(Job.plural, namespace), UNFINISHED):
                if store.is_listed:
                    return
                job = Job(event["object"])
                if event["type"] != "DELETED":
                    if job.key not in store.held:
                        admit(job.key)
                # A Job that ends leaves the selection too.
                elif (now := await store.read(job.key)) is None or now.uid != job.uid:
                    retire(job.uid)
