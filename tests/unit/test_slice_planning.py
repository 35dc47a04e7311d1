"""How the first run of a sliced Job divides the hosts, and which playbooks it refuses. No playbook is run here."""

import json

import pytest

from tests.support.generated import PlaybookGenerator
from tests.support.marked import add_web, play
from tests.support.outlines import load_outline, task
from troupe_engine.partial_runs.errors import NotSliceableError
from troupe_engine.partial_runs.slice_sizes import divide_hosts
from troupe_engine.partial_runs.slicing import plan_slices

RUN_ONCE_FILES = dict.fromkeys(("once.yml", "roles/seeding/tasks/main.yml"), json.dumps([task("seed", run_once=True)]))


def plan(outline, size=2, parallel=1, selects=lambda host, play: True, **more):
    """Asks at the start of each play, as the first run does, and returns the slices."""
    plans = (plan_slices(one, outline, selects, {"size": size, "parallel": parallel, **more}) for one in outline.plays)
    return next((found.slices for found in plans if found), [])


def hosts_of(slices):
    return ["".join(one["hosts"]) for one in slices]


@pytest.mark.parametrize(
    ("plays", "cause"),
    [
        ([play("web", task("migrate", run_once=True))], "the task 'migrate' has run_once"),
        ([play("web", {"include_tasks": "once.yml"})], "the task 'seed' has run_once"),
        ([play("web", {"include_role": {"name": "seeding"}})], "the task 'seeding : seed' has run_once"),
        ([play("web", task("x"), any_errors_fatal=True)], "it has any_errors_fatal"),
        ([play("web", task("x"), max_fail_percentage=10)], "it has max_fail_percentage"),
        ([play("web", task("x"), serial=1)], "more hosts than serial allows"),
        ([play("web", task("x", throttle=1))], "has a throttle"),
        ([play("web", {"meta": "end_play", "when": "stop"})], "would end it for one slice alone"),
        ([play("web", {"meta": "end_batch"})], "is 'meta: end_batch'"),
        ([play("web", {"set_fact": {"x": 1}, "delegate_to": "d", "delegate_facts": True})], "sets another host's variables"),
        ([play("web", task("x")), play("localhost", add_web()), play("targets", task("y"))], "may add hosts"),
        ([play("web", task("x"), {"meta": "refresh_inventory"})], "may add hosts"),
        ([play("web", task("x", register="r"), task("y", "{{ hostvars[groups['web'][0]]['r'] }}"))], "reads 'r' from hostvars"),
        ([play("web", task("y", "{{ groups.web | map('extract', hostvars, 'ansible_fqdn') }}"))], "reads 'ansible_fqdn'"),
        ([play("web", {"set_fact": {"next": "db"}}), play("{{ hostvars.a.next | default('web') }}", task("y"))], "depend on what other hosts set"),
        ([play("web", task("x")), play("{{ chosen }}", task("y"))], "its hosts are not known"),
        ([play("web", {"group_by": {"key": "odd"}}), play("odd[0]", task("y"))], "a part of a group"),
        ([play("web", task("drain")), play("d", task("migrate")), play("web", task("fill"))], "before the play 'd' has finished"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)  # fmt: skip
def test_a_playbook_is_refused_if_slices_would_change_its_result(tmp_path, plays, cause):
    outline = load_outline(tmp_path, play("localhost", task("first")), *plays, files=RUN_ONCE_FILES)
    with pytest.raises(NotSliceableError, match=r"^the play '") as refusal:
        plan(outline, parallel=2)
    assert cause in str(refusal.value)


def test_a_playbook_is_refused_if_a_failure_must_stop_later_plays(tmp_path):
    outline = load_outline(tmp_path, play("web", task("x"), serial=2, any_errors_fatal=True), play("web", task("y")))
    with pytest.raises(NotSliceableError, match="should stop later plays"):
        plan(outline)


@pytest.mark.parametrize(
    ("keywords", "size", "expected"),
    [({}, 3, ["abc"]), ({"serial": 2}, 2, ["ab", "c"])],
    ids=["one slice", "serial equal to size"],
)
def test_run_once_is_allowed_if_no_batch_spans_slices(tmp_path, keywords, size, expected):
    slices = plan(load_outline(tmp_path, play("web", task("migrate", run_once=True), **keywords)), size)
    assert hosts_of(slices) == expected and slices[0]["scope"]["alone"] == (len(expected) == 1)


def test_slices_start_after_the_leading_plays_on_localhost_and_wait_for_earlier_plays(tmp_path):
    plays = play("localhost", task("build")), play("d", task("db")), play("a,b", task("web")), play("localhost", task("tell"))  # fmt: skip
    slices = plan(load_outline(tmp_path, *plays), size=1, parallel=4)
    assert hosts_of(slices) == ["d", "a", "b", "localhost"]
    assert [one["scope"]["waits"] for one in slices] == [False, True, False, True]
    assert {one["scope"]["first_play"] for one in slices} == {1}


def test_a_sliced_rerun_divides_only_the_selected_hosts(tmp_path):
    slices = plan(load_outline(tmp_path, play("all", task("x"))), selects=lambda host, play: host != "b")
    assert hosts_of(slices) == ["ac", "d"]


def test_a_fair_share_of_generated_playbooks_is_divided_into_several_slices(tmp_path):
    """tests/database/test_truth.py compares slices with plain Ansible, which proves nothing for a refused playbook."""
    divided = []
    for seed in range(40):
        files = PlaybookGenerator(seed).project()
        try:
            divided += [seed] * (len(plan(load_outline(tmp_path / str(seed), files=files), size=1)) > 1)
        except NotSliceableError:
            continue
    assert len(divided) >= 15, divided


@pytest.mark.parametrize(
    ("total", "first", "sizes"),
    [
        (500, [1, "5%"], [1, 25, 200, 200, 74]),
        (100, ["29%"], [29, 71]),
        (10, ["0.01%", "19%"], [1, 1, 8]),
        (500, ["50%"], [200, 50, 200, 50]),
        (3, [2, 2, 2], [2, 1]),
        (0, [1], []),
    ],
)
def test_canary_waves_are_rounded_down_to_at_least_one_host_and_split_by_size(total, first, sizes):
    assert [part.end - part.start for part in divide_hosts(total, {"size": 200, "first": first})] == sizes


def test_each_wave_waits_for_the_one_before(tmp_path):
    slices = plan(load_outline(tmp_path, play("all", task("x"))), size=1, parallel=4, first=[2])
    scopes = [(one["scope"]["canary_wave"], one["scope"]["waits"]) for one in slices]
    assert hosts_of(slices) == [*"abcd"] and scopes == [(1, False), (1, False), (0, True), (0, False)]


def test_canary_waves_split_a_run_once_task_unless_serial_matches_them(tmp_path):
    once = task("migrate", run_once=True)
    with pytest.raises(NotSliceableError, match=r'set serial: \[1, "25%", 100\]$'):
        plan(load_outline(tmp_path, play("all", once)), size=100, first=[1, "25%"])
    outline = load_outline(tmp_path, play("all", once, serial=[1, "25%", 100]))
    assert hosts_of(plan(outline, size=100, first=[1, "25%"])) == ["a", "b", "cd"]
