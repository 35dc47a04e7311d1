"""What follows from a change still follows when a retry or a rerun finishes the host, as in one plain ansible-playbook.

A follow-up is a handler, or a task with `when: result is changed`. Here their names start with "restart" or "follow".
"""

import base64
import json
import sys

import pytest

from tests.support.marked import RETRY, change, mark, play
from troupe_engine.checkpoints import change_log
from troupe_rte.output.results import ProgressEvents

long = pytest.mark.long
FLUSH = {"meta": "flush_handlers"}
FAIL = mark("check", transient="a")
NOT_DONE = "(marks ~ '/state/a-config') is not exists"
CONFIG = change("config", notify="restart")
RESTART = mark("restart")


def follow(name="follow", when="r is changed", **task):
    return mark(name, when=when, **task)


def follow_items():
    return mark("follow", "{{ item.item }}", loop="{{ r.results }}", when="item is changed")


def tasks_file(*tasks):
    return json.dumps(tasks)


def follow_ups(marks):
    return [one for one in marks if one.split()[1].startswith(("restart", "follow"))]


def whole_rerun(playbook_runner, job, **more):
    return playbook_runner.harness.run(job.spec | {"changesFrom": {"name": "job", "uid": job.uid}} | more)


def finish(playbook_runner, how, *plays, **more):
    """Runs the plays, and then a "retry", a rerun of the "failed" hosts, or a rerun of the "whole" Job."""
    if how == "retry":
        return playbook_runner.run(*plays, **RETRY | more)
    first = playbook_runner.run(*plays, **more)
    assert first.phase != "Succeeded"
    return playbook_runner.harness.rerun_failed(first) if how == "failed" else whole_rerun(playbook_runner, first)


def check_against_plain_ansible(playbook_runner, job, *, again=()):
    """Checks that the follow-ups are plain Ansible's. `again` are those that failed or were cut off, and so run twice."""
    assert job.phase == "Succeeded", f"{job.message}\n{job.log}"
    marks = follow_ups(playbook_runner.marks())
    code, expected = playbook_runner.plain()
    assert code == 0 and follow_ups(expected)
    assert sorted(marks) == sorted([*follow_ups(expected), *again]), job.log
    return marks


@pytest.mark.parametrize("how", ["failed", pytest.param("whole", marks=long)])
def test_handlers_and_conditions_follow_on_hosts_that_the_play_was_ended_for(playbook_runner, how):
    plays = play("web", CONFIG | {"register": "r"}, FAIL, follow(), handlers=[RESTART], max_fail_percentage=30)
    job = finish(playbook_runner, how, plays)
    check_against_plain_ansible(playbook_runner, job)
    assert "notified in an earlier run: [b] => restart" in job.log and "changed in an earlier run: [b] => r" in job.log


def test_real_modules_that_are_skipped_in_the_retry_keep_their_handlers_and_results(playbook_runner):
    make = {"shell": "echo key; touch {{ marks }}/made", "args": {"creates": "{{ marks }}/made"}}
    copy = {"copy": {"content": "new", "dest": "{{ marks }}/conf"}, "notify": "restart 2"}
    tasks = make | {"register": "r", "notify": "restart"}, copy, FAIL, follow(value="{{ r.stdout }}")
    python = {"ansible_python_interpreter": sys.executable}
    job = playbook_runner.run(play("a", *tasks, handlers=[RESTART, mark("restart 2")], vars=python), **RETRY)
    assert job.phase == "Succeeded", job.log
    assert follow_ups(playbook_runner.marks()) == ["a follow key", "a restart", "a restart 2"]


def test_each_handler_runs_once_and_at_its_own_flush(playbook_runner):
    handlers = [
        mark("restart early", notify="restart chained"),
        mark("restart chained"),
        mark("restart one", listen="topic"),
        mark("restart two", listen="topic", transient="a", notify="restart last"),
        mark("restart three", listen="topic"),
        mark("restart last"),
    ]
    tasks = mark("first"), FLUSH, change("config", notify="topic"), mark("before"), FLUSH, mark("after")
    plays = play("a", *tasks, pre_tasks=[change("early", notify="restart early")], handlers=handlers)
    assert playbook_runner.run(plays, **RETRY).phase == "Succeeded"
    marks = [one.removeprefix("a ") for one in playbook_runner.marks()]
    assert marks[:8] == ["early", "restart early", "restart chained", "first", "config", "before", "restart one", "restart two"]  # fmt: skip
    assert marks[8:] == ["early", "first", "config", "before", "restart two", "restart three", "restart last", "after"]


