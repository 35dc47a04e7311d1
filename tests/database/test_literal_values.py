"""A Job's inputs reach its playbook as data, and Ansible never evaluates them as Jinja templates.

`SOURCES` lists the ways in which a value gets into a run, and `route_tasks` what a playbook may then do with it. One
Job tries every pair. The `record` action writes what it is given to a file, because the output has its secrets masked.
"""

import base64
import json

import pytest

from tests.support.database import CIPHER
from tests.support.job_harness import plain
from tests.support.marked import RETRY, play
from troupe_core.database import jobs
from troupe_core.protocol.inputs import Inputs, StepRequirements
from troupe_core.security.encryption import RunCipher
from troupe_operator.jobs import outputs

TEXT = "a{{6*7}}b{%if(1)%}c{%endif%}d{#e#}"
WITH_HEADER = "#jinja2:variable_start_string:'[[',variable_end_string:']]'\n[[ 6 * 7 ]]"
# Before ansible-core 2.19, a template turns such texts into other types.
LOOKALIKES = {"like_list": f"[1, '{TEXT}']", "like_dict": json.dumps({TEXT: TEXT}), "like_bool": "True"}
LOGIN = {"login": {"username": TEXT.encode(), "password": TEXT.encode()}}
CREDENTIALS = {"sshSecretRef": {"name": "login"}, "becomeSecretRef": {"name": "login"}}
# These filters return a new string, which has lost any mark that Ansible had put on the old one.
REBUILT = "b64encode | b64decode"
RECORD = """
import json
from ansible.plugins.action import ActionBase
class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        values = dict(self._task.args["values"])
        if self._connection.become:
            values.update({name: self._connection.get_option(name) for name in ("remote_user", "password")})
            values["become_pass"] = self._connection.become.get_option("become_pass")
        with open(task_vars["records"], "a") as file:
            file.write(json.dumps([self._task.args["route"], values]) + "\\n")
        return {}
"""
VARS_YAML = f"""
yaml_anchor: &anchor {{list: [{{deep: '{TEXT}'}}]}}
yaml_alias: *anchor
yaml_merge: {{<<: *anchor}}
yaml_tagged: !unsafe {{list: [['{TEXT}']]}}
yaml_str: !!str '{TEXT}'
yaml_key: {{'{TEXT}': 1}}
"""
# Each source is a Jinja expression, with the text that it must give.
SOURCES = dict.fromkeys(
    (
        "from_vars",
        "nested_vars.list[0].deep",
        "yaml_anchor.list[0].deep",
        "yaml_alias.list[0].deep",
        "yaml_merge.list[0].deep",
        "yaml_tagged.list[0][0]",
        "yaml_str",
        "(yaml_key | list | first)",
        "from_defaults[0]",
        "parameter",
        "secret_parameter",
        "from_secret",
        "from_config_map",
        "lookup('env', 'FROM_ENV')",
        "lookup('env', 'from_secret')",
        "lookup('file', lookup('env', 'TROUPE_FILES') ~ '/secret/from_secret')",
        "output.list[0]",
        "output_parameter",
        "cached.list[0]",
        "ansible_facts.cached.list[0]",
        "composed_from_cached",
        "troupe_url",
        "ansible_skip_tags[0]",
        "hostvars.b.parameter",
        "hostvars.b.cached.list[0]",
        "(hostvars.b.yaml_key | list | first)",
    ),
    TEXT,
) | {"with_header": WITH_HEADER, "ansible_limit": f"all,{TEXT}"}
NAMES = {f"source_{number}": source for number, source in enumerate(SOURCES)}


def record(route, values, **task):
    return {"record": {"route": route, "values": values}, **task}


def templates(pattern, prefix=""):
    """Returns a template for each source. In `pattern`, SOURCE is its expression and NAME its name."""
    return {
        prefix + name: "{{ " + pattern.replace("NAME", name).replace("SOURCE", source) + " }}"
        for name, source in NAMES.items()
    }


