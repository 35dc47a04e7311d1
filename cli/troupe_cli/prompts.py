"""Asks the user questions on the terminal. The prompts go to stderr, so that they stay out of piped output."""

import contextlib
import signal
from collections.abc import Iterator

import click

from troupe_cli.errors import CommandError
from troupe_cli.terminal import escape_controls, print_stderr


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C interrupt a prompt at once.

    asyncio's handler only acts on the first Ctrl-C at the next `await`, which a blocking prompt never reaches.
    """
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except click.Abort:
        print_stderr("")
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@_interruptible()
def confirm(question: str) -> None:
    """Ask a yes-or-no question, and end the command unless the answer is yes."""
    if not click.confirm(question, err=True):
        raise CommandError("nothing was changed")


@_interruptible()
def ask(label: str, *, is_secret: bool) -> str:
    """Ask for a value. A secret is not echoed, and must be typed twice."""
    label = escape_controls(label, colour=False)
    return str(click.prompt(label, hide_input=is_secret, confirmation_prompt=is_secret, err=True))
