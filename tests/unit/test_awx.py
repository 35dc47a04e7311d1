"""Tests `troupe import awx`: the manifests that each kind of AWX object becomes, and the report.

The input is the output of `awx export`, or "config as code": variables for the infra.aap_configuration collection.
"""

import random
import re

import pytest
import yaml

from hack.kubernetes import ROOT
from tests.support import awx
from tests.support.awx import ENCRYPTED, Import, config, export, key, node, question, template, workflow
from troupe_core import FILL_IN

CONFIG = ROOT / "tests/fixtures/awx/config.yml"


def env(job):
    return {one["name"]: one["value"] for one in job["env"]}


def test_config_as_code_is_imported_except_for_objects_with_unresolved_jinja(tmp_path):
    imported = Import(tmp_path / "a", CONFIG)
    restart = imported.named("Template")["restart-web"]
    job = restart["spec"]["job"]
    assert restart["metadata"]["namespace"] == "web-mail"
    assert restart["metadata"]["annotations"]["awx.troupe.run/name"] == "Restart | Web"
    assert imported.spec(job["projectRef"]["name"], "Project")["source"]["git"] == {
        "url": "git@git.example:ops.git",
        "ref": "main",
        "secretRef": {"name": "playbooks-git"},
    }
    assert (job["tags"], job["locks"], env(job)["ANSIBLE_BECOME"]) == (["restart", "check"], ["restart-web"], "true")
    assert yaml.safe_load(job["varsYaml"]).items() >= {"greeting": "{{ inventory_hostname }}", "answer": "no"}.items()
    assert [(one["name"], one.get("as")) for one in restart["spec"]["parameters"]] == [
        ("service", None),
        ("limit", "limit"),
        ("ref", "ref"),
    ]
    assert imported.named("Secret")["tickets-env"]["stringData"] == {"TICKET_WORD": f"{FILL_IN}(word)"}
    assert imported.named("ConfigMap")["tickets-plain-env"]["data"] == {"TICKET_URL": "https://tickets.example"}
    files = imported.named("ConfigMap")["fleet-inventory"]["data"]
    assert yaml.safe_load(files["ec2.aws_ec2.yml"]) == {"plugin": "amazon.aws.aws_ec2", "regions": ["eu-west-1"]}
    assert yaml.safe_load(files["hosts.yml"])["all"] == {
        "vars": {"since": "2020-01-31", "motd": "Grüße from {{ inventory_hostname }}"},
        "hosts": {"web1": None},
        "children": {"web": {"hosts": {"web1": None}}},
    }
    (notifier,) = imported.each("Notifier")
    assert notifier["spec"]["selector"]["matchLabels"].items() <= restart["metadata"]["labels"].items()
    weekly = imported.spec("restart-web-weekly", "CronJob")
    assert (weekly["rrule"], weekly["suspend"], weekly["launch"]["parameters"]) == (
        "DTSTART:20240106T050000Z RRULE:FREQ=WEEKLY;BYDAY=SA",
        True,
        {"service": "redis"},
    )
    rules = [(rule["verbs"], rule.get("resourceNames")) for rule in imported.each("Role")[0]["rules"]]
    assert (["get", "launch"], ["restart-web"]) in rules and (["get", "approve"], ["release"]) in rules
    assert imported.each("RoleBinding")[0]["subjects"][0]["name"] == "oidc:Help Desk"

    assert "report" not in imported.named("Template") and "no plain-text value for `deployment`" in imported.entry(
        "Report"
    )
    given = Import(tmp_path / "b", CONFIG, flags=["-e", "deployment=7", "-n", "ops"])
    assert "reports-7" in given.spec("report")["job"]["varsYaml"] and not given.each("Namespace")
    assert "4711" not in str(imported.files) and "absent" in imported.entry("Old")


