"""Creates the Launches that a webhook delivery asks for.

The database reserves a Launch's name for each event before the Launch is created. A repeated delivery finds that name,
so it creates no second Launch, and it completes the work if the operator crashed in between.
"""

import asyncio
from dataclasses import dataclass, field

from troupe_core import API_VERSION
from troupe_core.api.launch import Launch
from troupe_core.api.template import Template, Webhook
from troupe_core.database import webhook_deliveries
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey, encrypt
from troupe_operator.control.context import Component
from troupe_operator.webhooks import matching
from troupe_operator.webhooks.senders import WebhookEvent


class KeyReusedError(Exception):
    """A sender has used one Idempotency-Key with two bodies."""


@dataclass
class LaunchResult:
    """What one delivery has led to: the names of the new Launches, and of those that earlier deliveries created."""

    created: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)
    refusal: str | None = None
    """The error of the first event whose parameters are invalid. The other events still launch."""
    wait: int = 0
    """If the webhook has reached `launchesPerMinute`, this is the number of seconds until it may launch again."""


class Launcher(Component):
    async def check_keys(self, template: Template, hook: Webhook, found: list[WebhookEvent]) -> None:
        """Raises KeyReusedError if an Idempotency-Key was used before with another body."""
        hook_key = template.webhook_key(hook)
        for one in (one for one in found if one.keyed_body):
            # The digest is keyed, because a body may hold a secret parameter that could be guessed from a plain hash.
            digest = self.cipher.derive(f"body {one.key} {one.keyed_body}").hex()
            if await webhook_deliveries.had_other_body(self.db, hook_key, one.key, self.cipher.key_id, digest):
                raise KeyReusedError

    async def launch(self, template: Template, hook: Webhook, events: list[WebhookEvent]) -> LaunchResult:
        hook_key = template.webhook_key(hook)
        done = await webhook_deliveries.find_launches(self.db, hook_key, [one.key for one in events])
        outcome = LaunchResult(earlier=[*dict.fromkeys(done.values())])
        await self.check_keys(template, hook, [one for one in events if one.key in done])
        new = [one for one in events if one.key not in done]
        for found in await asyncio.to_thread(_valid_groups, template, hook, new, outcome):
            # The name depends only on the events, so an existing Launch prevents a second even if the database is lost.
            suffix = self.cipher.derive(f"delivery {hook_key} {' '.join(sorted(found))}").hex()[:10]
            new_name = f"{template.name[:52].rstrip('.-')}-{suffix}"
            try:
                names = await webhook_deliveries.reserve_keys(
                    self.db, hook_key, [*found], new_name, hook.launches_per_minute
                )
            except webhook_deliveries.RateLimitError as too_many:
                outcome.wait = too_many.seconds
                break
            # Two deliveries may have reserved the same key at the same moment, and only one of their bodies may run.
            await self.check_keys(template, hook, new)
            for name in dict.fromkeys(names.values()):
                own_values = {key: values for key, values in found.items() if names[key] == name}
                is_new = await self._create(template, hook, name, matching.merge_values(own_values.values()))
                (outcome.created if is_new else outcome.earlier).append(name)
                await webhook_deliveries.mark_launched(self.db, hook_key, name, [*own_values] if is_new else None)
        return outcome

    async def _create(self, template: Template, hook: Webhook, name: str, values: Values) -> bool:
        def sent(parameter: str) -> object:
            if parameter not in template.parameters or not template.parameters[parameter].is_encrypted:
                return values[parameter]
            key = TemplateKey(self.cipher, template.namespace, template.name).public()
            return encrypt(key, ParameterScope(template.namespace, name, hook.actor, parameter), values[parameter])

        spec = {
            "templateRef": {"name": template.name},
            "by": hook.actor,
            "ttlSecondsAfterFinished": hook.ttl_seconds_after_finished,
        } | ({"parameters": {parameter: sent(parameter) for parameter in values}} if values else {})
        metadata = {"namespace": template.namespace, "name": name}
        body = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": spec}
        return bool(await self.kube.create(body))


@parameters.pattern_budget()
def _valid_groups(
    template: Template, hook: Webhook, new: list[WebhookEvent], outcome: LaunchResult
) -> list[dict[str, Values]]:
    """Groups the valid events into Launches. Each group maps its events' keys to their parameter values."""

    def find_problem(values: Values) -> str | None:
        # A Template that is not launchable still gets its Launch, which then waits or fails where people can see it.
        try:
            if template.is_launchable:
                parameters.check_values(template.parameters, values, template.found_choices)
        except PermanentError as error:
            return str(error)
        return None

    found = {}
    for event in new:
        try:
            found[event.key] = matching.parameter_values(template, hook, event)
        except PermanentError as error:
            outcome.refusal = outcome.refusal or str(error)
    valid, groups = [], matching.group_for_launches(found)[::-1]
    while groups:
        keys = groups.pop()
        if not (problem := find_problem(matching.merge_values(found[key] for key in keys))):
            valid.append({key: found[key] for key in keys})
        elif len(keys) > 1:
            # Either one event is invalid or the joined list is too long, so each half is tried separately.
            groups += keys[len(keys) // 2 :], keys[: len(keys) // 2]
        else:
            outcome.refusal = outcome.refusal or problem
    return valid
