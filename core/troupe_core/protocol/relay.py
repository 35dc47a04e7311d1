"""Defines the messages by which a runner that cannot reach git or Galaxy gets a Job's source from one that can.

A run (one attempt at a Job) makes a fetch request for its commit, its source or its requirements. A replica of the
fetching runner takes the request, uploads a bundle (a gzipped tar file) in parts, and answers. The run then reads the
parts and releases the request. The two replicas talk only to the database, and every call may safely be repeated.

`incarnation` identifies the calling replica's process. Field names are a wire format, in which `errand` means a fetch
request.
"""

from typing import Annotated, Literal, Protocol
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from troupe_core.api.sources import MAX_INVENTORIES
from troupe_core.api.states import Reason
from troupe_core.protocol.link import Assignment, Commit, Link, Message

# A part is small, since heartbeats and output share its connection and wait behind it.
PART_BYTES = 256 * 1024
MAX_BUNDLE_BYTES = 2**31
MAX_PARTS = MAX_BUNDLE_BYTES // PART_BYTES
# A replica works on at most this many fetch requests at once.
MAX_FETCH_REQUESTS = 100
NO_ROOM = -1

Wanted = Literal["commit", "source", "requirements"]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
PartNumber = Annotated[int, Field(ge=0, lt=MAX_PARTS)]


class _WithBytes(BaseModel):
    """A message whose bytes travel as base64 in JSON."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class FetchProblem(BaseModel):
    """Says why fetching failed. The run that asked fails with this reason and message."""

    reason: Reason
    message: Message


class FetchAnswer(BaseModel):
    """The outcome of a fetch request: a problem, a commit, or the digest and the size of a bundle."""

    problem: FetchProblem | None = None
    commit: Commit | None = None
    digest: Digest | None = None
    parts: Annotated[int, Field(ge=0, le=MAX_PARTS)] = 0


class FetchRequest(BaseModel):
    """Tells a replica what to fetch for another runner's run."""

    id: UUID
    wanted: Wanted
    run: Assignment
    """This has only the fields and the Secrets that fetching needs."""


class _RunCall(BaseModel):
    """A call from the run that wants a source. The run and what it wants identify the fetch request."""

    incarnation: UUID
    run: UUID
    wanted: Wanted
    inventory: Annotated[int, Field(ge=0, lt=MAX_INVENTORIES)] | None = None
    """The position in the Job's spec of the Inventory whose source is meant. None means the playbook's source."""

    @property
    def subject(self) -> str:
        """What the column `errand.wanted` holds for this request."""
        return self.wanted if self.inventory is None else f"{self.wanted} {self.inventory}"


class RequestFetch(_RunCall):
    """Creates the fetch request if it is new, and polls for its answer."""

    step: Literal["ask"] = "ask"


class ReadPart(_RunCall):
    """Downloads one part of the bundle."""

    step: Literal["read"] = "read"
    number: PartNumber


class ReleaseRequest(_RunCall):
    """Deletes the fetch request, after the run has downloaded the whole bundle."""

    step: Literal["release"] = "release"


class TakeRequest(BaseModel):
    """Asks for a new fetch request to work on, if the replica `has_room`, and which of those `held` to stop."""

    step: Literal["take"] = "take"
    incarnation: UUID
    held: Annotated[list[UUID], Field(max_length=MAX_FETCH_REQUESTS)]
    has_room: bool


class PutPart(_WithBytes):
    """Uploads one part of a bundle."""

    step: Literal["put"] = "put"
    incarnation: UUID
    errand: UUID
    digest: Digest
    parts: Annotated[int, Field(ge=1, le=MAX_PARTS)]
    number: PartNumber
    content: Annotated[bytes, Field(max_length=PART_BYTES)]


class AnswerRequest(BaseModel):
    """Completes a fetch request with its answer."""

    step: Literal["tell"] = "tell"
    incarnation: UUID
    errand: UUID
    answer: FetchAnswer


RelayRequest = Annotated[
    RequestFetch | ReadPart | ReleaseRequest | TakeRequest | PutPart | AnswerRequest, Field(discriminator="step")
]


class RelayReply(_WithBytes):
    """The reply to any of the calls above. Each call sets only the fields that concern it."""

    answer: FetchAnswer | None = None
    is_in_hand: bool = False
    """The fetching runner is working on this request or on others, so it is worth waiting."""
    content: bytes | None = None
    """This is the part that was read. It is None if the database has lost it, and the run then asks again."""
    errand: FetchRequest | None = None
    stop: list[UUID] = []
    """The replica should stop working on these requests, which no run waits for any more."""
    next_part: int | None = None
    """The replica uploads this part next. None means that it should stop, and `NO_ROOM` that it should wait."""


class RelayLink(Link, Protocol):
    """A replica's connection to the database, direct or through the operator, which also carries these calls."""

    async def relay(self, step: RelayRequest) -> RelayReply: ...
