"""Retries and reruns give what one plain ansible-playbook would, or are refused."""

import json

import pytest

from tests.support.marked import RETRY, add_web, mark, play
from troupe_core.protocol.inputs import Inputs


def finish(bench, how, *plays, **more):
    if how == "retry":
        return bench.run(*plays, **RETRY | more)
    return bench.shop.rerun_failed(bench.run(*plays, **more), more.get("inputs"))


both_ways = pytest.mark.parametrize("how", ["retry", "rerun"])


@both_ways
def test_a_failure_behind_an_added_group_is_tried_again_and_stays_one(bench, how):
    plays = (
        play("web", mark("check")),
        play("localhost", add_web(), mark("made")),
        play("targets", mark("deploy", lasting="b")),
    )
    job = finish(bench, how, *plays)
    assert (job.phase, job.message, job.results["b"]) == ("Failed", "task 'deploy' failed on b: broken", "failed")
    assert bench.marks()[7:] == ["b check", "b deploy"]


@both_ways
def test_what_others_had_learned_is_there_as_it_was_at_each_task(bench, how):
    seen = "{{ hostvars.a.step }} {{ hostvars.localhost.made.token }} {{ hostvars.a.late }} {{ groups.grouped | sort }}"
    job = finish(
        bench,
        how,
        play("localhost", mark("make", register="made")),
        play(
            "web",
            {"include_vars": "more.yml"},
            {"set_fact": {"step": 1, "folder": "{{ playbook_dir }}"}},
            {"group_by": {"key": "grouped"}},
            mark("first", seen, passing="b"),
            {"set_fact": {"step": 2}},
            mark(
                "second", "{{ hostvars.a.step }} {{ hostvars.a.folder == playbook_dir }} {{ ansible_play_hosts_all }}"
            ),
        ),
        files={"more.yml": "late: '{{ inventory_hostname }}!'"},
    )
    assert job.phase == "Succeeded", job.log
    assert bench.marks()[6:] == ["b first 1 make a! ['a', 'b', 'c']", "b second 2 True ['a', 'b', 'c']"]


@both_ways
@pytest.mark.parametrize("broken", "ab")
def test_a_run_once_task_hands_its_result_on(bench, how, broken):
    migrate = mark("migrate", run_once=True, register="migration")
    include = {"include_tasks": "once.yml", "run_once": True}
    plays = play("web", migrate, include), play("web", mark("deploy", "{{ migration.token }}", passing=broken))
    job = finish(bench, how, *plays, files={"once.yml": json.dumps([mark("seed")])})
    marks = bench.marks()
    assert (
        job.phase == "Succeeded" and marks[:2] == ["a migrate", "a seed"] and marks[5:] == [f"{broken} deploy migrate"]
    )
    assert "not run again: its earlier result on a is used" in job.log


def test_a_run_once_task_runs_for_each_batch_that_has_not_had_it(bench):
    job = bench.run(play("all", mark("once", run_once=True), mark("work", passing="b"), serial=1), **RETRY)
    assert job.phase == "Succeeded"
    assert [one for one in bench.marks() if "once" in one] == ["a once", "b once", "c once", "d once"]


@both_ways
@pytest.mark.parametrize("more", [{}, {"slices": {"size": 2}, "mended_after": 3}], ids=["whole", "sliced"])
def test_localhost_has_a_result_and_is_tried_again_alone(bench, how, more):
    job = finish(
        bench, how, play("web", mark("deploy")), play("localhost", mark("notify", passing=["localhost"])), **more
    )
    assert (job.phase, job.results["localhost"]) == ("Succeeded", "ok")
    assert sorted(bench.marks()) == ["a deploy", "b deploy", "c deploy", "localhost notify", "localhost notify"]


def test_a_host_that_only_waited_goes_on_from_its_next_play(bench):
    plays = play("localhost", mark("provision")), play("db", mark("up", passing="cd")), play("localhost", mark("tell"))
    job = bench.run(*plays, **RETRY)
    assert job.phase == "Succeeded" and job.rows["localhost"]["ok"] == 2
    assert [one for one in bench.marks() if "localhost" in one] == ["localhost provision", "localhost tell"]


