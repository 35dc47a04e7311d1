"""Runs the `troupe` command in the test's own process, against a MemoryCluster."""

import io
import logging
import re
from unittest import mock

from click.testing import CliRunner

from troupe_cli.main import troupe
from troupe_core.kube.client import Kube


class Keyboard(io.BytesIO):
    def isatty(self):
        return True


def run(cluster, *arguments, typed=None):
    """Runs the command. With `typed`, its input is a terminal on which the user types that."""
    keyboard = None if typed is None else Keyboard(typed.encode())
    # The command turns logging off for the whole process, and other tests need it.
    with mock.patch.object(Kube, "connect", return_value=cluster), mock.patch.object(logging, "disable"):
        return CliRunner().invoke(troupe, [*map(str, arguments)], input=keyboard, catch_exceptions=False)


def refusal(cluster, *arguments, typed=None):
    """Runs a command that must fail without a change to any object, and returns what it has said."""
    result = run(cluster, *arguments, typed=typed)
    assert result.exit_code and not cluster.patches, result.output
    return result.stderr


def rows(text):
    """Returns the cells of each line of a table."""
    return [re.split(r" {3,}", line) for line in text.splitlines()]


def phase(name, message="done", **status):
    """Returns the status of a Job in this phase."""
    return {"phase": name, "reason": name, "message": message, **status}
