"""How a run gets its source from another runner: it asks, and a replica of that runner takes the errand and answers.

A source or a set of requirements travels as a bundle, a gzipped tar file in parts. Every step may be repeated.
"""

from typing import Annotated, Literal, Protocol
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from troupe_core.api.states import Reason
from troupe_core.protocol.link import Assignment, Link, Message

# Small, since heartbeats and output wait behind a part.
PART_BYTES = 256 * 1024
MAX_BUNDLE_BYTES = 2**31
MAX_PARTS = MAX_BUNDLE_BYTES // PART_BYTES
MAX_ERRANDS = 100
NO_ROOM = -1

Wanted = Literal["commit", "source", "requirements"]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
PartNumber = Annotated[int, Field(ge=0, lt=MAX_PARTS)]


class Binary(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Problem(BaseModel):
    reason: Reason
    message: Message


class Answer(BaseModel):
    problem: Problem | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{7,40}$")] | None = None
    digest: Digest | None = None
    parts: Annotated[int, Field(ge=0, le=MAX_PARTS)] = 0


class FetchRequest(BaseModel):
    id: UUID
    wanted: Wanted
    run: Assignment
    """With only what fetching needs."""


class OfRun(BaseModel):
    incarnation: UUID
    run: UUID
    wanted: Wanted


class Ask(OfRun):
    step: Literal["ask"] = "ask"


class Read(OfRun):
    step: Literal["read"] = "read"
    number: PartNumber


class Release(OfRun):
    step: Literal["release"] = "release"


class Take(BaseModel):
    step: Literal["take"] = "take"
    incarnation: UUID
    held: Annotated[list[UUID], Field(max_length=MAX_ERRANDS)]
    has_room: bool


class Put(Binary):
    step: Literal["put"] = "put"
    incarnation: UUID
    errand: UUID
    digest: Digest
    parts: Annotated[int, Field(ge=1, le=MAX_PARTS)]
    number: PartNumber
    content: Annotated[bytes, Field(max_length=PART_BYTES)]


class Tell(BaseModel):
    step: Literal["tell"] = "tell"
    incarnation: UUID
    errand: UUID
    answer: Answer


Step = Annotated[Ask | Read | Release | Take | Put | Tell, Field(discriminator="step")]


class News(Binary):
    answer: Answer | None = None
    is_in_hand: bool = False
    """A replica is on this errand, or busy with others."""
    content: bytes | None = None
    """None if the ledger has lost the part. The run then asks again."""
    errand: FetchRequest | None = None
    stop: list[UUID] = []
    next_part: int | None = None
    """None if the errand is wanted no more, and `NO_ROOM` while the bundle must wait for others."""


class RelayLink(Link, Protocol):
    async def relay(self, step: Step) -> News: ...
