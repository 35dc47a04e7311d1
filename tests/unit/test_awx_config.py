"""Tests `troupe import awx` on "config as code", the variable files of the infra.aap_configuration collection.

Real files of that kind have Jinja, are split by environment, and keep secrets in mappings.
"""

import re

import pytest

from tests.support.awx import Import, config


def test_a_variable_that_files_disagree_on_is_not_guessed(tmp_path):
    (folder := tmp_path / "group_vars").mkdir()
    for name, text in {"all.yml": config(limit="{{ target }}"), "dev": "target: a", "prod.yml": "target: b"}.items():
        (folder / name).write_text(text)
    imported = Import(tmp_path / "a", folder)
    assert not imported.each("Template") and "several values" in imported.entry("target")
    assert Import(tmp_path / "b", folder, flags=["-e", "target=c"]).spec("deploy")["job"]["limit"] == "c"


def test_a_secret_in_a_mapping_is_left_out_and_the_other_members_are_imported(tmp_path):
    variables = {"login": "app/{{ passwords.db }}", "loud": "{{ app.token | upper }}", "port": "{{ app['port'] }}"}
    variables |= {"options": 'user="app" password="a S3cret 3"', "file": "host: db\npassword: S3cret-4\n"}
    mappings = "passwords: {db: S3cret-1}\napp: {group: web, port: 80, token: S3cret-2, password: '{{ vault_app }}'}"
    imported = Import(tmp_path, config(mappings, limit="{{ app.group }}", extra_vars=variables | {"ssh_key": "deploy"}))
    assert re.findall("(?i).*S3c.*", "\n".join(imported.files.values())) == []
    job = imported.spec("deploy")["job"]
    assert job["limit"] == "web" and "port: 80\n" in job["varsYaml"]


@pytest.mark.parametrize(
    ("fields", "why"), [({"state": "{{ wanted }}"}, "`state` has Jinja"), ({"copy_from": "Base"}, "by `copy_from`")]
)
def test_an_object_with_an_unresolved_state_or_copy_from_becomes_a_draft(tmp_path, fields, why):
    imported = Import(tmp_path, config(**fields))
    assert not imported.each("Template") and why in imported.entry("Deploy")


def test_a_role_with_an_unresolved_state_is_not_granted(tmp_path):
    role = "controller_roles: [{team: Interns, job_template: Deploy, role: execute, state: '{{ wanted }}'}]"
    assert not Import(tmp_path, config(role)).each("RoleBinding")


def test_jinja_is_evaluated_when_config_as_code_uses_the_list_names_of_an_export(tmp_path):
    given = config("stage: prod", limit="{{ stage }}").replace("controller_templates", "job_templates")
    assert Import(tmp_path, given).spec("deploy")["job"]["limit"] == "prod"


def test_a_template_has_the_settings_of_its_projects_organisation(tmp_path):
    given = config("controller_organizations: [{name: A, instance_groups: [dmz]}]", organization=None)
    assert Import(tmp_path, given).spec("deploy")["job"]["runnerRef"] == {"name": "dmz"}


def test_injectors_render_as_in_awx_and_a_secret_without_a_value_is_reported(tmp_path):
    types = """
controller_credential_types:
  - name: Api
    inputs: {fields: [{id: port}, {id: token, secret: true}]}
    injectors: {file: {template: !unsafe "url=a{% if port %}:{{ port }}{% endif %}\\nverify=true"}}
controller_credentials: [{name: Mine, organization: A, credential_type: Api, inputs: {port: "8443"}}]"""
    imported = Import(tmp_path, config(types, credentials=["Mine"]))
    assert imported.named("ConfigMap")["mine-plain-files"]["data"] == {"template": "url=a:8443\nverify=true"}
    assert "`token` is empty" in imported.entry("Mine")