ROLE = {
    "roles/app/tasks/main.yml": tasks_file(change("config", notify="app : restart", register="r")),
    "roles/app/handlers/main.yml": tasks_file(RESTART),
}
INCLUDED = {"inner.yml": tasks_file(CONFIG | {"register": "r"})}
ITEMS = {"loop": ["x", "y", "z"], "register": "r"}
# Each case has its plays, further files, and the follow-ups that run a second time.
CASES = {
    "skipped": ([play("a", CONFIG | {"when": NOT_DONE, "register": "r"}, FAIL, follow(), handlers=[RESTART])], {}, []),
    "skipped-include": (
        [play("a", {"include_tasks": "inner.yml", "when": NOT_DONE}, FAIL, follow(), handlers=[RESTART])],
        INCLUDED,
        [],
    ),
    "role": ([play("a", {"include_role": {"name": "app"}}, FAIL, follow())], ROLE, []),
    "free": ([play("web", CONFIG, FAIL, handlers=[RESTART], strategy="free")], {}, []),
    "fatal": ([play("web", CONFIG, FAIL, handlers=[RESTART], any_errors_fatal=True, serial=2)], {}, []),
    "forced": ([play("web", CONFIG, FAIL, handlers=[RESTART], force_handlers=True)], {}, []),
    "forced-and-ended": (
        [play("web", CONFIG, FAIL, mark("follow"), handlers=[RESTART], force_handlers=True, max_fail_percentage=0)],
        {},
        [],
    ),
    "ended-in-a-block": (
        [play("web", CONFIG, {"block": [FAIL], "always": [mark("tidy")]}, {"block": [mark("last")], "always": [mark("tidy")]}, handlers=[RESTART], max_fail_percentage=0)],
        {},
        [],
    ),
    "unreachable": (
        [play("a", mark("hello"), CONFIG | {"mark": CONFIG["mark"] | {"transient": "a", "unreachable": True}}, handlers=[RESTART])],
        {},
        [],
    ),
    "later-play": ([play("a", change("config", register="r")), play("a", FAIL, follow())], {}, []),
    "failed-item": (
        [
            play(
                "a",
                change("had", "y"),
                change("config", "{{ item }}", transient="{{ 'a' * (item == 'y') }}", notify="restart", **ITEMS),
                follow_items(),
                handlers=[RESTART],
            )
        ],
        {},
        [],
    ),
    "include-loop": (
        [play("a", change("had", "x"), {"include_tasks": "each.yml", "loop": ["x", "y", "z"]})],
        {
            "each.yml": tasks_file(
                change("config", "{{ item }}", register="r"),
                mark("check", when="item == 'y'", transient="a"),
                follow(value="{{ item }}"),
            )
        },
        [],
    ),
    "including-handler": (
        [play("a", CONFIG, handlers=[{"name": "restart", "include_tasks": "steps.yml"}])],
        {"steps.yml": tasks_file(mark("restart 1"), mark("restart 2", transient="a"))},
        ["a restart 1", "a restart 2"],
    ),
    "handler-variables": (
        [
            play(
                "a",
                change("config", notify=["restart", "note"]),
                handlers=[mark("restart", register="r"), {"name": "note", "set_fact": {"noted": True}}],
                post_tasks=[FAIL, follow(when="r is changed and noted")],
            )
        ],
        {},
        [],
    ),
    "once": (
        [play("web", CONFIG | {"run_once": True, "register": "r"}, FAIL, follow(), handlers=[RESTART])],
        {},
        [],
    ),
    "once-and-flushed": ([play("web", CONFIG | {"run_once": True}, FLUSH, FAIL, handlers=[RESTART])], {}, []),
    "once-handler": (
        [play("web", CONFIG, FLUSH, mark("check", transient="b"), handlers=[RESTART | {"run_once": True}])],
        {},
        [],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", [name if "item" in name else pytest.param(name, marks=long) for name in CASES])
def test_a_retry_has_the_follow_ups_of_one_plain_run(playbook_runner, name):
    plays, files, again = CASES[name]
    check_against_plain_ansible(playbook_runner, playbook_runner.run(*plays, files=files, **RETRY), again=again)


@long
def test_a_whole_rerun_shows_a_finished_hosts_change_only_to_the_hosts_that_missed_it(playbook_runner):
    build = play("localhost", change("build", register="r"), follow("follow build"))
    tasks = change("config", run_once=True, register="r"), mark("check", transient="b"), follow()
    deploy = play("web", *tasks, follow("follow deploy", "hostvars.localhost.r is changed"))
    check_against_plain_ansible(playbook_runner, finish(playbook_runner, "whole", build, deploy))


@long
def test_a_handler_from_a_rescue_runs_although_the_retry_needs_no_rescue(playbook_runner):
    block = {"block": [FAIL], "rescue": [CONFIG, {"fail": {}}]}
    assert (
        playbook_runner.run(play("a", block, handlers=[RESTART], post_tasks=[mark("last")]), **RETRY).phase
        == "Succeeded"
    )
    assert playbook_runner.marks() == ["a check", "a config", "a check", "a restart", "a last"]


@long
def test_no_follow_up_runs_if_the_earlier_run_changed_nothing(playbook_runner):
    unreachable = CONFIG | {"mark": CONFIG["mark"] | {"transient": "b", "unreachable": True}, "register": "r"}
    rescued = {"block": [change("other", permanent="ab", notify="restart")], "rescue": [mark("fix")]}
    playbook_runner.run(play("a,b", CONFIG, handlers=[RESTART]))
    playbook_runner.marks()
    job = playbook_runner.run(play("a,b", unreachable, rescued, FAIL, follow(), handlers=[RESTART]), **RETRY)
    assert job.phase == "Succeeded" and not follow_ups(playbook_runner.marks()), job.log


def test_a_task_that_an_abort_cuts_off_counts_as_a_change_as_far_as_its_loop_got(playbook_runner):
    config = change("config", "{{ item }}", notify="restart {{ 'app' }}", loop=[*"wxyz"], register="r")
    plays = play("a", change("had", "x"), change("had", "z"), config, follow_items(), handlers=[mark("restart app")])
    check_against_plain_ansible(
        playbook_runner, playbook_runner.harness.rerun_failed(playbook_runner.run(plays, abort_at="a-y"))
    )


@long
@pytest.mark.parametrize("more", [{}, {"slices": {"size": 1}}], ids=["whole", "sliced"])
def test_changes_last_through_a_chain_of_jobs_that_fail_early(playbook_runner, more):
    early = mark("early", permanent="a", when="fails_early is defined")
    plays = play("a,b", early, CONFIG | {"register": "r"}, FAIL, follow(), handlers=[RESTART])
    first = playbook_runner.run(plays, **more)
    second = whole_rerun(playbook_runner, first, vars=first.spec["vars"] | {"fails_early": True})
    assert second.phase == "Failed"
    check_against_plain_ansible(playbook_runner, whole_rerun(playbook_runner, second, vars=first.spec["vars"]))


@long
def test_a_whole_rerun_of_a_partial_rerun_repeats_no_handler(playbook_runner):
    first = playbook_runner.run(play("a", CONFIG, FAIL, FLUSH, mark("last", permanent="a"), handlers=[RESTART]))
    whole_rerun(playbook_runner, playbook_runner.harness.rerun_failed(first))
    assert follow_ups(playbook_runner.marks()) == ["a restart"]


@long
def test_changes_past_the_budget_are_kept_for_the_hosts_that_need_them(playbook_runner):
    size = change_log.MAX_STORED_BYTES
    large = {"debug": {"msg": f"{{{{ 'x' * {size} }}}}"}, "changed_when": True, "register": "large", "no_log": True}
    plays = play("a,b", large | {"run_once": True}, CONFIG | {"register": "r"}, FAIL, follow(), handlers=[RESTART])
    check_against_plain_ansible(playbook_runner, finish(playbook_runner, "whole", plays))


def test_a_handler_that_is_gone_makes_one_whole_rerun_incomplete(playbook_runner):
    first = playbook_runner.run(play("a", CONFIG, FAIL, handlers=[RESTART]))
    playbook_runner.spec(play("a", change("config"), FAIL))
    job = whole_rerun(playbook_runner, first)
    assert (job.reason, job.results) == ("Incomplete", {"a": "incomplete"})
    assert "an earlier run notified 'restart', and the play 'a' no longer has that handler" in job.message
    assert whole_rerun(playbook_runner, job).phase == "Succeeded"


@long
@pytest.mark.parametrize("more", [{}, {"slices": {"size": 1}}], ids=["whole", "sliced"])
def test_a_host_that_no_play_matches_any_more_is_incomplete_unless_the_job_leaves_it_out(playbook_runner, more):
    plays = play("web", CONFIG, FAIL, handlers=[RESTART])
    first = playbook_runner.run(plays)
    playbook_runner.spec(plays, files={"hosts": "a\n[web]\nb\n[all:vars]\nansible_connection=local"})
    job = whole_rerun(playbook_runner, first, **more)
    assert (job.reason, job.results["a"]) == ("Incomplete", "incomplete") and "notified 'restart'" in job.message
    assert whole_rerun(playbook_runner, first, limit="b", **more).phase == "Succeeded"


@long
def test_a_host_that_leaves_the_play_before_the_task_that_changed_it_is_incomplete(playbook_runner):
    leave = {"meta": "end_host", "when": f"not ({NOT_DONE})"}
    job = playbook_runner.run(play("a", leave, CONFIG, FAIL, handlers=[RESTART]), **RETRY)
    assert job.reason == "Incomplete" and "notified 'restart', and the play 'a' did not get as far" in job.message


@long
@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (CONFIG, "the handler 'restart' may still have to run"),
        (change("config", register="r"), "the task 'follow' asks whether 'r' is changed"),
        (mark("config", notify="restart"), None),
    ],
    ids=["handler", "condition", "notified anyway"],
)
def test_a_rerun_without_the_record_is_incomplete_if_that_may_matter(playbook_runner, task, cause):
    plays = play("a", task, FAIL, follow(when="is_new"), handlers=[RESTART], vars={"is_new": "{{ r | default({}) is changed }}"})  # fmt: skip
    first = playbook_runner.run(plays)
    playbook_runner.harness.sql("SELECT troupe_expire_checkpoints('0')")
    job = playbook_runner.harness.rerun_failed(first)
    assert job.reason == (cause and "Incomplete") and (cause or "") in (job.message or "")
    assert whole_rerun(playbook_runner, first).phase == "Succeeded"