def test_a_host_that_was_done_gets_the_play_which_a_retry_adds_it_to(bench):
    add = {"add_host": {"name": "d", "groups": "web"}}
    job = bench.run(
        play("d", mark("own")),
        play("localhost", mark("x", passing=["localhost"]), add),
        play("web", mark("web")),
        **RETRY,
    )
    assert job.phase == "Succeeded" and [one for one in bench.marks() if one[0] == "d"] == ["d own", "d web"]


def test_groups_that_were_made_without_a_failed_host_refuse_its_retry(bench):
    healthy = add_web(when="hostvars[item].ready is defined")
    plays = (
        play("web", mark("check", passing="b"), {"set_fact": {"ready": 1}}),
        play("localhost", healthy),
        play("targets", mark("deploy")),
    )
    job = bench.run(*plays, retry={"maxRetries": 5, "backoffSeconds": 0})
    assert (job.reason, job.attempts, job.results["b"]) == ("Incomplete", 2, "incomplete")
    assert "the play 'localhost' added hosts when b had failed" in job.message


def test_a_run_once_task_that_went_by_the_hosts_left_refuses_a_retry(bench):
    job = bench.run(
        play("web", mark("up", passing="b"), mark("enlist", "{{ ansible_play_hosts }}", run_once=True)), **RETRY
    )
    assert (
        job.reason == "Incomplete"
        and "the run_once task 'enlist' has run, and what it did depended on the failure of b" in job.message
    )


@pytest.mark.parametrize(
    ("first", "task", "cause"),
    [
        (add_web(), mark("deploy", lasting="b"), "the hosts that the play 'localhost' has added are no longer known"),
        ({"set_fact": {"go": True}}, mark("deploy", lasting="b", when="hostvars.localhost.go | default(false)"), "reads 'go' of localhost"),
        (mark("make"), mark("deploy", lasting="b", when="(marks ~ '/trouble') is exists"), "did not get the task that had failed"),
    ],
    ids=["group", "fact", "other"],
)  # fmt: skip
def test_a_rerun_without_what_was_learned_is_incomplete(bench, first, task, cause):
    earlier = bench.run(play("localhost", first), play("targets" if "add_host" in first else "web", task))
    bench.shop.sql("SELECT troupe_expire_learned('0')")
    assert not bench.shop.sql("SELECT 1 FROM learned WHERE sealed IS NOT NULL")
    job = bench.shop.rerun_failed(earlier)
    assert (job.reason, job.results) == ("Incomplete", {"b": "incomplete"}) and cause in job.message


BUILD = {"copy": {"content": "{{ 'x' * size | default(1) }}", "dest": "{{ playbook_dir }}/x.pkg"}}


INSTALL = mark("install", "{{ item | basename }}", with_fileglob="{{ playbook_dir }}/*.pkg")


@pytest.mark.parametrize("how", ["retry", "rerun", "abort", "slices"])
def test_files_of_an_earlier_play_are_handed_on(bench, how):
    plays = play("localhost", BUILD), play("web", mark("check", passing="b" * (how[0] == "r")), INSTALL, serial=2)
    if how == "abort":
        job = bench.shop.rerun_failed(bench.run(*plays, abort_at="c-check"))
    else:
        job = bench.run(*plays, slices={"size": 1}) if how == "slices" else finish(bench, how, *plays)
    assert job.phase == "Succeeded"
    assert sorted(one for one in bench.marks() if "install" in one) == [f"{host} install x.pkg" for host in "abc"]


@pytest.mark.parametrize(("more", "reason"), [(RETRY, "Incomplete"), ({"slices": {"size": 1}}, "NotSliceable")])
def test_files_past_the_limit_refuse_a_later_run(bench, more, reason):
    build = {"command": "truncate -s 5M {{ playbook_dir }}/x.pkg"}
    job = bench.run(play("localhost", build), play("web", mark("check", passing="b"), INSTALL), **more)
    assert job.reason == reason and "wrote x.pkg, and only 4 MiB of files are kept for later runs" in job.message


