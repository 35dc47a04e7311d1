"""A Job that is divided into slices of hosts gives the result of one plain ansible-playbook, or is refused.

tests/unit/test_slice_planning.py has the full list of what is refused beforehand.
"""

import json

import pytest

from tests.support.marked import RETRY, add_web, mark, play


@pytest.mark.parametrize("setter", [{"set_fact": {"found": 8080}}, {"include_vars": "port.yml"}], ids=str)
def test_a_slice_is_refused_if_an_inventory_variable_reads_what_another_slices_host_has_set(playbook_runner, setter):
    files = {"group_vars/web.yml": "port: '{{ found | default(80) }}'", "port.yml": "port: 8080"}
    job = playbook_runner.run(
        play("web", setter, mark("use", "{{ hostvars.c.port }}")), files=files, slices={"size": 2}
    )
    assert job.reason == "NotSliceable" and playbook_runner.marks() == []


def test_slices_may_read_their_own_and_optional_variables_through_hostvars(playbook_runner):
    read = mark("use", "{{ hostvars[ inventory_hostname ].own }} {{ hostvars.a.weight | default(1) }}")
    files = {"more.yml": json.dumps([{"set_fact": {"own": 2}}])}
    job = playbook_runner.run(play("web", {"include_tasks": "more.yml"}, read), files=files, slices={"size": 2})
    assert job.phase == "Succeeded" and sorted(playbook_runner.marks()) == [f"{host} use 2 1" for host in "abc"]


def test_slices_get_the_groups_and_facts_of_a_first_play_on_localhost_which_runs_once(playbook_runner):
    new = {"add_host": {"name": "new", "groups": "targets"}}
    deploy = mark("deploy", "{{ hostvars.localhost.made.token }} {{ ansible_play_hosts_all | length }}")
    count = {"set_stats": {"data": {"count": 1}}}
    plays = (
        play("localhost", mark("make", register="made"), add_web(), new, count),
        play("targets", deploy, count),
        play("localhost", mark("tell")),
    )
    job = playbook_runner.run(*plays, slices={"size": 2, "parallel": 2}, forks=1)
    assert job.results == dict.fromkeys(["a", "b", "c", "localhost", "new"], "ok") and job.outputs == {"count": 5}
    assert (0, playbook_runner.marks()) == playbook_runner.plain("--forks=1")


def test_slices_follow_group_by_and_the_order_of_plays(playbook_runner):
    regroup = {"group_by": {"key": "odd"}, "when": "inventory_hostname in 'ad'"}
    assert (
        playbook_runner.run(
            play("d", mark("first")), play("all", regroup), play("odd", mark("odd")), slices={"size": 1}
        ).phase
        == "Succeeded"
    )
    assert playbook_runner.marks() == ["d first", "d odd", "a odd"]


def test_a_refused_playbook_touches_no_host_and_is_not_retried(playbook_runner):
    plays = play("localhost", mark("first")), play("web", mark("migrate", run_once=True))
    job = playbook_runner.run(*plays, slices={"size": 2, "parallel": 2}, **RETRY)
    assert (job.reason, job.attempts) == ("NotSliceable", 1) and playbook_runner.marks() == []
    assert job.message.startswith("the play 'web' cannot run in slices: the task 'migrate' has run_once")


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"include_tasks": "{{ 'once' }}.yml"}, "the task 'seed' has run_once"),
        (mark("read", "{{ lookup('template', 'peers.j2') }}", ignore_errors=True), "a task reads 'own' of c"),
    ],
)
def test_an_obstacle_that_only_shows_at_run_time_stops_the_slice_before_that_task(playbook_runner, task, cause):
    files = {"once.yml": json.dumps([mark("seed", run_once=True)]), "peers.j2": "{{ hostvars.c.own | default(0) }}"}
    job = playbook_runner.run(
        play("web", {"set_fact": {"own": 1}}, task, mark("after")), files=files, slices={"size": 2}
    )
    assert job.reason == "NotSliceable" and cause in job.message and playbook_runner.marks() == []


def test_outputs_add_up_over_slices_as_they_do_over_the_hosts_of_one_run(playbook_runner):
    data = {"names": "{{ inventory_hostname }}", "nested": {"count": 1, "list": ["{{ inventory_hostname }}"]}}
    plays = [play("web", {"set_stats": {"data": data}})]
    whole, sliced = (playbook_runner.run(*plays, forks=1, **more).outputs for more in ({}, {"slices": {"size": 2}}))
    assert sliced == whole == {"names": "abc", "nested": {"count": 1, "list": ["c"]}}
