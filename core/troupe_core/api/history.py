"""The History resource."""

from typing import Annotated
from uuid import UUID, uuid5

from pydantic import Field

from troupe_core import ARCHIVE_ANNOTATION
from troupe_core.api.common import Model, Moment, ShortName, Status, Uid
from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Column, Resource

NAME = "default"
# Shares of LEDGER_SIZE.
DROP_FROM, DROP_TO, HOLD_FROM = 0.8, 0.75, 0.9
MAKE_ROOM = "delete finished Jobs, or give PostgreSQL more space"
Days = Annotated[int, Field(ge=0, le=36500)]


class HistorySpec(Model):
    record_days: Days = 400
    """How long a deleted Job's record is kept: who ran what, and each host's result and changed tasks. 0 is one day."""
    output_days: Days = 90
    """The same for its output and diffs, which never outlive the record."""
    purge: Annotated[list[Uid], Field(max_length=100)] | None = None
    """The uids of deleted Jobs and Launches to remove at once. The operator takes each out when it is done."""
    clear_facts: Annotated[list[ShortName], Field(max_length=100)] | None = None
    """The names of fact caches to empty. The operator takes each out when it is done."""


class HistoryStatus(Status):
    log: LogAccess | None = None
    """Where `troupe history` finds the archive."""
    size: str | None = None
    """The namespace's finished output, packed."""
    oldest: Moment | None = None
    """When the oldest Job in the archive ended."""


class History(Resource[HistorySpec, HistoryStatus]):
    """A namespace's archive. The operator makes it, with the name `default`."""

    spec_model, status_model = HistorySpec, HistoryStatus
    spec_description = "How long to keep what."
    plural = "histories"
    operator_verbs = ("create", "patch")
    is_editable = False
    columns = (
        Column("Record days", ".spec.recordDays", "integer"),
        Column("Output days", ".spec.outputDays", "integer"),
        Column("Size", ".status.size"),
        Column("Oldest", ".status.oldest", "date"),
    )

    @property
    def token(self) -> str | None:
        """Random, and in an annotation, so that a backup of the namespace has it."""
        return self.signer(ARCHIVE_ANNOTATION)

    @property
    def archive(self) -> UUID:
        """A token that is copied into another namespace names another archive."""
        return uuid5(UUID(int=0), f"{self.namespace} {self.token}")
