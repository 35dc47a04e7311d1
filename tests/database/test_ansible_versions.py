"""What depends on internals that differ between versions of ansible-core gives the same result on all of them.

`make versions` runs these tests on each version. Their playbooks are YAML, since older versions keep no lines of JSON.
"""

import contextlib
import shutil

import pytest
import yaml

from tests.support.ansible_versions import python_for
from tests.support.job_harness import JobHarness
from tests.support.marked import RETRY, MarkedPlaybookRunner, change, mark, play
from tests.support.stack import scratch
from tests.support.vault import vault_variable
from troupe_core.protocol.inputs import Inputs
from troupe_rte.output.results import ProgressEvents


def as_yaml(*plays, **files):
    return {"files": {"site.yml": yaml.safe_dump(list(plays), sort_keys=False)} | files}


def test_a_fatal_failure_leaves_the_other_hosts_to_the_retry(playbook_runner):
    tasks = change("config", notify="restart"), mark("check", transient="a"), mark("deploy")
    plays = play("web", *tasks, handlers=[mark("restart")], any_errors_fatal=True)
    first = playbook_runner.run(**as_yaml(plays))
    assert first.results == {"a": "failed", "b": "incomplete", "c": "incomplete"}
    playbook_runner.marks()
    assert playbook_runner.harness.rerun_failed(first).phase == "Succeeded"
    assert sorted(playbook_runner.marks()) == sorted(playbook_runner.plain()[1])


def test_a_retry_gets_other_hosts_vaults_templates_and_omit_back_and_no_password_is_saved(playbook_runner, monkeypatch):
    stored, encrypt = [], ProgressEvents._encrypt_checkpoints
    monkeypatch.setattr(
        ProgressEvents, "_encrypt_checkpoints", lambda self, records: stored.extend(records) or encrypt(self, records)
    )
    more = vault_variable("word", "short") + "late: '{{ inventory_hostname }}!'\nraw: !unsafe '{{ 1 + 1 }}'\n"
    seen = "{{ hostvars.a.word }} {{ hostvars.a.late }} {{ hostvars.a.raw }}"
    tasks = (
        {"include_vars": "more.yml"},
        mark("items", loop=[{"given": "{{ nothing | default(omit) }}"}], register="r"),
        mark("check", transient="b"),
        mark("read", seen),
        mark("omitted", "{{ hostvars.a.r.results[0].item.given | default(omit) }}"),
    )
    job = playbook_runner.run(
        inputs=Inputs(secrets={"vault": {"password": b"vault-password"}}),
        credentials={"vaultSecretRefs": [{"name": "vault"}]},
        **as_yaml(play("a,b", *tasks), **{"more.yml": more}) | RETRY,
    )
    assert (job.phase, job.attempts) == ("Succeeded", 2), job.log
    assert playbook_runner.marks()[-2:] == ["b read short a! {{ 1 + 1 }}", "b omitted"]
    assert any(b"late" in one for one in stored)
    assert not any(b"vault-password" in one for one in stored)


def test_a_slice_may_not_read_a_variable_that_only_names_what_another_slice_sets(playbook_runner):
    tasks = {"set_fact": {"ready": True}}, mark("read", "{{ hostvars.c.alias }}")
    files = {"group_vars/all.yml": "ready: false\nalias: '{{ ready }}'\n"}
    job = playbook_runner.run(slices={"size": 2, "parallel": 1}, **as_yaml(play("web", *tasks), **files))
    assert job.reason == "NotSliceable" and "reads 'ready' of c" in job.message
    assert playbook_runner.marks() == []


def test_an_interrupted_task_is_named_as_it_was_announced_and_a_finished_host_is_ok(playbook_runner):
    task = change("wait for {{ 'it' }}", "wait")
    job = playbook_runner.run(abort_at="b-wait", forks=1, **as_yaml(play("a", task), play("b", task)))
    assert (job.results, job.rows["b"]["task"]) == ({"a": "ok", "b": "interrupted"}, "wait for it")
    assert {event["task"] for event in job.events} == {None, "wait for it"}


def test_a_tag_that_is_a_template_keeps_its_value(playbook_runner):
    tagged = mark("chosen", tags="{{ wanted | default('other') }}")
    plays = play("localhost", {"add_host": {"name": "a"}}), play("a", tagged, vars={"wanted": "this"})
    job = playbook_runner.run(tags=["this"], slices={"size": 1}, **as_yaml(*plays))
    assert job.phase == "Succeeded" and playbook_runner.marks() == ["a chosen"]


@pytest.mark.parametrize(
    ("files", "reason", "parts"),
    [
        ({"site.yml": "- hosts: all\n  task: []\n"}, "SyntaxError", ["site.yml, line", "'task' is not a valid"]),
        ({"site.yml": "- hosts: all\n tasks: [\n"}, "SyntaxError", ["site.yml, line 2: "]),
        ({"hosts": "#!/bin/sh\necho no token >&2; exit 1\n"}, "InventoryError", ["nventory script", "no token"]),
        ({"site.yml": "- hosts: a\n  gather_facts: false\n  tasks: [mark: {value: '{{ x }}'}]"}, "TaskFailed", ["'x'"]),
        (
            {"site.yml": "- hosts: a\n  gather_facts: false\n  tasks: [include_role: {name: x}]"},
            "TaskFailed",
            ["'x' was not"],
        ),
    ],
    ids=["keyword", "yaml", "inventory", "undefined", "role"],
)
def test_an_errors_message_has_its_cause_and_no_excerpt(playbook_runner, files, reason, parts):
    job = playbook_runner.run(play("all", mark("never")), files=files)
    assert job.reason == reason and all(part in job.message for part in parts), job.message
    assert "appears to be" not in job.message and "JSON" not in job.message


@pytest.fixture
def new_pool(harness):
    """Returns a function that adds a replica with some version of ansible-core to the harness's database."""
    with contextlib.ExitStack() as stack:
        yield lambda version: JobHarness(
            *stack.enter_context(scratch()), harness.loop, harness.db_harness, python_for(version)
        )


@pytest.mark.endurance
@pytest.mark.parametrize(("before", "after"), [("2.16", "2.22"), ("2.19", "2.16")])
def test_after_a_change_of_version_only_a_whole_rerun_runs_and_it_keeps_the_handlers(new_pool, tmp_path, before, after):
    old = new_pool(before)
    runner = MarkedPlaybookRunner(old, tmp_path)
    tasks = change("config", notify="restart", register="r"), {"set_fact": {"x": [1]}}, mark("check", transient="b")
    first = runner.run(**as_yaml(play("a,b", *tasks, handlers=[mark("restart")])))
    assert first.results == {"a": "ok", "b": "failed"} and "b restart" not in runner.marks()
    new = new_pool(after)
    shutil.copytree(old.projects, new.projects, dirs_exist_ok=True)

    job = new.rerun_failed(first)
    assert (job.reason, job.results, runner.marks()) == ("Incomplete", {"b": "incomplete"}, [])
    assert f"saved its state with ansible-core {before}, and this is {after}." in job.message
    job = new.run(first.spec | {"changesFrom": {"name": "job", "uid": first.uid}})
    assert job.phase == "Succeeded" and [one for one in runner.marks() if "restart" in one] == ["b restart"]
