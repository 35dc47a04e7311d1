"""API handlers for the pickers of a launch form: the hosts and groups that they offer, and their Refresh button.

The right to read the Template is enough. Its key opens only the names of the hosts that it can run on.
"""

from typing import Annotated

from pydantic import Field, Json

from troupe_core.api.common import Model
from troupe_core.api.template import Template
from troupe_core.runtime.errors import DeclinedError
from troupe_web.context import RequestContext

SHOWN_HOSTS, SHOWN_GROUPS = 100, 30
# A Launch's parameters have no room for more names than this.
MAX_SELECTED_HOSTS = 5000


class Choice(Model):
    inventory: str = ""
    """The Inventory that the user has chosen in the form. The operator refuses one that the Template does not offer."""


class PickerQuery(Choice):
    search: Annotated[str, Field(max_length=600)] = ""
    group: str = ""
    selected: Json[list[str]] = Field(default_factory=list)
    """Some of the names that the user has selected, to be told which are not in the list."""
    every: bool = False
    """Return all matching hosts, for the button that selects them."""


async def find_hosts(context: RequestContext) -> object:
    """Returns the first hosts and groups that match the picker's filter, and how many there are."""
    query = context.parse_query(PickerQuery)
    template = await context.get_current(Template)
    index = await context.cluster.host_indexes.get(context.viewer, template, query.inventory)
    hosts, groups = index.find_hosts(query.search, query.group), index.find_groups(query.search)
    if query.every and len(hosts) > MAX_SELECTED_HOSTS:
        raise DeclinedError(f"at most {MAX_SELECTED_HOSTS:,} hosts can be selected")
    return index.describe_state() | {
        "hosts": hosts if query.every else hosts[:SHOWN_HOSTS],
        "total": len(hosts),
        "unfiltered": len(index.listed.hosts),
        "canSelectAll": len(hosts) <= MAX_SELECTED_HOSTS,
        "groups": groups[:SHOWN_GROUPS],
        "moreGroups": len(groups[SHOWN_GROUPS:]),
        "unknown": [name for name in query.selected if name not in index.groups_by_host],
    }


async def refresh_choices(context: RequestContext) -> None:
    choice = await context.parse_body(Choice)
    template = await context.get_current(Template)
    await context.cluster.host_indexes.refresh(context.viewer, template, choice.inventory)
    await context.record_change("refreshed the choices of", template)
