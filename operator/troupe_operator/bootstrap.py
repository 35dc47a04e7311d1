"""The chart's hook: `python -m troupe_operator.bootstrap ORDERS` prepares a namespace for an install or upgrade."""

import asyncio
import secrets
import sys

from pydantic import BaseModel

from troupe_core import USE_LABEL
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.security.certificates import self_signed


class WantedSecret(BaseModel):
    keys: list[str] = []
    hosts: list[str] = []
    """With these, it also holds a certificate."""
    use: str | None = None


class Orders(BaseModel):
    secrets: dict[str, WantedSecret]
    replicas: dict[str, int]


async def _complete_secret(kube: Kube, name: str, wanted: WantedSecret) -> None:
    """Adds what is missing, and never replaces a value."""
    values = {key: secrets.token_hex(24) for key in wanted.keys}
    if wanted.hosts:
        certificate, key = self_signed(wanted.hosts)
        values |= {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate}
    labels = {"app.kubernetes.io/name": "troupe"} | ({USE_LABEL: wanted.use} if wanted.use else {})
    metadata = {"namespace": kube.namespace, "name": name, "labels": labels}
    if await kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}):
        print(f"created the Secret {name}")
        return
    present = await kube.call("GET", path("secrets", kube.namespace, name))
    missing = {key: value for key, value in values.items() if key not in present.get("data", {})}
    if missing and not await kube.patch(present, {"stringData": missing}):
        raise ApiError(409, f"the Secret {name} changed meanwhile")


async def _scale(kube: Kube, name: str, replicas: int) -> None:
    """`kubectl scale` takes the field from Helm, whose server-side apply then fails unless the two agree."""
    where = path("deployments", kube.namespace, name, "scale")
    if (scale := await kube.get(where)) and scale["spec"].get("replicas", 0) != replicas:
        await kube.call("PATCH", where, {"spec": {"replicas": replicas}})


async def carry_out(orders: Orders) -> None:
    kube = await Kube.connect()
    try:
        for name, wanted in orders.secrets.items():
            await _complete_secret(kube, name, wanted)
        for name, replicas in orders.replicas.items():
            await _scale(kube, name, replicas)
    except ApiError as error:
        sys.exit(str(error))
    finally:
        await kube.close()


if __name__ == "__main__":
    asyncio.run(carry_out(Orders.model_validate_json(sys.argv[1])))
