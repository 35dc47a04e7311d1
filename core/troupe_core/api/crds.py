"""Generates the CustomResourceDefinitions from the resource models, and checks whether a cluster's are up to date."""

from typing import Any

from pydantic import BaseModel

from troupe_core import API_VERSION, GROUP
from troupe_core.api.common import ANY_FIELDS
from troupe_core.api.kinds import KINDS
from troupe_core.api.resource import AnyResource, Column

Schema = dict[str, Any]
AGE = Column("Age", ".metadata.creationTimestamp", "date")


def _to_structural_schema(node: Schema, definitions: Schema) -> Schema:
    """Converts Pydantic's JSON Schema to a Kubernetes structural schema, which has no `$ref`, `const` or null."""
    if "anyOf" in node:
        (alternative,) = (option for option in node["anyOf"] if option.get("type") != "null")
        return _to_structural_schema(alternative | {key: node[key] for key in node if key != "anyOf"}, definitions)
    if "$ref" in node:
        target = definitions[node["$ref"].rpartition("/")[2]]
        return _to_structural_schema(target | {key: node[key] for key in node if key != "$ref"}, definitions)
    schema = {key: value for key, value in node.items() if key not in ("title", "$defs") and value is not None}
    if "properties" in schema:
        properties = {name: _to_structural_schema(item, definitions) for name, item in schema["properties"].items()}
        schema["properties"] = properties
        schema.pop("default", None)
        # The API server drops an empty map, and server-side apply would report that difference as a conflict.
        if not properties:
            del schema["properties"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "items" in schema:
        schema["items"] = _to_structural_schema(schema["items"], definitions)
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema[ANY_FIELDS] = True
    return schema


def _build_schema(model: type[BaseModel], description: str) -> Schema:
    schema = model.model_json_schema()
    return _to_structural_schema(schema, schema.get("$defs", {})) | {"description": description}


def _build_column(column: Column) -> Schema:
    priority = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.path, **priority}


def _build_crd(kind: type[AnyResource]) -> Schema:
    singular = kind.kind.lower()
    kind.refine_schema(spec := _build_schema(kind.spec_model, kind.spec_description))
    status_schema = _build_schema(kind.status_model, "What the operator has observed.")
    # Without this default, Helm and Flux (through kstatus) would count an object as ready before the operator sees it.
    status_schema["default"] = {"observedGeneration": -1}
    metadata = {"type": "object", "properties": {"name": {"type": "string", "maxLength": kind.name_limit}}}
    schema = {
        "type": "object",
        "description": kind.__doc__,
        "required": ["spec"],
        "properties": {"metadata": metadata, "spec": spec, "status": status_schema},
    }
    names = {"kind": kind.kind, "singular": singular, "plural": kind.plural, "categories": ["troupe"]}
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [_build_column(column) for column in (*kind.columns, AGE)],
        "schema": {"openAPIV3Schema": schema},
    } | ({"selectableFields": [{"jsonPath": path} for path in kind.selectable]} if kind.selectable else {})
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | {"shortNames": kind.short_names()},
            "versions": [version],
        },
    }


def definitions() -> list[Schema]:
    return [*map(_build_crd, KINDS)]


def schema_of(definition: Schema) -> Schema:
    schema: Schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def fields(schema: Schema, prefix: str = "") -> dict[str, Schema]:
    """Returns every field of a schema, nested ones included, by its dotted path."""
    found = {}
    for name, field in schema.get("properties", {}).items():
        path = prefix + name
        found[path] = field
        found |= fields(field["items"], f"{path}[].") if "items" in field else fields(field, f"{path}.")
    return found


def find_missing_fields(openapi: Schema) -> list[str]:
    """Lists the kinds and fields of this release that the cluster's OpenAPI document for troupe.run lacks."""
    missing = []
    for definition in definitions():
        kind = definition["spec"]["names"]["kind"]
        served = openapi.get("components", {}).get("schemas", {}).get(f"run.troupe.v1alpha1.{kind}")
        if served is None:
            missing.append(kind)
        else:
            lacking = fields(schema_of(definition)).keys() - fields(served).keys()
            missing += sorted(f"{kind}.{path}" for path in lacking if not path.startswith("metadata"))
    return missing


def explain_outdated(missing: list[str]) -> str:
    """Returns the message that tells the user which fields the cluster's CRDs lack, and how to upgrade them."""
    listed = ", ".join(missing[:3]) + (" and more" if len(missing) > 3 else "")
    command = "helm show crds charts/troupe | kubectl apply --server-side --force-conflicts -f -"
    return f"the cluster's CRDs lack {listed}; upgrade them with: {command}"
