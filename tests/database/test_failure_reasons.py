"""Tests that each common way for a playbook to fail has its own reason, and a message that names the cause."""

import pytest

from hack.processes import free_port
from tests.support.plays import playbook, say, shell


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        (
            {"playbook": {"inline": "- hosts: all\n  tasks:\n    - debug: [\n"}},
            "SyntaxError",
            ["inline-playbook.yml, line 4"],
        ),
        ({"playbook": playbook({"no_such_module": {}})}, "SyntaxError", ["line 4", "no_such_module"]),
        (
            {"playbook": playbook({"name": "Break", "fail": {"msg": "oh no"}})},
            "TaskFailed",
            ["'Break'", "localhost", "oh no"],
        ),
        (
            {
                "playbook": playbook(shell("true")),
                "inventory": {"inline": f"far ansible_host=127.0.0.1 ansible_port={free_port()}"},
            },
            "HostUnreachable",
            ["host far is unreachable", "refused"],
        ),
        ({"playbook": playbook(say("x"), hosts="misspelt")}, "NoHostsMatched", ["no play matched a host"]),
        ({"playbook": playbook(say("x")), "hostPattern": "wbe"}, "NoHostsMatched", ["the pattern 'wbe'"]),
    ],
    ids=["yaml", "module", "task", "unreachable", "no-hosts", "no-hosts-in-pattern"],
)
def test_each_failure_has_its_own_reason_and_names_the_cause(harness, spec, reason, words):
    job = harness.run(spec)
    assert (job.phase, job.reason) == ("Failed", reason)
    assert [word for word in words if word not in job.message] == [], job.message


def test_a_byte_order_mark_that_ansible_refuses_in_an_inventory_is_named(harness):
    files = {"site.yml": playbook(say("x"))["inline"], "hosts": "\ufeff[web]\r\nweb1\r\n"}
    job = harness.run(harness.project("marked-inventory", files))
    assert job.reason == "InventoryError" and "starts with a byte order mark" in job.message
