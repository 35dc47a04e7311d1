"""Which hosts a retry or a slice runs, what it replays, and when it is refused. No playbook is run here."""

from types import SimpleNamespace

import pytest

from tests.support.marked import add_web, play
from tests.support.outlines import load_outline, task
from troupe_engine.checkpoints.pickling import RunValues, serialize
from troupe_engine.checkpoints.recorder import RunOnceOccurrence
from troupe_engine.partial_runs.checks import PartialRunChecks
from troupe_engine.partial_runs.errors import IncompleteError, NotSliceableError
from troupe_engine.partial_runs.host_selection import HostSelection
from troupe_engine.partial_runs.replay import BatchReplay
from troupe_engine.partial_runs.saved_state import SavedState
from troupe_engine.playbook.outline import HostBatch

OCCURRENCE = RunOnceOccurrence("task", 1, "variables 1")


def scope(hosts, succeeded="", **fields):
    usual = {"dropped": [], "resume_points": {}, "first_play": 0, "is_one_of_several_slices": False}
    return usual | {"hosts": [*hosts], "succeeded": [*succeeded], "with_localhost": False} | fields


def stopped_in(play, host):
    return {host: {"play": play, "step": "failed-task"}}


def finished(play, host, **fields):
    """Returns the checkpoint of a host that has finished a play."""
    usual = {"steps": [], "without": set(), "adds_hosts": False, "acted_without": {}}
    return usual | {"kind": "lesson", "play": play, "host": host} | fields


def ran_once(host, **fields):
    """Returns the checkpoint of a run_once task in the play `web`."""
    usual = {"skipped": False, "batch": None, "for_all": [], "for_host": [], "without": set(), "ends": None}
    where = {"kind": "once", "play": "web", "step": OCCURRENCE.task, "occurrence": OCCURRENCE[1:], "host": host}
    return usual | where | fields


def saved_state(*records, is_partly_lost=False):
    saved = SavedState(is_partly_lost=is_partly_lost)
    for record in records:
        saved.add(record)
    return saved


def selected(selection, outline):
    return ["".join(selection.select(one, outline.hosts(one))) for one in outline.plays]


def checks_for(outline, host_scope, saved):
    selection = HostSelection(host_scope, saved, outline)
    return PartialRunChecks(outline, selection, saved, {"size": 2, "parallel": 1})


@pytest.fixture(scope="module")
def two_plays(tmp_path_factory):
    return load_outline(tmp_path_factory.mktemp("two-plays"), play("web", task("x")), play("all", task("y")))


def test_a_host_that_failed_starts_over_and_one_that_only_waited_goes_on(two_plays):
    saved = saved_state(*(finished("web", host) for host in "abc"), finished("all", "a"))
    selection = HostSelection(scope("bcd", "a", resume_points=stopped_in("all", "b")), saved, two_plays)
    assert selected(selection, two_plays) == ["b", "bcd"]
    assert [host for host in "abc" if selection.checkpoint_to_replay(host, two_plays.plays[0])] == ["a", "c"]


def test_a_rerun_leaves_out_dropped_hosts_and_those_new_to_the_inventory(two_plays):
    selection = HostSelection(scope("b", "a", dropped=["c"]), saved_state(), two_plays)
    assert selected(selection, two_plays) == ["b", "b"] and selection.hosts_added_since_first_run == {"d"}
    assert [host for host in "abcd" if selection.is_state_unknown(host, two_plays.plays[1])] == ["a"]


def test_a_host_that_succeeded_runs_only_in_a_play_that_a_task_has_newly_added_it_to(two_plays):
    selection = HostSelection(scope("abc", "d"), saved_state(finished("all", "d")), two_plays)
    assert [selection.selects("d", one) for one in two_plays.plays] == [True, False]


def test_a_slice_runs_only_its_own_hosts_from_its_first_play(two_plays):
    selection = HostSelection(scope("ad", first_play=1, is_one_of_several_slices=True), saved_state(), two_plays)
    assert selected(selection, two_plays) == ["", "ad"] and not selection.selects("added", two_plays.plays[1])


