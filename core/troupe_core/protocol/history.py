"""Defines the queries and the answers of `troupe history` and `troupe hosts`, which the operator serves over HTTP.

They are about a namespace's archive: its finished Jobs and Launches, including the deleted ones, and their hosts.
"""

import re
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import AwareDatetime, BaseModel, Field, Json, field_validator

from troupe_core.api.common import Uid

MAX_ENTRIES = 500
# A host counts as failing from this many failures in a row.
FAILURES_IN_A_ROW = 2
# PostgreSQL refuses text with a NUL in it.
Text = Annotated[str, Field(max_length=2048, pattern=r"^[^\x00]*$")]
KEY, VALUE = r"[\w./-]+", r"[\w.-]*"
REQUIREMENT = re.compile(
    rf"\s*(?:(!?)\s*({KEY})|({KEY})\s*(==?|!=)\s*({VALUE})|({KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\))\s*", re.ASCII
)


class LabelRequirement(NamedTuple):
    """One comma-separated part of a Kubernetes label selector, such as `env in (prod, test)`."""

    key: str
    among: list[str] | None
    """The label must have one of these values. None means that it only has to exist."""
    is_negated: bool


def parse_selector(selector: str) -> list[LabelRequirement]:
    """Parses a Kubernetes label selector, and raises ValueError if it is malformed."""
    found = []
    for part in re.split(r",(?![^(]*\))", selector) if selector.strip() else ():
        if not (match := REQUIREMENT.fullmatch(part)):
            raise ValueError(f"{part.strip()!r} is not like key=value, key!=value, key in (a,b), key or !key")
        absent, key, compared, sign, value, listed, verb, values = match.groups()
        among = None if key else [value] if compared else [one.strip() for one in values.split(",")]
        is_negated = bool(absent) or sign == "!=" or verb == "notin"
        found.append(LabelRequirement(key or compared or listed, among, is_negated))
    return found


class EntryQuery(BaseModel):
    """Selects a page of finished Jobs and Launches. With `host` it selects that host's Jobs, with their tasks."""

    host: Text | None = None
    by_launch: bool = False
    """With `host`, all Jobs of a Launch are merged into one entry for that Launch."""
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    changed: bool = False
    failed: bool = False
    by: Text | None = None
    template: Text | None = None
    name: Text | None = None
    """This may be any part of the name of a Job or a Launch."""
    cron_job: Text | None = None
    selector: Text = ""
    before: AwareDatetime | None = None
    before_uid: Uid | None = None
    """For the next page, `before` and `before_uid` are the end time and the uid of the previous page's last entry."""
    most: Annotated[int, Field(ge=1, le=MAX_ENTRIES)] = MAX_ENTRIES

    @field_validator("selector")
    @classmethod
    def _check_selector(cls, selector: str) -> str:
        parse_selector(selector)
        return selector


class ExportQuery(EntryQuery):
    """Selects a page of the export for auditors, which lists the oldest first. `host` and `most` have no effect."""

    after: AwareDatetime | None = None
    after_uid: Uid | None = None
    """The page starts after the entry with this end time and this uid."""

    def as_parameters(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class HostQuery(BaseModel):
    """Selects a page of hosts. For the next page, `after` is the name of the previous page's last host."""

    failing: bool = False
    drifted: bool = False
    unreached_since: AwareDatetime | None = None
    names: Json[Annotated[list[Text], Field(max_length=MAX_ENTRIES)]] | None = None
    """Only the hosts with these names. In a URL, the list is written as JSON."""
    after: Text = ""


class TaskEntry(TypedDict):
    """A task that changed a host or failed on it."""

    task: str | None
    result: str
    """This is `changed`, `would change`, `failed` or `unreachable`."""
    module: str | None
    file: str | None
    line: int | None
    diff: str | None
    job: str


class Entry(TypedDict):
    """A finished Job or Launch in the history. Its numbers count hosts."""

    kind: str
    name: str
    uid: str
    ended: str
    phase: str
    by: str | None
    template: str | None
    launch: str | None
    mode: str | None
    """This is `apply`, `check` or `preview`. It is None for a Launch, and for a Job of an early release."""
    playbook: str | None
    revision: str | None
    hosts: int
    changed: int
    would_change: int
    failed: int
    deleted: bool
    names_verified: bool | None
    """Whether the admission policy has checked `by`. It is None if the entry is older than the first check."""
    approved_by: NotRequired[list[str]]
    """With `by_launch`, the users who approved the Launch's Jobs on the host. `revision` has all their commits."""
    namespace: NotRequired[str]
    """`troupe history -A` adds this."""
    result: NotRequired[str]
    """This field and the next two are present if the query names a host, and are about that host."""
    message: NotRequired[str | None]
    tasks: NotRequired[list[TaskEntry]]


class HostEntry(TypedDict):
    """Sums up all archived Jobs on one host."""

    host: str
    last_result: str
    last_job: str | None
    last_job_uid: str | None
    last_run: str
    last_reached: str | None
    last_success: str | None
    last_change: str | None
    failures: int
    """This counts the failures in a row, up to now."""
    drifted: str | None
    """A Job in check mode that ended at this time would have changed the host, and no later Job has resolved that."""
    system: str | None
    drift_jobs: str | None
    """These are the names of all such Jobs, the latest first, separated by spaces."""
