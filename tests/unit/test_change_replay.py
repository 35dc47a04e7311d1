"""How a retry uses the log of an earlier run's changes, for handlers and registered results. No playbook is run here."""

from types import SimpleNamespace

import pytest

from tests.support.marked import play
from tests.support.outlines import load_outline, task
from troupe_engine.partial_runs.earlier_changes import EarlierChanges
from troupe_engine.partial_runs.lost_changes import LostChanges
from troupe_engine.partial_runs.pending_handlers import PendingHandlers
from troupe_engine.partial_runs.registered_results import Similarity, merge_results
from troupe_engine.partial_runs.saved_state import LoggedChange
from troupe_engine.playbook.tasks import fingerprint_of
from troupe_engine.versions.tasks import registered_names

SAME = Similarity(is_same_task=True, is_same_job=True)
HOST = SimpleNamespace(name="a")
NOTIFIED = {"what": "notification", "host": "a", "play": "a", "name": "restart", "is_sure": True, "ran": set()}
NOTIFIED["origin"] = {"task": "config", "variables": "none 1"}


def earlier_changes(*entries, is_from_other_job=False):
    return EarlierChanges([LoggedChange({"run": "first", "entry": entry}, is_from_other_job) for entry in entries])


def loop(**changed_by_item):
    items = [{"ansible_loop_var": "item", "item": item, "changed": flag} for item, flag in changed_by_item.items()]
    return {"changed": any(changed_by_item.values()), "results": items}


def changed_items(result):
    return "".join(item["item"] for item in result["results"] if item["changed"])


def test_another_jobs_result_does_not_replace_what_the_task_returns_now():
    old, new = {"changed": True, "path": "/rel/2", "backup_file": "b"}, {"changed": False, "path": "/rel/1"}
    other_job = Similarity(is_same_task=True, is_same_job=False)
    assert merge_results(old, new, None, SAME) == old
    assert merge_results(old, new, None, other_job) == old | {"path": "/rel/1"}
    assert merge_results(old, {"changed": False, "skipped": True}, None, other_job) == old


def test_an_edited_or_failed_task_gets_only_the_changed_flag_back():
    old, new = {"changed": True, "stdout": "old"}, {"changed": False, "stdout": "new"}
    assert merge_results(old, new, None, SAME._replace(is_same_task=False)) == new | {"changed": True}
    assert merge_results(old | {"failed": True}, new, None, SAME) == new | {"changed": True}


@pytest.mark.parametrize(
    ("old", "new", "cut_at", "expected"),
    [
        pytest.param(loop(x=True, y=False, z=True), loop(x=False, y=False, z=False), None, "xz", id="same items"),
        pytest.param(loop(x=True, y=False), loop(z=True, y=False, x=False), None, "zx", id="other order"),
        pytest.param(loop(x=True, y=False), loop(y=True), None, "yx", id="done item left out"),
        pytest.param(loop(x=False), loop(x=False, y=False, z=False), 1, "y", id="interrupted item"),
    ],
)
def test_a_loop_gets_its_earlier_changes_back_item_by_item(old, new, cut_at, expected):
    assert changed_items(merge_results(old, new, cut_at, SAME)) == expected


@pytest.mark.parametrize(
    ("later", "is_from_other_job", "is_pending"),
    [
        (NOTIFIED | {"ran": {"one of two"}}, False, True),
        (NOTIFIED | {"ran": None}, False, False),
        ({"what": "finished", "host": "a", "is_incomplete": False}, False, False),
        ({"what": "finished", "host": "a", "is_incomplete": True}, False, True),
        ({"what": "finished", "host": "a", "is_incomplete": True}, True, False),
    ],
)
def test_a_notification_is_pending_until_its_handlers_have_run_or_were_reported(later, is_from_other_job, is_pending):
    earlier = earlier_changes(NOTIFIED, later, is_from_other_job=is_from_other_job)
    assert bool(earlier.notifications["a"]) == is_pending


def pending_handlers():
    return PendingHandlers(SimpleNamespace(store=lambda *_: None), earlier_changes(NOTIFIED))


def test_a_pending_handler_is_notified_once_at_the_first_flush_after_its_task(tmp_path):
    outline = load_outline(tmp_path, play("a", handlers=[task("restart")]))
    handlers, pending = outline.tasks(outline.plays[0]), pending_handlers()

    def flush():
        return pending.deliver(HOST, "a", lambda _: False, lambda _: handlers)

    assert flush() == [] and not handlers[0].is_host_notified(HOST)
    pending.reach_task("a", "a", lambda _: True, [], failed=False)
    assert flush() == ["restart"] and handlers[0].is_host_notified(HOST)
    assert flush() == [] and pending.why_undelivered("a") is None


@pytest.mark.parametrize(("is_passed", "cause"), [(True, "no longer has that handler"), (False, "did not get as far")])
def test_a_notification_that_cannot_be_delivered_outlasts_its_play(is_passed, cause):
    pending = pending_handlers()
    assert pending.deliver(HOST, "a", lambda _: is_passed, lambda _: []) == []
    pending.finish_play("a", "a")
    assert f"an earlier run notified 'restart', and the play 'a' {cause}" in pending.why_undelivered("a")


@pytest.mark.parametrize(
    ("first", "changed", "cause"),
    [
        (task("config", notify="restart"), False, "the handler 'restart' may still have to run"),
        (task("config", register="r"), False, "the task 'follow' asks whether 'r' is changed"),
        (task("config", register="other"), False, None),
        (task("config", notify="restart", register="r"), True, None),
    ],
    ids=["handler", "condition", "unread", "changed anyway"],
)
def test_a_lost_log_makes_a_host_incomplete_only_if_a_change_could_matter(tmp_path, first, changed, cause):
    outline = load_outline(tmp_path, play("a", first, task("follow", when="is_new")))
    only_play, selection = outline.plays[0], SimpleNamespace(resume_points={"a": {"play": "a", "step": None}})
    lost = LostChanges(earlier_changes(), selection, outline.plays, checkpoints_lost=True)
    for one in outline.tasks(only_play):
        lost.begin_task("a", only_play, fingerprint_of(one), one, {"is_new": "{{ r is changed }}"}, set())
        lost.end_task("a", only_play, registered_names(one), [one.notify] if one.notify else [], changed=changed)
    lost.finish_play("a")
    reason = lost.incomplete_reasons.get("a")
    assert reason.startswith(cause) if cause else reason is None
