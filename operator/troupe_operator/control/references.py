"""Reads the Secrets and ConfigMaps that a resource names. The operator may not list or watch them."""

import base64

from troupe_core import PROJECT_PREFIX, USE_LABEL
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import NotUsableError


async def _read(kube: Kube, plural: str, namespace: str, name: str) -> Body | None:
    try:
        return await kube.get(path(plural, namespace, name))
    except ApiError as error:
        if error.status != 403:
            raise
        raise NotUsableError(Reason.FORBIDDEN, f"the operator may not read it: {error}") from None


def data_of(secret: Body) -> Data:
    return {key: base64.b64decode(value or "") for key, value in secret.get("data", {}).items()}


async def read_secret(kube: Kube, namespace: str, name: str, use: str) -> Body:
    label = f"kubectl -n {namespace} label --overwrite secret {name} {USE_LABEL}={use}"
    if (secret := await _read(kube, "secrets", namespace, name)) is None:
        create = f"kubectl -n {namespace} create secret generic {name} --from-file=KEY=FILE"
        raise NotUsableError(Reason.SECRET_MISSING, f"waiting for the Secret '{name}': {create} && {label}")
    if secret["metadata"].get("labels", {}).get(USE_LABEL) != use:
        raise NotUsableError(Reason.SECRET_NOT_LABELLED, f"the Secret '{name}' is not labelled for this use: {label}")
    return secret


async def read_config_map(kube: Kube, namespace: str, name: str) -> Data:
    if (found := await _read(kube, "configmaps", namespace, name)) is None:
        create = f"kubectl -n {namespace} create configmap {name} --from-file=PATH"
        advice = "troupe run sends the project in it" if name.startswith(PROJECT_PREFIX) else create
        raise NotUsableError(Reason.CONFIG_MAP_MISSING, f"waiting for the ConfigMap '{name}': {advice}")
    texts = {key: value.encode() for key, value in found.get("data", {}).items()}
    return texts | data_of({"data": found.get("binaryData", {})})
