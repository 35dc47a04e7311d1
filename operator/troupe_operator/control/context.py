"""The connections and state that all parts of the operator share, and the base class that gives access to them."""

from dataclasses import dataclass
from typing import NamedTuple

from troupe_core.api.job import LogAccess
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_core.security.encryption import Cipher
from troupe_operator.control.health import OperatorHealth, Scope
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores


class LogService(NamedTuple):
    """The Kubernetes Service of the operator's log port, from which clients read output."""

    name: str
    namespace: str

    def access(self, key: str) -> LogAccess:
        return LogAccess(service=self.name, namespace=self.namespace, key=key)


@dataclass(frozen=True)
class Context:
    """What `main` gives to every component. A component whose work can be slow gets a copy with a `db` of its own."""

    db: Database
    cipher: Cipher
    kube: Kube
    stores: Stores
    scope: Scope
    health: OperatorHealth
    metrics: Metrics
    log_service: LogService
    poll_seconds: float
    console_url: str | None


@dataclass(eq=False)
class Component:
    """A part of the operator, such as a controller. It has the context's objects as attributes: `self.db` and so on."""

    context: Context

    def __post_init__(self) -> None:
        context = self.context
        self.db, self.cipher, self.kube, self.stores = context.db, context.cipher, context.kube, context.stores
        self.scope, self.health, self.metrics = context.scope, context.health, context.metrics
        self.log_service = context.log_service
