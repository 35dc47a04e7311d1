"""Every reason has advice, and `troupe get` prints it for what waits or has not succeeded."""

import re

import click
import pytest

from troupe_cli.advice import print_advice
from troupe_cli.main import troupe
from troupe_core.api.advice import ADVICE, ADVICE_BY_SECTION
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Reason


@pytest.fixture
def advice_for(capsys):
    def printed(kind, owners=(), **status):
        metadata = {"namespace": "ops", "name": "it", "uid": "1", "creationTimestamp": "2027-01-01T00:00:00Z"}
        metadata |= {"generation": 1, "resourceVersion": "1", "ownerReferences": [*owners]}
        print_advice(kind({"metadata": metadata, "spec": {}, "status": status}))
        return capsys.readouterr().out

    return printed


def test_every_reason_has_advice_in_exactly_one_section():
    assert sorted(reason for section in ADVICE_BY_SECTION.values() for reason in section) == sorted(Reason)
    assert all(advice.meaning.endswith(".") and advice.action.endswith(".") for advice in ADVICE.values())


def test_the_advice_names_only_commands_and_options_that_exist():
    for line in re.findall(r"`troupe ([^`]+)`", str(ADVICE)):
        command = troupe
        for word in line.split():
            if isinstance(command, click.Group):
                command = command.get_command(click.Context(command), word)
                assert command, line
            elif word.startswith("-"):
                assert any(word in option.opts for option in command.params), line


@pytest.mark.parametrize("status", [{}, *({"phase": one, "reason": one} for one in ("Running", "Succeeded"))])
def test_nothing_is_printed_for_what_is_new_running_or_successful(advice_for, status):
    assert advice_for(Job, **status) == advice_for(Launch, **status) == ""


def test_the_commands_name_the_job_or_the_launch_that_it_belongs_to(advice_for):
    failed = {"phase": "Failed", "reason": "TaskFailed"}
    assert "`troupe rerun --failed -n ops it`" in advice_for(Job, **failed)
    owner = {"apiVersion": "troupe.run/v1alpha1", "kind": "Launch", "name": "flow", "uid": "2", "controller": True}
    assert "`troupe rerun --failed -n ops launch/flow`" in advice_for(Job, [owner], **failed)


def test_a_launch_gets_each_reason_once_with_the_steps_that_have_it(advice_for):
    steps = [
        {"name": "build", "phase": "Succeeded", "reason": "NoHostsMatched"},
        *({"name": name, "phase": "Failed", "reason": "TaskFailed"} for name in ("eu", "us")),
        {"name": "rollback", "phase": "Pending", "reason": "WaitingForApproval"},
    ]
    printed = advice_for(Launch, phase="Running", reason="WaitingForApproval", steps=steps)
    assert re.findall(r"\n\n?(\w+ \(.*?\)):", printed) == [
        "WaitingForApproval (step rollback)",
        "TaskFailed (steps eu, us)",
    ]
    assert "`troupe approve -n ops launch/it`" in printed


def test_a_launch_is_never_told_to_use_a_command_that_refuses_launches(advice_for):
    for reason in Reason:
        printed = advice_for(Launch, phase="Running", reason=reason)
        assert not re.search(r"troupe (resume|suspend) [^`]*launch/", printed), reason


def test_a_paused_rollout_is_resumed_as_a_job_and_approved_in_a_launch(advice_for):
    paused = {"phase": "Running", "reason": "RolloutPaused"}
    assert "`troupe resume -n ops it`" in advice_for(Job, **paused)
    owner = {"apiVersion": "troupe.run/v1alpha1", "kind": "Launch", "name": "it", "uid": "2", "controller": True}
    for printed in (advice_for(Job, [owner], **paused), advice_for(Launch, steps=[{"name": "patch", **paused}])):
        assert "`troupe approve -n ops launch/it`" in printed


def test_a_reason_from_a_newer_release_is_printed_as_unknown(advice_for):
    assert "Novel: This release of the troupe command does not know" in advice_for(Job, phase="Failed", reason="Novel")
