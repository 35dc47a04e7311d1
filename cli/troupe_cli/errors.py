"""The exit codes of the `troupe` command, and the error that ends a command with a one-line message."""

from typing import TYPE_CHECKING

import click

from troupe_cli.terminal import escape_controls
from troupe_core.api.states import Phase, Reason

if TYPE_CHECKING:
    from troupe_core.client.session import Execution

PHASE_EXIT_CODES: dict[Phase | None, int] = {Phase.SUCCEEDED: 0, Phase.FAILED: 3, Phase.ABORTED: 4, Phase.ABANDONED: 5}
TIMED_OUT = 6
NOT_APPROVED = 7
# A shell reports a process that a signal ended as 128 plus the signal's number. These are SIGINT and SIGPIPE.
INTERRUPTED = 130
BROKEN_PIPE = 141


def exit_code_of(ended: "Execution") -> int:
    """Return the exit code for a finished Job or Launch.

    A Launch that was not approved has its own code, so that a pipeline can tell it from a playbook that failed.
    """
    phase, reason = ended.status.phase, ended.status.reason
    return NOT_APPROVED if reason in (Reason.REJECTED, Reason.APPROVAL_TIMED_OUT) else PHASE_EXIT_CODES[phase]


class CommandError(click.ClickException):
    """Ends the command with exit code 1. The message may quote others' text, so control characters are escaped."""

    def __init__(self, message: str) -> None:
        super().__init__(escape_controls(" ".join(message.split()), colour=False))
