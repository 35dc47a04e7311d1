"""Implements `choicesFrom`: looks up a parameter's choices in a ConfigMap, a CronJob's outputs or an inventory."""

import asyncio
import json
from typing import Any

import yaml

from troupe_core import CRON_LABEL, MASK
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.parameter import MAX_CHOICES, ChoicesFrom, ConfigMapKey, CronJobOutput, Found, Parameter
from troupe_core.api.project import DEFAULT_REFRESH_SECONDS
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import refreshes
from troupe_core.launching import parameters
from troupe_core.launching.plan import default_listing_spec
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.nesting import load_yaml
from troupe_operator.control.context import Component
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.control.references import read_config_map
from troupe_operator.sources.refresher import Refresher, RefreshState

MAX_CHOICES_BYTES = 512 * 1024


class NoNewChoicesError(NotUsableError):
    """The source has no result at the moment. The choices that were found last time remain valid."""


def _not_known(message: str) -> NotUsableError:
    return NotUsableError(Reason.CHOICES_UNKNOWN, message)


def _fits_in_status(texts: Found) -> bool:
    lists = list(texts.values()) if isinstance(texts, dict) else [texts]
    if max(len(lists), sum(map(len, lists))) > MAX_CHOICES:
        return False
    # YAML's aliases can repeat a long text many times, so the lengths are added up before any JSON is built.
    chars = sum(len(str(text)) for listed in lists for text in listed)
    return chars <= MAX_CHOICES_BYTES and len(json.dumps(texts)) <= MAX_CHOICES_BYTES


def _is_list_of_values(found: object) -> bool:
    return isinstance(found, list) and not any(isinstance(item, dict | list | None) for item in found)


def _has_shape(found: Any, parameter: Parameter) -> bool:
    """Whether the source holds a list of values, or for `choicesBy` a mapping of such lists."""
    if not parameter.choices_by:
        return _is_list_of_values(found)
    return isinstance(found, dict) and all(map(_is_list_of_values, found.values()))


def _describe_shape(parameter: Parameter) -> str:
    return "a mapping of lists, such as {eu: [eu1, eu2]}" if parameter.choices_by else "a list of values"


def _parse_values(parameter: Parameter, texts: list[Any]) -> list[Any]:
    kind = parameters.item_type(parameter)
    values = [parameters.parse_value(kind, text) for text in dict.fromkeys(map(str, texts))]
    if wrong := [value for value in values if not parameters.has_type(kind, value)]:
        raise _not_known(f"{wrong[0]!r:.80} is not {parameters.TYPE_DESCRIPTIONS[kind]}")
    return values


class ChoicesFinder(Component):
    """Looks up the current choices of a parameter."""

    async def find(
        self, template: Template, parameter: Parameter, source: ChoicesFrom, hosts: RefreshState | None
    ) -> Found | None:
        """Returns the choices in the parameter's type, or raises NotUsableError to say why they are unknown.

        `hosts` is the result of `refresh_hosts`. Hosts that only the log port serves give None.
        """
        if source.config_map_key_ref:
            texts = await self._read_config_map(template.namespace, source.config_map_key_ref, parameter)
        elif source.outputs:
            texts = await self._read_cron_job_output(template.namespace, source.outputs, parameter)
        else:
            return await self._find_hosts(template, hosts)
        if not _fits_in_status(texts):
            raise _not_known(f"there are more than {MAX_CHOICES:,}, or {MAX_CHOICES_BYTES // 1024} KiB; use a pattern")
        if isinstance(texts, dict):
            return {key: _parse_values(parameter, listed) for key, listed in texts.items()}
        return _parse_values(parameter, texts)

    async def _read_config_map(self, namespace: str, source: ConfigMapKey, parameter: Parameter) -> Found:
        if (content := (await read_config_map(self.kube, namespace, source.name)).get(source.key)) is None:
            raise _not_known(f"the ConfigMap '{source.name}' has no key '{source.key}'")
        text, where = (
            content.decode("utf-8-sig", errors="replace"),
            f"the key '{source.key}' of the ConfigMap '{source.name}'",
        )
        if not parameter.choices_by:
            return [*filter(None, map(str.strip, text.splitlines()))]
        try:
            # The base loader keeps every value as text, so that `no` or `1.10` stays what its author wrote.
            found: Found = await asyncio.to_thread(load_yaml, text, yaml.CBaseLoader)
        except yaml.YAMLError as error:
            # The error would quote the ConfigMap, which those who read the Template may have no right to see.
            mark = error.problem_mark if isinstance(error, yaml.MarkedYAMLError) else None
            raise _not_known(f"{where} is not valid YAML" + (f" in line {mark.line + 1}" if mark else "")) from None
        if not _has_shape(found, parameter):
            raise _not_known(f"{where} is not {_describe_shape(parameter)}")
        return found

    async def _read_cron_job_output(self, namespace: str, source: CronJobOutput, parameter: Parameter) -> Found:
        name, selector = source.cron_job_ref.name, f"{CRON_LABEL}={source.cron_job_ref.name[:63].rstrip('.-')}"
        children: list[Job | Launch] = [one async for one in self.kube.find_all(Job, namespace, selector)]
        children += [one async for one in self.kube.find_all(Launch, namespace, selector)]
        successes = [one for one in children if one.status.phase == Phase.SUCCEEDED and one.cron_job == name]
        if not successes:
            message = f"the CronJob '{name}' has no success yet: troupe trigger {name}"
            raise NoNewChoicesError(Reason.CHOICES_UNKNOWN, message)
        latest = max(successes, key=lambda one: (one.status.completion_time, one.metadata.creation_timestamp))
        found: Found = (latest.status.outputs or {}).get(source.key, "")
        if not _has_shape(found, parameter):
            shape = _describe_shape(parameter)
            raise _not_known(f"the {latest.kind} '{latest.name}' has no output '{source.key}' that is {shape}")
        if MASK in str(found):
            raise _not_known(f"the output '{source.key}' of the {latest.kind} '{latest.name}' has a masked value")
        return found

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
