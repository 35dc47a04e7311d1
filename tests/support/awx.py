"""Builds input for `troupe import awx`, mostly in the form that `awx export` writes, and runs the import."""

import json

import yaml
from click.testing import CliRunner

from troupe_cli.main import troupe

ENCRYPTED = "$encrypted$"
# An export names each list by its kind's plural, except for this one.
LISTS = {"inventory": "inventory"}


def key(kind, name, organization="Ops", **more):
    """Return a natural key, by which an export refers to an object."""
    owner = {"organization": organization and {"name": organization, "type": "organization"}}
    return {"name": name, "type": kind} | ({} if kind in ("organization", "credential_type") else owner) | more


def exported(kind, name, /, related=None, organization="Ops", **fields):
    """Return an object of any kind as an export has it."""
    natural = key(kind, name, organization, **{one: fields[one] for one in ("credential_type",) if one in fields})
    naming = {"name": name, "description": ""} | {one: natural[one] for one in ("organization",) if one in natural}
    # AWX derives a job template's organisation from its project, so only the key has it.
    naming.pop("organization" if kind == "job_template" else "", None)
    return naming | fields | {"related": related or {}, "natural_key": natural}


def project(name="Playbooks", **fields):
    usual = {
        "scm_type": "git",
        "scm_url": "https://git.example/ops.git",
        "scm_branch": "",
        "scm_update_on_launch": True,
    }
    return exported("project", name, **usual | fields)


def inventory(name="Fleet", hosts=("web1",), groups=(), **fields):
    own = key("inventory", name, fields.get("organization", "Ops"))
    listed = [{"inventory": own, "enabled": True} | ({"name": one} if isinstance(one, str) else one) for one in hosts]
    return exported(
        "inventory",
        name,
        {"hosts": listed, "groups": [{"inventory": own} | one for one in groups]},
        **{"kind": ""} | fields,
    )


def credential(name, kind, **inputs):
    return exported("credential", name, credential_type=key("credential_type", kind), inputs=inputs)


def question(variable, kind="text", **more):
    """Return a question for a survey."""
    usual = {"question_name": variable.title(), "question_description": "", "required": True, "default": ""}
    return usual | {"variable": variable, "type": kind, "min": 0, "max": 1024, "choices": ""} | more


def _launchable(kind, name, survey, related, fields):
    survey_spec = {"name": "", "description": "", "spec": survey} if survey else {}
    usual = {"extra_vars": "", "survey_enabled": bool(survey), "allow_simultaneous": False, "webhook_service": ""}
    return exported(kind, name, {"survey_spec": survey_spec} | (related or {}), **usual | fields)


def template(name="Deploy", survey=(), related=None, credentials=(), **fields):
    usual = {"job_type": "run", "playbook": "site.yml", "limit": "", "forks": 0, "job_slice_count": 1, "timeout": 0}
    usual |= {"project": key("project", "Playbooks"), "inventory": key("inventory", "Fleet")}
    related = {"credentials": [one["natural_key"] for one in credentials]} | (related or {})
    return _launchable("job_template", name, [*survey], related, usual | fields)


def node(identifier, runs=None, approval=None, success=(), failure=(), always=(), **fields):
    """Return a workflow node.

    `runs` is a job template's name or a natural key, and `approval` is an approval's timeout.
    """

    def keys(names):
        return [{"identifier": name, "type": "workflow_job_template_node"} for name in names]

    related = {"success_nodes": keys(success), "failure_nodes": keys(failure), "always_nodes": keys(always)}
    related |= {} if approval is None else {"create_approval_template": {"name": "Go?", "timeout": approval}}
    target = {"unified_job_template": key("job_template", runs) if isinstance(runs, str) else runs} if runs else {}
    usual = {"identifier": identifier, "extra_data": {}, "limit": None, "all_parents_must_converge": False}
    return usual | target | fields | {"related": related}


def workflow(name, *nodes, survey=(), related=None, **fields):
    related = {"workflow_nodes": [*nodes]} | (related or {})
    return _launchable("workflow_job_template", name, [*survey], related, {"inventory": None, "limit": None} | fields)


def schedule(name, target, rrule="DTSTART;TZID=Europe/Berlin:20240101T043000 RRULE:FREQ=DAILY;INTERVAL=1", **fields):
    natural = {"name": name, "unified_job_template": target["natural_key"], "type": "schedule"}
    usual = {"name": name, "rrule": rrule, "enabled": True, "extra_data": {}, "limit": None}
    return usual | {"unified_job_template": target["natural_key"], "natural_key": natural} | fields


def export(*objects):
    """Return an export with these objects. It has a default project and inventory, unless `objects` has some."""
    lists = {}
    for one in objects:
        kind = one["natural_key"]["type"]
        lists.setdefault(LISTS.get(kind, f"{kind}s"), []).append(one)
    return {"projects": [project()], "inventory": [inventory()]} | lists


def config(lists="", **fields):
    """Return config as code (variables for infra.aap_configuration) with one job template, followed by `lists`."""
    job = {"name": "Deploy", "organization": "A", "project": "p", "inventory": "i", "playbook": "site.yml"} | fields
    return f"""
controller_projects: [{{name: p, organization: A, scm_type: git, scm_url: "https://git.example/p"}}]
controller_inventories: [{{name: i, organization: A, hosts: [{{name: postgres-01}}]}}]
controller_templates: [{json.dumps(job)}]
{lists}"""


class Import:
    """Runs `troupe import awx` in this process, checks its exit code, and holds the files that it wrote."""

    def __init__(self, folder, *inputs, flags=(), code=0):
        """Each input is a path, or the content of a file as a dict, text or bytes."""
        folder.mkdir(exist_ok=True)
        paths = [one if hasattr(one, "exists") else folder / f"input-{number}" for number, one in enumerate(inputs)]
        for path, content in zip(paths, inputs, strict=True):
            if path is not content:
                text = json.dumps(content) if isinstance(content, dict) else content
                path.write_bytes(text.encode() if isinstance(text, str) else text)
        self.folder = folder / "out"
        argv = ["import", "awx", *map(str, paths), "-d", str(self.folder), *flags]
        result = CliRunner().invoke(troupe, argv, catch_exceptions=False)
        assert result.exit_code == code, result.output
        self.printed = result.output
        found = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        self.files = {str(path.relative_to(self.folder)): path.read_text() for path in found}
        self.report = self.files.get("report.md")

    def each(self, kind=None, under=("manifests/", "secrets/")):
        """Return the manifests and Secrets, without drafts, optionally of one kind."""
        bodies = (
            yaml.load(text, yaml.CSafeLoader)
            for name, text in self.files.items()
            if name.startswith(under) and ".yaml" in name
        )
        return [body for body in bodies if kind in (None, body["kind"])]

    def named(self, kind):
        """Return the manifests of one kind, by name."""
        return {body["metadata"]["name"]: body for body in self.each(kind)}

    def spec(self, name, kind="Template"):
        return self.named(kind)[name]["spec"]

    def entry(self, name):
        """Return the report's entry for the object with this name."""
        return next(
            part
            for part in self.report.split("\n### ")[1:]
            if f" `{name}`" in part.partition("\n")[0].partition(" of ")[0]
        )
