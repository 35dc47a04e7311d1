"""Asks whether the admission policy guards a namespace's Launches."""

from troupe_core import API_VERSION
from troupe_core.api.launch import Launch
from troupe_core.api.states import Reason
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.errors import NotUsableError

# The policy refuses this name to everyone, with these words.
PROBE, ANSWER = "troupe-policy-probe", "the policy is in force, in version 1"
MISSING = (
    "no admission policy checks who launches and approves in this namespace; an admin can add it:"
    " kubectl apply -f charts/troupe/files/launch-policy.yaml"
)


async def is_in_force(kube: Kube, namespace: str, labels: dict[str, str] | None = None) -> bool:
    """By a dry run, which takes no cluster-wide right. Another policy may want the labels.

    Raises NotUsableError if something else refuses the dry run first.
    """
    spec, metadata = {"templateRef": {"name": PROBE}, "by": PROBE}, {"name": PROBE, "labels": labels}
    probe = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": spec}
    try:
        await kube.call("POST", path(Launch.plural, namespace), probe, query={"dryRun": "All"})
    except ApiError as error:
        if ANSWER in str(error):
            return True
        if error.is_lasting or error.status == 403:
            unknown = f"it is not known whether the policy is in force, since a dry run was refused: {error}"
            raise NotUsableError(Reason.FORBIDDEN, unknown) from None
        if error.status != 409:
            raise
    return False
