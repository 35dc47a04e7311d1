"""Secrets, vault values and `set_stats` data set under no_log appear nowhere in a Job's output, status or results.

The tests run real Ansible with its different output formats, which quote, fold and escape values differently.
"""

import json
import random
import re
import shlex

import pytest
import yaml

from tests.support.ansible_release import ansible_version
from tests.support.job_harness import plain
from tests.support.marked import RETRY, mark, play
from tests.support.plays import say
from tests.support.vault import encrypt_vault, vault_variable
from troupe_core import MASK
from troupe_core.protocol.inputs import Inputs

ANSIBLE_MASKS_SECRETS = ansible_version() >= (2, 22)
# Every part of a test secret starts with this text, so finding it anywhere means that some part has leaked.
TRACE = "zq~"
SEPARATORS = [*" \n\t'\"\\$é🙂\x1b\x85\u2028", " ", "  ", "\r\n", " \n", ": ", " #"]
VAULT = {"credentials": {"vaultSecretRefs": [{"name": "vault"}]}}
PASSWORD = Inputs(secrets={"vault": {"password": b"vault-password"}})


def generate_secrets(chance):
    """Returns secrets of various lengths, with the characters that Ansible's output formats escape or fold at."""

    def part():
        return TRACE + "".join(chance.choices("abn019-", k=chance.choice([1, 2, 9])))

    return ["".join(part() + chance.choice(SEPARATORS) for _ in range(parts)) + part() for parts in (1, 2, 3, 30) * 5]


def splits_into_words(secret):
    return not {*"'\"\\#"} & {*secret} and shlex.split(secret)


def printing_tasks(folder):
    """Returns tasks that print the secrets in as many ways as possible. The last one fails."""
    quoted = "{{ secrets | map('quote') | join(' ') }}"
    return [
        say("{{ secrets }}", name="{{ secrets[1] }}"),
        say("{{ 'word ' * 15 ~ item }}", loop="{{ secrets }}"),
        say("{{ secrets | to_json }} {{ secrets | string }} {{ secrets | map('b64encode') }}"),
        say("{{ {'nested': secrets | reject('search', '[\x1b\x85\u2028🙂]')} | to_nice_yaml | indent(4) }}"),
        {
            "shell": f"printf '%s\\n' {quoted} | tee /dev/stderr",
            "register": "out",
            "environment": {"A": "{{ secrets[2] }}"},
        },
        {"debug": {"var": "out.stdout_lines"}},
        {"command": "echo {{ words | join(' ') }}"},
        {"copy": {"dest": f"{folder}/file", "content": "{{ secrets | join('\n') }}"}},
        {"assert": {"that": "false", "fail_msg": "{{ secrets }}"}, "ignore_errors": True},
        {"set_stats": {"data": {"all": "{{ secrets }}"}}},
        {"raw": f"echo {quoted} >&2; false"},
    ]


def everything_shown(job):
    return json.dumps([job.events, job.rows, job.message, job.outputs], ensure_ascii=False)


CASES = [("json", 0), ("yaml", 4), ("json", 3), ("yaml", 0), ("json", 6), ("oneline", 2), ("minimal", 3)]


@pytest.mark.parametrize(
    ("seed", "layout", "verbosity"),
    [pytest.param(seed, *case, marks=[pytest.mark.long] * (seed > 1)) for seed, case in enumerate(CASES)],
)
def test_secrets_with_special_characters_are_masked_in_every_format_and_verbosity(
    playbook_runner, tmp_path, seed, layout, verbosity
):
    secrets = generate_secrets(random.Random(seed))
    lists = {
        "secrets": [f"{{{{ s{number} }}}}" for number in range(len(secrets))],
        "words": [f"{{{{ s{number} }}}}" for number, secret in enumerate(secrets) if splits_into_words(secret)],
    }
    setting = "ANSIBLE_CALLBACK_RESULT_FORMAT" if layout in ("json", "yaml") else "ANSIBLE_STDOUT_CALLBACK"
    values = {f"s{number}": secret for number, secret in enumerate(secrets)}
    in_vault = {name: values.pop(name) for name in [*values][::2]}
    job = playbook_runner.run(
        play("localhost", *printing_tasks(tmp_path), vars=lists, vars_files=["vault.yml"]),
        files={"vault.yml": encrypt_vault(yaml.safe_dump(in_vault))},
        inputs=Inputs(secrets=PASSWORD.secrets | {"odd": {name: value.encode() for name, value in values.items()}}),
        varsFrom=[{"secretRef": {"name": "odd"}}],
        env=[{"name": setting, "value": layout}],
        verbosity=verbosity,
        diff=True,
        **VAULT,
    )
    assert job.rows["localhost"]["task"] == "raw" and (tmp_path / "file").read_bytes() == "\n".join(secrets).encode()
    assert [line for line in job.log.splitlines() if TRACE in line] == []
    assert TRACE not in everything_shown(job) and job.log.count(MASK) > 50


