"""The `Link` interface, and the arguments of its call for facts."""

from typing import Annotated, Protocol
from uuid import UUID

from pydantic import BaseModel, Field

from troupe_core import MAX_HOSTS
from troupe_core.protocol.link.assignments import Assignment, Claim
from troupe_core.protocol.link.events import Batch
from troupe_core.protocol.link.fields import (
    Base64,
)
from troupe_core.protocol.link.heartbeats import Heartbeat, HeartbeatReply
from troupe_core.protocol.link.outcomes import Finish


class FactQuery(BaseModel):
    """Asks what has changed in a run's fact cache."""

    run: UUID
    known: Annotated[list[Annotated[Base64, Field(max_length=16)]], Field(max_length=2 * MAX_HOSTS)]
    """The versions of the entries that the run has."""


class FactChanges(BaseModel):
    """The reply to a `FactQuery`."""

    new: list[tuple[Base64, float]] = []
    """The encrypted entries that the run lacks, each with the Unix time at which it was stored."""
    gone: list[str] = []
    """The known versions that have been replaced or removed."""


class Link(Protocol):
    """The calls of a replica. `DatabaseLink` and `SocketLink` implement them."""

    async def heartbeat(self, beat: Heartbeat) -> HeartbeatReply: ...

    async def claim(self, claim: Claim) -> Assignment | None: ...

    async def append(self, batch: Batch) -> None: ...

    async def finish(self, finish: Finish) -> None: ...

    async def facts(self, query: FactQuery) -> FactChanges: ...
