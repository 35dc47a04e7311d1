"""Checks that Troupe's ValidatingAdmissionPolicies are in force in a namespace.

The operator believes what a resource says about who launched, approved or reran it only because a policy makes the API
server verify that. Reading the policy itself would need cluster-wide rights. So each check sends a dry run that the
policy always refuses, and looks for the policy's words in the refusal.
"""

from troupe_core import API_VERSION
from troupe_core.api.job import RERUN_ALL, Job
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest, LogRequestSpec, manifest
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.kube.client import ApiError, Kube, path, path_of
from troupe_core.runtime.errors import NotUsableError

# The policies refuse the name PROBE to every user, with a message that contains ANSWER.
PROBE, ANSWER = "troupe-policy-probe", "the policy is in force, in version 1"
INSTALL_ADVICE = "an admin can add it: kubectl apply -f charts/troupe/files/launch-policy.yaml"
MISSING_FOR_LAUNCHES = f"no admission policy checks who launches and approves in this namespace; {INSTALL_ADVICE}"
MISSING_FOR_LOGS = f"no admission policy checks who may read the output of Launches; {INSTALL_ADVICE}"
INSTALL_JOB_POLICY = INSTALL_ADVICE.replace("launch-", "job-")
MISSING_FOR_RERUNS = f"no admission policy checks who reruns Jobs in this namespace; {INSTALL_JOB_POLICY}"
MISSING_FOR_OVERRIDES = f"no admission policy checks who overrides windows in this namespace; {INSTALL_JOB_POLICY}"


async def checks_launches(kube: Kube, namespace: str, labels: dict[str, str] | None = None) -> bool:
    """Whether the policy checks Launches here. The dry run gets `labels`, in case another policy requires them."""
    spec, metadata = {"templateRef": {"name": PROBE}, "by": PROBE}, {"name": PROBE, "labels": labels}
    probe = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": spec}
    return await _policy_refuses(kube, path(Launch.plural, namespace), probe)


async def checks_overrides(kube: Kube, job: Job) -> bool:
    """Whether the policy checks who overrides maintenance windows in this Job's namespace."""
    spec, metadata = {"playbook": {"path": PROBE}, "overrideWindows": True}, {"labels": job.metadata.labels}
    probe = {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": metadata | {"name": PROBE}, "spec": spec}
    return await _policy_refuses(kube, path(Job.plural, job.namespace), probe)


async def checks_log_requests(kube: Kube, namespace: str) -> bool:
    """Whether the policy checks LogRequests, by which users prove their right to read a Launch's output."""
    probe = manifest(PROBE, LogRequestSpec(launch_namespace=namespace, template=PROBE))
    return await _policy_refuses(kube, path(LogRequest.plural, namespace), probe)


async def checks_reruns(kube: Kube, job: Job) -> bool:
    """Whether the policy checks who asks to rerun this Job."""
    return await _policy_refuses(kube, path_of(job.body), {"metadata": {"annotations": {RERUN_ALL: PROBE}}}, "PATCH")


async def _policy_refuses(kube: Kube, url_path: str, probe: Body, method: str = "POST") -> bool:
    """Sends the dry run. Raises NotUsableError if something else refuses it first, which leaves the answer open."""
    try:
        await kube.call(method, url_path, probe, query={"dryRun": "All"})
    except ApiError as error:
        if ANSWER in str(error):
            return True
        if error.is_permanent or error.status == 403:
            unknown = f"it is not known whether the policy is in force, since a dry run was refused: {error}"
            raise NotUsableError(Reason.FORBIDDEN, unknown) from None
        if error.status != 409:
            raise
    return False
