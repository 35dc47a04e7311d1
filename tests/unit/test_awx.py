"""Tests `troupe import awx`: the manifests that each kind of AWX object becomes, the report, and that no secret leaks.

The input is the output of `awx export`, or "config as code": variables for the infra.aap_configuration collection.
"""

import json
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


def test_no_secret_is_written_wherever_it_is_in_the_input(tmp_path):
    words = (f"S3cret-{number:02}-x" for number in range(99))
    reused = next(words)
    custom = awx.exported(
        "credential_type",
        "Mine",
        inputs={"fields": [{"id": "word", "secret": True, "default": next(words)}, {"id": "more", "secret": True}]},
        injectors={
            "env": {"A": "{{ word }}", "B": "{{ more | b64encode }}", "API_TOKEN": next(words)},
            "extra_vars": {"a": {"b": "{{ more }}"}},
        },
    )
    credentials = [
        awx.credential("Login", "Machine", username="me", password=reused, become_password=next(words)),
        awx.credential("Own", "Mine", more=next(words)),
    ]
    variables = {"db": {"adminPassword": next(words), "url": f"postgres://me:{next(words)}@db/x"}, "pin": 47114711}
    variables |= {"harmless": reused, "users": [{"name": "a", "password": next(words)}], "password_file": "/etc/x"}
    variables |= {
        "pem": f"-----BEGIN RSA PRIVATE KEY-----\n{next(words).replace('-', '')}\n-----END RSA PRIVATE KEY-----"
    }
    variables |= {name: next(words) for name in ("vault_secret_id", "ssh_key", "rootpw", "teams_webhook_url")}
    variables |= {"passwords": {"ann": next(words)}, "env": [{"name": "DB_PASSWORD", "value": next(words)}]}
    variables |= {"dsn": f"Server=a;Pwd={next(words)};", "a_token": f"{{{{ b | default('{next(words)}') }}}}"}
    survey = [question("word", "password", default=next(words)), question("api_token", default=next(words))]
    settings = {"url": f"https://hooks.example/{next(words)}", "headers": {"X-Key": next(words)}}
    job = template(
        survey=survey,
        credentials=credentials,
        extra_vars=yaml.safe_dump(variables),
        host_config_key=next(words),
        description=f"log in with {reused}",
        related={"notification_templates_error": [key("notification_template", "Hook")]},
        ask_variables_on_launch=True,
    )
    flow = workflow(
        "Flow", node("a", "Deploy", extra_data={"word": next(words)}), extra_vars=json.dumps({"secret": next(words)})
    )
    objects = export(
        *(
            custom,
            *credentials,
            job,
            flow,
            template(f"Named {reused}", limit=reused),
            template("Broken", extra_vars=f"a: [{next(words)}"),
        ),
        awx.project(scm_url=f"https://me:{next(words)}@git.example/ops.git"),
        awx.inventory(hosts=[{"name": "a", "variables": f"ansible_ssh_pass: {next(words)}"}]),
        awx.exported(
            "inventory_source",
            "VMs",
            source="vmware",
            inventory=key("inventory", "Fleet"),
            source_vars=f"password: {next(words)}",
        ),
        awx.exported("notification_template", "Hook", notification_type="webhook", notification_configuration=settings),
        awx.schedule("Nightly", job, extra_data={"word": next(words)}),
    )
    imported = Import(tmp_path, objects)
    assert (
        re.findall(
            "(?i).*(?:S3cret|47114711).*", "\n".join([*imported.files, *imported.files.values(), imported.printed])
        )
        == []
    )
    assert imported.named("Template").keys() == {"deploy", "deploy-nightly", "flow", "flow-a"}
    spec = imported.spec("deploy")
    assert {"name": "password_file", "default": "/etc/x"} in spec["parameters"]
    assert imported.spec("playbooks", "Project")["source"]["git"]["url"] == "https://git.example/ops.git"
    assert [(one["type"], one["optional"]) for one in spec["parameters"][:2]] == [("secret", True)] * 2
    assert all(FILL_IN in str(secret["stringData"]) for secret in imported.each("Secret"))


def test_no_secret_leaks_through_jinja_and_harmless_values_with_similar_names_are_kept(tmp_path):
    hidden = {"a": "mysql -p{{ db_password }}", "b": "{{ my_token | upper }}", "c": "it is {{ pin }}"}
    plain = {"sshd_password_authentication": "no", "token_lifetime": 3600, "secret": {"namespace": "production"}}
    path = "playbooks/services/restart_application_server.yml"
    given = config("my_token: S3cret-1\npin: S3c", playbook=path, extra_vars=hidden | plain | {"db_pass": "postgres"})
    imported = Import(tmp_path, given, flags=["-e", "db_password=S3cret-2"])
    assert re.findall("(?i).*S3c.*", "\n".join(imported.files.values())) == []
    assert (
        yaml.load(imported.spec("deploy")["job"]["varsYaml"].replace("!unsafe", ""), yaml.SafeLoader).items()
        > plain.items()
    )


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


def test_schedules_with_the_same_name_are_told_apart_by_what_they_run(tmp_path):
    job, project = template("Playbooks"), awx.project()
    imported = Import(tmp_path, export(job, awx.schedule("Nightly", job), awx.schedule("Nightly", project)))
    assert imported.named("CronJob").keys() == {"playbooks-nightly"}


