"""Tests that later Jobs and steps get exact outputs and parameters, although status shows them masked and as JSON."""

import json

import pytest

from hack.processes import until
from tests.support.launching import step
from tests.support.plays import local_hosts, say, shell, vaulted
from tests.support.stack import Stack

CONSOLE_URL = "https://console.example"
EXACT = """
- hosts: all
  gather_facts: false
  tasks:
  - set_stats:
      aggregate: false
      data: {dbhost: db.production.example, ratio: 2.0, serial: 123456789012345678901234567891, huge: "{{ 10 ** 400 }}",
             ports: {443: tls, 80: plain}, day: 2026-01-02}
"""
WRITTEN = "{{ dbhost }} {{ ratio }} {{ serial + 1 }} {{ huge // 10 ** 399 }} {{ ports[443] }} {{ ports | list | first }} {{ day.year }}"
EXPECTED = "db.production.example 2.0 123456789012345678901234567892 10 tls 443 2026\n"


@pytest.fixture(scope="module")
def pool(servers):
    """One operator and one RTE. The operator knows the console's address, which it needs for `troupe_url`."""
    with Stack.open(servers) as opened:
        yield opened.start(operator={"CONSOLE_URL": CONSOLE_URL})


def test_a_dependent_job_and_its_rerun_get_the_true_outputs_and_mask_them(pool, tmp_path):
    secret = [{"secretRef": pool.secret("stage", {"database": "production"})}]
    first = pool.job(playbook={"inline": EXACT}, varsFrom=secret, inventory=local_hosts("a", "b"), slices={"size": 1})
    tasks = shell(f"echo {WRITTEN} | tee -a {tmp_path}/got"), {"set_stats": {"data": {"url": "pg://{{ dbhost }}"}}}
    second = pool.job(*tasks, dependsOn=[{"name": first}], verbosity=1)
    third = pool.job(shell(f"echo {{{{ url }}}} >{tmp_path}/url"), dependsOn=[{"name": second}])
    pool.succeeded(third)
    shown = pool.status(first)["outputs"]
    assert (shown["dbhost"], shown["serial"]) == ("db.********.example", "123456789012345678901234567891")
    assert (tmp_path / "got").read_text() == EXPECTED and (
        tmp_path / "url"
    ).read_text() == "pg://db.production.example\n"
    assert "db.********.example 2.0" in pool.log(second)
    stored = pool.sql(
        "SELECT run::text FROM run UNION SELECT event::text FROM event UNION SELECT encode(inherited, 'escape') FROM job"
    )
    assert "production" not in str(stored) + json.dumps(pool.status(second))

    pool.delete(first)
    until(lambda: not pool.get(first), "the deletion")
    for _ in range(2):
        result = pool.troupe("rerun", second, "-o", "json")
        second = (copy := json.loads(result.stdout))["metadata"]["name"]
        assert result.returncode == 0 and "dependsOn" not in copy["spec"] and "production" not in result.stderr
    assert (tmp_path / "got").read_text() == EXPECTED * 3


def test_a_vaulted_value_and_one_under_no_log_are_passed_on_as_they_are(pool, tmp_path):
    secret = "".join(f"  {line}\n" for line in vaulted(tmp_path, "from-the-vault").splitlines())
    credentials = {"vaultSecretRefs": [pool.secret("vault", {"password": "vault-password"})]}
    stats = {"set_stats": {"data": {"url": "pg://{{ word }}"}}}
    hidden = {"set_stats": {"data": {"token": "under-no-log"}}, "no_log": True}
    first = pool.job(stats, hidden, varsYaml=f"word: !vault |\n{secret}", credentials=credentials)
    use = shell(f"echo '{{{{ url }}}} {{{{ token }}}}' | tee {tmp_path}/got")
    assert "pg://******** ********" in pool.output(use, dependsOn=[{"name": first}], verbosity=1)
    assert (tmp_path / "got").read_text() == "pg://from-the-vault under-no-log\n"
    assert pool.status(first)["outputs"] == {"url": "pg://********", "token": "********"}


def test_outputs_that_only_status_still_has_are_passed_on_only_if_they_are_sure_to_be_exact(pool):
    plain, number = (pool.job({"set_stats": {"data": {"value": value}}}) for value in ("text", 2.0))
    for name in (plain, number):
        pool.succeeded(name)
    pool.sql("DELETE FROM job WHERE name IN (%s, %s)", plain, number)
    pool.output({"assert": {"that": "value == 'text'"}}, dependsOn=[{"name": plain}])
    assert "may show them masked or rounded" in pool.run(dependsOn=[{"name": number}])[0]["message"]


def test_parameters_stay_literal_and_win_and_steps_get_exact_outputs_and_troupe_url(pool, team):
    declared = [{"name": "word"}, {"name": "pin", "type": "secret"}]
    stats = {"set_stats": {"data": {"word": "an output", "ratio": 2.0, "login": "me:{{ pin }}"}}}
    first = team.template(stats, say("see {{ troupe_url }}"), parameters=declared[1:])
    shown = say("{{ wrapped }} {{ ratio }} {{ login }} {{ login | length }} {{ pin is defined }} {{ troupe_launch }}")
    job = {"templateVars": True, "vars": {"word": "a var", "wrapped": "<{{ word }}>"}}
    steps = [step("a", first), step("b", team.template(shown, parameters=declared[:1], job=job), "a")]
    flow = team.template(parameters=declared, steps=steps)
    done = team.result(
        "launch",
        flow,
        "-p",
        "word={{ 6 * 7 }}",
        "--from-file",
        "pin=-",
        "--name",
        "both",
        "-o",
        "json",
        input="13572468",
    )
    assert '[b]     "msg": "<{{ 6 * 7 }}> 2.0 me:******** 11 False both"' in done.stderr, done.stderr
    launch = json.loads(done.stdout)
    assert launch["status"]["outputs"]["login"] == "me:********"
    # A step's `troupe_url` leads to the Launch, because the launcher may have no right to see Jobs.
    assert f"see {CONSOLE_URL}/#/launches/{pool.namespace}/both?uid={launch['metadata']['uid']}" in done.stderr
    assert pool.sql("SELECT plan, specs FROM launch WHERE name = 'both'") == [(None, None)]
    assert (
        pool.operator.metrics()[
            f'troupe_launches_finished_total{{namespace="{pool.namespace}",phase="Succeeded",template="{flow}"}}'
        ]
        == 1
    )