def test_files_that_slices_write_for_a_later_play_on_localhost_are_refused(bench):
    job = bench.run(play("web", BUILD | {"delegate_to": "localhost"}), play("localhost", INSTALL), slices={"size": 2})
    assert job.reason == "NotSliceable" and "would lack the files" in job.message and bench.marks() == []


@pytest.mark.parametrize("barrier", [{"any_errors_fatal": True}, {"max_fail_percentage": 0}], ids=str)
def test_a_retry_that_fails_again_stops_where_a_whole_run_does(bench, barrier):
    bench.run(play("web", mark("deploy", lasting="b"), serial=2, **barrier), play("d", mark("later")), **RETRY)
    assert {one[0] for one in bench.marks()} == {"a", "b"}


def test_a_run_once_task_that_a_stand_in_skipped_runs_in_the_retry(bench):
    migrate = mark("migrate", run_once=True, when="inventory_hostname == groups.web[0]")
    assert bench.run(play("web", mark("up", passing="a"), migrate), **RETRY).phase == "Succeeded"
    assert [one for one in bench.marks() if "migrate" in one] == ["a migrate"]


def test_each_include_of_a_run_once_task_counts_by_itself(bench):
    includes = [{"include_tasks": "once.yml", "when": f"inventory_hostname == '{host}'"} for host in "ab"]
    files = {"once.yml": json.dumps([mark("init", run_once=True)])}
    job = bench.run(play("web", includes[0], mark("up", passing="b"), includes[1]), files=files, **RETRY)
    assert job.phase == "Succeeded" and [one for one in bench.marks() if "init" in one] == ["a init", "b init"]
    varying = {"include_tasks": "once.yml", "loop": ["{{ troupe_attempt }}"]}
    assert bench.run(play("web", varying, mark("up", passing="b")), **RETRY).reason == "Incomplete"


def test_a_run_once_rollback_answers_each_failure(bench):
    rescue = [mark("rollback", run_once=True), {"fail": {}}]
    bench.run(play("web", {"block": [mark("deploy", lasting="b")], "rescue": rescue}), **RETRY)
    assert bench.marks().count("b rollback") == 2


@pytest.mark.parametrize("members", ["groups.web if hostvars.b.ready is defined else ['a']", "groups.ready"])
def test_a_later_play_that_went_by_a_failed_host_leaves_it_incomplete(bench, members):
    get_ready = mark("up", passing="b"), {"set_fact": {"ready": 1}}, {"group_by": {"key": "ready"}}
    job = bench.run(play("web", *get_ready), play("d", mark("enlist", "{{ " + members + " }}")), **RETRY)
    assert (job.reason, job.results["b"]) == ("Incomplete", "incomplete") and "'enlist' ran on d" in job.message
    assert (
        bench.run(play("web", *get_ready), play("d", mark("enlist", "{{ groups.web }}")), **RETRY).phase == "Succeeded"
    )


def test_a_rerun_masks_the_old_value_of_a_secret_that_has_changed(bench):
    plays = (
        play("localhost", {"set_fact": {"dsn": "db:{{ word }}"}}),
        play("a", mark("x", passing="a"), {"debug": {"var": "hostvars.localhost.dsn"}}),
    )
    old, new = (Inputs(secrets={"login": {"word": word}}) for word in (b"open-sesame", b"another-word"))
    job = bench.shop.rerun_failed(bench.run(*plays, inputs=old, varsFrom=[{"secretRef": {"name": "login"}}]), new)
    assert "db:********" in job.log and "open-sesame" not in job.log


def test_a_retry_may_skip_the_failed_task_when_nothing_is_lacking(bench):
    job = bench.run(play("localhost", mark("make")), play("web", {"fail": {}, "when": "troupe_attempt == 1"}), **RETRY)
    assert (job.phase, job.attempts) == ("Succeeded", 2)