def test_vault_values_of_eight_characters_or_more_are_masked(playbook_runner, tmp_path):
    files = {
        "group_vars/all/vault.yml": encrypt_vault(
            f"short: seven77\npin: 91827364\ndeep: [{{a: {TRACE}deeper}}]\nhost: localhost"
        ),
        "group_vars/all/inline.yml": vault_variable("inline", f"{TRACE}inline"),
        "files/key": encrypt_vault(f"{TRACE}first line\n{TRACE}second line\n"),
        "files/settings.ini": encrypt_vault(f"[db]\npassword: two {TRACE}words\n"),
    }
    tasks = (
        say("{{ short }} {{ pin }} {{ deep[0].a }} {{ inline }}"),
        {"copy": {"src": "key", "dest": f"{tmp_path}/key"}},
        say("{{ lookup('unvault', 'settings.ini').split(': ')[-1] }}"),
        {"set_stats": {"data": {"pin": "{{ pin }}"}}},
    )
    job = playbook_runner.run(play("localhost", *tasks), files=files, inputs=PASSWORD, diff=True, **VAULT)
    log, short = job.log.replace("$REDACTED$", MASK), MASK if ANSIBLE_MASKS_SECRETS else "seven77"
    assert job.phase == "Succeeded" and f"{short} {MASK} {MASK} {MASK}" in log and f"+{MASK}" in log, job.log
    assert TRACE not in everything_shown(job) and job.outputs == {"pin": MASK}
    assert (tmp_path / "key").read_text().startswith(TRACE)
    assert {event["host"] for event in job.events} == {None, "localhost"}


@pytest.mark.skipif(not ANSIBLE_MASKS_SECRETS, reason="this ansible-core does not mask secrets itself")
def test_what_ansible_itself_masks_stays_out_of_task_names_and_outputs(playbook_runner):
    tasks = (
        {"set_fact": {"word": f"{{{{ ('{TRACE[0]}' ~ '{TRACE[1:]}word') | register_secret }}}}"}},
        {"set_stats": {"data": {"word": "{{ word }}"}}},
        {"name": "Use {{ word }}", "fail": {}},
    )
    job = playbook_runner.run(play("localhost", *tasks))
    assert TRACE not in everything_shown(job) and job.outputs == {"word": MASK}
    assert job.rows["localhost"]["task"] == f"Use {MASK}"


def test_a_diff_shows_that_one_secret_has_replaced_another(playbook_runner, tmp_path):
    (tmp_path / "file").write_text("kept=third-secret\npassword=first-secret\n")
    copy = {"copy": {"dest": f"{tmp_path}/file", "content": "kept={{ kept }}\npassword={{ new }}\n"}}
    inputs = Inputs(secrets={"all": {"old": b"first-secret", "new": b"second-secret", "kept": b"third-secret"}})
    job = playbook_runner.run(
        play("localhost", copy), inputs=inputs, varsFrom=[{"secretRef": {"name": "all"}}], diff=True
    )
    assert f" kept={MASK}\n-password={MASK}*\n+password={MASK}\n" in job.log


@pytest.mark.long
def test_a_templates_diff_names_the_template_and_masks_encoded_secrets(harness, playbook_runner, tmp_path):
    text = "auth: {{ ('bot:' ~ password) | b64encode }}\n<password>{{ password | e }}</password>\n"
    tasks = [{"template": {"src": "{{ item }}", "dest": f"{tmp_path}/file"}, "loop": ["a.j2", "b.j2"]}]
    files = {"roles/web/tasks/main.yml": json.dumps(tasks), "roles/web/templates/a.j2": text, "templates/b.j2": "b\n"}
    secret = {
        "varsFrom": [{"secretRef": {"name": "it"}}],
        "inputs": Inputs(secrets={"it": {"password": b"up&Pass-42"}}),
    }
    job = playbook_runner.run(play("localhost", roles=["web"]), files=files, check=True, diff=True, **secret)
    printed = plain(harness.projects / tmp_path.name, "--check", "--diff", "-e", "password=up&Pass-42", "site.yml")[1]
    ours, theirs = ([line for line in log.splitlines() if line[:1] in ("+", "@")] for log in (job.log, printed))
    assert [(our, their.rpartition("/")[2]) for our, their in zip(ours, theirs, strict=True) if our != their] == [
        ("+++ after: roles/web/templates/a.j2", "a.j2"),
        (f"+auth: Ym90O{MASK}=", "+auth: Ym90OnVwJlBhc3MtNDI="),
        (f"+<password>{MASK}</password>", "password>"),
        ("+++ after: templates/b.j2", "b.j2"),
    ]


@pytest.mark.parametrize("more", [{}, RETRY, {"slices": {"size": 1}}], ids=["whole", "retried", "sliced"])
def test_outputs_that_were_set_under_no_log_stay_out_of_status(playbook_runner, more):
    def stats(no_log, **data):
        return {"set_stats": {"data": data, "aggregate": False}, "no_log": no_log}

    first = play(
        "localhost", stats("{{ true }}", token={"a": "{{ 'ZQ~TOKEN' | lower }}"}, pin=42), stats(False, open="visible")
    )
    second = play("web", mark("work", transient=["b"] * (more is RETRY)))
    job = playbook_runner.run(first, second, env=[{"name": "ANSIBLE_SHOW_CUSTOM_STATS", "value": "1"}], **more)
    assert (job.phase, job.attempts) == ("Succeeded", 1 + (more is RETRY))
    assert job.outputs == {"token": MASK, "pin": MASK, "open": "visible"} and TRACE not in everything_shown(job)


def test_a_run_is_stopped_when_its_list_of_secrets_is_too_large(playbook_runner):
    job = playbook_runner.run(play("localhost", {"raw": "truncate -s 2G $HOME/../masks"}, say("too late")))
    assert job.phase == "Abandoned" and "hold more than can be masked" in job.message and "too late" not in job.log


def test_a_warning_does_not_quote_the_variables_around_its_cause(playbook_runner):
    inputs = Inputs(secrets={"api": {"api_token": b"eyJ" + b"5z1q" * 60, "port": b"5432"}})
    job = playbook_runner.run(play("localhost", say("hello")), inputs=inputs, varsFrom=[{"secretRef": {"name": "api"}}])
    assert job.phase == "Succeeded" and re.search("reserved name:? '?port", job.log) and "5z1q" not in job.log