@pytest.mark.parametrize(
    ("first", "records", "cause"),
    [
        (add_web(), [finished("localhost", "localhost", adds_hosts=True, without={"b"})], "added hosts when b had failed"),
        (add_web(), [], "the hosts that the play 'localhost' has added are no longer known"),
        (task("x"), [finished("localhost", "localhost")], "whether the run_once task 'migrate' has run"),
        (task("x"), [finished("web", "a"), {"kind": "files", "files": {}, "lost": "x.pkg"}], "wrote x.pkg, and only 4 MiB"),
    ],
    ids=["stale group", "lost group", "lost run_once result", "lost file"],
)  # fmt: skip
def test_a_retry_is_refused_at_its_start_if_checkpoints_are_stale_or_missing(tmp_path, first, records, cause):
    outline = load_outline(tmp_path, play("localhost", first), play("web", task("migrate", run_once=True)))
    with pytest.raises(IncompleteError, match=cause):
        checks_for(outline, scope("b", ["localhost", "a", "c"]), saved_state(*records)).check_start()


def test_a_retry_without_checkpoints_may_repeat_a_harmless_run_once_task(tmp_path):
    outline = load_outline(tmp_path, play("web", {"debug": {}, "run_once": True}))
    checks_for(outline, scope("b", "ac"), saved_state(is_partly_lost=True)).check_start()


def reusable_result(folder, once, record, run_state="TASKS"):
    """Asks what host b, the only one that the retry runs, is to do at a run_once task."""
    outline = load_outline(folder, play("web", once | {"run_once": True}))
    batch = HostBatch(outline.plays[0], [*"abc"], ["b"], is_only_batch=True)
    state = SimpleNamespace(run_state=SimpleNamespace(name=run_state), tasks_child_state=None, always_child_state=None)
    batch.iterator = SimpleNamespace(get_state_for_host=lambda host: state)
    checks = checks_for(outline, scope("b", "ac"), saved_state(record))
    return checks.reusable_result(batch, "b", OCCURRENCE, outline.tasks(batch.play)[0])


@pytest.mark.parametrize(
    ("once", "record", "run_state", "is_reused"),
    [
        pytest.param(task("x"), ran_once("a"), "TASKS", True, id="ran on another host"),
        pytest.param(task("x"), ran_once("b"), "TASKS", True, id="ran on this host"),
        pytest.param(task("x"), ran_once("a", skipped=True), "TASKS", True, id="skipped by the first host"),
        pytest.param(task("x"), ran_once("c", skipped=True), "TASKS", False, id="skipped by a later host"),
        pytest.param(task("x"), ran_once("d", batch={"d"}), "TASKS", False, id="ran for another batch"),
        pytest.param(task("x"), ran_once("b"), "RESCUE", False, id="answers a new failure"),
        pytest.param(add_web(), ran_once("b"), "TASKS", False, id="adds hosts"),
        pytest.param({"debug": {}}, ran_once("a", without={"b"}), "TASKS", False, id="stale but harmless"),
    ],
)
def test_a_run_once_result_is_reused_only_if_it_still_holds(tmp_path, once, record, run_state, is_reused):
    assert reusable_result(tmp_path, once, record, run_state) == (record if is_reused else None)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (ran_once("a", without={"b"}), "depended on the failure of b"),
        (ran_once("a", occurrence=(1, "other 1")), "with other variables from its include"),
    ],
)
def test_a_retry_is_refused_if_a_run_once_task_can_be_neither_reused_nor_repeated(tmp_path, record, cause):
    with pytest.raises(IncompleteError, match=cause):
        reusable_result(tmp_path, task("enlist"), record)


