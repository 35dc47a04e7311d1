"""An operator that starts must list every Job, finished ones too. Meanwhile, this tells it which are new."""

import contextlib
from collections.abc import Callable

from troupe_core.api.job import Job
from troupe_core.kube.client import ApiError, Kube, path
from troupe_operator.control.store import Store


async def follow(
    kube: Kube,
    store: Store[Job],
    namespace: str | None,
    since: str | None,
    admit: Callable[[str], None],
    retire: Callable[[str], None],
) -> None:
    """`since` is as far as the operators had heard. What follows it may be long past, so only names are passed on."""
    where = path(Job.plural, namespace)
    for _ in range(2):  # The API server remembers only so far back. If nothing works, the list finds them.
        with contextlib.suppress(ApiError):
            since = since or (await kube.call("GET", where, query={"limit": 1}))["metadata"]["resourceVersion"]
            while not store.is_listed:
                async for event in kube.watch(where, {"resourceVersion": since}):
                    job = Job(event["object"])
                    since = job.metadata.resource_version
                    if event["type"] == "DELETED":
                        retire(job.uid)
                    elif not job.is_final and job.key not in store.held:
                        admit(job.key)
            return
        since = None
