"""Tests that `troupe import awx` writes no secret, wherever it is in the input."""

import json
import re

import yaml

from tests.support import awx
from tests.support.awx import Import, config, export, key, node, question, template, workflow
from troupe_core import FILL_IN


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
