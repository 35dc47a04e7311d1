"""Reads the Secrets and ConfigMaps that a resource refers to.

The operator has no right to list or watch those, so each is read by name when it is needed. One that is missing or
unusable raises NotUsableError, whose message appears in the resource's status and says how to fix the problem.
"""

import base64

from troupe_core import FILL_IN, PROJECT_PREFIX, TEMPLATE_LABEL, USE_LABEL
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.phrases import some_of
from troupe_operator.control.store import Store

SHORTEST_TOKEN = 16


async def _read(kube: Kube, plural: str, namespace: str, name: str) -> Body | None:
    try:
        return await kube.get(path(plural, namespace, name))
    except ApiError as error:
        if error.status != 403:
            raise
        raise NotUsableError(Reason.FORBIDDEN, f"the operator may not read it: {error}") from None


def data_of(secret: Body) -> Data:
    """Decodes a Secret's values from base64."""
    return {key: base64.b64decode(value or "") for key, value in secret.get("data", {}).items()}


def text_of(secret: Body, key: str) -> str:
    """Returns one value as text, without the byte order mark and final newline that a value from a file may have."""
    return data_of(secret).get(key, b"").decode("utf-8-sig", errors="replace").strip()


async def read_secret(kube: Kube, namespace: str, name: str, use: str, key: str = "KEY") -> Body:
    """Returns the Secret only if it is labelled for this `use`. `key` appears only in the advice on creating it.

    The label is the owner's consent. Without it, whoever may create a Job could read any Secret in the namespace.
    """
    label = f"kubectl -n {namespace} label --overwrite secret {name} {USE_LABEL}={use}"
    if (secret := await _read(kube, "secrets", namespace, name)) is None:
        create = f"kubectl -n {namespace} create secret generic {name} --from-file={key}=FILE"
        raise NotUsableError(Reason.SECRET_MISSING, f"waiting for the Secret '{name}': {create} && {label}")
    if secret["metadata"].get("labels", {}).get(USE_LABEL) != use:
        raise NotUsableError(Reason.SECRET_NOT_LABELLED, f"the Secret '{name}' is not labelled for this use: {label}")
    if unfilled := sorted(one for one, value in data_of(secret).items() if FILL_IN.encode() in value):
        message = f"the Secret '{name}' is not filled in: replace {FILL_IN} in {some_of(unfilled)}"
        raise NotUsableError(Reason.SECRET_INCOMPLETE, message)
    return secret


async def read_token(kube: Kube, namespace: str, name: str, use: str, key: str = "token") -> str:
    if len(token := text_of(await read_secret(kube, namespace, name, use, key), key)) < SHORTEST_TOKEN:
        message = f"the key '{key}' of the Secret '{name}' must hold {SHORTEST_TOKEN} characters or more"
        raise NotUsableError(Reason.TOKEN_MISSING, message)
    return token


async def read_config_map(kube: Kube, namespace: str, name: str) -> Data:
    if (found := await _read(kube, "configmaps", namespace, name)) is None:
        create = f"kubectl -n {namespace} create configmap {name} --from-file=PATH"
        advice = "troupe run sends the project in it" if name.startswith(PROJECT_PREFIX) else create
        raise NotUsableError(Reason.CONFIG_MAP_MISSING, f"waiting for the ConfigMap '{name}': {advice}")
    texts = {key: value.encode() for key, value in found.get("data", {}).items()}
    return texts | data_of({"data": found.get("binaryData", {})})


def template_labels(templates: Store[Template], namespace: str, name: str) -> dict[str, str]:
    """Returns the labels by which a Notifier's selector matches the Launches of this Template.

    Callers let these override a Launch's own labels, which whoever launches can choose freely.
    """
    template = templates.cached.get(f"{namespace}/{name}")
    return (template.metadata.labels if template else {}) | {TEMPLATE_LABEL: name}
