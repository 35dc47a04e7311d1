"""The Project resource, which names a source once for all the Jobs, Templates and Inventories that use it."""

from typing import Annotated

from pydantic import Field

from troupe_core.api.common import INT32, Model, Moment, Status
from troupe_core.api.job import LogAccess
from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.resource import Column, Resource
from troupe_core.api.sources import Source

MAX_PLAYBOOKS = 1000
DEFAULT_REFRESH_SECONDS = 3600
RefreshSeconds = Annotated[int, Field(ge=60, le=INT32)]
STATE_COLUMN = Column("State", '.status.conditions[?(@.type=="Ready")].reason')
MESSAGE_COLUMN = Column("Message", '.status.conditions[?(@.type=="Ready")].message')


class ProjectSpec(Model):
    source: Source
    """The playbooks, roles and `ansible.cfg`, as in a Job's `source`."""
    runner_ref: RunnerRef | None = None
    """Where the source is checked. It does not decide where Jobs run. Omitted: the default Runner."""
    refresh_seconds: RefreshSeconds = DEFAULT_REFRESH_SECONDS
    """How often to check the source. This only updates the status, since each Job fetches the source itself."""


class ProjectStatus(Status):
    revision: str | None = None
    """The commit that the latest successful check found."""
    playbooks: list[str] | None = None
    """The playbooks that this check found, up to 1,000."""
    last_check_time: Moment | None = None
    """When the latest check ended, with or without success."""
    log: LogAccess | None = None
    """Where clients ask for a refresh."""


class Project(Resource[ProjectSpec, ProjectStatus]):
    """A source of playbooks that Jobs, Templates and Inventories refer to by name."""

    spec_model, status_model = ProjectSpec, ProjectStatus
    spec_description = "Where the files are."
    short_name = "tproj"
    name_limit = 63  # The name is the value of a label on the Job that checks it.
    columns = (
        STATE_COLUMN,
        Column("Revision", ".status.revision"),
        Column("Checked", ".status.lastCheckTime", "date"),
        MESSAGE_COLUMN,
        Column("URL", ".spec.source.git.url", wide=True),
    )
