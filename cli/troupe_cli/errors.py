"""Exit codes, and the error that ends a command with one line."""

import click

from troupe_cli.terminal import harmless
from troupe_core.api.states import Phase, Reason

ENDING_CODES: dict[Phase | None, int] = {Phase.SUCCEEDED: 0, Phase.FAILED: 3, Phase.ABORTED: 4, Phase.ABANDONED: 5}
TIMED_OUT = 6
NOT_APPROVED = 7
INTERRUPTED = 130
BROKEN_PIPE = 141


def exit_code(phase: Phase | None, reason: str | None) -> int:
    """A pipeline must be able to tell a Launch that was not approved from a playbook that failed."""
    return NOT_APPROVED if reason in (Reason.REJECTED, Reason.APPROVAL_TIMED_OUT) else ENDING_CODES[phase]


class CommandError(click.ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(harmless(" ".join(message.split()), colour=False))
