"""Serves the stored hosts and groups on the log port, and takes requests to refresh them.

`protocol/host_lists.py` lists the routes. A caller needs the key from the resource's status, so Kubernetes RBAC on that
resource decides who may read and refresh. A Template's key opens only the hosts that the Template offers.
"""

from typing import Any

from aiohttp import web

from troupe_core import LOG_KEY_HEADER
from troupe_core.api.kinds import BY_PLURAL
from troupe_core.api.resource import AnyResource
from troupe_core.api.template import Template
from troupe_core.database import refreshes
from troupe_core.protocol.host_lists import WRONG_KEY, HostGroups, HostList, HostListQuery
from troupe_core.runtime.errors import ErrorWithReason
from troupe_core.security.encryption import same_secret
from troupe_operator.control.context import Component
from troupe_operator.sources.host_offers import HostOffers, access_for
from troupe_operator.sources.refresher import Refresher

HOSTS_ROUTE = "/{plural:inventories|templates}/{namespace}/{name}/hosts"
REFRESH_ROUTE = "/{plural:projects|inventories|templates}/{namespace}/{name}/refresh"


class HostListReader(Component):
    """Answers the routes of Projects, Inventories and Templates."""

    async def read(self, request: web.Request) -> object:
        asked, query = self._authorize(request), HostListQuery.model_validate(dict(request.query))
        try:
            owner = await self._find_owner(asked, query)
        except ErrorWithReason as error:
            return _dump(HostList(version="", refresh_time=None, refreshing=False, error=str(error)))
        if owner is None or (row := await refreshes.load(self.db, owner)) is None:
            return _dump(HostList(version="", refresh_time=None, refreshing=owner is not None, error=None))
        version = f"{row.found.job}.{asked.metadata.generation}" if row.found else ""
        listed = HostGroups()
        if version != query.known and isinstance(asked, Template):
            listed = await HostOffers(self.context).load(asked, owner)
        elif version != query.known:
            listed = await refreshes.load_hosts(self.db, owner)
        # The cause may quote the Inventory's files, which a launcher may have no right to read.
        cause = row.message if owner is asked else f"the Inventory '{owner.name}' cannot be listed: {row.reason}"
        answer = HostList(
            version=version,
            refresh_time=row.found.at if row.found else None,
            refreshing=row.is_requested or not row.finished_at,
            error=cause if row.reason else None,
        )
        return _dump(answer) | {"hosts": listed.hosts, "groups": listed.groups}

    async def refresh(self, request: web.Request) -> object:
        asked = self._authorize(request)
        if isinstance(asked, Template):  # This also looks up the choices that come from a ConfigMap or a CronJob.
            self.stores[Template].request_reconcile(asked.key)
        try:
            owner = await self._find_owner(asked, HostListQuery.model_validate(dict(request.query)))
        except ErrorWithReason as error:
            raise web.HTTPNotFound(text=str(error)) from None
        if owner:
            await Refresher(self.context).request(owner)
        return {}

    def _authorize(self, request: web.Request) -> AnyResource:
        """Only the cache is asked, so that a caller without a key causes no request to the API server."""
        plural, namespace, name = (request.match_info[part] for part in ("plural", "namespace", "name"))
        found = self.stores[BY_PLURAL[plural]].cached.get(f"{namespace}/{name}")
        if not (found and same_secret(request.headers.get(LOG_KEY_HEADER, ""), access_for(self.context, found).key)):
            raise web.HTTPForbidden(text=WRONG_KEY)
        return found

    async def _find_owner(self, asked: AnyResource, query: HostListQuery) -> Any:
        """Returns the resource whose list answers the request, or None if there is none."""
        if not isinstance(asked, Template):
            return asked
        if not (asked.spec.job and any(one.offers_hosts for one in asked.parameters.values())):
            return None
        chooser = asked.inventory_parameter
        if query.inventory and query.inventory not in ((chooser and chooser.listed_choices) or ()):
            raise web.HTTPBadRequest(text="inventory: the Template does not offer this Inventory")
        return await HostOffers(self.context).find_owner(asked, query.inventory, cached=True)


def _dump(answer: HostList) -> dict[str, Any]:
    return answer.model_dump(mode="json")
