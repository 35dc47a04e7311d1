"""Implements `choicesFrom`: looks up a parameter's choices in a ConfigMap, a CronJob's outputs or an inventory."""

import json
import time
from typing import Any

from troupe_core import CREATED_BY, CRON_LABEL, MASK, TEMPLATE_LABEL
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import MAX_CHOICES, ChoicesFrom, ConfigMapKey, CronJobOutput, Parameter, Template
from troupe_core.database import jobs
from troupe_core.kube.client import ApiError
from troupe_core.launching import parameters
from troupe_core.launching.plan import default_listing_spec
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.control.context import Component
from troupe_operator.control.references import read_config_map
from troupe_operator.jobs.resource_writes import build_owned_job

LISTING_INTERVAL_SECONDS = 3600
# A failed Job that lists hosts is deleted after this time, which makes the operator create it again.
FAILED_LISTING_TTL_SECONDS = 120
MAX_CHOICES_BYTES = 512 * 1024


class NoNewChoicesError(NotUsableError):
    """The source has no result at the moment. The choices that were found last time remain valid."""


def _not_known(message: str) -> NotUsableError:
    return NotUsableError(Reason.CHOICES_UNKNOWN, message)


class ChoicesFinder(Component):
    """Looks up the current choices of a parameter."""

    async def find(self, template: Template, parameter: Parameter, source: ChoicesFrom) -> list[Any]:
        """Returns the choices in the parameter's type, or raises NotUsableError to say why they are unknown."""
        if source.config_map_key_ref:
            texts = await self._read_config_map_lines(template.namespace, source.config_map_key_ref)
        elif source.outputs:
            texts = await self._read_cron_job_output(template.namespace, source.outputs)
        else:
            texts = await self._list_hosts(template)
        if len(texts) > MAX_CHOICES or len(json.dumps(texts)) > MAX_CHOICES_BYTES:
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

    async def _list_hosts(self, template: Template) -> list[str]:
        """Returns the hosts that the Template's Job matches. Only an RTE can read an inventory, so a Job lists them.

        That Job's name holds the Template's generation and its age in hours. So a new Job is created after each edit
        and each hour, and all operator replicas agree on its name.
        """
        age = max(time.time() - template.metadata.creation_timestamp.timestamp(), 0)
        hours = int(age // LISTING_INTERVAL_SECONDS)
        name = f"{template.name}-hosts-{template.uid[:5]}-{template.metadata.generation}-{hours}"
        listing = None
        async for job in self.kube.find_all(Job, template.namespace, f"{TEMPLATE_LABEL}={template.name}"):
            if job.name == name:
                listing = job
            elif job.spec.list_hosts and job.name.startswith(f"{template.name}-hosts-") and _is_older(job.name, name):
                await self.kube.delete(job.body)
        if listing is None:
            await self._start_listing(template, name)
        elif listing.status.phase == Phase.SUCCEEDED:
            if hosts := await jobs.load_listed_hosts(self.db, listing.uid, MAX_CHOICES + 1):
                return hosts
            if listing.spec.allow_no_hosts:
                return []
            await self.kube.delete(listing.body)  # The database has lost the Job's output, so list the hosts again.
        elif listing.is_final:
            if listing.spec.ttl_seconds_after_finished is None:
                await self.kube.patch(listing.body, {"spec": {"ttlSecondsAfterFinished": FAILED_LISTING_TTL_SECONDS}})
            message = f"the Job '{name}' could not list them: {listing.status.message}"
            raise NoNewChoicesError(Reason.CHOICES_UNKNOWN, message)
        state = f": {listing.status.message}" if listing and listing.status.phase == Phase.PENDING else ""
        raise NoNewChoicesError(Reason.WAITING_FOR_JOB, f"the Job '{name}' is listing them{state}")

    async def _start_listing(self, template: Template, name: str) -> None:
        labels, annotations = {TEMPLATE_LABEL: template.name}, {CREATED_BY: f"template:{template.name}"}
        manifest = build_owned_job(template, name, labels, annotations, default_listing_spec(template))
        try:
            await self.kube.create(manifest)
        except ApiError as error:
            if not error.is_permanent:
                raise
            raise _not_known(f"the API server refused the Job that lists them: {error}") from None


def _is_older(name: str, current: str) -> bool:
    """Compares the names of two Jobs that list hosts, so that an operator that lags never deletes the newer one."""
    (uid, *numbers), (current_uid, *current_numbers) = (one.rsplit("-", 3)[1:] for one in (name, current))
    return uid != current_uid or [one.zfill(20) for one in numbers] < [one.zfill(20) for one in current_numbers]
