"""Generates the chart's values.schema.json from the types in values.yaml and the stricter `RULES` below."""

import json
from typing import Any

Schema = dict[str, Any]
LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
TYPES = {bool: "boolean", int: "integer", str: "string", list: "array"}
# These values are Kubernetes objects or maps, so the schema allows any keys in them.
OPEN = ("resources", "rteResources", "podSecurityContext", "podAnnotations", "podLabels")
# Helm removes a value that is set to null. The templates treat most missing values as empty, but they require these.
NEEDED = {
    "": [
        "image",
        "operator",
        "runnerDefaults",
        "postgresql",
        "externalDatabase",
        "sockets",
        "remote",
        "rbac",
        "networkPolicy",
        "monitoring",
    ],
    "image": ["repository", "tag", "pullPolicy"],
    "operator": ["replicas", "queueMinutes"],
    "runnerDefaults": ["mode", "maxJobs", "drainSeconds", "default", "image", "serviceAccount", "service"],
    "postgresql": ["image", "storage"],
    "postgresql.image": ["repository", "tag"],
    "postgresql.storage": ["size"],
    "externalDatabase": ["key"],
    "sockets": ["service"],
}


def _closed(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _count(least: int = 0) -> Schema:
    return {"type": "integer", "minimum": least}


PULL_POLICIES = ["Always", "IfNotPresent", "Never"]
IMAGE = _closed(
    repository={"type": "string", "minLength": 1},
    tag={"type": ["string", "integer"]},
    pullPolicy={"enum": PULL_POLICIES},
)
REFERENCE = {"type": "string", "pattern": r"^\S*$"}
NAMESPACES = {"type": "array", "items": {"type": "string", "pattern": rf"^(\*|{LABEL})$"}}
RULES: dict[str, Schema] = {
    "image": IMAGE | {"type": ["object", "string"]},
    "imagePullPolicy": {"enum": ["", *PULL_POLICIES]},
    "runAsUser": _count(1),
    "watchNamespaces": NAMESPACES | {"type": ["array", "string"], "pattern": r"^[-a-z0-9*, ]*$"},
    "allowedNamespaces": NAMESPACES,
    "queueMinutes": {"type": ["number", "string"], "minimum": 0, "pattern": r"^[0-9]+(\.[0-9]+)?$"},
    "mode": {"enum": ["database", "outbound", "inbound", "Database", "Outbound", "Inbound"]},
    "autoscaling": _closed(minReplicas=_count(), maxReplicas=_count(1), scaleDownSeconds=_count()),
    "type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
    "appUrl": {"type": "string", "pattern": "^(https://.+)?$"},
    "url": {"type": "string", "pattern": "^(https?://[^\\s#?]+)?$"},
    "env": {"type": "array", "items": {"type": "object", "required": ["name"]}},
}


def _shape(name: str, value: Any) -> Schema:
    if name in RULES:
        return RULES[name]
    if not isinstance(value, dict):
        return _count() if type(value) is int else {"type": TYPES[type(value)]}
    if name in OPEN or not value:
        return {"type": "object"}
    return _closed(**{key: _shape(key, item) for key, item in value.items()})


def schema(values: dict[str, Any]) -> Schema:
    root = _shape("", values)
    parts = root["properties"]
    parts["image"] = parts["postgresql"]["properties"]["image"] = IMAGE
    parts["runnerDefaults"]["properties"]["replicas"] = _count()
    parts["runnerDefaults"]["properties"]["executionEnvironment"]["properties"]["image"] = REFERENCE
    name = {"type": "string", "pattern": f"^{LABEL}$"}
    fetcher = _closed(name={"type": "string"}, namespace=name) | {"type": ["object", "string"], "required": ["name"]}
    pool = _closed(**parts["runnerDefaults"]["properties"], namespace=name, sourcesFrom=fetcher)
    parts["runners"] = {
        "type": "object",
        "propertyNames": {"pattern": f"^{LABEL}$", "maxLength": 24},
        "additionalProperties": pool | {"type": ["object", "null"]},
    }
    parts["global"] = {"type": "object"}  # Helm adds this value when the chart is a subchart.
    # The deep copy separates shared parts of the schema, so that `required` applies in one place only.
    root = json.loads(json.dumps(root))
    for place, names in NEEDED.items():
        part = root
        for key in filter(None, place.split(".")):
            part = part["properties"][key]
        part["required"] = names
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root}
