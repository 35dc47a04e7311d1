"""The provisioning callback, with which a host asks for a Template to run on that host alone.

The host has no token, only the Template's key. Whoever may edit the Template allows this, as with a webhook.
"""

import asyncio
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from troupe_core.api import awx
from troupe_core.api.parameter import Parameter
from troupe_core.api.template import Template
from troupe_core.client import host_lists
from troupe_core.client.session import Session
from troupe_core.launching.parameters import Values, convert_value, enforced_choices
from troupe_core.security.encryption import same_secret
from troupe_web.console.awx_api.bodies import parse_variables, read_json_or_form
from troupe_web.console.awx_api.call import Call, only_entry
from troupe_web.console.awx_api.callers import Address
from troupe_web.console.awx_api.catalog import Entry
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.launcher import create_launch, require_launchable
from troupe_web.console.awx_api.models import V2
from troupe_web.console.awx_api.prompts import convert_variables

# No user can have a name with this prefix.
CALLBACK_USER = "webhook:provisioning-callback"
MATCH_SECONDS = 30


class CallbackBody(BaseModel):
    host_config_key: str = ""
    extra_vars: dict[str, Any] | str | None = None


class _CallbackSession(Session):
    """Acts with the console's own account, in the name that Launches of callbacks record."""

    async def get_username(self) -> str:
        return CALLBACK_USER


async def _find_template(call: Call, address: Address, key: str) -> Entry[Template]:
    """A missing template gets the same answer as a wrong key, so that nobody can find out which ids exist."""
    wrong_keys = call.backend.wrong_callback_keys
    entries = await call.referenced_templates()
    if wrong_keys.is_reached(address):
        raise RefusalError(429, f"{address} has sent {wrong_keys.most} wrong keys in a minute")
    digest = awx.hash_callback_key(key)
    stored = {one: one.resource.metadata.annotations.get(awx.CALLBACK_KEY_ANNOTATION, "").strip() for one in entries}
    found = [entry for entry, expected in stored.items() if same_secret(digest, expected)]
    if len(key) < awx.MIN_CALLBACK_KEY_CHARS or not found:
        wrong_keys.count(address)
        least = f"a key has {awx.MIN_CALLBACK_KEY_CHARS} characters or more"
        raise RefusalError(403, f"host_config_key is wrong, or this template takes no callbacks; {least}")
    return only_entry(found)


def _variables(template: Template, body: CallbackBody) -> Values:
    """Returns the caller's variables. A host must not choose how Ansible connects, or anything but variables."""
    given = {name: value for name, value in parse_variables(body.extra_vars).items() if not name.startswith("ansible_")}
    for name, one in template.parameters.items():
        if name in given and one.use != "var":
            raise RefusalError(400, f"a callback cannot set the parameter '{name}', which is not a variable")
    return convert_variables(template, given)


async def _match_listed_hosts(call: Call, session: Session, template: Template, address: Address) -> list[str]:
    """Matches the caller against the Template's hosts. A new host is not listed yet, so a miss refreshes the list."""
    callers = call.backend.callers
    if found := await callers.find_hosts(address, (await host_lists.read(session, template)).hosts):
        return found
    await host_lists.request_refresh(session, template)
    listed = await host_lists.wait_for_refresh(
        session, template, "", await host_lists.read(session, template), MATCH_SECONDS
    )
    return await callers.find_hosts(address, listed.hosts)


async def _find_host(call: Call, session: Session, template: Template, parameter: Parameter, address: Address) -> str:
    try:
        async with asyncio.timeout(MATCH_SECONDS):
            if parameter.offers_hosts:
                found = await _match_listed_hosts(call, session, template, address)
            else:
                choices = enforced_choices(parameter, template.found_choices)
                found = await call.backend.callers.find_hosts(address, choices)
    except TimeoutError:
        raise RefusalError(400, f"no host had matched {address} after {MATCH_SECONDS} seconds; try again") from None
    if len(found) != 1:
        raise RefusalError(400, f"{'several hosts' if found else 'no host'} of this template matched {address}")
    return found[0]


async def _is_underway(call: Call, template: Template, parameter: Parameter, host: object) -> bool:
    rows = (row for row in await call.backend.launches.rows() if row.by == CALLBACK_USER and not row.finished)
    own = (row.parse().launch for row in rows if (row.namespace, row.template) == (template.namespace, template.name))
    return any((launch.spec.parameters or {}).get(parameter.name) == host for launch in own)


async def call_back(call: Call) -> web.Response:
    """Launches the template on the calling host. It takes `host_config_key` in place of a token."""
    callers, body = call.backend.callers, CallbackBody.model_validate(await read_json_or_form(call.request))
    entry = await _find_template(call, address := callers.find_address(call.request), body.host_config_key.strip())
    template = entry.resource
    # A limit would not do, because Ansible takes it as a pattern, which may also match a group.
    if not (parameter := next((one for one in template.parameters.values() if one.use == "hosts"), None)):
        raise RefusalError(400, "a Template takes callbacks only if it has a parameter with `as: hosts`")
    require_launchable(template)
    values, session = _variables(template, body), _CallbackSession(call.cluster.kube, template.namespace)
    host = convert_value(parameter.type, await _find_host(call, session, template, parameter, address))
    if await _is_underway(call, template, parameter, host):
        raise RefusalError(400, "a job of this template has not yet ended for this host")
    created = await create_launch(call.backend, session, entry, values | {parameter.name: host})
    return web.Response(status=201, headers={"Location": f"{V2}/jobs/{created.id}/"})
