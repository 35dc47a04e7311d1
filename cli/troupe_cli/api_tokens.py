"""Creates, lists and revokes the tokens of AWX's launch API. Each is a ServiceAccount with a Role of its own."""

import asyncio
import base64
import contextlib
from datetime import UTC, datetime, timedelta

from troupe_core import GROUP
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client.session import Session
from troupe_core.kube.client import RBAC_GROUP, ApiError, path, path_of
from troupe_core.runtime.errors import DeclinedError, MissingError

# Every object of a token has this label, with the token's name.
TOKEN_LABEL = f"{GROUP}/token"
LIFETIME = timedelta(days=36500)
SECRET_SECONDS = 30
POLL_SECONDS = 0.2
TemplatesByVerb = dict[str, tuple[str, ...]]
"""The names of the Templates on which a token gets the verb `launch`, and those on which it gets `approve`."""


def _part_name(token: str) -> str:
    """Returns the name of the token's Role, RoleBinding and Secret."""
    return f"troupe-token-{token}"


def _build_rules(templates: TemplatesByVerb) -> list[Body]:
    """The Role has no `list`, because a list would show the other Templates."""
    on_templates = [
        {
            "apiGroups": [GROUP],
            "resources": [Template.plural],
            "resourceNames": sorted({*names}),
            "verbs": ["get", verb],
        }
        for verb, names in templates.items()
        if names  # A rule without names would cover all Templates.
    ]
    verbs = ["get", "patch", *(["create"] if templates["launch"] else [])]
    return [*on_templates, {"apiGroups": [GROUP], "resources": [Launch.plural], "verbs": verbs}]


def _build_part(account: Body, version: str, kind: str, **fields: object) -> Body:
    """Builds an object that Kubernetes deletes together with the ServiceAccount."""
    name, uid = account["metadata"]["name"], account["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": uid}
    metadata = {"name": _part_name(name), "labels": {TOKEN_LABEL: name}, "ownerReferences": [owner]}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


async def create(session: Session, name: str, templates: TemplatesByVerb) -> str:
    """Returns the new token. If a step fails, nothing is left behind."""
    for template in sorted({one for names in templates.values() for one in names}):
        await session.get(Template, template)
    metadata = {"name": name, "labels": {TOKEN_LABEL: name}}
    try:
        account = await session.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    except ApiError as error:
        if error.status != 409:
            raise
        raise DeclinedError(f"the ServiceAccount '{name}' exists; choose another name, or revoke that token") from None
    try:
        role = {"apiGroup": RBAC_GROUP, "kind": "Role", "name": _part_name(name)}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": session.namespace}]
        await session.create(_build_part(account, f"{RBAC_GROUP}/v1", "Role", rules=_build_rules(templates)))
        await session.create(_build_part(account, f"{RBAC_GROUP}/v1", "RoleBinding", roleRef=role, subjects=subjects))
        return await _issue(session, account)
    except (ApiError, DeclinedError):
        with contextlib.suppress(ApiError):
            await revoke(session, name)
        raise


async def _issue(session: Session, account: Body) -> str:
    """Returns a lasting token. It is stored in a Secret only if the cluster limits how long other tokens last."""
    request = {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}}
    issued = (await session.kube.call("POST", path_of(account, "token"), request))["status"]
    if datetime.fromisoformat(issued["expirationTimestamp"]) > datetime.now(UTC) + LIFETIME / 2:
        return str(issued["token"])
    secret = _build_part(account, "v1", "Secret", type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": account["metadata"]["name"]}
    secret = await session.create(secret)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(SECRET_SECONDS):
            while "token" not in (data := (await session.kube.call("GET", path_of(secret))).get("data", {})):
                await asyncio.sleep(POLL_SECONDS)
            return base64.b64decode(data["token"]).decode()
    raise DeclinedError("this cluster issues only tokens that expire, and did not fill in a token's Secret either")


async def revoke(session: Session, name: str) -> None:
    """Deletes the token's objects. One that only has such a name, and not the label, is someone else's."""
    parts = [(plural, _part_name(name)) for plural in ("rolebindings", "roles", "secrets")]
    has_deleted = False
    for plural, its_name in [("serviceaccounts", name), *parts]:
        found = await session.kube.get(path(plural, session.namespace, its_name))
        if found and found["metadata"].get("labels", {}).get(TOKEN_LABEL) == name:
            has_deleted = True
            try:
                await session.kube.call("DELETE", path_of(found), {"preconditions": {"uid": found["metadata"]["uid"]}})
            except ApiError as error:
                if error.status != 404:  # The garbage collector may have been quicker.
                    raise
    if not has_deleted:
        raise MissingError(f"there is no token '{name}' in the namespace '{session.namespace}'")


async def find_all(session: Session, namespace: str | None) -> list[tuple[str, ...]]:
    """Returns the namespace and name of each token, the Templates that it launches and approves, and its date."""
    rules = {
        (role["metadata"]["namespace"], role["metadata"]["labels"][TOKEN_LABEL]): role.get("rules") or []
        async for role in session.kube.list_items(path("roles", namespace), TOKEN_LABEL)
    }

    def templates_with(verb: str, key: tuple[str, str]) -> str:
        granting = (rule for rule in rules.get(key, []) if verb in rule["verbs"])
        return ",".join(name for rule in granting for name in rule.get("resourceNames", ["*"]))

    found: list[tuple[str, ...]] = []
    async for account in session.kube.list_items(path("serviceaccounts", namespace), TOKEN_LABEL):
        key, created = (
            (account["metadata"]["namespace"], account["metadata"]["name"]),
            account["metadata"]["creationTimestamp"],
        )
        found.append((*key, templates_with("launch", key), templates_with("approve", key), created[:10]))
    return found
