"""Tests the summary of a preview, the check-mode Job before an approval, that readers get who may not approve it.

Of what Ansible printed, the summary may keep only names and counts.
"""

import pytest

from troupe_operator.http import preview_output

SECRET = "old-password"
COUNTS = "h1   : ok=2    changed=1    unreachable=0    failed=0    skipped=0    rescued=0    ignored=0"


def summarize(kind, stdout, **fields):
    defaults = {"number": 2, "host": "h1", "task": "write", "changed": False, "ignored": False}
    return "".join(
        event["stdout"]
        for event in preview_output.redact_events([defaults | {"kind": kind, "stdout": stdout} | fields])
    )


@pytest.mark.parametrize(
    ("kind", "stdout", "fields", "shown"),
    [
        ("runner_on_file_diff", f"-{SECRET}\n", {}, ""),
        ("runner_on_ok", f"changed: [h1] => {SECRET}\n", {"changed": True}, "changed: [h1]\n"),
        ("runner_on_ok", "", {}, "ok: [h1]\n"),
        ("runner_on_failed", f"fatal: [h1]: {SECRET}\n", {"ignored": True}, "failed: [h1]\n...ignoring\n"),
        ("runner_on_unreachable", SECRET, {}, "unreachable: [h1]\n"),
        ("runner_on_skipped", SECRET, {}, "skipping: [h1]\n"),
        ("runner_item_on_ok", f"changed: [h1] => (item={SECRET})\n", {"changed": True}, ""),
        ("playbook_on_include", f"included: x.yml for h1 => (item={SECRET})\n", {}, ""),
        ("playbook_on_task_start", f"\nTASK [write content={SECRET}] ***\n", {}, "\nTASK [write]\n"),
        ("playbook_on_play_start", f"\n\x1b[0;32mPLAY [all] ***\n{SECRET}]\n", {}, "\nPLAY [all]\n"),
        ("playbook_on_play_start", SECRET, {}, "\nPLAY\n"),
        (
            "playbook_on_stats",
            f"PLAY RECAP\n{COUNTS}   \nCUSTOM STATS:\n\th1: {SECRET}",
            {},
            f"\nPLAY RECAP\n{COUNTS}\n",
        ),
        ("verbose", f"<h1> (0, b'{SECRET}')\n", {}, ""),
        ("verbose", SECRET, {"number": 1}, preview_output.SUMMARY_HEADER),
        ("a_kind_of_a_later_release", SECRET, {}, ""),
        ("troupe", f"[{SECRET}]\n", {}, ""),
        ("troupe", "\n[output cut: it passed 1Mi]\n", {}, "\n[output cut: it passed 1Mi]\n"),
        (
            "troupe",
            f"Attempt 1 ended Failed: task 'a' failed on h1: {SECRET}. Attempt 2 follows in 0 s.\n",
            {},
            "Attempt 1 ended Failed. Attempt 2 follows in 0 s.\n",
        ),
    ],
)
def test_the_summary_of_an_event_reveals_nothing_that_was_read_from_a_host(kind, stdout, fields, shown):
    assert summarize(kind, stdout, **fields) == shown
