"""The Helm chart's hook, which prepares namespaces before an install or upgrade.

It generates the Secrets that the chart needs, once, so that an upgrade never replaces a password or key. It also scales
Deployments to the chart's replica counts. The chart runs it as `python -m troupe_operator.bootstrap JSON`, where the
JSON maps each namespace to a `NamespaceSetup`.
"""

import asyncio
import secrets
import sys

from pydantic import BaseModel, TypeAdapter

from troupe_core import USE_LABEL
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.security.certificates import self_signed
from troupe_operator.control.references import data_of


class WantedSecret(BaseModel):
    """What one Secret must contain."""

    keys: list[str] = []
    """Each of these keys gets a random value."""
    hosts: list[str] = []
    """If given, the Secret also gets a self-signed certificate for these host names."""
    use: str | None = None
    """The value of the label that says what Troupe may use the Secret for."""
    trusts: str | None = None
    """Names a Secret in the release's namespace, whose `ca.crt` is copied into this one at every upgrade."""


class NamespaceSetup(BaseModel):
    """The Secrets, and the replica counts of Deployments, that one namespace must have. Both are by name."""

    secrets: dict[str, WantedSecret]
    replicas: dict[str, int]


async def _read_ca_certificate(kube: Kube, name: str) -> dict[str, str]:
    if not (certificate := data_of(await kube.call("GET", path("secrets", kube.namespace, name))).get("ca.crt")):
        sys.exit(f"the Secret {name} has no ca.crt, which the pools in other namespaces need")
    return {"ca.crt": certificate.decode()}


async def _ensure_secret(kube: Kube, namespace: str, name: str, wanted: WantedSecret) -> None:
    """Creates the Secret or adds its missing keys. Only a copied `ca.crt` ever replaces an existing value."""
    values = {key: secrets.token_hex(24) for key in wanted.keys}
    if wanted.hosts:
        certificate, key = self_signed(wanted.hosts)
        values |= {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate}
    copied = await _read_ca_certificate(kube, wanted.trusts) if wanted.trusts else {}
    labels = {"app.kubernetes.io/name": "troupe"} | ({USE_LABEL: wanted.use} if wanted.use else {})
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    if await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values | copied}):
        print(f"created the Secret {namespace}/{name}")
        return
    present = await kube.call("GET", path("secrets", namespace, name))
    changes = {key: value for key, value in values.items() if key not in present.get("data", {})} | copied
    if changes and not await kube.patch(present, {"stringData": changes}):
        raise ApiError(409, f"the Secret {namespace}/{name} changed meanwhile")


async def _scale_deployment(kube: Kube, namespace: str, name: str, replicas: int) -> None:
    """Sets the replica count before Helm does.

    `kubectl scale` takes ownership of that field, and Helm's server-side apply then fails unless both values agree.
    """
    where = path("deployments", namespace, name, "scale")
    if (scale := await kube.get(where)) and scale["spec"].get("replicas", 0) != replicas:
        await kube.call("PATCH", where, {"spec": {"replicas": replicas}})


async def prepare_namespaces(setups: dict[str, NamespaceSetup]) -> None:
    kube = await Kube.connect()
    try:
        # The release's own namespace comes first, because the others copy `ca.crt` from it.
        for namespace in sorted(setups, key=lambda one: one != kube.namespace):
            for name, wanted in setups[namespace].secrets.items():
                await _ensure_secret(kube, namespace, name, wanted)
            for name, replicas in setups[namespace].replicas.items():
                await _scale_deployment(kube, namespace, name, replicas)
    except ApiError as error:
        sys.exit(str(error))
    finally:
        await kube.close()


if __name__ == "__main__":
    asyncio.run(prepare_namespaces(TypeAdapter(dict[str, NamespaceSetup]).validate_json(sys.argv[1])))
