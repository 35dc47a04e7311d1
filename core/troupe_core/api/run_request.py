"""The console's "Run now" and "Rerun": a request in an annotation, and the operator's answer in status.

The console's account may not create Jobs. So it annotates the CronJob or the finished Job, and the operator creates the
new Job or Launch in the user's name.
"""

import re
import time
from typing import Literal, NamedTuple

from troupe_core.api.common import Model
from troupe_core.api.resource import AnyResource

# A request expires, so that nothing starts long after the user has stopped waiting for it.
EXPIRY_SECONDS = 60


class RunRequest(NamedTuple):
    """A parsed request. `at` is the Unix time at which the user `by` made it."""

    annotation: str
    at: int
    by: str

    @property
    def has_expired(self) -> bool:
        return abs(time.time() - self.at) > EXPIRY_SECONDS

    def value_for(self, one: AnyResource) -> str:
        """Returns the annotation's value for this request on that object."""
        return f"{one.uid} {self.at} {self.by}"


def find_request(one: AnyResource, *annotations: str) -> RunRequest | None:
    """Returns the latest request in these annotations, if any.

    A request counts only if it holds the object's own uid. The admission policy checks requests only on updates, so one
    that arrives on a newly created copy has not been checked.
    """
    found = (
        RunRequest(annotation, int(match[1]), match[2])
        for annotation in annotations
        if (match := re.fullmatch(rf"{one.uid} (\d{{1,12}}) (.+)", one.printable_annotation(annotation) or ""))
    )
    return max(found, key=lambda request: request.at, default=None)


class RunAnswer(Model):
    name: str
    """The name of the Job or Launch that was asked for."""
    state: Literal["Accepted", "Created", "Refused"]
    """A request that is `Accepted` can no longer be withdrawn, and one that is `Refused` never runs."""
    message: str | None = None
    """Why the request was refused."""


def find_answer(one: AnyResource, name: str) -> RunAnswer | None:
    """Returns the operator's answer to the request that would create the Job or Launch of this name."""
    answer: RunAnswer | None = one.status.run_request
    return answer if answer and answer.name == name else None


def is_open(one: AnyResource, request: RunRequest, name: str) -> bool:
    """Whether the operator has yet to create or refuse what was asked for."""
    answer = find_answer(one, name)
    return not request.has_expired and (answer is None or answer.state == "Accepted")
