"""Asks whether the admission policy guards a namespace's Launches."""

from troupe_core import API_VERSION
from troupe_core.api.launch import Launch
from troupe_core.kube.client import ApiError, Kube, path

# The policy refuses this name to everyone, with these words.
PROBE, ANSWER = "troupe-policy-probe", "the policy is in force, in version 1"
MISSING = (
    "no admission policy checks who launches and approves in this namespace; an admin can add it:"
    " kubectl apply -f charts/troupe/files/launch-policy.yaml"
)


async def is_in_force(kube: Kube, namespace: str) -> bool:
    """By a dry run, which takes no cluster-wide right. Raises ApiError if the answer tells neither."""
    spec = {"templateRef": {"name": PROBE}, "by": PROBE}
    probe = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": {"name": PROBE}, "spec": spec}
    try:
        await kube.call("POST", path(Launch.plural, namespace), probe, query={"dryRun": "All"})
    except ApiError as error:
        if ANSWER in str(error):
            return True
        if error.status != 409:
            raise
    return False
