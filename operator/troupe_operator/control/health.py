"""Where this operator works, and how it stands."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Scope:
    home: str
    namespaces: tuple[str | None, ...]
    """None stands for all."""

    @classmethod
    def of(cls, home: str, watched: list[str]) -> Self:
        return cls(home, (None,) if "*" in watched else tuple(sorted({home, *watched})))

    def serves(self, key: str) -> bool:
        return self.namespaces == (None,) or key.partition("/")[0] in self.namespaces


@dataclass
class OperatorHealth:
    """Only `maintenance` writes it."""

    not_ready: str | None = "starting"
    leading: bool = False
    """Only the leader scales pools and exports the ledger's gauges. All else is safe to do twice."""
    unwritable: str | None = None
    """Why the ledger takes no writes."""
    unverified_epoch: str | None = None
    """Set while claims pause, until the sweep has compared a changed database with the Jobs."""
