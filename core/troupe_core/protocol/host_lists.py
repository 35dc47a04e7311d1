"""The lists of hosts and groups that the operator serves on its log port, for Inventories and for forms.

Each route takes the key from the resource's `status.log`:

    GET /inventories/NAMESPACE/NAME/hosts     answers with a `HostList`
    GET /templates/NAMESPACE/NAME/hosts       answers with the `HostList` that the Template's parameters offer
    GET /PLURAL/NAMESPACE/NAME/refresh        asks for a refresh of a Project, an Inventory or a Template's choices

Each takes a `HostListQuery`. The last is a GET because the API server's Service proxy allows users no other method.
"""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

WRONG_KEY = "the key is wrong or missing, or the resource no longer exists"


class HostListQuery(BaseModel):
    inventory: Annotated[str, Field(max_length=63)] = ""
    """For a Template, the value of its `as: inventory` parameter. Empty: the default."""
    known: str = ""
    """A `version` that the client has. If it is still current, the answer leaves out the hosts and groups."""


class HostGroups(BaseModel):
    """The names of hosts and groups. Variables are never stored, since they may hold secrets."""

    hosts: list[str] = []
    groups: dict[str, list[str]] = {}
    """All hosts of each group, those of its children included. `all`, `ungrouped` and empty groups are left out."""


class HostList(HostGroups):
    version: str
    """Changes whenever the hosts or groups may have changed."""
    refresh_time: datetime | None
    """When the hosts were listed, or None if they have not been listed yet."""
    refreshing: bool
    """Whether a refresh is in progress or has been asked for."""
    error: str | None
    """Why the latest refresh failed. The hosts are then those of the last one that succeeded."""
