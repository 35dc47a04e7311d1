"""The LogRequest resource, by which a client proves its rights to the operator's log port.

The API server's Service proxy does not tell the operator who calls. So a client gets a token from the log port, and
creates a LogRequest that is named after that token. The admission policy lets it through only if the client has the
rights that it claims. From then on, the log port takes the token as proof of those rights.
"""

import hashlib

from troupe_core import API_VERSION
from troupe_core.api.common import Model, NamespaceName, ObjectName, Status, rules
from troupe_core.api.resource import Body, Column, Resource

TOKEN_HEADER = "X-Troupe-Log-Token"
# When the log port answers with this message, the client gets a new token and creates a new LogRequest.
TOKEN_EXPIRED = "the token for reading output has expired, or has no LogRequest"


class LogRequestSpec(Model):
    model_config = rules(("self == oldSelf", "a LogRequest cannot change"))

    launch_namespace: NamespaceName
    """The namespace of the Launches."""
    template: ObjectName
    """Read the output of this Template's Launches. This needs `get` or `approve` on the Template."""
    previews_of: ObjectName | None = None
    """Also read the full previews of the steps that run this Template. This needs `approve` on both Templates."""


class LogRequest(Resource[LogRequestSpec, Status]):
    """Proof that its creator may read the output of a Template's Launches. It is in the operator's namespace."""

    spec_model, status_model = LogRequestSpec, Status
    spec_description = (
        "The rights that the creator claims. The claim is valid for under a minute, and the operator then deletes it."
    )
    operator_verbs = ("create", "delete")
    is_editable = False
    columns = (
        Column("Launch namespace", ".spec.launchNamespace"),
        Column("Template", ".spec.template"),
        Column("Previews of", ".spec.previewsOf"),
    )


def name_for(token: str) -> str:
    """Returns the LogRequest's name for a token. It is a hash, because others may be able to list LogRequests."""
    return hashlib.sha256(token.encode()).hexdigest()


def manifest(name: str, spec: LogRequestSpec) -> Body:
    return {"apiVersion": API_VERSION, "kind": LogRequest.kind, "metadata": {"name": name}, "spec": spec.wire()}
