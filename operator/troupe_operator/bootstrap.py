"""The chart's hook: `python -m troupe_operator.bootstrap ORDERS` prepares namespaces for an install or upgrade."""

import asyncio
import secrets
import sys

from pydantic import BaseModel, TypeAdapter

from troupe_core import USE_LABEL
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.security.certificates import self_signed
from troupe_operator.control.references import data_of


class WantedSecret(BaseModel):
    keys: list[str] = []
    hosts: list[str] = []
    """With these, it also holds a certificate."""
    use: str | None = None
    trusts: str | None = None
    """A Secret of the release's namespace, whose `ca.crt` it gets at every upgrade."""


class HeartbeatReply(BaseModel):
    secrets: dict[str, WantedSecret]
    replicas: dict[str, int]


async def _authority(kube: Kube, name: str) -> dict[str, str]:
    if not (certificate := data_of(await kube.call("GET", path("secrets", kube.namespace, name))).get("ca.crt")):
        sys.exit(f"the Secret {name} has no ca.crt, which the pools in other namespaces need")
    return {"ca.crt": certificate.decode()}


async def _complete_secret(kube: Kube, namespace: str, name: str, wanted: WantedSecret) -> None:
    """Adds what is missing, and never replaces a value that it has generated."""
    values = {key: secrets.token_hex(24) for key in wanted.keys}
    if wanted.hosts:
        certificate, key = self_signed(wanted.hosts)
        values |= {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate}
    copied = await _authority(kube, wanted.trusts) if wanted.trusts else {}
    labels = {"app.kubernetes.io/name": "troupe"} | ({USE_LABEL: wanted.use} if wanted.use else {})
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    if await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values | copied}):
        print(f"created the Secret {namespace}/{name}")
        return
    present = await kube.call("GET", path("secrets", namespace, name))
    changes = {key: value for key, value in values.items() if key not in present.get("data", {})} | copied
    if changes and not await kube.patch(present, {"stringData": changes}):
        raise ApiError(409, f"the Secret {namespace}/{name} changed meanwhile")


async def _scale(kube: Kube, namespace: str, name: str, replicas: int) -> None:
    """`kubectl scale` takes the field from Helm, whose server-side apply then fails unless the two agree."""
    where = path("deployments", namespace, name, "scale")
    if (scale := await kube.get(where)) and scale["spec"].get("replicas", 0) != replicas:
        await kube.call("PATCH", where, {"spec": {"replicas": replicas}})


async def carry_out(orders: dict[str, HeartbeatReply]) -> None:
    kube = await Kube.connect()
    try:
        # The release's own comes first: the others copy from it.
        for namespace in sorted(orders, key=lambda one: one != kube.namespace):
            for name, wanted in orders[namespace].secrets.items():
                await _complete_secret(kube, namespace, name, wanted)
            for name, replicas in orders[namespace].replicas.items():
                await _scale(kube, namespace, name, replicas)
    except ApiError as error:
        sys.exit(str(error))
    finally:
        await kube.close()


if __name__ == "__main__":
    asyncio.run(carry_out(TypeAdapter(dict[str, HeartbeatReply]).validate_json(sys.argv[1])))