def test_no_role_gives_more_rights_than_in_awx(tmp_path):
    given = config("""
controller_teams: [{name: ops, organization: A}, {name: ops, organization: B}, {name: desk, organization: A}]
controller_workflows: [{name: Flow, organization: A, simplified_workflow_nodes: [{identifier: a, unified_job_template: Deploy}]}]
controller_roles:
  - {team: ops, lookup_organization: B, organization: B, role: admin}
  - {team: ops, organization: A, role: admin}
  - {team: desk, organization: A, role: execute}
""")
    imported = Import(tmp_path / "apart", given)
    bound = {(one["metadata"]["namespace"], one["subjects"][0]["name"]) for one in imported.each("RoleBinding")}
    assert bound == {("a", "oidc:desk"), ("b", "oidc:B/ops")} and "is ambiguous" in imported.entry("controller_roles 2")
    assert "flow-a" in imported.named("Template")
    assert imported.named("Role")["awx-team-desk"]["rules"][-1]["resourceNames"] == ["deploy", "flow"]
    assert Import(tmp_path / "together", given, flags=["-n", "all"]).named("Role").keys() == {"awx-team-desk"}


def test_the_admin_of_default_gets_no_role_if_its_namespace_has_objects_of_no_organisation(tmp_path):
    role = {"name": "Admin", "content_object": {"name": "Default", "type": "organization"}}
    team = awx.exported("team", "Lab", {"roles": [role]}, organization="Default")
    assert Import(tmp_path / "a", export(team, template())).each("RoleBinding")
    loose = workflow("Loose", node("a", "Deploy"), organization=None)
    imported = Import(tmp_path / "b", export(team, template(), loose))
    assert not imported.each("RoleBinding") and "also holds others' objects" in imported.entry("Lab")


def test_an_optional_password_without_an_answer_is_empty_as_in_awx(tmp_path):
    imported = Import(tmp_path, export(template(survey=[question("word", "password", required=False, default="")])))
    assert yaml.safe_load(imported.spec("deploy")["job"]["varsYaml"])["word"] == "" and not imported.each("Secret")


def test_each_type_of_survey_question_keeps_its_limits_and_its_default(tmp_path):
    survey = [
        question("line", min=2, max=9, default="x"),
        question("page", "textarea", required=False),
        question("count", "integer", min=-1, max="5", default=3),
        question("share", "float", min=None, max=1, default="", required=False),
        question("one", "multiplechoice", choices="a\r\n\nb c\n", default="b c"),
        question("some", "multiselect", choices=["a", "b", "c"], default="a\nc"),
        question("word", "password", default=ENCRYPTED),
    ]
    imported = Import(tmp_path, export(template(survey=survey, extra_vars="share: 0.5\ncount: 9")))
    assert [{key: one[key] for key in one if key != "title"} for one in imported.spec("deploy")["parameters"]] == [
        {"name": "line", "min": 2, "max": 9},
        {"name": "page", "type": "text", "max": 1024, "default": ""},
        {"name": "count", "type": "integer", "min": -1, "max": 5, "default": 3},
        {"name": "share", "type": "number", "max": 1, "optional": True},
        {"name": "one", "choices": ["a", "b c"], "default": "b c"},
        {"name": "some", "type": "list", "choices": ["a", "b", "c"], "default": ["a", "c"]},
        {"name": "word", "type": "secret", "max": 1024, "optional": True},
    ]
    variables = yaml.safe_load(imported.spec("deploy")["job"]["varsYaml"])
    assert (variables["share"], variables["word"]) == (0.5, "{{ secret_deploy_word }}") and "count" not in variables
    assert "its default is not one of its allowed values" in imported.entry("Deploy")


@pytest.mark.parametrize(
    ("objects", "name", "why"),
    [
        ([workflow("Flow", node("gate", success=["a"]), node("a", "Fine"))], "Flow", "an approval that an old"),
        ([workflow("Flow", node("a", key("workflow_job_template", "Flow")))], "Flow", "contains itself"),
        ([workflow("Flow", node("a", "Fine", success=["a"]))], "Flow", "form a cycle"),
        ([workflow("Flow", node("a", "Fine"), node("a", "Fine"))], "Flow", "two of its nodes have the identifier"),
        ([workflow("Flow", node("a", "Fine", condition_nodes=["b"]))], "Flow", "its edges `condition_nodes`"),
        ([workflow("Flow", node("a", "Gone"))], "Flow", "`Gone` is not in the files"),
        ([template(inventory=None)], "Deploy", "it has no inventory"),
        ([template(forks="many")], "Deploy", "`forks` is not a whole number"),
        ([template(survey=[question("no-name")])], "Deploy", "Troupe would refuse it"),
        ([template(credentials=[awx.credential("Mine", "Unknown")])], "Deploy", "`Mine` was not imported"),
        (
            [template(project=key("project", "Disk")), awx.project(), awx.project("Disk", scm_type="")],
            "Deploy",
            "`Disk` was not",
        ),
        (
            [template(inventory=key("inventory", "Smart")), awx.inventory(), awx.inventory("Smart", kind="smart")],
            "Deploy",
            "`Smart` was not",
        ),
    ],
)
def test_an_object_that_would_run_differently_becomes_a_draft_and_the_rest_is_imported(tmp_path, objects, name, why):
    imported = Import(tmp_path, export(template("Fine"), *objects))
    assert re.search(f"Why not:.*{re.escape(why)}", imported.entry(name))
    assert [one["metadata"]["name"] for one in imported.each() if one["kind"] in ("Template", "CronJob")] == ["fine"]
    assert any(why in text for path, text in imported.files.items() if path.endswith(".yaml.draft"))


