"""Makes the Launches that a delivery asks for. The ledger names each first, so that a repeat adds none."""

import asyncio
from dataclasses import dataclass, field

from troupe_core import API_VERSION
from troupe_core.api.launch import Launch
from troupe_core.api.template import Template, Webhook
from troupe_core.database import deliveries
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import Cipher
from troupe_core.security.secret_parameters import Place, TemplateKey, encrypt
from troupe_operator.webhooks import matching
from troupe_operator.webhooks.senders import Occurrence


class KeyReusedError(Exception):
    """A sender has used one Idempotency-Key with two bodies."""


@dataclass
class Outcome:
    created: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)
    refusal: str | None = None
    """Of the first occurrence whose parameters are wrong. It keeps no other from launching."""
    wait: int = 0
    """Past the hook's rate, the seconds until it launches again."""


@dataclass(frozen=True)
class Launcher:
    db: Database
    cipher: Cipher
    kube: Kube

    async def check_keys(self, template: Template, hook: Webhook, found: list[Occurrence]) -> None:
        """Raises KeyReusedError if a key was taken with another body."""
        for one in (one for one in found if one.keyed_body):
            # The digest is keyed, because a body may hold a secret parameter that could be guessed from a plain hash.
            digest = self.cipher.derive(f"body {one.key} {one.keyed_body}").hex()
            if await deliveries.had_other_body(self.db, template.place_of(hook), one.key, self.cipher.key_id, digest):
                raise KeyReusedError

    async def launch(self, template: Template, hook: Webhook, wanted: list[Occurrence]) -> Outcome:
        place = template.place_of(hook)
        done = await deliveries.launched(self.db, place, [one.key for one in wanted])
        outcome = Outcome(earlier=[*dict.fromkeys(done.values())])
        await self.check_keys(template, hook, [one for one in wanted if one.key in done])
        new = [one for one in wanted if one.key not in done]
        for found in await asyncio.to_thread(_sound_groups, template, hook, new, outcome):
            # It is the same if the ledger is ever lost, so that a Launch which exists is in the way of a second.
            suffix = self.cipher.derive(f"delivery {place} {' '.join(sorted(found))}").hex()[:10]
            new_name = f"{template.name[:52].rstrip('.-')}-{suffix}"
            try:
                names = await deliveries.take(self.db, place, [*found], new_name, hook.launches_per_minute)
            except deliveries.TooManyError as too_many:
                outcome.wait = too_many.seconds
                break
            await self.check_keys(template, hook, new)  # Of two that took a key at once, only one body may run.
            for name in dict.fromkeys(names.values()):
                its_own = {key: values for key, values in found.items() if names[key] == name}
                is_new = await self._create(template, hook, name, matching.merged(its_own.values()))
                (outcome.created if is_new else outcome.earlier).append(name)
                await deliveries.note_launched(self.db, place, name, [*its_own] if is_new else None)
        return outcome

    async def _create(self, template: Template, hook: Webhook, name: str, values: Values) -> bool:
        def sent(parameter: str) -> object:
            if parameter not in template.parameters or template.parameters[parameter].type != "secret":
                return values[parameter]
            key = TemplateKey(self.cipher, template.namespace, template.name).public()
            return encrypt(key, Place(template.namespace, name, hook.actor, parameter), values[parameter])

        spec = {
            "templateRef": {"name": template.name},
            "by": hook.actor,
            "ttlSecondsAfterFinished": hook.ttl_seconds_after_finished,
        } | ({"parameters": {parameter: sent(parameter) for parameter in values}} if values else {})
        metadata = {"namespace": template.namespace, "name": name}
        body = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": spec}
        return bool(await self.kube.create(body))


@parameters.pattern_budget()
def _sound_groups(
    template: Template, hook: Webhook, new: list[Occurrence], outcome: Outcome
) -> list[dict[str, Values]]:
    """For each Launch, the values of its occurrences by their keys."""

    def fault(values: Values) -> str | None:
        # If the Template cannot be launched, the Launch is made all the same: it waits or fails where people see it.
        try:
            if template.is_launchable:
                parameters.checked(template.parameters, values, template.found_choices)
        except PermanentError as wrong:
            return str(wrong)
        return None

    found = {}
    for occurrence in new:
        try:
            found[occurrence.key] = matching.values_of(template, hook, occurrence)
        except PermanentError as wrong:
            outcome.refusal = outcome.refusal or str(wrong)
    sound, groups = [], matching.grouped(found)[::-1]
    while groups:
        keys = groups.pop()
        if not (problem := fault(matching.merged(found[key] for key in keys))):
            sound.append({key: found[key] for key in keys})
        elif len(keys) > 1:  # One of them is wrong, or together they pass a list's bound.
            groups += keys[len(keys) // 2 :], keys[: len(keys) // 2]
        else:
            outcome.refusal = outcome.refusal or problem
    return sound
