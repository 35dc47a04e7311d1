"""Exit codes, and the error that ends a command with one line."""

import click

from troupe_cli.terminal import harmless

ENDING_CODES = {"Succeeded": 0, "Failed": 3, "Aborted": 4, "Abandoned": 5}
TIMED_OUT = 6
INTERRUPTED = 130
BROKEN_PIPE = 141


class CommandError(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(harmless(" ".join(message.split()), colour=False))
