"""Tests the wording of a request for approval, and of the summary that replaces a burst of notifications."""

from datetime import UTC, datetime

from troupe_core.api.launch import LaunchStatus
from troupe_core.database.rows import QueuedNotification
from troupe_operator.notifiers.formatting import as_line, format_message, format_summary
from troupe_operator.notifiers.payload import Payload, _add_launch

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
SUBJECT = {"id": "1", "kind": "Launch", "namespace": "a", "name": "deploy", "uid": "1"}
APPROVE = "troupe approve -n a launch/deploy"


def payload(event, **facts):
    return Payload(**SUBJECT, at=NOON, events=[event], **facts)


def queued(*events):
    return [
        QueuedNotification(**SUBJECT, occasions=[event], at=NOON.replace(minute=minute), epoch="1")
        for minute, event in enumerate(events)
    ]


def test_a_request_for_approval_gives_the_deadline_the_preview_the_values_and_both_commands():
    asked = payload(
        "ApprovalNeeded",
        approval={"count": 2, "openTime": NOON, "deadline": NOON.replace(hour=18), "instructions": "Check\nit."},
        preview={"total": 3, "ok": 3, "changed": 1, "failed": 0, "unreachable": 0},
        parameters={"version": "1.2", "force": True},
        step="web",
        has_steps=True,
        command=APPROVE,
    )
    message = format_message(asked, as_line)
    assert message.lines == [
        "The step web needs 2 approvals by 2026-01-01 18:00 UTC.",
        "Instructions: Check it.",
        "Its preview would change 1 of 3 hosts.",
        "With: version=1.2, force=true",
    ]
    assert message.closing == [f"Approve: {APPROVE}", "Reject: troupe reject -n a launch/deploy"]


def test_a_request_for_approval_links_to_the_console_if_there_is_one():
    message = format_message(payload("ApprovalNeeded", url="https://troupe.example/#/it"), as_line)
    assert message.closing == ["Approve or reject: https://troupe.example/#/it"]


def test_a_summary_counts_every_event_and_says_where_to_find_those_that_it_leaves_out():
    listed = [payload("ApprovalNeeded", command=APPROVE), payload("Failed", message="no\nspace")]
    message = format_summary(queued("ApprovalNeeded", "Failed", "Failed"), listed, "a", as_line)
    assert (message.title, message.severity) == ("Troupe in a: 2 Failed, 1 ApprovalNeeded", "failure")
    assert message.lines == [f"• Launch a/deploy waits for approval: {APPROVE}", "• Launch a/deploy failed: no space"]
    assert message.closing == [
        "These are 2 of 3, from 2026-01-01 12:00:00 to 2026-01-01 12:02:00 UTC.",
        "See: troupe history -n a --since 2026-01-01T12:00:00, troupe launches -n a",
    ]


def test_a_summary_of_successes_is_only_information_and_links_to_the_console():
    listed = [payload("Succeeded", url="https://troupe.example/#/it")]
    message = format_summary(queued("Succeeded"), listed, "a", as_line)
    assert (message.severity, message.closing) == ("info", ["See: https://troupe.example/"])


def test_a_rollouts_pause_does_not_hide_the_playbook_and_is_named_only_while_it_waits():
    steps = [{"name": "go", "playbook": "site.yml", "revision": "abc"}, {"name": "go.continue", "pauseOf": "go"}]
    for waiting in (None, "go.continue"):
        _add_launch(facts := payload("Failed"), LaunchStatus(steps=steps), waiting, has_ended=not waiting)
        assert (facts.playbook, facts.revision, facts.has_steps) == ("site.yml", "abc", bool(waiting))
