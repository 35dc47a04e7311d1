"""A retry, or a rerun of the failed hosts, gives the result of one plain ansible-playbook, or is refused.

The two differ only in where their checkpoints come from, so most cases test one of them. The rules themselves have unit
tests in tests/unit/test_partial_run_rules.py.
"""

import json

import pytest

from tests.support.marked import RETRY, add_web, mark, play
from troupe_core.protocol.inputs import Inputs


def finish(playbook_runner, how, *plays, **more):
    """Runs the plays, and then finishes the failed hosts in a "retry" or a "rerun"."""
    if how == "retry":
        return playbook_runner.run(*plays, **RETRY | more)
    return playbook_runner.harness.rerun_failed(playbook_runner.run(*plays, **more), more.get("inputs"))


# This callback plugin writes down the engine's packages in which a function is called, for each attempt.
TRACER = """
import os, re, sys, threading
from ansible.plugins.callback import CallbackBase
seen = set()
def trace(frame, event, _):
    if event == "call" and (path := frame.f_code.co_filename) not in seen:
        seen.add(path)
        if found := re.search(r"troupe_engine/(\\w+)/", path):
            with open(f"{folder}/packages-{os.environ['TROUPE_ATTEMPT']}", "a") as file:
                print(found[1], file=file)
class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
folder = FOLDER
sys.setprofile(trace)
threading.setprofile(trace)
"""


def test_a_whole_run_executes_no_code_of_partial_runs_and_its_retry_does(playbook_runner):
    tasks = (
        mark("once", run_once=True, register="r", notify="restart"),
        mark("check", transient="b"),
        {"debug": {"var": "ansible_play_hosts"}},
        {"set_stats": {"data": {"hosts": 1}}},
    )
    files = {"callback_plugins/tracer.py": TRACER.replace("FOLDER", repr(str(playbook_runner.folder)))}
    assert (
        playbook_runner.run(play("a,b", *tasks, handlers=[mark("restart")]), files=files, **RETRY).phase == "Succeeded"
    )
    whole, retry = (set((playbook_runner.folder / f"packages-{attempt}").read_text().split()) for attempt in (1, 2))
    assert {"results", "checkpoints"} <= whole and "partial_runs" in retry - whole


def test_a_host_that_failed_in_an_added_group_is_tried_again_and_fails_again(playbook_runner):
    plays = (
        play("web", mark("check")),
        play("localhost", add_web(), mark("made")),
        play("targets", mark("deploy", permanent="b")),
    )
    job = finish(playbook_runner, "rerun", *plays)
    assert (job.phase, job.message, job.results["b"]) == ("Failed", "task 'deploy' failed on b: broken", "failed")
    assert playbook_runner.marks()[7:] == ["b check", "b deploy"]


def test_a_retry_sees_other_hosts_variables_as_they_were_at_each_task(playbook_runner):
    seen = "{{ hostvars.a.step }} {{ hostvars.localhost.made.token }} {{ hostvars.a.late }} {{ groups.grouped | sort }}"
    job = finish(
        playbook_runner,
        "retry",
        play("localhost", mark("make", register="made")),
        play(
            "web",
            {"include_vars": "more.yml"},
            {"set_fact": {"step": 1, "folder": "{{ playbook_dir }}"}},
            {"group_by": {"key": "grouped"}},
            mark("first", seen, transient="b"),
            {"set_fact": {"step": 2}},
            mark(
                "second", "{{ hostvars.a.step }} {{ hostvars.a.folder == playbook_dir }} {{ ansible_play_hosts_all }}"
            ),
        ),
        files={"more.yml": "late: '{{ inventory_hostname }}!'"},
    )
    assert job.phase == "Succeeded", job.log
    assert playbook_runner.marks()[6:] == ["b first 1 make a! ['a', 'b', 'c']", "b second 2 True ['a', 'b', 'c']"]


@pytest.mark.parametrize(("how", "broken"), [("retry", "a"), ("rerun", "b")])
def test_a_run_once_task_is_not_run_again_and_keeps_its_result(playbook_runner, how, broken):
    migrate = mark("migrate", run_once=True, register="migration")
    include = {"include_tasks": "once.yml", "run_once": True}
    plays = play("web", migrate, include), play("web", mark("deploy", "{{ migration.token }}", transient=broken))
    job = finish(playbook_runner, how, *plays, files={"once.yml": json.dumps([mark("seed")])})
    marks = playbook_runner.marks()
    assert (
        job.phase == "Succeeded" and marks[:2] == ["a migrate", "a seed"] and marks[5:] == [f"{broken} deploy migrate"]
    )
    assert "not run again: its earlier result on a is used" in job.log


