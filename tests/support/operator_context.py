"""Builds the context for a test that runs one part of the operator in its own process."""

from troupe_operator.control.context import Context, LogService
from troupe_operator.control.health import OperatorHealth, Scope
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores


def operator_context(*, db=None, cipher=None, kube=None, home="a", leading=False, poll_seconds=1):
    scope, health, logs = Scope.of(home, []), OperatorHealth(leading=leading), LogService("logs", "a")
    return Context(db, cipher, kube, Stores(kube), scope, health, Metrics(), logs, poll_seconds, console_url=None)
