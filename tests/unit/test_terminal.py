"""Tests that `troupe` spells out Unicode's bidirectional controls on a terminal, where they could disguise text."""

import os
import pty

from troupe_cli.terminal import write

REVERSED = "run \u202egpj.sh \u2066a\u2069"


def written(reading, writing):
    """Write the text to one file descriptor, and return what arrives at the other."""
    with open(reading, "rb", buffering=0) as reader, open(writing, "w", encoding="utf-8") as stream:
        write(REVERSED, stream)
        return reader.read(100).decode()


def test_bidirectional_controls_are_spelled_out_on_a_terminal_and_kept_in_a_pipe():
    assert written(*pty.openpty()) == "run <U+202E>gpj.sh <U+2066>a<U+2069>"
    assert written(*os.pipe()) == REVERSED
