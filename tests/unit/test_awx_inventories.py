"""Tests the Projects, Inventories and pools that `troupe import awx` writes, and the Templates' references to them."""

import pytest
import yaml

from tests.support import awx
from tests.support.awx import Import, config, export, exported, key, node, template, workflow
from troupe_core import FILL_IN
from troupe_core.api.awx import CALLBACK_KEY_ANNOTATION, ID_ANNOTATION, NAME_ANNOTATION, hash_callback_key


def source(name, inventory="Fleet", **fields):
    return exported("inventory_source", name, inventory=key("inventory", inventory), **fields)


def in_project(name, path, **fields):
    return source(path, source="scm", source_project=key("project", name), source_path=path, **fields)


def annotations(imported, kind="Template"):
    return {name: one["metadata"]["annotations"] for name, one in imported.named(kind).items()}


def test_an_inventory_from_another_project_refers_to_that_project(tmp_path):
    projects = awx.project(), awx.project("CMDB", scm_url="https://git.example/cmdb", allow_override=True)
    hosts = in_project("CMDB", "production", scm_branch="live", source_vars="STAGE: live\nAPI_TOKEN: S3cret-1")
    imported = Import(tmp_path, export(*projects, awx.inventory(hosts=()), hosts, template()))
    job = imported.spec("deploy")["job"]
    assert (job["projectRef"], job["inventory"]) == ({"name": "playbooks"}, {"refs": [{"name": "fleet"}]})
    assert imported.spec("cmdb", "Project") == {"source": {"git": {"url": "https://git.example/cmdb"}}}
    assert imported.spec("fleet", "Inventory") == {
        "projectRef": {"name": "cmdb", "ref": "live"},
        "paths": ["production"],
        "envFrom": [{"secretRef": {"name": "production-env"}}],
        "env": [{"name": "STAGE", "value": "live"}],
    }


def test_sources_that_need_other_projects_or_credentials_become_inventories_of_their_own(tmp_path):
    logins = [awx.credential(name, "Amazon Web Services", username=name, password=awx.ENCRYPTED) for name in "AB"]
    clouds = [source(f"z {one['name']}", source="ec2", credential=one["natural_key"]) for one in logins]
    projects = awx.project(), awx.project("CMDB", scm_url="https://git.example/cmdb")
    sources = in_project("Playbooks", "a"), in_project("CMDB", "b"), *clouds
    imported = Import(tmp_path, export(*logins, *projects, *sources, template()))
    names = [ref["name"] for ref in imported.spec("deploy")["job"]["inventory"]["refs"]]
    assert [[path.rpartition("/")[2] for path in imported.spec(name, "Inventory")["paths"]] for name in names] == [
        ["hosts.yml", "a"],
        ["b", "z-a.aws_ec2.yml"],
        ["z-b.aws_ec2.yml"],
    ]


@pytest.mark.parametrize("has_source", [True, False])
def test_a_constructed_inventory_reads_its_inputs_and_then_its_own_file(tmp_path, has_source):
    settings = {"limit": "old", "source_vars": {"plugin": "constructed", "groups": {"old": "age > 3"}}}
    built = {"name": "Built", "organization": "A", "kind": "constructed", "input_inventories": ["i"]}
    lists = {"controller_inventories_more": [built if has_source else built | settings]}
    lists["controller_inventory_sources"] = [{"name": "Auto", "inventory": "Built"} | settings] * has_source
    imported = Import(tmp_path, config(yaml.safe_dump(lists), inventory="Built"))
    spec = imported.spec("built", "Inventory")
    (own_file,) = imported.named("ConfigMap")["built-inventory"]["data"].items()
    assert spec["paths"] == ["$(TROUPE_FILES)/i-inventory/hosts.yml", f"$(TROUPE_FILES)/built-inventory/{own_file[0]}"]
    assert spec["limit"] == "old" and yaml.safe_load(own_file[1]) == settings["source_vars"]
    assert imported.spec("deploy")["job"]["inventory"] == {"refs": [{"name": "built"}]}


def test_a_prompt_offers_only_the_inventories_that_every_launcher_may_use(tmp_path):
    lists = """
controller_inventories_more:
  - {name: Staging, organization: A}
  - {name: Production, organization: A}
  - {name: DMZ, organization: A, instance_groups: [dmz]}
  - {name: Foreign, organization: B}
controller_roles:
  - {teams: [desk, ops], job_template: Deploy, role: execute}
  - {teams: [desk, ops], inventories: [Staging, DMZ, Foreign], role: use}
  - {team: ops, inventory: Production, role: use}"""
    imported = Import(tmp_path, config(lists, ask_inventory_on_launch=True, use_fact_cache=True))
    spec = imported.spec("deploy")
    (parameter,) = spec["parameters"]
    assert (parameter["as"], parameter["choices"], parameter["optional"]) == ("inventory", ["staging", "i"], True)
    assert "it does not offer `DMZ`, `Production` at launch" in imported.entry("Deploy")
    assert "factCache" not in spec["job"] and "awx_inventory_name" not in spec["job"]["varsYaml"]


