"""Runs rollouts with real Ansible: a failure budget never takes a playbook further than plain ansible-playbook goes."""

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


@pytest.mark.parametrize(
    ("plays", "size"),
    [
        pytest.param([play("all", FAILS, serial=2, any_errors_fatal=True)], 2, id="fatal", marks=pytest.mark.long),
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
