"""What the operator's log port is asked of an archive, and what it answers."""

import re
from typing import Annotated, NamedTuple, NotRequired, TypedDict

from pydantic import AwareDatetime, BaseModel, Field, field_validator

from troupe_core.api.common import Uid

MAX_ENTRIES = 500
# A host counts as failing from this many failures in a row.
FAILURES_IN_A_ROW = 2
Text = Annotated[str, Field(max_length=2048, pattern=r"^[^\x00]*$")]
KEY, VALUE = r"[\w./-]+", r"[\w.-]*"
REQUIREMENT = re.compile(
    rf"\s*(?:(!?)\s*({KEY})|({KEY})\s*(==?|!=)\s*({VALUE})|({KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\))\s*", re.ASCII
)


class Requirement(NamedTuple):
    key: str
    among: list[str] | None
    """None for any value."""
    is_negated: bool


def requirements(selector: str) -> list[Requirement]:
    """Of a Kubernetes label selector."""
    found = []
    for part in re.split(r",(?![^(]*\))", selector) if selector.strip() else ():
        if not (match := REQUIREMENT.fullmatch(part)):
            raise ValueError(f"{part.strip()!r} is not like key=value, key!=value, key in (a,b), key or !key")
        absent, key, compared, sign, value, listed, verb, values = match.groups()
        among = None if key else [value] if compared else [one.strip() for one in values.split(",")]
        found.append(Requirement(key or compared or listed, among, bool(absent) or sign == "!=" or verb == "notin"))
    return found


class EntryQuery(BaseModel):
    host: Text | None = None
    since: AwareDatetime | None = None
    changed: bool = False
    failed: bool = False
    by: Text | None = None
    template: Text | None = None
    name: Text | None = None
    """Any part of the name of a Job or a Launch."""
    cron_job: Text | None = None
    selector: Text = ""
    before: AwareDatetime | None = None
    before_uid: Uid | None = None
    """With `before`, the last entry of the page before."""
    most: Annotated[int, Field(ge=1, le=MAX_ENTRIES)] = MAX_ENTRIES

    @field_validator("selector")
    @classmethod
    def _parses(cls, selector: str) -> str:
        requirements(selector)
        return selector


class HostQuery(BaseModel):
    failing: bool = False
    drifted: bool = False
    unreached_since: AwareDatetime | None = None
    after: Text = ""


class TaskEntry(TypedDict):
    task: str | None
    result: str
    """`changed`, `would change`, `failed` or `unreachable`."""
    module: str | None
    file: str | None
    line: int | None
    diff: str | None


class Entry(TypedDict):
    kind: str
    name: str
    uid: str
    ended: str
    phase: str
    by: str | None
    template: str | None
    launch: str | None
    mode: str | None
    """`apply`, `check` or `preview`. None for a Launch, and where it was not recorded."""
    playbook: str | None
    revision: str | None
    hosts: int
    changed: int
    would_change: int
    failed: int
    deleted: bool
    result: NotRequired[str]
    """This and the rest are of the host that was asked for."""
    message: NotRequired[str | None]
    tasks: NotRequired[list[TaskEntry]]


class HostEntry(TypedDict):
    host: str
    last_result: str
    last_job: str | None
    last_job_uid: str | None
    last_run: str
    last_reached: str | None
    last_success: str | None
    last_change: str | None
    failures: int
    """In a row."""
    drifted: str | None
    """When the latest check ended whose drift is still open."""
    system: str | None
    drift_jobs: str | None
    """The names of the checks whose drift is still open, the latest first, separated by spaces."""
