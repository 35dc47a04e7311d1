"""Tests the questions that the command asks on the terminal."""

import signal

import pytest
from click.testing import CliRunner

from troupe_cli import prompts
from troupe_cli.errors import CommandError


def test_a_confirmation_ends_the_command_unless_the_answer_is_yes():
    with CliRunner().isolation(input="y\n\n") as (_, stderr, _):
        prompts.confirm("Erase it?")
        with pytest.raises(CommandError, match="nothing was changed"):
            prompts.confirm("Erase it?")
        assert stderr.getvalue().count(b"Erase it? [y/N]") == 2


def test_a_secret_is_not_echoed_and_is_asked_for_until_it_is_typed_the_same_twice():
    with CliRunner().isolation(input="hunter1\nhunter2\nhunter3\nhunter3\n") as (_, _, output):
        assert prompts.ask("Password", is_secret=True) == "hunter3"
        assert b"Password" in output.getvalue() and b"hunter" not in output.getvalue()


def test_a_label_cannot_send_escape_sequences_to_the_terminal():
    with CliRunner().isolation(input="1.2\n") as (_, stderr, _):
        assert prompts.ask("Version\x1b]0;title\x07", is_secret=False) == "1.2"
        assert "Version\u241b]0;title\u2407" in stderr.getvalue().decode()


def test_the_end_of_input_interrupts_the_command_and_restores_the_handler_of_ctrl_c():
    original = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with CliRunner().isolation(input=""), pytest.raises(KeyboardInterrupt):
            prompts.ask("Version", is_secret=False)
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, original)