def test_an_optional_password_without_an_answer_is_empty_as_in_awx(tmp_path):
    imported = Import(tmp_path, export(template(survey=[question("word", "password", required=False, default="")])))
    assert yaml.safe_load(imported.spec("deploy")["job"]["varsYaml"])["word"] == "" and not imported.each("Secret")


def test_a_folders_other_files_and_duplicate_objects_are_reported(tmp_path):
    (folder := tmp_path / "in").mkdir()
    files = {
        "a.yml": config(limit="prod"),
        "b.yml": config(),
        "site.yml": "- hosts: all",
        "x.yml": "$ANSIBLE_VAULT;1.1",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    imported = Import(tmp_path, folder)
    assert "defined twice, with different `limit`" in imported.entry("Deploy") and "encrypted" in imported.entry(
        "x.yml"
    )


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


def test_a_schedule_that_sets_more_than_parameters_gets_a_template_of_its_own(tmp_path):
    job = template(survey=[question("word")], ask_limit_on_launch=True, limit="web")
    schedules = [
        awx.schedule("Plain", job, extra_data={"word": "a"}),
        awx.schedule("Wide", job, extra_data={"word": "{{ b }}"}, limit="db*"),
        awx.schedule("Mute", job),
    ]
    job["related"]["schedules"] = schedules
    imported = Import(tmp_path, export(job, *schedules))
    launches = {name: one["spec"]["launch"] for name, one in imported.named("CronJob").items()}
    assert launches == {
        "deploy-plain": {"templateRef": {"name": "deploy"}, "parameters": {"word": "a"}},
        "deploy-wide": {"templateRef": {"name": "deploy-wide"}},
    }
    wide = imported.spec("deploy-wide")["job"]
    assert (wide["limit"], wide["locks"]) == ("db*", ["deploy"]) and "word: !unsafe '{{ b }}'" in wide["varsYaml"]
    assert "no answer to the required question `word`" in imported.entry("Mute")


def test_a_schedule_keeps_its_rule_and_zone_unless_it_could_never_run(tmp_path):
    start, job = "DTSTART;TZID=Asia/Tokyo:20240101T043017", template()
    rules = {
        "once": f"{start} RRULE:FREQ=MINUTELY;INTERVAL=1;COUNT=1",
        "fortnight": f"{start} RRULE:INTERVAL=2;FREQ=WEEKLY;BYDAY=TU;UNTIL=20300101T000000Z",
        "weekdays": f"{start} RRULE:INTERVAL=45;FREQ=MINUTELY EXRULE:INTERVAL=1;FREQ=MINUTELY;BYDAY=SA,SU",
    }
    never = awx.schedule("never", job, f"{start} RRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30")
    imported = Import(tmp_path, export(job, never, *(awx.schedule(name, job, rule) for name, rule in rules.items())))
    found = {name: (one["spec"]["rrule"], one["spec"]["timeZone"]) for name, one in imported.named("CronJob").items()}
    assert found == {f"deploy-{name}": (rule, "Asia/Tokyo") for name, rule in rules.items()}
    assert "it matches no time" in imported.entry("never")


@pytest.mark.parametrize(("rule", "cause"), [("", "it needs an RRULE"), ("{{ weekly }}", "`rrule` has Jinja")])
def test_a_schedule_without_a_readable_rule_is_reported_with_one_cause(tmp_path, rule, cause):
    entry = Import(tmp_path, export(job := template(), awx.schedule("Odd", job, rule))).entry("Odd")
    assert cause in entry and entry.count("Why not") == 1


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


def test_the_result_does_not_depend_on_a_files_encoding_or_line_ends(tmp_path):
    objects = export(template("Größe 😀", extra_vars='{"a": 1e3}'))
    as_json, as_yaml = json.dumps(objects, indent="\t"), yaml.safe_dump(objects, allow_unicode=True)
    expected = Import(tmp_path / "clean", objects).files
    for number, content in enumerate(
        (
            as_json.encode("utf-16"),
            as_json.encode("utf-8-sig"),
            as_yaml.replace("\n", "\r\n").encode("utf-8-sig"),
            as_yaml.rstrip(),
        )
    ):
        assert Import(tmp_path / str(number), content).files == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: b: hunter2", "neither JSON nor YAML: line 1"),
        ("name: Größe".encode("latin-1"), "not UTF-8"),
        ("- hosts: all", "neither an export nor config as code"),
        ({"count": 1, "results": []}, "no list of AWX objects"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", "it is encrypted"),
        ("[" * 200 + "]" * 200, "nested more than"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_nothing_is_written(tmp_path, content, cause):
    imported = Import(tmp_path, content, code=1)
    assert cause in imported.printed and "hunter2" not in imported.printed and not imported.files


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


def test_an_edited_manifest_is_overwritten_only_with_replace_and_a_secret_never(tmp_path):
    objects = export(template(credentials=[awx.credential("Login", "Machine")]))
    first = Import(tmp_path, objects)
    assert Import(tmp_path, objects).files == first.files
    for name in ("secrets/ops/login.yaml", "manifests/ops/templates/deploy.yaml"):
        (first.folder / name).write_text("edited")
    assert "add --replace" in Import(tmp_path, objects, code=1).printed
    (first.folder / "manifests/mine.yaml").write_text("mine")
    (first.folder / "manifests/gone.yaml").write_text(first.files["manifests/ops/templates/deploy.yaml"])
    again = Import(tmp_path, objects, flags=["--replace"])
    assert again.files == first.files | {"secrets/ops/login.yaml": "edited", "manifests/mine.yaml": "mine"}
    assert "kept these existing Secrets" in again.printed
