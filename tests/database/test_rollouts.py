"""Runs rollouts with real Ansible: a failure budget never takes a playbook further than plain ansible-playbook goes."""

import pytest

from tests.support.marked import mark, play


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


@pytest.mark.long
@pytest.mark.parametrize(
    ("plays", "size"),
    [
        pytest.param([play("all", mark("patch", permanent="a"), serial=2, any_errors_fatal=True)], 2, id="fatal"),
        pytest.param([play("all", mark("patch", permanent="a"), serial=2, max_fail_percentage=10)], 2, id="percentage"),
        pytest.param([play("all", mark("patch", permanent="a"), serial=1)], 1, id="whole batch"),
        pytest.param([play("a:b", mark("db", permanent="ab")), play("c:d", mark("web"))], 1, id="split batch"),
    ],
)
def test_a_playbook_that_stops_itself_stops_the_rollout_too(playbook_runner, plays, size):
    job = playbook_runner.run(*plays, slices={"size": size, "maxFailedHosts": "100%"})
    assert job.message.startswith("the playbook stopped in slice") and job.results["d"] == "untouched"
    assert sorted(playbook_runner.marks()) == sorted(playbook_runner.plain()[1])