def test_a_host_that_has_left_the_play_where_it_failed_is_incomplete(bench):
    earlier = bench.run(play("all", mark("check")), play("web", mark("deploy", lasting="b")))
    (bench.shop.projects / bench.folder.name / "hosts").write_text("b\n[web]\na\nc\nnewcomer\n")
    bench.marks()
    job = bench.shop.rerun_failed(earlier)
    assert (job.reason, job.results, bench.marks()) == ("Incomplete", {"b": "incomplete"}, ["b check"])


def test_a_play_that_was_ended_stays_ended_for_a_host_that_starts_over(bench):
    ends = {"meta": "end_play", "when": "inventory_hostname == 'a'"}
    job = bench.run(
        play("web", mark("in"), ends, mark("never"), serial=2), play("web", mark("last", passing="bc")), **RETRY
    )
    marks = bench.marks()
    assert job.phase == "Succeeded" and not [one for one in marks if "never" in one] and "c in" not in marks


@both_ways
def test_outputs_are_those_of_one_whole_run(bench, how):
    count = {"set_stats": {"data": {"hosts": 1}}}
    once = {"set_stats": {"data": {"runs": 1}}, "run_once": True}
    assert finish(bench, how, play("web", count, once, mark("x", passing="a"))).outputs == {"hosts": 3, "runs": 1}


def test_what_is_handed_on_is_sealed_and_goes_with_success(bench):
    inputs = Inputs(secrets={"login": {"word": b"open-sesame"}})
    make = {"add_host": {"name": "{{ word }}-{{ item }}", "groups": "made", "key": "{{ word }}"}, "loop": [1, 1, 2]}
    plays = play("localhost", make), play("made", mark("use", "{{ key }}", passing=["open-sesame-2"]))
    earlier = bench.run(*plays, inputs=inputs, varsFrom=[{"secretRef": {"name": "login"}}])
    assert earlier.results == {"********-1": "ok", "********-2": "failed", "localhost": "ok"}
    tables = bench.shop.sql(
        "SELECT encode(sealed, 'escape') FROM learned UNION SELECT CAST(host_result AS text) FROM host_result"
    )
    assert "open-sesame" not in str(tables)
    job = bench.shop.rerun_failed(earlier, inputs)
    assert job.results == {"********-2": "ok"} and bench.marks()[2:] == ["open-sesame-2 use open-sesame"]
    assert not bench.shop.sql("SELECT 1 FROM learned JOIN job ON id = job_id WHERE uid = :uid", uid=job.uid)


def test_a_rescue_under_any_errors_fatal_succeeds_once(bench):
    rescued = {"block": [mark("try", lasting="a")], "rescue": [mark("mend")]}
    job = bench.run(play("web", rescued, mark("deploy"), any_errors_fatal=True), **RETRY)
    marks = bench.marks()
    assert (job.phase, job.attempts, set(job.results.values())) == ("Succeeded", 1, {"ok"})
    code, expected = bench.plain()
    assert code == 0 and sorted(marks) == sorted(expected)


def test_an_abort_keeps_results_and_the_rerun_leaves_finished_hosts_alone(bench):
    job = bench.run(play("all", mark("drain"), mark("upgrade"), serial=1), abort_at="b-upgrade")
    assert job.results == {"a": "ok", "b": "interrupted", "c": "untouched", "d": "untouched"}
    assert job.rows["b"]["task"] == "upgrade" and len(bench.marks()) == 4
    assert bench.shop.rerun_failed(job).phase == "Succeeded"
    assert [one[0] for one in bench.marks()] == [*"bbccdd"]


def test_a_host_is_ok_only_when_no_later_play_may_match_it(bench):
    plays = (
        play("db", mark("db")),
        play("web", mark("web")),
        play("localhost", mark("make"), add_web()),
        play("targets", mark("x")),
    )
    assert bench.run(*plays[:2], abort_at="a-web", forks=1).results == {
        "a": "interrupted",
        "b": "untouched",
        "c": "incomplete",
        "d": "ok",
    }
    (bench.folder / "stopped").unlink()
    assert "ok" not in bench.run(*plays, abort_at="localhost-make").results.values()
