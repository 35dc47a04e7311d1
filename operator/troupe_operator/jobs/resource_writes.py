"""The writes to the API server that the controllers of Jobs, Launches and Templates have in common."""

import contextlib
from collections.abc import Iterable, Iterator

from troupe_core import API_VERSION, UID_ANNOTATION
from troupe_core.api.common import Status
from troupe_core.api.resource import AnyResource, Body, ResourceT
from troupe_core.api.states import Reason
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import log
from troupe_operator.control.store import Store


@contextlib.contextmanager
def suppress_refusal() -> Iterator[None]:
    """Logs and ignores a write that the API server will never accept, such as one that is too large."""
    try:
        yield
    except ApiError as error:
        if not error.is_permanent:
            raise
        log.warning("the API server refuses a write, so a smaller one is tried: %s", error)


def build_owned_job(owner: AnyResource, name: str, labels: Body, annotations: Body, spec: Body) -> Body:
    """Returns the manifest of a Job that Kubernetes deletes together with its owner."""
    metadata = {"namespace": owner.namespace, "name": name, "labels": labels, "annotations": annotations}
    owners = {"ownerReferences": [owner.as_owner() | {"controller": True}]}
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata | owners, "spec": spec}


def check_not_copy(resource: AnyResource) -> None:
    """Holds back a Job or Launch that has another object's uid in the annotation that `annotate_with_uid` writes."""
    if resource.is_copy:
        release = f"kubectl -n {resource.namespace} annotate {resource.short_name} {resource.name} {UID_ANNOTATION}-"
        message = f"this is a copy of a {resource.kind} that may have run already; to run it: {release}"
        raise NotUsableError(Reason.RESTORED, message)


async def annotate_with_uid(store: Store[ResourceT], resource: ResourceT) -> bool:
    """Copies the uid of a Job or Launch into an annotation, and returns whether the caller must read the object again.

    A copy from a cluster backup keeps the annotation but gets a new uid, so the operator can tell that it may have run
    already. Call this before the first status write: even an object that was waiting at backup time may have run since.
    """
    if UID_ANNOTATION not in resource.metadata.annotations:
        with suppress_refusal():
            await store.patch(resource, {"metadata": {"annotations": {UID_ANNOTATION: resource.uid}}})
            return True
    return False


async def write_first_accepted_status(
    store: Store[ResourceT], resource: ResourceT, candidates: Iterable[Status], last_resort: Status
) -> ResourceT | None:
    """Tries each candidate until the API server accepts one, and then `last_resort`, whose refusal raises.

    Returns the updated object, or None if someone else has changed the object in the meantime.
    """
    for candidate in candidates:
        with suppress_refusal():
            return await store.set_status(resource, candidate)
    return await store.set_status(resource, last_resort)
