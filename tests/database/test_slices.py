"""Slices give what one plain ansible-playbook would, or are refused."""

import json

import pytest

from tests.support.marked import RETRY, add_web, mark, play


@pytest.mark.parametrize("learn", [{"set_fact": {"found": 8080}}, {"include_vars": "port.yml"}], ids=str)
def test_slices_notice_what_another_host_has_learned_behind_an_inventory_variable(bench, learn):
    files = {"group_vars/web.yml": "port: '{{ found | default(80) }}'", "port.yml": "port: 8080"}
    job = bench.run(play("web", learn, mark("use", "{{ hostvars.c.port }}")), files=files, slices={"size": 2})
    assert job.reason == "NotSliceable" and bench.marks() == []


def test_slices_may_read_their_own_and_optional_variables_through_hostvars(bench):
    read = mark("use", "{{ hostvars[ inventory_hostname ].own }} {{ hostvars.a.weight | default(1) }}")
    files = {"more.yml": json.dumps([{"set_fact": {"own": 2}}])}
    job = bench.run(play("web", {"include_tasks": "more.yml"}, read), files=files, slices={"size": 2})
    assert job.phase == "Succeeded" and sorted(bench.marks()) == [f"{host} use 2 1" for host in "abc"]


def test_slices_get_the_groups_and_facts_of_a_first_play_on_localhost_which_runs_once(bench):
    new = {"add_host": {"name": "new", "groups": "targets"}}
    deploy = mark("deploy", "{{ hostvars.localhost.made.token }} {{ ansible_play_hosts_all | length }}")
    count = {"set_stats": {"data": {"count": 1}}}
    plays = (
        play("localhost", mark("make", register="made"), add_web(), new, count),
        play("targets", deploy, count),
        play("localhost", mark("tell")),
    )
    job = bench.run(*plays, slices={"size": 2, "parallel": 2}, forks=1)
    assert job.results == dict.fromkeys(["a", "b", "c", "localhost", "new"], "ok") and job.outputs == {"count": 5}
    assert (0, bench.marks()) == bench.plain("--forks=1")


def test_slices_follow_group_by_and_the_order_of_plays(bench):
    regroup = {"group_by": {"key": "odd"}, "when": "inventory_hostname in 'ad'"}
    assert (
        bench.run(play("d", mark("first")), play("all", regroup), play("odd", mark("odd")), slices={"size": 1}).phase
        == "Succeeded"
    )
    assert bench.marks() == ["d first", "d odd", "a odd"]


@pytest.mark.parametrize(
    ("plays", "cause"),
    [
        ([play("web", mark("migrate", run_once=True))], "the task 'migrate' has run_once"),
        ([play("web", {"include_tasks": "once.yml"})], "the task 'seed' has run_once"),
        ([play("web", {"include_role": {"name": "seeding"}})], "the task 'seeding : seed' has run_once"),
        ([play("web", mark("x"), any_errors_fatal=True)], "it has any_errors_fatal"),
        ([play("web", mark("x"), max_fail_percentage=10)], "it has max_fail_percentage"),
        ([play("web", mark("x"), serial=1)], "more hosts than serial allows"),
        ([play("web", mark("x", throttle=1))], "has a throttle"),
        ([play("web", {"meta": "end_play", "when": "stop"})], "would end it for one slice alone"),
        ([play("web", mark("x")), play("localhost", add_web()), play("targets", mark("y"))], "may add hosts"),
        ([play("web", mark("x"), {"meta": "refresh_inventory"})], "may add hosts"),
        ([play("web", mark("x", register="r"), mark("y", "{{ hostvars[groups['web'][0]]['r'] }}"))], "reads 'r' from hostvars"),
        ([play("web", mark("y", "{{ groups.web | map('extract', hostvars, 'ansible_fqdn') }}"))], "reads 'ansible_fqdn'"),
        ([play("web", {"set_fact": {"next": "db"}}), play("{{ hostvars.a.next | default('web') }}", mark("y"))], "depend on what other hosts set"),
        ([play("web", mark("x")), play("{{ chosen }}", mark("y"))], "its hosts are not known"),
        ([play("web", {"group_by": {"key": "odd"}}), play("odd[0]", mark("y"))], "a part of a group"),
        ([play("web", mark("drain")), play("d", mark("migrate")), play("web", mark("fill"))], "before the play 'd' has finished"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)  # fmt: skip
def test_what_slices_would_get_wrong_is_refused_before_any_host_is_touched(bench, plays, cause):
    files = dict.fromkeys(("once.yml", "roles/seeding/tasks/main.yml"), json.dumps([mark("seed", run_once=True)]))
    job = bench.run(play("localhost", mark("first")), *plays, files=files, slices={"size": 2, "parallel": 2}, **RETRY)
    assert (job.reason, job.attempts) == ("NotSliceable", 1) and cause in job.message, job.message
    assert job.message.startswith("the play '") and set(bench.marks()) <= {"localhost first"}


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"include_tasks": "{{ 'once' }}.yml"}, "the task 'seed' has run_once"),
        (mark("read", "{{ lookup('template', 'peers.j2') }}", ignore_errors=True), "a task reads 'own' of c"),
    ],
)
def test_what_only_a_slice_can_see_is_refused_before_that_task(bench, task, cause):
    files = {"once.yml": json.dumps([mark("seed", run_once=True)]), "peers.j2": "{{ hostvars.c.own | default(0) }}"}
    job = bench.run(play("web", {"set_fact": {"own": 1}}, task, mark("after")), files=files, slices={"size": 2})
    assert job.reason == "NotSliceable" and cause in job.message and bench.marks() == []


def test_outputs_add_up_over_slices_as_they_do_over_the_hosts_of_one_run(bench):
    data = {"names": "{{ inventory_hostname }}", "nested": {"count": 1, "list": ["{{ inventory_hostname }}"]}}
    plays = [play("web", {"set_stats": {"data": data}})]
    whole, sliced = (bench.run(*plays, forks=1, **more).outputs for more in ({}, {"slices": {"size": 2}}))
    assert sliced == whole == {"names": "abc", "nested": {"count": 1, "list": ["c"]}}
