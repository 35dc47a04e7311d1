"""Where a run starts and on which hosts, and what it is told and tells."""

import json

import pytest

from tests.support.marked import RETRY, mark, play


def test_hosts_are_names_within_the_limit(bench):
    inventory = {"hosts": json.dumps({"all": {"hosts": dict.fromkeys(["Web Server 1", "web*", "web1", "!x", "db"])}})}
    job = bench.run(
        play("all", mark("x")), files=inventory, hosts=["Web Server 1", "web*", "!x", "db", "gone"], limit="all:!db"
    )
    assert (
        job.results == dict.fromkeys(["!x", "Web Server 1", "web*"], "ok") and "not in the inventory: gone" in job.log
    )
    assert bench.run(play("all", mark("x")), files=inventory, hosts=["all"]).reason == "NoHostsMatched"


@pytest.mark.parametrize("more", [{}, {"slices": {"size": 1}}], ids=["whole", "sliced"])
def test_start_at_task(bench, more):
    plays = play("d", mark("before"), mark("start")), play("web", mark("after"))
    assert bench.run(*plays, startAtTask="start", **more).phase == "Succeeded"
    assert sorted(bench.marks()) == ["a after", "b after", "c after", "d start"]
    job = bench.run(*plays, startAtTask="misspelt", **more)
    assert job.message.endswith("no task matches startAtTask 'misspelt'") and set(job.results.values()) == {"untouched"}


def test_a_playbook_and_its_plugins_are_told_of_their_job(bench):
    told = "{{ troupe_namespace }}/{{ troupe_job }} {{ troupe_attempt + 1 }} {{ lookup('env', 'TROUPE_ATTEMPT') }}{{ troupe_revision }}"
    bench.run(play("a", mark("x", told, passing="a")), **RETRY)
    assert bench.marks() == ["a x a/job 2 1", "a x a/job 3 2"]


def test_events_tell_a_failure_that_counted_from_others(bench):
    items = {"loop": [1]}
    rescued = {"block": [mark("rescued", lasting="a", **items)], "rescue": [{"debug": {}}]}
    job = bench.run(
        play(
            "a",
            mark("ignored", lasting="a", ignore_errors=True, **items),
            rescued,
            mark("failed", lasting="a", **items),
        )
    )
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
        ("#!/bin/sh\necho the token has expired >&2; exit 3", "exit code 3. Standard error from inventory script: the token has expired"),
        ("[web]\na port", "Expected key=value host variable assignment, got: port"),
        ("h" * 513, "is over 512 characters"),
    ],
    ids=["script", "ini", "name"],
)  # fmt: skip
def test_an_inventory_error_gives_its_cause(bench, inventory, cause):
    job = bench.run(play("all", mark("x")), files={"hosts": inventory})
    assert job.reason == "InventoryError" and cause in job.message and bench.marks() == []
