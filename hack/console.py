"""Prepares a local cluster for the console, with the RBAC that the Helm chart would give it, for the demo and tests."""

import secrets
from pathlib import Path
from typing import Any

import yaml

from hack.kubernetes import ROOT, Api
from hack.provider import CLIENT, CLIENT_SECRET

RBAC = "rbac.authorization.k8s.io"
NAME = "troupe-console"
# In a real cluster, the chart adds such rules to the `view` and `edit` roles through aggregation. A local API server
# has no controller to do that, so users are given the rules directly.
VIEWING = {"apiGroups": ["troupe.run"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
EDITING = {"apiGroups": ["troupe.run"], "resources": ["*"], "verbs": ["create", "patch", "launch"]}


def bind_role(api: Api, namespace: str | None, subject: dict[str, str], role: str | list[Any]) -> str:
    """Binds the subject to a ClusterRole by name, or to a new role with the given rules. Returns the binding's path."""
    kind, name = "Role" if namespace else "ClusterRole", f"binding-{secrets.token_hex(4)}"
    base = f"/apis/{RBAC}/v1" + (f"/namespaces/{namespace}" if namespace else "")
    if not isinstance(role, str):
        api.call("POST", f"{base}/{kind.lower()}s", {"metadata": {"name": name}, "rules": role})
    reference = {"kind": "ClusterRole", "name": role} if isinstance(role, str) else {"kind": kind, "name": name}
    binding = {"metadata": {"name": name}, "roleRef": reference | {"apiGroup": RBAC}, "subjects": [subject]}
    api.call("POST", f"{base}/{kind.lower()}bindings", binding)
    return f"{base}/{kind.lower()}bindings/{name}"


def prepare_console(
    api: Api, namespace: str, folder: Path, url: str = "", issuer: str = "", *, everywhere: bool = False
) -> dict[str, Any]:
    """Creates the console's service account, roles and ConfigMap, and returns the environment to start it with.

    Without `url` and `issuer`, the console needs API_ENABLED, and serves only AWX's launch API.
    """
    account, token = {"kind": "ServiceAccount", "name": NAME, "namespace": namespace}, api.account(namespace, NAME, 30)
    rules = yaml.safe_load((ROOT / "charts/troupe/files/console-rules.yaml").read_text())
    sign_outs = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get", "patch"]}
    reviews = {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]}
    verbs = ["get", "list", "create", "patch", "delete"]
    own_rules = [sign_outs, {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs}]
    cluster_rules = [reviews, *yaml.safe_load((ROOT / "charts/troupe/files/console-api-rules.yaml").read_text())]
    for scope, granted in ((None if everywhere else namespace, rules), (namespace, own_rules), (None, cluster_rules)):
        bind_role(api, scope, account, granted)
    api.call("POST", f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": NAME}})
    return {
        "KUBECONFIG": api.write_kubeconfig(folder / "console-kubeconfig", namespace, token),
        "WATCH_NAMESPACES": "*" if everywhere else "",
        "CONSOLE_URL": url,
        "COOKIE_SECRET": secrets.token_hex(16),
        "OIDC_ISSUER": issuer,
        "OIDC_CLIENT_ID": CLIENT,
        "OIDC_CLIENT_SECRET": CLIENT_SECRET,
    }
