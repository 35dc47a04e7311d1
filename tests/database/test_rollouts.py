"""Runs rollouts with real Ansible: a failure budget never takes a playbook further than plain ansible-playbook goes."""

import json

import pytest

from tests.support.marked import mark, play

FAILS = mark("patch", permanent="a")
DB_THEN_WEB = play("a:b", mark("db", permanent="ab")), play("c:d", mark("web"))


def test_a_rollout_within_its_budget_gives_the_marks_of_plain_ansible(playbook_runner):
    lost = mark("patch", transient="b")
    lost["mark"]["unreachable"] = True
    plays = play("all", lost, mark("check")), play("localhost", mark("report"))
    job = playbook_runner.run(*plays, slices={"size": 3, "first": ["1%"], "maxFailedHosts": 1}, fixed_after=0)
    assert (job.reason, job.results["b"]) == ("HostUnreachable", "unreachable")
    assert (
        job.message
        == "all slices ran, and 1 of 5 hosts failed (maxFailedHosts allows 1); host b is unreachable: no route"
    )
    marks = playbook_runner.marks()
    assert marks[:2] == ["a patch", "a check"] and sorted(marks) == sorted(playbook_runner.plain()[1])


def test_a_lost_host_that_is_alone_in_its_slice_and_in_a_later_play_stops_nothing(playbook_runner):
    lost = mark("patch", permanent="a")
    lost["mark"]["unreachable"] = True
    plays = play("a:b", lost), play("a", mark("only")), play("b", mark("check"))
    job = playbook_runner.run(*plays, slices={"size": 1, "maxFailedHosts": 1})
    assert job.message.startswith("all slices ran, and 1 of 2 hosts failed")
    assert playbook_runner.marks() == sorted(playbook_runner.plain()[1], key=lambda one: one[0])


@pytest.mark.long
def test_a_failure_in_the_first_of_several_playbooks_stops_the_rollout(playbook_runner):
    """Plain Ansible starts no further playbook after a failure, which a later slice would do."""
    files = {"reboot.yml": json.dumps([play("a:b", mark("reboot"))])}
    spec = {"playbook": {"paths": ["site.yml", "reboot.yml"]}, "slices": {"size": 1, "maxFailedHosts": 1}}
    job = playbook_runner.run(play("a:b", FAILS), files=files, **spec)
    assert playbook_runner.marks() == ["a patch"]
    assert job.message.startswith("the playbook stopped in slice 1")


@pytest.mark.parametrize(
    ("plays", "size"),
    [
        pytest.param([play("all", FAILS, serial=2, any_errors_fatal=True)], 2, id="fatal", marks=pytest.mark.endurance),
        pytest.param(DB_THEN_WEB, 1, id="split batch", marks=pytest.mark.long),
        pytest.param(
            [play("all", FAILS, serial=2, max_fail_percentage=10)], 2, id="share", marks=pytest.mark.endurance
        ),
        pytest.param([play("all", FAILS | {"run_once": True}, serial=2)], 2, id="once", marks=pytest.mark.endurance),
        pytest.param([play("all", FAILS, serial=1)], 1, id="whole batch", marks=pytest.mark.endurance),
    ],
)
def test_a_playbook_that_stops_itself_stops_the_rollout_too(playbook_runner, plays, size):
    job = playbook_runner.run(*plays, slices={"size": size, "maxFailedHosts": "100%"})
    assert job.message.startswith("the playbook stopped in slice") and job.results["d"] == "untouched"
    assert sorted(playbook_runner.marks()) == sorted(playbook_runner.plain()[1])


@pytest.mark.endurance
def test_a_failure_of_all_that_a_slice_sees_of_a_group_from_group_by_stops_the_rollout(playbook_runner):
    """The slice cannot know whether other slices put hosts into that group too."""
    plays = play("a:b", {"group_by": {"key": "primary"}}), play("primary", FAILS)
    job = playbook_runner.run(*plays, slices={"size": 1, "maxFailedHosts": 1})
    assert job.message.startswith("the playbook stopped in slice 1") and job.results["b"] == "untouched"


@pytest.mark.endurance
def test_a_play_that_failed_on_all_hosts_in_parallel_slices_stops_the_rollout(playbook_runner, monkeypatch):
    replica, claimed = playbook_runner.harness.replica, []
    claim_one = replica.claim

    async def claim_all_that_are_ready():
        while run := await claim_one():
            claimed.append(run)
        return claimed.pop(0) if claimed else None

    monkeypatch.setattr(replica, "claim", claim_all_that_are_ready)
    job = playbook_runner.run(*DB_THEN_WEB, slices={"size": 1, "parallel": 2, "maxFailedHosts": "100%"})
    assert "every host of a batch failed in the play 'a:b'" in job.message
    assert playbook_runner.marks() == ["a db", "b db"]