def route_tasks(folder):
    encoded = {name: base64.b64encode(SOURCES[source].encode()).decode() for name, source in NAMES.items()}
    pairs = [[name, template] for name, template in templates("SOURCE").items()]
    return [
        record("argument", templates("SOURCE")),
        record("task variable", templates("NAME"), vars=templates("SOURCE")),
        {"set_fact": templates("SOURCE", "fact_") | templates(f"SOURCE | {REBUILT}", "filtered_")},
        record("set_fact", templates("fact_NAME")),
        record("filter", templates("filtered_NAME")),
        {"set_fact": templates(f"hostvars.a.fact_NAME | {REBUILT}", "other_") | templates("{SOURCE: 1}", "keyed_")},
        record("hostvars", templates("other_NAME")),
        {"set_fact": templates(f"keyed_NAME | list | first | {REBUILT}", "key_")},
        record("dictionary key", templates("key_NAME")),
        record("vars lookup", templates("lookup('vars', 'fact_NAME')")),
        record("loop", "{{ dict(item) }}", loop=[pairs]),
        record("with_items", "{{ item }}", with_items=[templates("SOURCE")]),
        record("when", templates("SOURCE"), when=[f"{NAMES[n]} | b64encode == '{encoded[n]}'" for n in NAMES]),
        {"debug": {"msg": templates("SOURCE")}, "register": "shown"},
        record("register", templates("shown.msg.NAME")),
        {"include_role": {"name": "recorder"}, "vars": templates("SOURCE", "role_")},
        {"template": {"src": "all.j2", "dest": f"{folder}/rendered"}, "delegate_to": "localhost"},
        record("template", f"{{{{ lookup('file', '{folder}/rendered') | from_json }}}}"),
        record("template lookup", "{{ lookup('template', 'all.j2') | from_yaml }}"),
    ]


ROUTES = (
    *(task["record"]["route"] for task in route_tasks("") if "record" in task),
    "include_role",
)
FILES = {
    "hosts": "a\nb\n",
    "composed.yml": "plugin: constructed\ncompose: {composed_from_cached: 'cached.list[0]'}\n",
    "action_plugins/record.py": RECORD,
    "roles/recorder/tasks/main.yml": json.dumps([record("include_role", templates("role_NAME"))]),
    "templates/all.j2": "{{ {" + ", ".join(f"'{name}': {source}" for name, source in NAMES.items()) + "} | to_json }}",
}


class Recorder:
    """Runs Jobs of one project, and returns what their `record` tasks were given, by route."""

    def __init__(self, harness, folder):
        self.harness, self.folder, self.file = harness, folder, folder / "records"

    def spec(self, *plays):
        files = FILES | {"site.yml": json.dumps(plays), "group_vars/all.yml": f"records: {self.file}"}
        return self.harness.project("literal", files)

    def take(self):
        lines = self.file.read_text().splitlines()
        self.file.unlink()
        return dict(map(json.loads, lines))

    def run(self, *plays, inputs=None, **spec):
        job = self.harness.run(self.spec(*plays) | {"factCache": "literal"} | spec, inputs)
        assert job.phase == "Succeeded", (job.message, job.log[-3000:])
        return job, self.take()


@pytest.fixture(scope="module")
def recorder(harness, tmp_path_factory):
    harness.loop.run(harness.db_harness.archive())
    return Recorder(harness, tmp_path_factory.mktemp("literal"))


@pytest.fixture(scope="module")
def first_job(recorder):
    """This Job has `templateVars` and an Inventory. It leaves the text in the fact cache and in its outputs."""
    inventory = {"name": "more", "inline": "c\n", "credentials": [{"hosts": "c"} | CREDENTIALS]}
    given = {"list": ["{{ parameter }}"]}
    names = "in_vars", "in_yaml", "in_defaults", "tagged", "parameter", "ansible_limit"
    tasks = (
        {"set_fact": {"cached": given, "cacheable": True}},
        {"set_stats": {"data": {"output": given, "output_parameter": "{{ parameter }}"}, "aggregate": False}},
        record("templateVars", {name: f"{{{{ {name} }}}}" for name in names}),
    )
    return recorder.run(
        play("a,b", *tasks),
        play("c", record("login", {}, become=True)),
        inputs=Inputs(secrets=LOGIN),
        inventory={"paths": ["hosts"], "resolved": [inventory]},
        templateVars=True,
        hostPattern=SOURCES["ansible_limit"],
        vars={"in_vars": ["x{{ 6 * 7 }}"]},
        varsYaml=f"in_yaml: '<{{{{ parameter }}}}>'\ntagged: !unsafe '{TEXT}'",
        defaultsYaml="in_defaults: 'y{{ 6 * 7 }}'",
        parameters={"parameter": TEXT},
    )