def test_a_run_once_task_runs_for_each_batch_that_has_not_had_it(playbook_runner):
    job = playbook_runner.run(play("all", mark("once", run_once=True), mark("work", transient="b"), serial=1), **RETRY)
    assert job.phase == "Succeeded"
    assert [one for one in playbook_runner.marks() if "once" in one] == ["a once", "b once", "c once", "d once"]


@pytest.mark.parametrize(
    ("how", "more"), [("retry", {}), ("rerun", {"slices": {"size": 2}, "fixed_after": 3})], ids=["whole", "sliced"]
)
def test_localhost_has_a_result_and_is_tried_again_alone(playbook_runner, how, more):
    job = finish(
        playbook_runner,
        how,
        play("web", mark("deploy")),
        play("localhost", mark("notify", transient=["localhost"])),
        **more,
    )
    assert (job.phase, job.results["localhost"]) == ("Succeeded", "ok")
    assert sorted(playbook_runner.marks()) == [
        "a deploy",
        "b deploy",
        "c deploy",
        "localhost notify",
        "localhost notify",
    ]


def test_a_host_that_only_waited_goes_on_from_its_next_play(playbook_runner):
    plays = (
        play("localhost", mark("provision")),
        play("db", mark("up", transient="cd")),
        play("localhost", mark("tell")),
    )
    job = playbook_runner.run(*plays, **RETRY)
    assert job.phase == "Succeeded" and job.rows["localhost"]["ok"] == 2
    assert [one for one in playbook_runner.marks() if "localhost" in one] == ["localhost provision", "localhost tell"]


def test_a_host_that_was_done_gets_the_play_which_a_retry_adds_it_to(playbook_runner):
    add = {"add_host": {"name": "d", "groups": "web"}}
    job = playbook_runner.run(
        play("d", mark("own")),
        play("localhost", mark("x", transient=["localhost"]), add),
        play("web", mark("web")),
        **RETRY,
    )
    assert job.phase == "Succeeded" and [one for one in playbook_runner.marks() if one[0] == "d"] == ["d own", "d web"]


def test_a_retry_is_refused_if_a_group_was_built_without_the_failed_host(playbook_runner):
    healthy = add_web(when="hostvars[item].ready is defined")
    plays = (
        play("web", mark("check", transient="b"), {"set_fact": {"ready": 1}}),
        play("localhost", healthy),
        play("targets", mark("deploy")),
    )
    job = playbook_runner.run(*plays, retry={"maxRetries": 5, "backoffSeconds": 0})
    assert (job.reason, job.attempts, job.results["b"]) == ("Incomplete", 2, "incomplete")
    assert "the play 'localhost' added hosts when b had failed" in job.message


def test_a_retry_is_refused_if_a_run_once_task_read_the_list_of_remaining_hosts(playbook_runner):
    job = playbook_runner.run(
        play("web", mark("up", transient="b"), mark("enlist", "{{ ansible_play_hosts }}", run_once=True)), **RETRY
    )
    assert (
        job.reason == "Incomplete"
        and "the run_once task 'enlist' has run, and what it did depended on the failure of b" in job.message
    )


@pytest.mark.parametrize(
    ("first", "task", "cause"),
    [
        ({"set_fact": {"go": True}}, mark("deploy", permanent="b", when="hostvars.localhost.go | default(false)"), "reads 'go' of localhost"),
        (mark("make"), mark("deploy", permanent="b", when="(marks ~ '/outage') is exists"), "did not get the task that had failed"),
    ],
    ids=["fact", "other"],
)  # fmt: skip
def test_a_rerun_is_incomplete_if_it_needs_expired_checkpoints(playbook_runner, first, task, cause):
    earlier = playbook_runner.run(play("localhost", first), play("web", task))
    playbook_runner.harness.sql("SELECT troupe_expire_checkpoints('0')")
    assert not playbook_runner.harness.sql("SELECT 1 FROM learned WHERE sealed IS NOT NULL")
    job = playbook_runner.harness.rerun_failed(earlier)
    assert (job.reason, job.results) == ("Incomplete", {"b": "incomplete"}) and cause in job.message


BUILD = {"copy": {"content": "{{ 'x' * size | default(1) }}", "dest": "{{ playbook_dir }}/x.pkg"}}


INSTALL = mark("install", "{{ item | basename }}", with_fileglob="{{ playbook_dir }}/*.pkg")


@pytest.mark.parametrize("how", ["retry", "abort", "slices"])
def test_a_later_run_gets_the_files_that_an_earlier_play_wrote(playbook_runner, how):
    plays = play("localhost", BUILD), play("web", mark("check", transient="b" * (how == "retry")), INSTALL, serial=2)
    if how == "abort":
        job = playbook_runner.harness.rerun_failed(playbook_runner.run(*plays, abort_at="c-check"))
    else:
        job = (
            playbook_runner.run(*plays, slices={"size": 1}) if how == "slices" else finish(playbook_runner, how, *plays)
        )
    assert job.phase == "Succeeded"
    assert sorted(one for one in playbook_runner.marks() if "install" in one) == [
        f"{host} install x.pkg" for host in "abc"
    ]


