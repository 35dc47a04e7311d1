"""Two pieces of state that many of the operator's parts read: the namespaces that it serves, and its health."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Scope:
    """The namespaces that this operator serves."""

    home: str
    """The operator's own namespace."""
    namespaces: tuple[str | None, ...]
    """The served namespaces, including `home`. The single entry None means all namespaces."""

    @classmethod
    def of(cls, home: str, watched: list[str]) -> Self:
        return cls(home, (None,) if "*" in watched else tuple(sorted({home, *watched})))

    def serves(self, key: str) -> bool:
        """Takes a namespace, or a resource's `namespace/name`."""
        return self.namespaces == (None,) or key.partition("/")[0] in self.namespaces


@dataclass
class OperatorHealth:
    """Whether this operator is ready, is the leader, and can use the database. Only `maintenance` changes it."""

    not_ready: str | None = "starting"
    """Why the readiness probe fails, or None once the operator is ready."""
    leading: bool = False
    """Several operators may run at once. Only the leader does work that must not be done twice, such as autoscaling."""
    unwritable: str | None = None
    """Why the database accepts no writes, or None if it does."""
    unverified_epoch: str | None = None
    """Is set from a restart or restore of the database until its rows have been compared with the Jobs.

    No run starts meanwhile. `database/recovery.py` explains why.
    """
