"""Says in words where the files of a Job, a Project or an Inventory come from, for the command and the console."""

from troupe_core.api.job import Job
from troupe_core.api.resource import Body


def describe_source(spec: Body) -> str | None:
    """Describes the `source` or the `projectRef` of a spec, given as JSON. Returns None if it has neither."""
    source = spec.get("projectRef") or spec.get("source") or {}
    if "name" in source:
        place, ref = f"the Project {source['name']}", source.get("ref")
    elif "git" in source:
        place, ref = source["git"]["url"], source["git"].get("ref")
    elif "configMapRef" in source:
        place, ref = f"the ConfigMap {source['configMapRef']['name']}", None
    elif "local" in source:
        place, ref = f"the RTE's folder {source['local']['path']}", None
    else:
        return None
    folder = f", folder {source['directory']}" if "directory" in source else ""
    return f"{place} at {ref}{folder}" if ref else f"{place}{folder}"


def describe_inventory(spec: Body) -> str:
    """Describes the parts of an Inventory's spec, in the order in which Ansible reads them."""
    files = " in ".join(filter(None, (", ".join(spec.get("paths", [])), describe_source(spec))))
    config_map = f"the ConfigMap {spec['configMapRef']['name']}" if "configMapRef" in spec else ""
    return "; ".join(filter(None, (config_map, files if "paths" in spec else "", "inline" if "inline" in spec else "")))


def inventories_of(job: Job) -> dict[str, str | None]:
    """Returns the names of the Job's Inventories, in their order, each with its commit if that is known."""
    given = job.body["spec"].get("inventory", {})
    names = dict.fromkeys(one["name"] for one in (*given.get("resolved", []), *given.get("refs", [])))
    return names | {one.name: one.revision for one in job.status.inventories or []}