@pytest.mark.parametrize(("more", "reason"), [(RETRY, "Incomplete"), ({"slices": {"size": 1}}, "NotSliceable")])
def test_files_past_the_limit_refuse_a_later_run(playbook_runner, more, reason):
    build = {"command": "truncate -s 5M {{ playbook_dir }}/x.pkg"}
    job = playbook_runner.run(play("localhost", build), play("web", mark("check", transient="b"), INSTALL), **more)
    assert job.reason == reason and "wrote x.pkg, and only 4 MiB of files are kept for later runs" in job.message


def test_files_that_slices_write_for_a_later_play_on_localhost_are_refused(playbook_runner):
    job = playbook_runner.run(
        play("web", BUILD | {"delegate_to": "localhost"}), play("localhost", INSTALL), slices={"size": 2}
    )
    assert job.reason == "NotSliceable" and "would lack the files" in job.message and playbook_runner.marks() == []


@pytest.mark.parametrize("barrier", [{"any_errors_fatal": True}, {"max_fail_percentage": 0}], ids=str)
def test_a_retry_that_fails_again_stops_where_a_whole_run_does(playbook_runner, barrier):
    playbook_runner.run(
        play("web", mark("deploy", permanent="b"), serial=2, **barrier), play("d", mark("later")), **RETRY
    )
    assert {one[0] for one in playbook_runner.marks()} == {"a", "b"}


def test_each_include_of_a_run_once_task_counts_by_itself(playbook_runner):
    includes = [{"include_tasks": "once.yml", "when": f"inventory_hostname == '{host}'"} for host in "ab"]
    files = {"once.yml": json.dumps([mark("init", run_once=True)])}
    job = playbook_runner.run(play("web", includes[0], mark("up", transient="b"), includes[1]), files=files, **RETRY)
    assert job.phase == "Succeeded" and [one for one in playbook_runner.marks() if "init" in one] == [
        "a init",
        "b init",
    ]


def test_a_retry_is_refused_if_a_run_once_task_gets_other_variables_from_its_include(playbook_runner):
    varying = {"include_tasks": "once.yml", "loop": ["{{ troupe_attempt }}"]}
    files = {"once.yml": json.dumps([mark("init", run_once=True)])}
    assert (
        playbook_runner.run(play("a,b", varying, mark("up", transient="b")), files=files, **RETRY).reason
        == "Incomplete"
    )


def test_a_run_once_task_in_a_rescue_runs_again_after_a_new_failure(playbook_runner):
    rescue = [mark("rollback", run_once=True), {"fail": {}}]
    playbook_runner.run(play("web", {"block": [mark("deploy", permanent="b")], "rescue": rescue}), **RETRY)
    assert playbook_runner.marks().count("b rollback") == 2


@pytest.mark.parametrize(
    ("members", "is_incomplete"),
    [("groups.web if hostvars.b.ready is defined else ['a']", True), ("groups.ready", True), ("groups.web", False)],
)
def test_a_retried_host_is_incomplete_only_if_a_later_play_depended_on_its_failure(
    playbook_runner, members, is_incomplete
):
    get_ready = mark("up", transient="b"), {"set_fact": {"ready": 1}}, {"group_by": {"key": "ready"}}
    job = playbook_runner.run(play("a,b", *get_ready), play("d", mark("enlist", "{{ " + members + " }}")), **RETRY)
    if is_incomplete:
        assert (job.reason, job.results["b"]) == ("Incomplete", "incomplete") and "'enlist' ran on d" in job.message
    else:
        assert job.phase == "Succeeded"


def test_a_rerun_masks_the_old_value_of_a_secret_that_has_changed(playbook_runner):
    plays = (
        play("localhost", {"set_fact": {"dsn": "db:{{ word }}"}}),
        play("a", mark("x", transient="a"), {"debug": {"var": "hostvars.localhost.dsn"}}),
    )
    old, new = (Inputs(secrets={"login": {"word": word}}) for word in (b"open-sesame", b"another-word"))
    job = playbook_runner.harness.rerun_failed(
        playbook_runner.run(*plays, inputs=old, varsFrom=[{"secretRef": {"name": "login"}}]), new
    )
    assert "db:********" in job.log and "open-sesame" not in job.log


