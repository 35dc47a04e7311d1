"""Runs Jobs such as `troupe import awx` writes in real Ansible, and checks that playbooks get what AWX gives them."""

import json
import re

import pytest

from tests.support import awx
from tests.support.marked import mark, play
from tests.support.plays import playbook, say
from troupe_core import FILL_IN
from troupe_core.protocol.inputs import Inputs

PASSWORD, ENCODED = "the-password", "administrator%3Athe-password"
INJECTORS = {
    "extra_vars": {
        "provider": {
            "ip": "{{ address }}",
            "user": "{{ user | default(omit) }}",
            "password": "{{ password | default(omit) }}",
        },
        "url": "https://{{ user }}:{{ password }}@{{ address }}/",
        "literal": ["{{ '{{ kept }}' }}{{ password }}"],
        "file": "{{ tower.filename }}",
    },
    "env": {"URL": "{{ user ~ ':' ~ password }}@{{ address }}"},
    "file": {
        "template": "{{ address }}\n{{ user }}\npassword = {{ password }}\nbasic = {{ (user ~ ':' ~ password) | urlencode }}"
    },
}


def test_only_the_secret_fields_are_masked_when_an_injector_mixes_them_with_plain_ones(harness, tmp_path):
    fields = [{"id": "address"}, {"id": "user"}, {"id": "password", "secret": True}]
    kind = awx.exported("credential_type", "Firewall", inputs={"fields": fields}, injectors=INJECTORS)
    login = awx.credential("fw", "Firewall", address="fw1.example.com", user="administrator", password=awx.ENCRYPTED)
    imported = awx.Import(tmp_path, awx.export(kind, login, awx.template(credentials=[login])))
    secrets = {name: body["stringData"] for name, body in imported.named("Secret").items()}
    placeholders = {text for data in secrets.values() for text in data.values()}
    assert placeholders == {
        f"{FILL_IN}(password)",
        f"{FILL_IN}(the result of {{{{ (user ~ ':' ~ password) | urlencode }}}})",
    }

    inputs = Inputs(
        secrets={
            name: {key: (ENCODED if "urlencode" in text else PASSWORD).encode() for key, text in data.items()}
            for name, data in secrets.items()
        },
        config_maps={
            name: {key: text.encode() for key, text in body["data"].items()}
            for name, body in imported.named("ConfigMap").items()
        },
    )
    # The playbook prints each value, which shows what is masked, and its length, which shows that the real secret
    # arrived.
    shown = "{{ provider.values() | join(' ') }} {{ url }} {{ literal[0] }} {{ lookup('env', 'URL') }} {{ lookup('file', file) }}"
    tasks = say(shown), say(shown.replace(" }}", " | string | length }}"))
    spec = imported.spec("deploy")["job"] | {"projectRef": None, "inventory": None, "playbook": playbook(*tasks)}
    job = harness.run(spec, inputs)
    masked, lengths = (json.loads(text) for text in re.findall('"msg": (".*")', job.log))
    expected = [
        "fw1.example.com administrator {password}",
        "https://administrator:{password}@fw1.example.com/",
        "{{{{ kept }}}}{password}",
        "administrator:{password}@fw1.example.com",
        "fw1.example.com\nadministrator\npassword = {password}\nbasic = {basic}",
    ]
    assert masked == " ".join(expected).format(password="********", basic="********")
    assert lengths.split() == [str(len(one.format(password=PASSWORD, basic=ENCODED))) for one in expected]


def test_a_reference_to_a_file_that_the_job_lacks_is_refused(harness):
    job = harness.run(
        {"playbook": playbook(say("hello")), "env": [{"name": "URL", "value": "$(TROUPE_FILE:login/word)"}]}
    )
    assert job.reason == "InvalidInput" and "$(TROUPE_FILE:login/word) names no key" in job.message


@pytest.mark.parametrize("hosts", [["a"], pytest.param(["elsewhere"], marks=pytest.mark.long)])
def test_allow_no_hosts_succeeds_and_runs_nothing_when_the_limit_matches_no_play(playbook_runner, hosts):
    plays = play("db", mark("migrate")), play("localhost", mark("announce"))
    job = playbook_runner.run(*plays, hosts=hosts, allowNoHosts=True)
    assert (job.phase, job.results, playbook_runner.marks()) == ("Succeeded", {}, []), job.message
    assert playbook_runner.plain("--limit=a") == (0, [])