def test_filled_in_stubs_of_missing_objects_can_be_imported_with_the_input(tmp_path):
    login = awx.credential("Login", "Machine")
    first = Import(tmp_path / "a", lone := {"job_templates": [template(credentials=[login])]})
    stubs = first.files["drafts/missing.yml.draft"]
    assert first.each("Template") and not Import(tmp_path / "b", lone, stubs).each("Template")
    filled = stubs.replace("scm_url: ''", "scm_url: https://git.example/x").replace("{{ a_host }}", "web1")
    imported = Import(tmp_path / "c", lone, filled)
    assert imported.spec("deploy")["job"]["credentials"] == {"sshSecretRef": {"name": "login"}}


def test_a_field_without_an_equivalent_is_reported(tmp_path):
    imported = Import(tmp_path, export(template(novelty=1), workflow("Flow", node("a", "Deploy", oddity=1))))
    assert "Troupe has no equivalent of `novelty`\n" in imported.entry("Deploy")
    assert "the node `a`: Troupe has no equivalent of `oddity`\n" in imported.entry("Flow")


def test_the_report_names_the_variable_that_a_lookup_would_have_set(tmp_path):
    files = awx.config("""build: "{{ lookup('file', playbook_dir) }}" """, extra_vars={"bucket": "b-{{ build }}"})
    assert "no plain-text value for `build`\n" in Import(tmp_path / "a", files).entry("Deploy")
    assert "bucket: b-7" in Import(tmp_path / "b", files, flags=["-e", "build=7"]).spec("deploy")["job"]["varsYaml"]


def test_names_are_valid_and_unique_and_do_not_depend_on_the_order(tmp_path):
    names = [
        "Deploy",
        "deploy",
        "DEPLOY!",
        "デプロイ",
        "バックアップ",
        "-",
        "x" * 200,
        "x" * 200 + "y",
        "Ärger 1.0",
        "../../up",
        "no",
    ]
    objects = [
        *map(template, names),
        workflow("Deploy", node("a", "Deploy")),
        template("Deploy a"),
        template("Other", organization="kube-system"),
    ]
    imported = Import(tmp_path / "a", export(*objects))
    made = imported.each("Template")
    assert len(made) == len(objects) + 1 and "awx-kube-system" in imported.named("Namespace")
    assert all(re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", one["metadata"]["name"]) for one in made)
    assert {one["metadata"]["annotations"]["awx.troupe.run/name"] for one in made} >= {*names}
    random.Random(1).shuffle(objects)
    assert Import(tmp_path / "b", export(*objects)).files == imported.files


def test_a_field_of_any_wrong_type_is_reported_and_stops_nothing_else(tmp_path):
    def places(value):
        """Yield each (container, key) in nested data."""
        for name in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
            yield value, name
            yield from places(value[name])

    rng, clean = random.Random(1), CONFIG.read_text().replace("!unsafe ", "")
    for number in range(40):
        config = yaml.safe_load(clean)
        for holder, name in rng.sample([*places(config)], 12):
            holder[name] = rng.choice([None, True, -7, 1.5, "", "{{ x", "a\nb", [], [[1]], {}, {"name": {"a": []}}])
        assert Import(tmp_path / str(number), yaml.safe_dump(config)).report.startswith("# Import from AWX")
