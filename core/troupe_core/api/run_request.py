"""A request, in an annotation, that the operator create a Job or a Launch in a user's name; and its answer."""

import re
import time
from typing import Literal, NamedTuple

from troupe_core.api.common import Model
from troupe_core.api.resource import AnyResource

# A request lapses, so that nothing starts long after its sender has given up.
LAPSE_SECONDS = 60


class RunRequest(NamedTuple):
    annotation: str
    at: int
    by: str

    @property
    def has_lapsed(self) -> bool:
        return abs(time.time() - self.at) > LAPSE_SECONDS

    def value_for(self, one: AnyResource) -> str:
        return f"{one.uid} {self.at} {self.by}"


def request_on(one: AnyResource, *annotations: str) -> RunRequest | None:
    """The latest request. It names this very object, so it cannot come with a copy, which no policy has checked."""
    found = (
        RunRequest(annotation, int(match[1]), match[2])
        for annotation in annotations
        if (match := re.fullmatch(rf"{one.uid} (\d{{1,12}}) (.+)", one.signer(annotation) or ""))
    )
    return max(found, key=lambda request: request.at, default=None)


class RunAnswer(Model):
    name: str
    """The name of the Job or Launch that was asked for."""
    state: Literal["Accepted", "Created", "Refused"]
    """A request that is `Accepted` can no longer be withdrawn, and one that is `Refused` never runs."""
    message: str | None = None
    """Why it was refused."""


def answer_to(one: AnyResource, name: str) -> RunAnswer | None:
    answer: RunAnswer | None = one.status.run_request
    return answer if answer and answer.name == name else None


def is_open(one: AnyResource, request: RunRequest, name: str) -> bool:
    """Whether the operator has yet to create or refuse what was asked for."""
    answer = answer_to(one, name)
    return not request.has_lapsed and (answer is None or answer.state == "Accepted")
