"""The Inventory resource, which names a set of hosts and their credentials once for all the Jobs that use them."""

from troupe_core.api.common import Moment, Status, rules
from troupe_core.api.job import LogAccess
from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.project import DEFAULT_REFRESH_SECONDS, MESSAGE_COLUMN, STATE_COLUMN, RefreshSeconds
from troupe_core.api.resource import Column, Resource
from troupe_core.api.sources import InventoryContent, ProjectRef


class InventorySpec(InventoryContent):
    model_config = rules(
        ("!has(self.source) || !has(self.projectRef)", "set source or projectRef, not both"),
        ("has(self.paths) || has(self.inline) || has(self.configMapRef)", "set paths, inline or configMapRef"),
        (
            "!has(self.paths) || has(self.source) || has(self.projectRef)"
            " || self.paths.all(path, path.startsWith('$(TROUPE_FILES)/'))",
            "paths needs a source or a projectRef",
        ),
    )

    project_ref: ProjectRef | None = None
    """A Project, in place of `source`."""
    runner_ref: RunnerRef | None = None
    """Where the hosts are listed. It does not decide where Jobs run. Omitted: the default Runner."""
    refresh_seconds: RefreshSeconds = DEFAULT_REFRESH_SECONDS
    """How often to list the hosts for the status, the console and forms. Each Job reads the inventory itself."""


class InventoryStatus(Status):
    revision: str | None = None
    """The commit from which the hosts were last listed."""
    host_count: int | None = None
    """The number of hosts in that list."""
    group_count: int | None = None
    """The number of groups that have a host, without `all` and `ungrouped`."""
    last_refresh_time: Moment | None = None
    """When the hosts were last listed with success."""
    log: LogAccess | None = None
    """Where clients read the hosts and groups, and ask for a refresh."""


class Inventory(Resource[InventorySpec, InventoryStatus]):
    """Hosts, groups and their credentials, which Jobs and Templates refer to by name."""

    spec_model, status_model = InventorySpec, InventoryStatus
    spec_description = "Where the hosts are defined, and how to sign in to them."
    plural = "inventories"
    short_name = "tinv"
    name_limit = 63  # The name is the value of a label on the Job that lists its hosts.
    columns = (
        STATE_COLUMN,
        Column("Hosts", ".status.hostCount", "integer"),
        Column("Groups", ".status.groupCount", "integer"),
        Column("Revision", ".status.revision"),
        Column("Refreshed", ".status.lastRefreshTime", "date"),
        MESSAGE_COLUMN,
    )
