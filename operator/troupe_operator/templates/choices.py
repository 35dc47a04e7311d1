"""Implements `choicesFrom`: looks up a parameter's choices in a ConfigMap, a CronJob's outputs or an inventory."""

import json
from typing import Any

from troupe_core import CRON_LABEL, MASK
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.parameter import MAX_CHOICES, ChoicesFrom, ConfigMapKey, CronJobOutput, Parameter
from troupe_core.api.project import DEFAULT_REFRESH_SECONDS
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import refreshes
from troupe_core.launching import parameters
from troupe_core.launching.plan import default_listing_spec
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.control.context import Component
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.control.references import read_config_map
from troupe_operator.sources.refresher import Refresher, RefreshState

MAX_CHOICES_BYTES = 512 * 1024


class NoNewChoicesError(NotUsableError):
    """The source has no result at the moment. The choices that were found last time remain valid."""


def _not_known(message: str) -> NotUsableError:
    return NotUsableError(Reason.CHOICES_UNKNOWN, message)


def _fits_in_status(texts: list[str]) -> bool:
    return len(texts) <= MAX_CHOICES and len(json.dumps(texts)) <= MAX_CHOICES_BYTES


class ChoicesFinder(Component):
    """Looks up the current choices of a parameter."""

    async def find(
        self, template: Template, parameter: Parameter, source: ChoicesFrom, hosts: RefreshState | None
    ) -> list[Any] | None:
        """Returns the choices in the parameter's type, or raises NotUsableError to say why they are unknown.

        `hosts` is the result of `refresh_hosts`. Hosts that only the log port serves give None.
        """
        if source.config_map_key_ref:
            texts = await self._read_config_map_lines(template.namespace, source.config_map_key_ref)
        elif source.outputs:
            texts = await self._read_cron_job_output(template.namespace, source.outputs)
        else:
            return await self._find_hosts(template, hosts)
        if not _fits_in_status(texts):
            raise _not_known(f"there are more than {MAX_CHOICES:,}, or {MAX_CHOICES_BYTES // 1024} KiB; use a pattern")
        kind = parameters.item_type(parameter)
        values = [parameters.parse_value(kind, text) for text in dict.fromkeys(texts)]
        if wrong := [value for value in values if not parameters.has_type(kind, value)]:
            raise _not_known(f"{wrong[0]!r:.80} is not {parameters.TYPE_DESCRIPTIONS[kind]}")
        return values

    async def _read_config_map_lines(self, namespace: str, source: ConfigMapKey) -> list[str]:
        if (content := (await read_config_map(self.kube, namespace, source.name)).get(source.key)) is None:
            raise _not_known(f"the ConfigMap '{source.name}' has no key '{source.key}'")
        return [*filter(None, map(str.strip, content.decode("utf-8-sig", errors="replace").splitlines()))]

    async def _read_cron_job_output(self, namespace: str, source: CronJobOutput) -> list[str]:
        name, selector = source.cron_job_ref.name, f"{CRON_LABEL}={source.cron_job_ref.name[:63].rstrip('.-')}"
        children: list[Job | Launch] = [one async for one in self.kube.find_all(Job, namespace, selector)]
        children += [one async for one in self.kube.find_all(Launch, namespace, selector)]
        successes = [one for one in children if one.status.phase == Phase.SUCCEEDED and one.cron_job == name]
        if not successes:
            message = f"the CronJob '{name}' has no success yet: troupe trigger {name}"
            raise NoNewChoicesError(Reason.CHOICES_UNKNOWN, message)
        latest = max(successes, key=lambda one: (one.status.completion_time, one.metadata.creation_timestamp))
        found = (latest.status.outputs or {}).get(source.key)
        if not isinstance(found, list) or any(isinstance(item, dict | list | None) for item in found):
            raise _not_known(f"the {latest.kind} '{latest.name}' has no output '{source.key}' that is a list of values")
        if any(MASK in str(item) for item in found):
            raise _not_known(f"the output '{source.key}' of the {latest.kind} '{latest.name}' has a masked value")
        return [*map(str, found)]

    async def refresh_hosts(self, template: Template) -> RefreshState | None:
        """Keeps the Template's own list of hosts up to date. Returns None if it needs none."""
        if template.offers_inventory_hosts or not any(one.offers_hosts for one in template.parameters.values()):
            return None
        spec = default_listing_spec(template)
        spec = (await DefinitionReader(self.context).read(template.namespace, [spec], cached=True)).resolve(spec)
        while not (state := await Refresher(self.context).advance(template, spec, DEFAULT_REFRESH_SECONDS)):
            pass
        return state

    async def _find_hosts(self, template: Template, hosts: RefreshState | None) -> list[str] | None:
        if hosts is None:
            return None
        if found := hosts.row.current:
            if found.host_count > MAX_CHOICES:
                return None
            names = (await refreshes.load_hosts(self.db, template)).hosts
            return names if _fits_in_status(names) else None
        if hosts.row.reason:
            raise NoNewChoicesError(Reason.CHOICES_UNKNOWN, f"they could not be listed: {hosts.row.message}")
        obstacle = f": {hosts.obstacle[1]}" if hosts.obstacle else ""
        raise NoNewChoicesError(Reason.WAITING_FOR_JOB, f"the Job '{hosts.row.job}' is listing them{obstacle}")