def test_a_retry_may_skip_the_failed_task_when_nothing_is_lacking(playbook_runner):
    job = playbook_runner.run(
        play("localhost", mark("make")), play("web", {"fail": {}, "when": "troupe_attempt == 1"}), **RETRY
    )
    assert (job.phase, job.attempts) == ("Succeeded", 2)


def test_a_host_that_has_left_the_play_where_it_failed_is_incomplete(playbook_runner):
    earlier = playbook_runner.run(play("all", mark("check")), play("web", mark("deploy", permanent="b")))
    (playbook_runner.harness.projects / playbook_runner.folder.name / "hosts").write_text("b\n[web]\na\nc\nnewcomer\n")
    playbook_runner.marks()
    job = playbook_runner.harness.rerun_failed(earlier)
    assert (job.reason, job.results, playbook_runner.marks()) == ("Incomplete", {"b": "incomplete"}, ["b check"])


def test_a_play_that_was_ended_stays_ended_for_a_host_that_starts_over(playbook_runner):
    ends = {"meta": "end_play", "when": "inventory_hostname == 'a'"}
    job = playbook_runner.run(
        play("web", mark("in"), ends, mark("never"), serial=2), play("web", mark("last", transient="bc")), **RETRY
    )
    marks = playbook_runner.marks()
    assert job.phase == "Succeeded" and not [one for one in marks if "never" in one] and "c in" not in marks


@pytest.mark.parametrize("how", ["retry", "rerun"])
def test_outputs_are_those_of_one_whole_run(playbook_runner, how):
    count = {"set_stats": {"data": {"hosts": 1}}}
    once = {"set_stats": {"data": {"runs": 1}}, "run_once": True}
    assert finish(playbook_runner, how, play("web", count, once, mark("x", transient="a"))).outputs == {
        "hosts": 3,
        "runs": 1,
    }


def test_checkpoints_are_encrypted_and_are_deleted_when_the_job_succeeds(playbook_runner):
    inputs = Inputs(secrets={"login": {"word": b"open-sesame"}})
    make = {"add_host": {"name": "{{ word }}-{{ item }}", "groups": "made", "key": "{{ word }}"}, "loop": [1, 1, 2]}
    plays = play("localhost", make), play("made", mark("use", "{{ key }}", transient=["open-sesame-2"]))
    earlier = playbook_runner.run(*plays, inputs=inputs, varsFrom=[{"secretRef": {"name": "login"}}])
    assert earlier.results == {"********-1": "ok", "********-2": "failed", "localhost": "ok"}
    tables = playbook_runner.harness.sql(
        "SELECT encode(sealed, 'escape') FROM learned UNION SELECT CAST(host_result AS text) FROM host_result"
    )
    assert "open-sesame" not in str(tables)
    job = playbook_runner.harness.rerun_failed(earlier, inputs)
    assert job.results == {"********-2": "ok"} and playbook_runner.marks()[2:] == ["open-sesame-2 use open-sesame"]
    assert not playbook_runner.harness.sql(
        "SELECT 1 FROM learned JOIN job ON id = job_id WHERE uid = :uid", uid=job.uid
    )


def test_a_rescue_under_any_errors_fatal_succeeds_once(playbook_runner):
    rescued = {"block": [mark("try", permanent="a")], "rescue": [mark("fix")]}
    job = playbook_runner.run(play("web", rescued, mark("deploy"), any_errors_fatal=True), **RETRY)
    marks = playbook_runner.marks()
    assert (job.phase, job.attempts, set(job.results.values())) == ("Succeeded", 1, {"ok"})
    code, expected = playbook_runner.plain()
    assert code == 0 and sorted(marks) == sorted(expected)


def test_an_abort_keeps_results_and_the_rerun_leaves_finished_hosts_alone(playbook_runner):
    job = playbook_runner.run(play("all", mark("drain"), mark("upgrade"), serial=1), abort_at="b-upgrade")
    assert job.results == {"a": "ok", "b": "interrupted", "c": "untouched", "d": "untouched"}
    assert job.rows["b"]["task"] == "upgrade" and len(playbook_runner.marks()) == 4
    assert playbook_runner.harness.rerun_failed(job).phase == "Succeeded"
    assert [one[0] for one in playbook_runner.marks()] == [*"bbccdd"]


def test_a_host_is_ok_only_when_no_later_play_may_match_it(playbook_runner):
    plays = (
        play("db", mark("db")),
        play("web", mark("web")),
        play("localhost", mark("make"), add_web()),
        play("targets", mark("x")),
    )
    assert playbook_runner.run(*plays[:2], abort_at="a-web", forks=1).results == {
        "a": "interrupted",
        "b": "untouched",
        "c": "incomplete",
        "d": "ok",
    }
    (playbook_runner.folder / "stopped").unlink()
    assert "ok" not in playbook_runner.run(*plays, abort_at="localhost-make").results.values()