def test_without_roles_the_report_says_that_a_prompt_offers_every_inventory(tmp_path):
    lists = "controller_inventories_more: [{name: Production, organization: A}]"
    imported = Import(tmp_path, config(lists, ask_inventory_on_launch=True))
    assert "whoever may launch it can choose any of `production`" in imported.entry("Deploy")


def test_the_inventory_must_be_chosen_if_a_template_or_a_step_has_none(tmp_path):
    job = template(inventory=None, ask_inventory_on_launch=True)
    imported = Import(tmp_path, export(job, workflow("Flow", node("a", "Deploy"), ask_inventory_on_launch=True)))
    for name in ("deploy", "flow", "flow-a"):
        (parameter,) = imported.spec(name)["parameters"]
        assert parameter["choices"] == ["fleet"] and not parameter.get("optional")


def test_a_template_is_written_although_what_it_refers_to_is_in_another_file(tmp_path):
    whole = yaml.safe_load(config(credentials=["Prod SSH", "AWS", "Tickets"], execution_environment="RHEL 8"))
    alone = Import(tmp_path / "a", {"controller_templates": whole.pop("controller_templates")})
    job, rest = alone.spec("deploy")["job"], Import(tmp_path / "b", whole)
    assert job["projectRef"]["name"] in rest.named("Project")
    assert job["inventory"]["refs"][0]["name"] in rest.named("Inventory")
    assert job["runnerRef"] == {"name": "rhel-8"} and "the Project `p` in `a`" in alone.entry("Deploy")
    assert job["credentials"] == {"sshSecretRef": {"name": "prod-ssh"}}
    assert [one["secretRef"]["name"] for one in job["envFrom"]] == ["aws-env", "tickets-env"]
    assert all(FILL_IN in str(one["stringData"]) for one in alone.each("Secret"))


def test_each_execution_environment_becomes_a_pool_in_each_namespace_that_uses_it(tmp_path):
    def environment(name, **fields):
        return exported(
            "execution_environment", name, organization=None, image=f"registry.example/{name[:3]}", **fields
        )

    rhel = key("execution_environment", "RHEL 8", None)
    objects = export(
        environment("RHEL 8", pull="missing"),
        *map(
            environment, ("AWX EE (24.6.1)", "AWX EE (latest)", "Control Plane Execution Environment", "Own", "Spare")
        ),
        awx.project(),
        awx.project("Special", default_environment=key("execution_environment", "Own", None)),
        template("Named", execution_environment=rhel),
        template("Other", execution_environment=rhel, organization="Web"),
        template("Inherited", project=key("project", "Special")),
        template("Plain"),
    )
    imported = Import(tmp_path, objects)
    pools = yaml.safe_load(imported.files["pools.values"])["runners"]
    runners = {name: one["spec"]["job"]["runnerRef"]["name"] for name, one in imported.named("Template").items()}
    assert runners == {"named": "rhel-8", "other": "web-rhel-8", "inherited": "own", "plain": "awx-ee-latest"}
    assert pools.keys() == {*runners.values(), "spare"}
    assert pools["web-rhel-8"] == {
        "executionEnvironment": {"image": "registry.example/RHE", "imagePullPolicy": "IfNotPresent"},
        "namespace": "web",
        "default": False,
        "autoscaling": {"minReplicas": 0, "maxReplicas": 5},
    }
    assert "pools.values" not in Import(tmp_path, export(template()), flags=["--replace"]).files


def test_only_the_template_itself_has_its_name_id_and_callback_in_awxs_api(tmp_path):
    job = template(id=7, host_config_key="a-key-of-sixteen", ask_limit_on_launch=True)
    others = workflow("Flow", node("a", "Deploy"), id=8), awx.schedule("Wide", job, limit="db"), awx.inventory(id=3)
    imported = Import(tmp_path, export(job, *others, template("Weak", host_config_key="too-short")))
    found = annotations(imported)
    assert [name for name, one in found.items() if one[NAME_ANNOTATION] == "Deploy"] == ["deploy"]
    assert {name: one[ID_ANNOTATION] for name, one in found.items() if ID_ANNOTATION in one} == {
        "deploy": "7",
        "flow": "8",
    }
    assert annotations(imported, "Inventory")["fleet"][ID_ANNOTATION] == "3"
    assert [one[CALLBACK_KEY_ANNOTATION] for one in found.values() if CALLBACK_KEY_ANNOTATION in one] == [
        hash_callback_key("a-key-of-sixteen")
    ]
    assert "16 characters or more" in imported.entry("Weak")
