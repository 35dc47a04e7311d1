"""What the troupe command lets through to a terminal and to a pipe."""

import os
import pty

from troupe_cli.terminal import write

REVERSED = "run \u202egpj.sh \u2066a\u2069"


def written(reading, writing):
    with open(reading, "rb", buffering=0) as reader, open(writing, "w", encoding="utf-8") as stream:
        write(REVERSED, stream)
        return reader.read(100).decode()


def test_a_terminal_shows_a_character_that_would_reorder_its_line_and_a_pipe_keeps_it():
    assert written(*pty.openpty()) == "run <U+202E>gpj.sh <U+2066>a<U+2069>"
    assert written(*os.pipe()) == REVERSED