def test_a_retry_is_refused_if_a_task_adds_a_finished_host_whose_plays_are_unknown(two_plays):
    checks = checks_for(two_plays, scope("b", "ac"), saved_state(finished("web", "a")))
    checks.check_added_host("a")
    with pytest.raises(IncompleteError, match="a task adds c to a group"):
        checks.check_added_host("c")


def test_a_slice_is_refused_if_a_play_has_other_hosts_than_were_planned(two_plays):
    saved = saved_state({"kind": "listing", "patterns": {"web": ["db"]}, "outline": {}})
    with pytest.raises(NotSliceableError, match="not those that were listed"):
        checks_for(two_plays, scope("a", is_one_of_several_slices=True), saved).check_play(two_plays.plays[0], ["a"])


def test_a_slice_is_refused_if_it_writes_files_before_a_play_on_localhost(tmp_path):
    outline = load_outline(tmp_path, play("web", task("build")), play("localhost", task("pack")))
    checks = checks_for(outline, scope("a", is_one_of_several_slices=True), saved_state())
    with pytest.raises(NotSliceableError, match=r"'localhost' .* would lack the files that the play 'web' writes"):
        checks.check_written_files(outline.plays[0], {"lost": None}, plans_slices=False)


def test_a_left_out_hosts_variables_are_set_at_the_task_that_first_set_them():
    variables = {}
    manager = SimpleNamespace(set_nonpersistent_facts=lambda host, new: variables.update(new))
    steps = [(name, [("set_nonpersistent_facts", ("a", {"latest": name}), {})]) for name in ("one", "two", "three")]
    replay = BatchReplay(None, [finished("web", "a", steps=steps)], SimpleNamespace(owners={"set_nonpersistent_facts": manager}))  # fmt: skip
    seen = []
    for name, including_task in [("one", False), ("two", False), ("two", True), ("two", False), (None, False)]:
        replay.advance(name, including_task=including_task)
        seen.append(variables.get("latest"))
    assert seen == [None, "one", "two", "two", "three"]


def load(folder, content, *, with_outputs=True):
    (path := folder / "checkpoints").write_bytes(content)
    source = {"path": str(path), "with_outputs": with_outputs, "only_changes": False}
    return SavedState.load([source], RunValues("/new/workspace"), is_partly_lost=False)


def test_loading_moves_paths_into_the_new_workspace_and_drops_another_slices_outputs(tmp_path):
    changes = [("set_host_variable", ("a", "path", "/old/workspace/x"), {}), ("set_custom_stats", ("count", 1), {})]
    saved = load(
        tmp_path,
        serialize(finished("web", "a", steps=[("x", changes)]), RunValues("/old/workspace")),
        with_outputs=False,
    )
    assert saved.hosts["web", "a"]["steps"] == [("x", [("set_host_variable", ("a", "path", "/new/workspace/x"), {})])]


def test_all_checkpoints_of_a_file_count_as_lost_if_one_cannot_be_read(tmp_path):
    saved = load(tmp_path, serialize(finished("web", "a"), RunValues("/old/workspace")) + b"damaged")
    assert saved.is_partly_lost and not saved.hosts


def test_another_versions_change_log_is_kept_without_its_values_and_its_variables_are_refused(tmp_path, monkeypatch):
    from ansible.template import trust_as_template

    host, values = trust_as_template("a"), {"r": {"changed": True, "stdout": trust_as_template("{{ 1 }}")}}
    change = {"kind": "change", "entry": {"what": "registered", "host": host, "values": values, "state": "whole"}}
    with monkeypatch.context() as patch:
        patch.setattr("troupe_engine.checkpoints.pickling.ANSIBLE_VERSION", ["2", "9"])
        logged, checkpoint = (serialize(one, RunValues("/old/workspace")) for one in (change, finished("web", "a")))
    saved = load(tmp_path, logged)
    ((record, _),) = saved.change_log
    assert record["entry"]["host"] == "a" and "{{" not in str(record) and not saved.other_version
    saved = load(tmp_path, logged + checkpoint)
    assert saved.other_version == "2.9" and not saved.hosts
