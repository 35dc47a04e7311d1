"""Asks on the terminal."""

import contextlib
import signal
from collections.abc import Iterator

import click

from troupe_cli.errors import CommandError
from troupe_cli.terminal import harmless, note


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio keeps a first Ctrl-C for the next await, and a prompt has none."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except click.Abort:
        note("")
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, usual)


@_interruptible()
def confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        raise CommandError("nothing was changed")


@_interruptible()
def ask(label: str, *, is_secret: bool) -> str:
    return str(
        click.prompt(harmless(label, colour=False), hide_input=is_secret, confirmation_prompt=is_secret, err=True)
    )
