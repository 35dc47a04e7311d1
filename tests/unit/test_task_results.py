"""Runs the shared cases in `page/task_cases.json` against the Python that turns a Job's events into tasks."""

import json
from pathlib import Path

import pytest

from troupe_cli.filtered_log import FilteredLogAnnotator
from troupe_core.protocol.task_results import TaskTracker
from troupe_operator.http.preview_output import redact_events

CASES = json.loads((Path(__file__).parent / "page/task_cases.json").read_text())["cases"]
DEFAULTS = {"number": 2, "slice": 0, "attempt": 1, "stdout": "", "task": None, "host": None}
DEFAULTS |= dict.fromkeys(("failed", "changed", "ignored"), False)
for_each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


@for_each_case
def test_each_result_is_assigned_to_its_task(case):
    tracker = TaskTracker()
    titles = [tracker.add_event(DEFAULTS | event) for event in case["events"]]
    assert titles == [event.get("expect", [None])[0] for event in case["events"]]


@for_each_case
def test_a_filtered_log_and_a_previews_summary_print_a_result_as_ansible_does(case):
    for event in (DEFAULTS | event for event in case["events"] if "expect" in event):
        line = f"{event['expect'][2]}: [{event['host']}]\n"
        assert [one["stdout"] for one in FilteredLogAnnotator(one_host=True).annotate([event])] == [
            f"TASK [{event['task']}]\n",
            line,
        ]
        assert redact_events([event])[0]["stdout"].startswith(line)