TYPES = record("types", {name: f"{{{{ {name} }}}}" for name in LOOKALIKES})


@pytest.fixture(scope="module")
def records(harness, recorder, first_job):
    row = harness.loop.run(jobs.load_view(harness.db_harness.db, first_job[0].uid))
    inherited = outputs.as_inputs(*outputs.merge_exact(row.outputs, RunCipher(CIPHER.key_for(row.namespace)))[:2])
    more = {
        "secrets": {"secret": {"from_secret": TEXT.encode()}} | LOGIN,
        "config_maps": {"map": {"from_config_map": TEXT.encode()}},
        "secret_parameters": {"secret_parameter": TEXT},
        "step": StepRequirements(output_parameters=["output_parameter"]),
        "url": TEXT,
    }
    secret, new_host = {"secretRef": {"name": "secret"}}, {"add_host": {"name": "{{ parameter }}", "groups": "added"}}
    return recorder.run(
        play("a", *route_tasks(recorder.folder), TYPES, record("login", {}, become=True), new_host),
        play("added", record("host name", {"name": "{{ inventory_hostname }}", "listed": "{{ groups.added[0] }}"})),
        inputs=inherited.model_copy(update=more),
        inventory={"paths": ["hosts", "composed.yml"]},
        limit=SOURCES["ansible_limit"],
        skipTags=[TEXT],
        vars={"from_vars": TEXT, "nested_vars": {"list": [{"deep": TEXT}]}},
        varsYaml=VARS_YAML,
        defaultsYaml=f"from_defaults: ['{TEXT}']",
        parameters={"parameter": TEXT, "with_header": WITH_HEADER, "output_parameter": "rounded"} | LOOKALIKES,
        varsFrom=[secret, {"configMapRef": {"name": "map"}}],
        envFrom=[secret],
        filesFrom=[secret],
        env=[{"name": "FROM_ENV", "value": TEXT}],
        credentials=CREDENTIALS,
    )[1]


@pytest.mark.parametrize("route", ROUTES)
def test_a_value_from_any_source_stays_literal(records, route):
    assert {NAMES[name]: value for name, value in records[route].items()} == SOURCES


def test_user_names_passwords_and_host_names_stay_literal(records, first_job):
    assert records["login"] == first_job[1]["login"] == dict.fromkeys(("remote_user", "password", "become_pass"), TEXT)
    assert records["host name"] == {"name": TEXT, "listed": TEXT}


def test_text_that_looks_like_another_type_is_treated_as_plain_ansible_treats_unsafe_text(harness, recorder, records):
    recorder.spec(play("a", TYPES))
    (given := recorder.folder / "vars.yml").write_text(f"--- !unsafe\n{json.dumps(LOOKALIKES)}")
    code, printed = plain(harness.projects / "literal", "-i", "hosts", "-e", f"@{given}", "site.yml")
    assert code == 0, printed
    assert records["types"] == recorder.take()["types"]


def test_template_vars_evaluates_only_what_the_jobs_author_wrote(first_job):
    _, found = first_job
    evaluated = {"in_vars": ["x42"], "in_yaml": f"<{TEXT}>", "in_defaults": "y42"}
    assert found["templateVars"] == evaluated | {
        "tagged": TEXT,
        "parameter": TEXT,
        "ansible_limit": SOURCES["ansible_limit"],
    }


def test_values_that_slices_and_retries_restore_stay_literal(recorder):
    saved = {"set_fact": {"saved": {"list": [f"{{{{ secret_parameter | {REBUILT} }}}}"]}}}
    shown = {"debug": {"msg": "{{ secret_parameter }}"}, "register": "shown"}
    read = {
        "own": "{{ saved.list[0] }}",
        "registered": "{{ shown.msg }}",
        "other": "{{ hostvars.localhost.saved.list[0] }}",
    }
    fail_once = {"fail": {}, "when": "inventory_hostname == 'b' and troupe_attempt == 1"}
    job, found = recorder.run(
        play("localhost", saved),
        play("all", saved, shown),
        play("all", fail_once, record("{{ inventory_hostname }}", read)),
        inputs=Inputs(secret_parameters={"secret_parameter": TEXT}),
        slices={"size": 1},
        **RETRY,
    )
    assert job.attempts == 2 and found == {host: dict.fromkeys(read, TEXT) for host in "ab"}