@long
@pytest.mark.parametrize("is_after", [False, True], ids=["before the last known task", "after it"])
def test_losing_the_end_of_the_log_matters_only_for_tasks_after_the_last_known_one(
    playbook_runner, monkeypatch, is_after
):
    unchanged = change("same", "config", notify="restart 2")
    tasks = [CONFIG, mark("wait"), unchanged] if is_after else [CONFIG, unchanged, mark("wait")]
    with monkeypatch.context() as patch:
        patch.setattr(
            "troupe_rte.engine_client.SupervisedProcess._hold", lambda *_: None
        )  # This loses what a dying RTE would.
        first = playbook_runner.run(play("a", *tasks, handlers=[RESTART, mark("restart 2")]), abort_at="a-wait")
    job = playbook_runner.harness.rerun_failed(first)
    assert job.reason == ("Incomplete" if is_after else None), job.message
    assert follow_ups(playbook_runner.marks()) == ["a restart"]


@long
def test_a_job_from_a_release_without_a_change_log_makes_even_its_second_rerun_incomplete(playbook_runner, monkeypatch):
    add_update = ProgressEvents._add_update

    def without_changes(results, update):
        if b"entry" not in base64.b64decode(update.get("checkpoint", "")):
            add_update(results, update)

    early = mark("early", permanent="a", when="fails_early is defined")
    with monkeypatch.context() as patch:
        patch.setattr(ProgressEvents, "_add_update", without_changes)
        first = playbook_runner.run(play("a", early, CONFIG, FAIL, handlers=[RESTART]))
    second = playbook_runner.harness.rerun_failed(first, vars=first.spec["vars"] | {"fails_early": True})
    job = playbook_runner.harness.rerun_failed(second, vars=first.spec["vars"])
    assert job.reason == "Incomplete" and "the handler 'restart' may still have to run" in job.message


def test_check_mode_shows_pending_handlers_and_records_nothing(playbook_runner, monkeypatch):
    first = playbook_runner.run(play("a", CONFIG, FAIL, handlers=[RESTART]))
    (playbook_runner.folder / "outage").touch()
    stored, encrypt = [], ProgressEvents._encrypt_checkpoints
    monkeypatch.setattr(
        ProgressEvents, "_encrypt_checkpoints", lambda self, records: stored.extend(records) or encrypt(self, records)
    )
    playbook_runner.spec(play("a", CONFIG, change("more", notify="restart"), FLUSH, FAIL, handlers=[RESTART]))
    checked = whole_rerun(playbook_runner, first, check=True)
    assert checked.phase == "Failed" and "notified in an earlier run: [a] => restart" in checked.log and not stored


def test_a_whole_rerun_does_not_repeat_the_follow_ups_of_a_play_that_the_host_had_finished(playbook_runner):
    first = play("a", change("config", register="r"), follow("follow in the first"), name="first")
    second = play("a", follow("follow in the second"), name="second")
    third = play("a", FAIL, follow("follow in the third"), name="third")
    check_against_plain_ansible(playbook_runner, finish(playbook_runner, "whole", first, second, third))
