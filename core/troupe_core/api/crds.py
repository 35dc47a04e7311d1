"""Turns the resource models into CustomResourceDefinitions."""

from typing import Any

from pydantic import BaseModel

from troupe_core import API_VERSION, GROUP
from troupe_core.api.common import validations
from troupe_core.api.cronjob import CronJobSpec, CronJobStatus
from troupe_core.api.job import MUTABLE_FIELDS, JobSpec, JobStatus
from troupe_core.api.runner import RunnerSpec, RunnerStatus

Schema = dict[str, Any]
ANY_FIELDS = "x-kubernetes-preserve-unknown-fields"


def _structural(node: Schema, definitions: Schema) -> Schema:
    """Kubernetes takes neither references nor null alternatives."""
    if "anyOf" in node:
        (alternative,) = (option for option in node["anyOf"] if option.get("type") != "null")
        return _structural(alternative | {key: node[key] for key in node if key != "anyOf"}, definitions)
    if "$ref" in node:
        target = definitions[node["$ref"].rpartition("/")[2]]
        return _structural(target | {key: node[key] for key in node if key != "$ref"}, definitions)
    schema = {key: value for key, value in node.items() if key not in ("title", "$defs") and value is not None}
    if "properties" in schema:
        schema["properties"] = {name: _structural(item, definitions) for name, item in schema["properties"].items()}
        schema.pop("default", None)
    if "items" in schema:
        schema["items"] = _structural(schema["items"], definitions)
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema[ANY_FIELDS] = True
    return schema


def _schema(model: type[BaseModel], description: str) -> Schema:
    schema = model.model_json_schema()
    return _structural(schema, schema.get("$defs", {})) | {"description": description}


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Schema:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _crd(
    kind: str, description: str, spec: Schema, status: type[BaseModel], columns: list[Schema], name_limit: int = 253
) -> Schema:
    singular = kind.lower()
    # Without this default, kstatus takes an object that no operator has seen for finished.
    status_schema = _schema(status, "What the operator has observed.") | {"default": {"observedGeneration": -1}}
    metadata = {"type": "object", "properties": {"name": {"type": "string", "maxLength": name_limit}}}
    schema = {
        "type": "object",
        "description": description,
        "required": ["spec"],
        "properties": {"metadata": metadata, "spec": spec, "status": status_schema},
    }
    names = {"kind": kind, "singular": singular, "plural": f"{singular}s", "categories": ["troupe"]}
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | {"shortNames": [f"t{singular}", f"t{singular}s"]},
            "versions": [version],
        },
    }


def _immutability(names: list[str]) -> Schema:
    """A rule for the spec, because a rule on a field does not see that field's removal.

    The API server runs it at every write, status included, and copies the spec's schema for each field that it reads.
    So it is one rule, which first compares the whole.
    """
    # `dyn` reaches `vars`, whose values have no type. The lists spare it a cost estimate that would have no bound.
    test = "(has({new}) ? has({old}) && [{new}] == [{old}] : !has({old}))"
    kept = {name: test.format(new=f"dyn(self).{name}", old=f"dyn(oldSelf).{name}") for name in names}
    first_changed = "".join(f"!{kept[name]} ? '{name}' : " for name in names)
    return {
        "rule": f"self == oldSelf || {' && '.join(kept.values())}",
        "messageExpression": f"({first_changed}'spec') + ' cannot change; create a new Job'",
    }


def _job() -> Schema:
    spec = _schema(JobSpec, f"What to run. Only {', '.join(MUTABLE_FIELDS)} may change.")
    fields = spec["properties"]
    # As a map: of an object's unknown fields, the API server would take a renamed one for unchanged.
    del fields["vars"][ANY_FIELDS]
    fields["vars"]["additionalProperties"] = {ANY_FIELDS: True, "nullable": True}
    spec["x-kubernetes-validations"].append(_immutability([name for name in fields if name not in MUTABLE_FIELDS]))
    # Removing `abort` gives it its default, so its own rule sees that too.
    fields["abort"] |= validations(("self || !oldSelf", "an abort cannot be taken back"))
    columns = [
        _column("Phase", ".status.phase"),
        _column("Reason", ".status.reason"),
        _column("Runner", ".status.runner"),
        _column("Hosts", ".status.hosts.total", "integer"),
        _column("Replica", ".status.replica", wide=True),
        _column("Attempts", ".status.attempts", "integer", wide=True),
        _column("Message", ".status.message", wide=True),
    ]
    return _crd("Job", "One execution of an Ansible playbook.", spec, JobStatus, columns)


def _runner() -> Schema:
    columns = [
        _column("Mode", ".spec.mode"),
        _column("Default", ".spec.default", "boolean"),
        _column("Replicas", ".status.readyReplicas", "integer"),
        _column("Slots", ".status.slots", "integer"),
        _column("Running", ".status.running", "integer"),
        _column("Queued", ".status.queued", "integer"),
        _column("State", '.status.conditions[?(@.type=="Reconciling")].reason'),
        _column("URL", ".spec.url", wide=True),
        _column("Fingerprint", ".status.fingerprint", wide=True),
    ]
    spec = _schema(RunnerSpec, "How to reach the pool and who may use it.")
    return _crd("Runner", "A pool of RTE replicas that runs Jobs.", spec, RunnerStatus, columns)


def _cron_job() -> Schema:
    columns = [
        _column("Schedule", ".spec.schedule"),
        _column("Timezone", ".spec.timeZone"),
        _column("Suspend", ".spec.suspend", "boolean"),
        _column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        _column("Last", ".status.lastScheduleTime", "date"),
        _column("Next", ".status.nextScheduleTime"),
    ]
    spec = _schema(CronJobSpec, "When to create which Job.")
    # The name is a label's value on each Job.
    return _crd("CronJob", "Creates a Job on a schedule.", spec, CronJobStatus, columns, name_limit=63)


def definitions() -> list[Schema]:
    return [_job(), _runner(), _cron_job()]


def schema_of(definition: Schema) -> Schema:
    schema: Schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def fields(schema: Schema, prefix: str = "") -> dict[str, Schema]:
    """Every field of a schema, by its dotted path."""
    found = {}
    for name, field in schema.get("properties", {}).items():
        path = prefix + name
        found[path] = field
        found |= fields(field["items"], f"{path}[].") if "items" in field else fields(field, f"{path}.")
    return found


def missing_from(openapi: Schema) -> list[str]:
    """The kinds and fields of this release that a cluster's OpenAPI document for the group lacks."""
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


def outdated(missing: list[str]) -> str:
    listed = ", ".join(missing[:3]) + (" and more" if len(missing) > 3 else "")
    command = "helm show crds charts/troupe | kubectl apply --server-side --force-conflicts -f -"
    return f"the cluster's CRDs lack {listed}; upgrade them with: {command}"
