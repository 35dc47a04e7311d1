"""Asks whether the admission policy guards a namespace's Launches and reruns, or its LogRequests."""

from troupe_core import API_VERSION
from troupe_core.api.job import RERUN_ALL, Job
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest, LogRequestSpec, manifest
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.kube.client import ApiError, Kube, path, path_of
from troupe_core.runtime.errors import NotUsableError

# The policy refuses this name to everyone, with these words.
PROBE, ANSWER = "troupe-policy-probe", "the policy is in force, in version 1"
INSTALL = "an admin can add it: kubectl apply -f charts/troupe/files/launch-policy.yaml"
MISSING = f"no admission policy checks who launches and approves in this namespace; {INSTALL}"
MISSING_FOR_LOGS = f"no admission policy checks who may read the output of Launches; {INSTALL}"
MISSING_FOR_RERUNS = (
    f"no admission policy checks who reruns Jobs in this namespace; {INSTALL.replace('launch-', 'job-')}"
)


async def is_in_force(kube: Kube, namespace: str, labels: dict[str, str] | None = None) -> bool:
    """By a dry run, which takes no cluster-wide right. Another policy may want the labels.

    Raises NotUsableError if something else refuses the dry run first.
    """
    spec, metadata = {"templateRef": {"name": PROBE}, "by": PROBE}, {"name": PROBE, "labels": labels}
    probe = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": spec}
    return await _refuses(kube, path(Launch.plural, namespace), probe)


async def checks_log_requests(kube: Kube, namespace: str) -> bool:
    """The same, for the LogRequests in the operator's namespace."""
    probe = manifest(PROBE, LogRequestSpec(launch_namespace=namespace, template=PROBE))
    return await _refuses(kube, path(LogRequest.plural, namespace), probe)


async def checks_reruns(kube: Kube, job: Job) -> bool:
    """The same, for requests to rerun this Job."""
    return await _refuses(kube, path_of(job.body), {"metadata": {"annotations": {RERUN_ALL: PROBE}}}, "PATCH")


async def _refuses(kube: Kube, where: str, probe: Body, method: str = "POST") -> bool:
    try:
        await kube.call(method, where, probe, query={"dryRun": "All"})
    except ApiError as error:
        if ANSWER in str(error):
            return True
        if error.is_lasting or error.status == 403:
            unknown = f"it is not known whether the policy is in force, since a dry run was refused: {error}"
            raise NotUsableError(Reason.FORBIDDEN, unknown) from None
        if error.status != 409:
            raise
    return False
