"""Tests the limits on nesting, the merging of outputs over slices, the shrinking of a refused status, and durations."""

import json
from pathlib import Path

import pytest

from troupe_core.api.job import JobStatus
from troupe_core.values.durations import format_duration
from troupe_core.values.nesting import TooComplexError, check_yaml, is_too_deep, load_yaml
from troupe_operator.jobs import outputs, status


@pytest.mark.parametrize("levels", [99, 100, 101])
def test_yaml_and_json_have_the_same_depth_limit(levels):
    text = "[" * levels + "1" + "]" * levels
    assert is_too_deep(json.loads(text)) == (levels > 100)
    if levels > 100:
        with pytest.raises(TooComplexError):
            check_yaml(text)
    else:
        assert load_yaml(text) == json.loads(text)


@pytest.mark.parametrize("text", ["a: &a [*a]", f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}"])
def test_aliases_count_towards_the_depth(text):
    with pytest.raises(TooComplexError, match="100 levels"):
        check_yaml(text)


def test_ordinary_aliases_pass():
    assert load_yaml("a: &a {x: 1}\nb: {<<: *a}\nc: &c 2\nd: *c") == {"a": {"x": 1}, "b": {"x": 1}, "c": 2, "d": 2}


def merged(*runs, not_aggregated=()):
    return outputs.merge_for_display(
        [
            json.dumps([number, False, {"values": one, "not_aggregated": not_aggregated}])
            for number, one in enumerate(runs)
        ]
    )


def test_outputs_of_another_type_are_left_out_as_ansible_does_unless_they_replace():
    assert merged({"a": 1}, {"a": "x", "b": [1]}, {"a": 2, "b": [2]}) == {"a": 3, "b": [1, 2]}
    assert merged({"a": 1}, {"a": "x"}, not_aggregated=["a"]) == {"a": "x"}


def test_a_sum_that_json_cannot_hold_counts_as_too_large():
    assert merged({"a": 1e308}, {"a": 1e308}) is None


def test_each_smaller_status_keeps_the_final_phase_and_says_what_it_lacks():
    essentials = {"phase": "Failed", "reason": "TaskFailed", "runsStarted": 1, "completionTime": "2026-01-01T00:00:00Z"}
    condition = {"type": "Failed", "status": "True", "reason": "TaskFailed", "message": "m" * 2000}
    details = {"message": "m" * 2000, "outputs": {"a": "x" * 500}, "failedHosts": ["web1"]}
    whole = JobStatus(
        **essentials, **details, conditions=[condition | {"lastTransitionTime": essentials["completionTime"]}]
    )
    tried = [one.wire() for one in (*status.shrinking_candidates(whole), status.minimal_status(whole))]
    assert all(essentials.items() <= one.items() for one in tried)
    lacking = [None, ["failedHosts"], ["outputs"], ["failedHosts", "message", "outputs"], ["outputs"]]
    assert [one.get("truncated") for one in tried] == lacking and len(json.dumps(tried[3])) < 500


def test_a_retried_attempts_outputs_count_only_where_no_later_attempt_of_its_slice_set_them():
    runs = (1, False, {"n": 1}), (2, True, {"n": 10, "backup": 41}), (2, True, {"n": 100}), (3, True, {"n": 1000})
    texts = [
        json.dumps([number, is_retried, {"values": one, "not_aggregated": []}]) for number, is_retried, one in runs
    ]
    assert outputs.merge_for_display(texts) == {"n": 1101, "backup": 41}


def test_durations_match_the_cases_that_also_test_the_page():
    cases = json.loads((Path(__file__).parent / "page/durations.json").read_text())
    assert [[seconds, format_duration(seconds)] for seconds, _ in cases] == cases
