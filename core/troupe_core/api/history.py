"""The History resource, which sets how long a namespace's deleted Jobs and Launches stay in the archive."""

from typing import Annotated
from uuid import UUID, uuid5

from pydantic import Field

from troupe_core import ARCHIVE_ANNOTATION
from troupe_core.api.common import Model, Moment, ShortName, Status, Uid
from troupe_core.api.job import LogAccess
from troupe_core.api.resource import Column, Resource

NAME = "default"
# These are fractions of LEDGER_SIZE. When the database passes DROP_FROM, the operator drops old archived output until
# it is down to DROP_TO. From HOLD_FROM on, new Jobs wait.
DROP_FROM, DROP_TO, HOLD_FROM = 0.8, 0.75, 0.9
MAKE_ROOM = "delete finished Jobs, or give PostgreSQL more space"
Days = Annotated[int, Field(ge=0, le=36500)]


class HistorySpec(Model):
    record_days: Days = 400
    """Days to keep a deleted Job's record: who ran what, and each host's result and changed tasks. 0 means one day."""
    output_days: Days = 90
    """Days to keep a deleted Job's output and diffs. They are never kept longer than its record."""
    purge: Annotated[list[Uid], Field(max_length=100)] | None = None
    """The uids of deleted Jobs and Launches to remove at once. The operator removes each uid when it is done."""
    clear_facts: Annotated[list[ShortName], Field(max_length=100)] | None = None
    """The names of fact caches to empty. The operator removes each name when it is done."""


class HistoryStatus(Status):
    log: LogAccess | None = None
    """Where `troupe history` finds the archive."""
    size: str | None = None
    """The compressed size of the output of the namespace's finished Jobs."""
    oldest: Moment | None = None
    """When the oldest Job in the archive ended."""


class History(Resource[HistorySpec, HistoryStatus]):
    """A namespace's archive of Jobs and Launches. The operator creates it, with the name `default`."""

    spec_model, status_model = HistorySpec, HistoryStatus
    spec_description = "How long records and output are kept."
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
        """The random token that identifies the archive. It is an annotation, so that a cluster backup includes it."""
        return self.printable_annotation(ARCHIVE_ANNOTATION)

    @property
    def archive(self) -> UUID:
        """The archive's id in the database. It depends on the namespace, so a copied token opens nothing elsewhere."""
        return uuid5(UUID(int=0), f"{self.namespace} {self.token}")
