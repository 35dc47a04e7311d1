"""Tests single runs: which hosts and tasks they start with, the variables that they get, and what they report."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.support.marked import RETRY, mark, play
from tests.support.plays import local_hosts, playbook, printing, say


def test_spec_hosts_are_exact_names_and_the_limit_still_applies(playbook_runner):
    inventory = {"hosts": json.dumps({"all": {"hosts": dict.fromkeys(["Web Server 1", "web*", "web1", "!x", "db"])}})}
    job = playbook_runner.run(
        play("all", mark("x")), files=inventory, hosts=["Web Server 1", "web*", "!x", "db", "gone"], limit="all:!db"
    )
    assert (
        job.results == dict.fromkeys(["!x", "Web Server 1", "web*"], "ok") and "not in the inventory: gone" in job.log
    )
    assert playbook_runner.run(play("all", mark("x")), files=inventory, hosts=["all"]).reason == "NoHostsMatched"


@pytest.mark.parametrize("more", [{}, {"slices": {"size": 1}}], ids=["whole", "sliced"])
def test_start_at_task_skips_earlier_tasks_and_fails_if_no_task_has_the_name(playbook_runner, more):
    plays = play("d", mark("before"), mark("start")), play("web", mark("after"))
    assert playbook_runner.run(*plays, startAtTask="start", **more).phase == "Succeeded"
    assert sorted(playbook_runner.marks()) == ["a after", "b after", "c after", "d start"]
    job = playbook_runner.run(*plays, startAtTask="misspelt", **more)
    assert job.message.endswith("no task matches startAtTask 'misspelt'") and set(job.results.values()) == {"untouched"}


def test_a_playbook_gets_its_jobs_name_and_attempt_as_variables_and_in_the_environment(playbook_runner):
    about_job = "{{ troupe_namespace }}/{{ troupe_job }} {{ troupe_attempt + 1 }} {{ lookup('env', 'TROUPE_ATTEMPT') }}{{ troupe_revision }}"
    playbook_runner.run(play("a", mark("x", about_job, transient="a")), **RETRY)
    assert playbook_runner.marks() == ["a x a/job 2 1", "a x a/job 3 2"]


def test_events_say_whether_a_failure_was_ignored_rescued_or_real(playbook_runner):
    items = {"loop": [1]}
    rescued = {"block": [mark("rescued", permanent="a", **items)], "rescue": [{"debug": {}}]}
    tasks = mark("ignored", permanent="a", ignore_errors=True, **items), rescued, mark("failed", permanent="a", **items)
    # The comment makes this YAML. Before 2.19, Ansible knows no file and line for a task in JSON.
    job = playbook_runner.run(files={"site.yml": json.dumps([play("a", *tasks)]) + " # YAML"})
    flags = [
        (event["task"], *(flag for flag in ("changed", "failed", "rescued", "ignored") if event[flag]))
        for event in job.events
        if event["host"]
    ]
    assert flags == [
        *[("ignored", "changed", "ignored")] * 2,
        *[("rescued", "changed", "rescued")] * 2,
        ("debug",),
        *[("failed", "changed", "failed")] * 2,
    ]
    assert [job.rows["a"][key] for key in ("task", "message", "file", "line")] == ["failed", "broken", "site.yml", 1]


@pytest.mark.parametrize(
    ("inventory", "cause"),
    [
        ("#!/bin/sh\necho the token has expired >&2; exit 3", ": the token has expired"),
        ("[web]\na port", "Expected key=value host variable assignment, got: port"),
        ("h" * 513, "is over 512 characters"),
    ],
    ids=["script", "ini", "name"],
)  # fmt: skip
def test_an_inventory_error_gives_its_cause(playbook_runner, inventory, cause):
    job = playbook_runner.run(play("all", mark("x")), files={"hosts": inventory})
    assert job.reason == "InventoryError" and cause in job.message and playbook_runner.marks() == []


def test_rescued_and_ignored_failures_and_a_play_without_hosts_do_not_fail_the_job(harness):
    rescued = {"block": [{"fail": {}}], "rescue": [say("rescue ran")]}
    plays = playbook(rescued, {"fail": {}, "ignore_errors": True}), playbook(say("x"), hosts="optional")
    job = harness.run({"playbook": {"inline": "".join(one["inline"] for one in plays)}})
    assert (job.phase, job.results) == ("Succeeded", {"localhost": "ok"}) and "rescue ran" in job.log


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"playbook": playbook(say("x"), hosts="misspelt")}, "NoHostsMatched"),
        ({"inventory": local_hosts("one"), "limit": "other"}, "NoHostsMatched"),
        ({"inventory": {"inline": "[web\n= oops"}}, "InventoryError"),
    ],
)
def test_a_run_without_hosts_fails_unless_that_is_allowed(harness, spec, reason):
    spec = {"playbook": playbook(say("x"))} | spec
    assert harness.run(spec).reason == reason
    assert harness.run(spec | {"allowNoHosts": True}).phase == "Succeeded"


def test_nothing_waits_on_a_prompt(harness):
    asks = playbook(say("got {{ answer }}"), vars_prompt=[{"name": "answer"}])
    job = harness.run({"playbook": asks})
    assert job.phase == "Failed" and "vars_prompt asks for 'answer'" in job.message and "None" not in job.log
    prompts = [{"name": "answer"}, {"name": "other", "default": "usual", "private": False}]
    pauses = playbook({"pause": {}}, say("got {{ answer }} and {{ other }}"), vars_prompt=prompts)
    job = harness.run({"playbook": pauses, "vars": {"answer": "given"}})
    assert job.phase == "Succeeded" and "got given and usual" in job.log


def test_output_past_the_limit_is_cut_with_a_marker_and_keeps_its_recap(harness, monkeypatch):
    machine = harness.resources.machine
    monkeypatch.setattr(machine, "settings", machine.settings.model_copy(update={"rte_output_size": 2**20}))
    monkeypatch.setattr(harness.spool, "limit", 64 * 2**10)
    job = harness.run(printing(SimpleNamespace(playbooks=harness.projects), 20_000) | {"inventory": local_hosts("a")})
    assert job.phase == "Succeeded" and job.log.count("[output cut: it passed 1Mi (RTE_OUTPUT_SIZE)]") == 1
    assert "PLAY RECAP" in job.log and len(job.log) < 1.1 * 2**20
    numbers = re.findall(r"^line (\d+)", job.log, re.MULTILINE)
    assert numbers == [str(number) for number in range(len(numbers))] and len(numbers) > 8000
